from collections.abc import Iterator

from onnxdoctor.analysis.describe import describe_origin
from onnxdoctor.core.profile import BOUNDS
from onnxdoctor.ir import dims
from onnxdoctor.ir.shape_inference.specialize import facts_assuming
from onnxdoctor.ir.traversal import upstream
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
from onnxdoctor.rules.control_flow._conditions import Decision, decision
from onnxdoctor.targets import NONE, releases
from onnxdoctor.transforms.constant_folding import constant_fix
from onnxdoctor.transforms.control_flow.branch_inlining import inlining, taken_branch
from onnxdoctor.transforms.control_flow.branch_merging import STRICT, merging_fix, sole_branch_fix

_BRANCHES = {"then_branch", "else_branch"}
_SELECTS = releases("8.0")
_WHILE_PARSING = releases("8.2-8.6")
_MAY_NOT_FOLD = releases("10.0-10.3")
_SAME_SHAPES = releases("10.0-10.10")
_SAME_RANKS = releases("10.0-, rtx")
_ANY_SIZES = _SAME_RANKS - _SAME_SHAPES


class IfBranchMismatch(Rule):
    """The branches of an If give tensors of different types, ranks or sizes.

    PyTorch exports `squeeze(dim)` on a dynamic axis as such an If.

    Types must always agree. TensorRT 8.0 runs both branches and selects, so their shapes are
    broadcast. From 8.2 to 8.6 the shapes must be equal. From 10.0 they can differ if the builder
    can work the condition out, from integer constants and the sizes that the profile allows; we
    could confirm that only from 10.4. From 10.11, and in TensorRT-RTX, equal ranks are enough.
    """

    name = "if-branch-mismatch"
    releases = releases("8.0-, rtx")
    operators = ("If",)
    cure = (
        "Make both branches give one shape: in PyTorch, write x[:, 0] for x.squeeze(1). "
        "Or fix what the condition reads, with --shape or --value."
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
        pairs = zip(
            node.attrs["then_branch"].outputs, node.attrs["else_branch"].outputs, strict=False
        )
        for output, (first, second) in zip(node.outputs, pairs, strict=False):
            one, other = first.fact, second.fact
            if None in (one.shape, other.shape):
                one, other = context.at("opt")[first], context.at("opt")[second]
            what = f"its branches give {one} and {other} for '{output.name}'"
            if one.dtype and other.dtype and one.dtype != other.dtype:
                yield Problem(
                    node, f"{what}: the types differ", cure="Cast one to the other's type."
                )
            elif _shapes_differ(one, other):
                yield from _shape_problems(node, one, other, what, context)
                return

    def fix(self, problem: Problem, context: Context) -> Fix:
        node = problem.node
        if branch := taken_branch(node):
            return inlining(node, branch)
        if node.inputs[0].origin is Origin.CONSTANT:
            return constant_fix(node.inputs[0])
        require(problem.detail, "the model is not valid ONNX")
        if fix := sole_branch_fix(node):
            return fix
        differ = _ranks_differ if context.targets <= _ANY_SIZES else _shapes_differ
        try:
            return merging_fix(node, differ)
        except CannotFix:
            if fix := _fix_further_out(node):
                return fix
            raise


def _fix_further_out(node: Node) -> Fix | None:
    """Settling an earlier If may decide this one; and in an outer graph the difference may end."""
    for earlier in upstream(
        each.inputs[0] for each in (node, *node.ancestors) if each.kind == "If"
    ):
        hides_rank = earlier.kind == "If" and any(t.shape is None for t in earlier.outputs)
        if hides_rank and (fix := sole_branch_fix(earlier)):
            return fix
    owner = node.graph.owner
    return inlining(owner, branch) if owner and (branch := taken_branch(owner)) else None


def _shape_problems(
    node: Node, one: Fact, other: Fact, what: str, context: Context
) -> Iterator[Problem]:
    ranks = _ranks_differ(one, other)
    message = (
        f"{what}: the {'ranks' if ranks else 'sizes'} differ, and its condition comes from "
        f"{describe_origin(node.inputs[0])}"
    )
    folding = _SAME_RANKS if ranks else _SAME_SHAPES
    refusing, doubtful = _WHILE_PARSING, _MAY_NOT_FOLD
    decided = decision(node, context)
    victim = _victim(node, context) if decided is Decision.AT_BUILD_TIME else None
    if victim:
        message += f"; under the profile it takes the branch whose result {victim} can't run with"
    if victim or decided is Decision.AT_RUN_TIME:
        refusing, doubtful = refusing | folding, NONE
    elif decided is Decision.UP_TO_THE_PROFILE:
        doubtful = folding
    if _broadcast(one, other):
        broadcast = f"{what}, and the result is broadcast to the larger"
        yield Problem(node, broadcast, releases=_SELECTS, effect=Effect.WRONG, detail=True)
    else:
        refusing |= _SELECTS
    yield Problem(node, message, releases=refusing, detail=True)
    doubt = f"{message}; it builds only if TensorRT can decide that under the profile"
    yield Problem(node, doubt, releases=doubtful, severity=Severity.WARNING, detail=True)


def _victim(node: Node, context: Context) -> Node | None:
    """A later node that can't run under the profile, but could after this If's other branch."""
    faulty = [n for bound in BOUNDS for n in context.at(bound).faults if n.kind in STRICT]
    if not faulty or node.inputs[0].origin is Origin.CONSTANT:
        return None
    one, other = (facts_assuming(node, branch).certain for branch in node.bodies)
    return next((each for each in faulty if (each in one) != (each in other)), None)


def _ranks_differ(one: Fact, other: Fact) -> bool:
    return one.shape is not None and other.shape is not None and len(one.shape) != len(other.shape)


def _shapes_differ(one: Fact, other: Fact) -> bool:
    pairs = zip(one.shape or (), other.shape or (), strict=False)
    return _ranks_differ(one, other) or any(isinstance(a - b, int) and a != b for a, b in pairs)


def _broadcast(one: Fact, other: Fact) -> bool:
    try:
        dims.broadcast(one.shape or (), other.shape or ())
    except ValueError:
        return False
    return True
