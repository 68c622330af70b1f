from collections.abc import Iterator

from onnxdoctor.analysis.describe import describe_origin
from onnxdoctor.ir import dims, types
from onnxdoctor.rule_api import (
    Builder,
    CannotFix,
    Context,
    Effect,
    Fix,
    Node,
    Problem,
    Rule,
    Severity,
    select_rewrite,
)
from onnxdoctor.targets import releases
from onnxdoctor.transforms.constant_folding import constant_fix
from onnxdoctor.transforms.control_flow.branch_inlining import inlining, taken_branch

_CONSTANT_ONLY = releases("7.1-7.2")
_READS_FOUR_BYTES = releases("7.1-8.2")
_AT_RUN_TIME = releases("8.2-, rtx")
_NOT_SCALAR = "not scalar"


class IfCondition(Rule):
    """An If has a condition that the release can't take.

    TensorRT 7.1 and 7.2 choose the branch while they parse, so the condition must be an initializer
    or a Constant node, even if it could be computed from constants. Up to 8.2 the parser reads such
    a one-byte constant as four bytes, and may take the wrong branch. From 8.2 a condition can be
    computed at run time, but must be one BOOL in a tensor of static shape.
    """

    name = "if-condition"
    releases = releases("7.1-, rtx")
    operators = ("If",)
    cure = "Fix what the condition reads, with --shape or --value, so that one branch can be kept."
    messages = (
        r"If condition must be an? initializer",
        r"Failed to convert the input cond to a scalar",
        r"IConditionLayer .* must have type kBOOL",
    )

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        if (condition := node.input(0)) is None:
            return
        if condition.is_stored:
            yield Problem(
                node,
                "its constant condition is read as four bytes, so the wrong branch may be taken",
                releases=_READS_FOUR_BYTES,
                severity=Severity.WARNING,
                effect=Effect.WRONG,
                cure="Keep only the branch that is taken.",
            )
            return
        message = f"its condition is not a constant: it comes from {describe_origin(condition)}"
        yield Problem(node, message, releases=_CONSTANT_ONLY)
        cure = "Give it a single BOOL."
        sizes = condition.static_shape
        if condition.dtype not in (types.BOOL, types.UNKNOWN) or (
            sizes and dims.volume(sizes) != 1
        ):
            message = f"its condition is {condition.fact}, not one BOOL"
            yield Problem(node, message, releases=_AT_RUN_TIME, cure=cure)
        elif condition in context.model.inputs and condition.rank and sizes is None:
            message = f"its condition is {condition.fact}, which the parser can't make a scalar"
            yield Problem(node, message, releases=_AT_RUN_TIME, cure=cure, detail=_NOT_SCALAR)

    def fix(self, problem: Problem, context: Context) -> Fix:
        node = problem.node
        if problem.detail == _NOT_SCALAR:
            return Fix("reshape the condition of an If to a scalar", lambda: _make_scalar(node))
        if branch := taken_branch(node):
            return inlining(node, branch)
        if problem.releases != _CONSTANT_ONLY:
            raise CannotFix("the model is not valid ONNX")
        try:
            return constant_fix(node.inputs[0])
        except CannotFix as varies:
            try:
                return select_rewrite(node, context.targets)
            except CannotFix:
                raise varies from None


def _make_scalar(node: Node) -> None:
    with Builder(node.graph, node.label) as b:
        node.inputs[0] = b.Reshape(node.inputs[0], [])
