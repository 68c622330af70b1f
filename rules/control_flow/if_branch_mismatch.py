from collections.abc import Iterator
from dataclasses import replace

from onnxdoctor.analysis.describe import describe_origin
from onnxdoctor.core.profile import BOUNDS
from onnxdoctor.ir import dims
from onnxdoctor.ir.traversal import find_upstream
from onnxdoctor.rule_api import (
    CannotFix,
    Context,
    Effect,
    Fact,
    Fix,
    Node,
    Origin,
    Problem,
    Rule,
    Severity,
    require,
)
from onnxdoctor.rules.control_flow._branch_shapes import (
    AxisKind,
    compare_results,
    describe_results,
    rate_choice,
)
from onnxdoctor.rules.control_flow._conditions import Decision, predict_decision
from onnxdoctor.targets import NONE, cite, evidence_for, releases_with
from onnxdoctor.transforms.constant_folding import plan_constant
from onnxdoctor.transforms.control_flow.branch_inlining import find_taken_branch, plan_inlining
from onnxdoctor.transforms.control_flow.branch_merging import (
    plan_branch_merge,
    plan_if_removal,
    plan_sole_branch,
)
from onnxdoctor.transforms.control_flow.branch_outcomes import (
    STRICT,
    find_failures,
    ranks_differ,
    shapes_differ,
)

_BRANCHES = {"then_branch", "else_branch"}
_RUN_BOTH = releases_with("if-runs-both-branches")
_EVALUATE_CONDITION = releases_with("if-build-time-condition")
_NEED_ONLY_RANKS = releases_with("if-needs-only-equal-ranks")
_CHOOSE_BRANCH = "Build an engine for each branch: make the condition constant with --value."


class IfBranchMismatch(Rule):
    """The branches of an If return tensors of different types, ranks or dimensions.

    Types must always agree. TensorRT 8.0 runs both branches and selects, so their shapes are
    broadcast. From 8.2 to 8.6 the shapes must be equal. From 10.0 (confirmed from 10.4) they can
    differ if the builder can evaluate the condition from integer constants and the profile. From
    10.11, and in TensorRT-RTX, equal ranks are enough. PyTorch exports `squeeze(dim)` on a dynamic
    axis as such an If.

    Fix safety: exact. `fix` inlines the only branch that is taken or can run, removes an If that
    only reshapes what is reshaped again, or copies the following nodes into both branches until
    their shapes agree.
    """

    name = "if-branch-mismatch"
    releases = releases_with("if-computed-condition")
    operators = ("If",)
    is_local = True
    evidence = cite(documented="10.10 NvInfer.h, IIfConditional", measured="rtx")
    cure = (
        "Make both branches return the same shape: in PyTorch, write x[:, 0] for x.squeeze(1). "
        "Or make the condition constant with --shape or --value."
    )
    messages = (
        r"IIfConditionalOutputLayer inputs must have the same shape",
        r"Must have inputs with equal ranks when condition is not a build-time constant",
        r"IConditionalOutputLayer must have inputs of same type",
    )

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        condition = node.input(0)
        if condition is None or condition.is_stored or set(node.attrs) != _BRANCHES:
            return
        results = node.attrs["then_branch"].outputs, node.attrs["else_branch"].outputs
        for output, first, second in zip(node.outputs, *results, strict=False):
            one, other = first.fact, second.fact
            if None in (one.shape, other.shape):
                one, other = context.at("opt")[first], context.at("opt")[second]
            what = f"for '{output.name}', {one} and {other}"
            if one.dtype and other.dtype and one.dtype != other.dtype:
                message = f"If branches return different types {what}"
                yield Problem(node, message, cure="Cast one to the other's type.")
            elif shapes_differ(one, other):
                yield from _check_shapes(node, one, other, what, context)
                return
        yield from _check_dynamic_sizes(node, context)

    def fix(self, problem: Problem, context: Context) -> Fix:
        node = problem.node
        require(problem.cure != _CHOOSE_BRANCH, "only a constant condition gives it one shape")
        if branch := find_taken_branch(node):
            return plan_inlining(node, branch)
        if node.inputs[0].origin is Origin.CONSTANT:
            return plan_constant(node.inputs[0])
        require(problem.detail, "the model is not valid ONNX")
        if fix := plan_sole_branch(node) or plan_if_removal(node):
            return fix
        differ = ranks_differ if context.targets <= _NEED_ONLY_RANKS else shapes_differ
        try:
            return plan_branch_merge(node, differ)
        except CannotFix:
            if fix := _plan_other_if(node):
                return fix
            raise


