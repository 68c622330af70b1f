from collections.abc import Iterator

from onnxdoctor.analysis.describe import describe_origin
from onnxdoctor.ir import dims, types
from onnxdoctor.rule_api import (
    Context,
    Effect,
    Fix,
    Node,
    Problem,
    Rule,
    Severity,
    first_fix,
    require,
    select_rewrite,
)
from onnxdoctor.rules.operators._base import report_limit
from onnxdoctor.targets import evidence_for, releases_with, releases_with_operator, releases_without
from onnxdoctor.transforms.constant_folding import plan_constant
from onnxdoctor.transforms.control_flow.branch_inlining import find_taken_branch, plan_inlining
from onnxdoctor.transforms.control_flow.if_operands import plan_scalar_condition

_CONSTANT_ONLY = releases_without("if-computed-condition")
_AT_RUN_TIME = releases_with("if-conditional-layer")


class IfCondition(Rule):
    """An If has a condition that the release does not support.

    TensorRT 7.1 and 7.2 choose the branch while they parse, so the condition must be an initializer
    or a Constant node. Up to 8.2 the parser reads that one-byte constant as four bytes, and may
    take the wrong branch. From 8.2 a computed condition must be a single BOOL with a static shape.

    Fix safety: exact. `fix` inlines the branch that is taken, reshapes the condition to a scalar,
    or runs both branches and selects with Where.
    """

    name = "if-condition"
    releases = releases_with_operator("If")
    operators = ("If",)
    evidence = evidence_for("if-conditional-layer")
    cure = "Make the condition constant with --shape or --value, so that one branch can be kept."
    messages = (
        r"If condition must be an? initializer",
        r"Failed to convert the input cond to a scalar",
        r"IConditionLayer .* must have type kBOOL",
    )

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        if (condition := node.input(0)) is None:
            return
        if condition.is_stored:
            yield report_limit(
                "if-reads-constant-condition-as-4-bytes",
                node,
                "If may take the wrong branch: the parser reads a constant condition as four bytes",
                severity=Severity.WARNING,
                effect=Effect.WRONG,
                cure="Keep only the branch that is taken.",
            )
            return
        origin = describe_origin(condition)
        message = f"If's condition must be an initializer, but is computed from {origin}"
        yield Problem(
            node, message, releases=_CONSTANT_ONLY, evidence=evidence_for("if-computed-condition")
        )
        cure = "Make the condition a scalar BOOL."
        shape = condition.static_shape
        if (
            condition.dtype not in (types.BOOL, types.UNKNOWN)
            or dims.compute_volume(shape or ()) != 1
        ):
            message = f"If needs a single BOOL as its condition, but gets {condition.fact}"
            yield Problem(node, message, releases=_AT_RUN_TIME, cure=cure)
        elif condition in context.model.inputs and condition.rank and shape is None:
            message = f"If needs a condition with a static shape, but gets {condition.fact}"
            yield Problem(node, message, releases=_AT_RUN_TIME, cure=cure, detail=condition)

    def fix(self, problem: Problem, context: Context) -> Fix:
        node = problem.node
        if problem.detail is not None:
            return plan_scalar_condition(node)
        if branch := find_taken_branch(node):
            return plan_inlining(node, branch)
        require(problem.releases == _CONSTANT_ONLY, "the model is not valid ONNX")
        return first_fix(
            lambda: plan_constant(node.inputs[0]), lambda: select_rewrite(node, context.targets)
        )
