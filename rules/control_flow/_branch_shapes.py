"""How the dimensions that the two branches of an If return compare."""

import enum
from collections.abc import Iterator

from onnxdoctor.core.profile import BOUNDS
from onnxdoctor.ir.dims import Dim, Size
from onnxdoctor.rule_api import Context, Node, Origin, Severity, Tensor
from onnxdoctor.rules.control_flow._conditions import Decision, predict_decision
from onnxdoctor.rules.operators._base import reaches_builder


class AxisKind(enum.Enum):
    PINNED = enum.auto()  # one number, by the model or by the profile
    SHARED = enum.auto()  # one dynamic dimension, which the profile gives a range
    MAYBE_SHARED = enum.auto()  # likewise, unless a profile that we can't see pins it
    DIFFERENT = enum.auto()
    MAYBE_DIFFERENT = enum.auto()  # from different dimensions of the model's inputs
    UNKNOWN = enum.auto()


DIFFERING = frozenset({AxisKind.DIFFERENT, AxisKind.MAYBE_DIFFERENT})


def rate_choice(node: Node, context: Context) -> Severity | None:
    """How sure it is that the engine itself must choose the branch. None where it need not."""
    condition = node.input(0)
    if condition is None or condition.origin is Origin.CONSTANT or len(node.bodies) != 2:
        return None
    if not reaches_builder(node, context):
        return None
    severities = {
        Decision.AT_RUN_TIME: Severity.ERROR,
        Decision.DEPENDS_ON_PROFILE: Severity.WARNING,
    }
    return severities.get(predict_decision(node, context))


def compare_results(node: Node, context: Context) -> Iterator[tuple[int, list[AxisKind]]]:
    """The position and the axes of each output whose branches may differ, but not in rank."""
    results = zip(node.outputs, *(body.outputs for body in node.bodies), strict=False)
    for index, (_, one, other) in enumerate(results):
        if one.rank and one.rank == other.rank:
            axes = [_compare_axis(one, other, axis, context) for axis in range(one.rank)]
            if DIFFERING.intersection(axes):
                yield index, axes


def describe_results(node: Node, index: int) -> str:
    first, second = (node.attrs[role].outputs[index] for role in ("then_branch", "else_branch"))
    return f"for '{node.outputs[index].name}', {first.fact} and {second.fact}"


def _compare_axis(one: Tensor, other: Tensor, axis: int, context: Context) -> AxisKind:
    assert one.shape and other.shape
    a, b = one.shape[axis], other.shape[axis]
    shapes = [(context.at(bound)[one].shape, context.at(bound)[other].shape) for bound in BOUNDS]
    pairs = [(p[axis], q[axis]) for p, q in shapes if p and q and len(p) == len(q) == one.rank]
    known = [(p, q) for p, q in pairs if isinstance(p, int) and isinstance(q, int)]
    if (isinstance(a - b, int) and a != b) or any(p != q for p, q in known):
        return AxisKind.DIFFERENT
    if len(known) == len(BOUNDS) and len(set(known)) == 1:
        return AxisKind.PINNED
    if a == b:
        if not isinstance(a, Size):
            return AxisKind.PINNED
        if a.from_data:
            return AxisKind.UNKNOWN
        return AxisKind.SHARED if len(set(known)) > 1 else AxisKind.MAYBE_SHARED
    # A dimension that inference lost track of may well be the other one.
    ours, theirs = _find_sources(a, context), _find_sources(b, context)
    is_traced = (ours or isinstance(a, int)) and (theirs or isinstance(b, int))
    return AxisKind.MAYBE_DIFFERENT if is_traced and ours != theirs else AxisKind.UNKNOWN


def _find_sources(dim: Dim, context: Context) -> set[Size]:
    """The dimensions of the model's inputs that it is computed from, and that can vary."""
    if not isinstance(dim, Size):
        return set()
    return {size for size in context.shared(_list_free_dims) if dim.mentions(size)}


def _list_free_dims(context: Context) -> set[Size]:
    least, most = context.at("min"), context.at("max")
    return {
        size
        for tensor in context.model.inputs
        for size, low, high in zip(
            tensor.shape or (), least[tensor].shape or (), most[tensor].shape or (), strict=False
        )
        if isinstance(size, Size) and not (isinstance(low, int) and low == high)
    }
