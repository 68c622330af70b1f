"""A Slice that moves but keeps its length, as a Gather, whose shape does not depend on where."""

from contextlib import suppress

from onnxdoctor.core.rule import Fix
from onnxdoctor.errors import CannotFix, require
from onnxdoctor.ir import dims, types
from onnxdoctor.ir.builder import Builder, Results
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.op_traits import ELEMENTWISE
from onnxdoctor.ir.schema import argument
from onnxdoctor.ir.shape_inference.shapes import TO_THE_END
from onnxdoctor.transforms import helpers as f
from onnxdoctor.transforms.control_flow.loop import Loop, only_value
from onnxdoctor.transforms.control_flow.trip_count import Progress, base_and_offset, turns
from onnxdoctor.transforms.replacement import plan_replacement


def window_length(start: Tensor, end: Tensor) -> int | None:
    """Where the end is always that far past the start."""
    (base, first), (other, last) = base_and_offset(start), base_and_offset(end)
    return last - first if base is other and last > first else None


def is_window(node: Node) -> bool:
    first = {"Range": 0, "Slice": 1}.get(node.kind)
    return first is not None and bool(window_length(*node.inputs[first : first + 2]))


def window_fix(node: Node) -> Fix:
    """Raises CannotFix."""
    require(is_window(node), "the size itself changes from turn to turn")
    if node.kind == "Range":
        step, length = only_value(node.inputs[2]), window_length(*node.inputs[:2]) or 0
        require(step and step > 0, "its step is not a positive constant")
        offsets = list(range(0, length, step or 1))
        return plan_replacement(
            node, lambda b, n: n.inputs[0] + offsets, "write a moving Range as Add"
        )
    require(node.inputs[1].static_shape == (1,), "it slices several axes")
    require(argument(node, "steps", [1]) == [1], "it has a step")
    axis, length = argument(node, "axes", [0])[0], window_length(*node.inputs[1:3]) or 0
    require(length < TO_THE_END, "the size itself changes from turn to turn")

    def formula(b: Builder, node: Node) -> Results:
        positions = b.cast(node.inputs[1], types.INT64) + f.iota(b, length)
        return b.Gather(node.inputs[0], positions, axis=axis)

    if _stays_inside(node, axis, length) or (length == 1 and _must_not_be_empty(node, axis)):
        return plan_replacement(node, formula, "write a moving Slice as Gather")
    loss = "the window must stay inside the tensor, where Slice would cut it short"
    return plan_replacement(node, formula, "write a moving Slice as an unchecked Gather", loss)


def _stays_inside(node: Node, axis: int, length: int) -> bool:
    owner, shape = node.graph.owner, node.inputs[0].shape
    loop = Loop.of(owner) if owner and owner.kind == "Loop" else None
    if loop is None or not shape:
        return False
    progress = Progress(loop)
    step = progress.step(node.inputs[1])
    if step is None or step < 0:
        return False
    with Builder(loop.node.graph, loop.node.label) as trial:
        first = only_value(progress.at_first_turn(trial, node.inputs[1]))
        counts = [loop.count.fact.elements] if loop.count else []
        with suppress(CannotFix):
            counts.append(turns(trial, loop).fact.elements)
        trial.discard()
    if first is None or first < 0:
        return False
    bounds = [count[0] for count in counts if count and count[0] is not None]
    ends = [first + step * (count - 1) + length for count in bounds]
    return any(dims.is_non_negative(shape[axis] - end) for end in ends)


def _must_not_be_empty(node: Node, axis: int) -> bool:
    """Whether the original fails once the window leaves the tensor, so that no result changes."""
    result = node.outputs[0]
    for reader in result.consumers:
        if reader.kind == "Squeeze" and reader.graph is node.graph and result.rank:
            given = reader.input(1)
            axes = (given.fact.elements if given else reader.attrs.get("axes")) or ()
            if axis % result.rank in [a % result.rank for a in axes if isinstance(a, int)]:
                return True
    # The items of a scan output must all have one shape, and emptiness spreads elementwise.
    loop = Loop.of(node.graph.owner) if node.graph.owner else None
    items = {stack.item for stack in loop.stacks} if loop else set()
    reached = {result}
    for later in node.graph.nodes:
        if later.kind in ELEMENTWISE and not reached.isdisjoint(later.inputs):
            reached.update(later.outputs)
    return not reached.isdisjoint(items)