def _plan_other_if(node: Node) -> Fix | None:
    """Inlining an earlier If may decide this one, and in an outer graph the shapes may agree."""
    conditions = [each.inputs[0] for each in (node, *node.ancestors) if each.kind == "If"]
    for earlier in find_upstream(conditions):
        hides_rank = earlier.kind == "If" and any(t.shape is None for t in earlier.outputs)
        if hides_rank and (fix := plan_sole_branch(earlier)):
            return fix
    owner = node.graph.owner
    return plan_inlining(owner, branch) if owner and (branch := find_taken_branch(owner)) else None


def _check_shapes(node: Node, a: Fact, b: Fact, what: str, context: Context) -> Iterator[Problem]:
    ranks = ranks_differ(a, b)
    what = f"If branches return different {'ranks' if ranks else 'shapes'} {what}"
    message = f"{what}, and the condition comes from {describe_origin(node.inputs[0])}"
    evaluating = _EVALUATE_CONDITION if ranks else _EVALUATE_CONDITION - _NEED_ONLY_RANKS
    rejecting = releases_with("if-conditional-layer") - _EVALUATE_CONDITION
    uncertain = releases_with("if-build-time-condition-unconfirmed")
    decision = predict_decision(node, context)
    failing = _find_failing_node(node, context) if decision is Decision.AT_BUILD_TIME else None
    if failing:
        message += f"; the profile selects the branch that makes {failing} fail"
    if failing or decision is Decision.AT_RUN_TIME:
        rejecting, uncertain = rejecting | evaluating, NONE
    elif decision is Decision.DEPENDS_ON_PROFILE:
        uncertain = evaluating
    if _can_broadcast(a, b):
        broadcast = f"{what}, and the result is broadcast to the larger"
        problem = Problem(node, broadcast, releases=_RUN_BOTH, effect=Effect.WRONG, detail=True)
        yield replace(problem, evidence=evidence_for("if-runs-both-branches"))
    else:
        rejecting |= _RUN_BOTH
    basis = "if-build-time-condition" if ranks else "if-needs-only-equal-ranks"
    yield Problem(node, message, releases=rejecting, detail=True, evidence=evidence_for(basis))
    message += "; the build fails unless TensorRT can evaluate it from the profile"
    if decision is Decision.AT_BUILD_TIME:
        basis = "if-build-time-condition-unconfirmed"
    problem = Problem(node, message, releases=uncertain, severity=Severity.WARNING, detail=True)
    yield replace(problem, evidence=evidence_for(basis))


def _check_dynamic_sizes(node: Node, context: Context) -> Iterator[Problem]:
    """No source says when these releases compare dynamic dimensions, so this is a warning."""
    if node.inputs[0].origin is not Origin.DATA or not rate_choice(node, context):
        return
    for index, axes in compare_results(node, context):
        if AxisKind.DIFFERENT in axes:
            yield Problem(
                node,
                f"If branches return different shapes {describe_results(node, index)}",
                releases=releases_with("if-conditional-layer") - _NEED_ONLY_RANKS,
                severity=Severity.WARNING,
                cure=_CHOOSE_BRANCH,
                evidence=evidence_for("if-needs-only-equal-ranks"),
            )
            return


def _find_failing_node(node: Node, context: Context) -> Node | None:
    """A later node that can't run under the profile, but could after this If's other branch."""
    faulty = [n for bound in BOUNDS for n in context.at(bound).faults if n.kind in STRICT]
    if not faulty or node.inputs[0].origin is Origin.CONSTANT:
        return None
    one, other = find_failures(node).faults
    return next((each for each in faulty if (each in one) != (each in other)), None)


def _can_broadcast(one: Fact, other: Fact) -> bool:
    try:
        dims.broadcast(one.shape or (), other.shape or ())
    except ValueError:
        return False
    return True
