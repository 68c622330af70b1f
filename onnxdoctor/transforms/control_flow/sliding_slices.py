"""Replaces a sliding window of fixed length (Slice or Range) with nodes of static shape."""

from contextlib import suppress

from onnxdoctor.core.rule import Fix
from onnxdoctor.errors import CannotFix, require
from onnxdoctor.ir import dims, types
from onnxdoctor.ir.builder import Builder, Results
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.op_traits import ELEMENTWISE
from onnxdoctor.ir.schema import get_argument
from onnxdoctor.ir.shape_inference.loop_conditions import get_only_value, split_offset
from onnxdoctor.ir.shape_inference.shapes import TO_THE_END
from onnxdoctor.transforms import helpers as f
from onnxdoctor.transforms.control_flow import trip_count
from onnxdoctor.transforms.control_flow.loop import Loop
from onnxdoctor.transforms.replacement import plan_replacement


def _compute_window_length(start: Tensor, end: Tensor) -> int | None:
    """Where the end is always that far past the start."""
    (base, first), (other, last) = map(split_offset, (start, end))
    return last - first if base is other and last > first else None


def is_window(node: Node) -> bool:
    first = {"Range": 0, "Slice": 1}.get(node.kind)
    return first is not None and bool(_compute_window_length(*node.inputs[first : first + 2]))


def plan_window_gather(node: Node) -> Fix:
    varies = f"the output length of {node.op} may change between iterations"
    require(is_window(node), varies)
    if node.kind == "Range":
        step, length = get_only_value(node.inputs[2]), _compute_window_length(*node.inputs[:2]) or 0
        require(step and step > 0, "Range's delta is not a positive constant")
        offsets = list(range(0, length, step or 1))
        summary = "replace a sliding Range with Add"
        return plan_replacement(node, lambda b, n: n.inputs[0] + offsets, summary)
    require(node.inputs[1].static_shape == (1,), "Slice has more than one axis")
    require(get_argument(node, "steps", [1]) == [1], "Slice's step is not 1")
    axis, length = (
        get_argument(node, "axes", [0])[0],
        _compute_window_length(*node.inputs[1:3]) or 0,
    )
    require(length < TO_THE_END, varies)

    def gather(b: Builder, node: Node) -> Results:
        positions = b.cast(node.inputs[1], types.INT64) + f.iota(b, length)
        return b.Gather(node.inputs[0], positions, axis=axis)

    if _stays_inside(node, axis, length) or (length == 1 and _must_not_be_empty(node, axis)):
        return plan_replacement(node, gather, "replace a sliding Slice with Gather")
    loss = "the window must stay inside the tensor, since Gather does not clamp as Slice does"
    return plan_replacement(node, gather, "replace a sliding Slice with an unchecked Gather", loss)


def _stays_inside(node: Node, axis: int, length: int) -> bool:
    owner, shape = node.graph.owner, node.inputs[0].shape
    loop = Loop.of(owner) if owner and owner.kind == "Loop" else None
    if loop is None or not shape:
        return False
    induction = trip_count.InductionVariables(loop)
    step = induction.find_step(node.inputs[1])
    if step is None or step < 0:
        return False
    with Builder(loop.node.graph, loop.node.label) as b:
        first = get_only_value(induction.emit_first_value(b, node.inputs[1]))
        counts = [loop.count.fact.elements] if loop.count else []
        with suppress(CannotFix):
            counts.append(trip_count.emit_trip_count(b, loop).fact.elements)
        b.discard()
    if first is None or first < 0:
        return False
    bounds = [count[0] for count in counts if count and count[0] is not None]
    ends = [first + step * (count - 1) + length for count in bounds]
    return any(dims.is_non_negative(shape[axis] - end) for end in ends)


def _must_not_be_empty(node: Node, axis: int) -> bool:
    """Whether the original fails once the window leaves the tensor, so that no result changes."""
    result = node.outputs[0]
    for consumer in result.consumers:
        if consumer.kind == "Squeeze" and consumer.graph is node.graph and result.rank:
            given = consumer.input(1)
            axes = (given.fact.elements if given else consumer.attrs.get("axes")) or ()
            if axis % result.rank in [a % result.rank for a in axes if isinstance(a, int)]:
                return True
    # The elements of a scan output must all have one shape, and emptiness spreads elementwise.
    loop = Loop.of(node.graph.owner) if node.graph.owner else None
    items = {output.item for output in loop.stacks} if loop else set()
    reached = {result}
    for later in node.graph.nodes:
        if later.kind in ELEMENTWISE and not reached.isdisjoint(later.inputs):
            reached.update(later.outputs)
    return not reached.isdisjoint(items)
