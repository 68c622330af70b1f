"""Loop and Scan unrolling."""

from onnxdoctor.core.rule import Fix
from onnxdoctor.errors import require
from onnxdoctor.ir.builder import Builder, Results
from onnxdoctor.ir.graph import Tensor
from onnxdoctor.text import pluralize
from onnxdoctor.transforms import helpers as f
from onnxdoctor.transforms.control_flow.loop import Loop
from onnxdoctor.transforms.control_flow.trip_count import compute_static_trip_count
from onnxdoctor.transforms.replacement import replace_node

MAX_NODES = 10_000


def plan_unrolling(loop: Loop) -> Fix:
    """Raises CannotFix unless the trip count is a constant, and small enough."""
    count = compute_static_trip_count(loop)
    size = count * max(sum(node.op != "Constant" for node in loop.body.walk()), 1)
    growth = f"{size:,} nodes for {pluralize(count, 'iteration')}"
    require(size <= MAX_NODES, f"unrolling would make {growth}, over the limit of {MAX_NODES:,}")
    is_empty = not count and any(output.result.is_used for output in loop.stacks)
    require(not is_empty, "the trip count is 0, so the scan outputs would be empty")
    return Fix(
        f"unroll a {loop.node.op}",
        lambda: replace_node(loop.node, lambda b, node: _unroll(b, Loop(node), count)),
        notice=f"the graph grows by a copy of the body for each iteration: {growth}",
        whole_graph=True,
    )


def _unroll(b: Builder, loop: Loop, count: int) -> Results:
    body = loop.body
    stored = [t for node in body.nodes for t in node.outputs if t.is_stored]
    weights = {tensor: b.copy_constant(tensor) for tensor in (*body.initializers, *stored)}
    nodes = [node for node in body.nodes if weights.keys().isdisjoint(node.outputs)]
    values = [state.initial for state in loop.states]
    items: list[list[Tensor]] = [[] for _ in loop.stacks]
    for index in range(count):
        copies = weights | dict(zip((state.variable for state in loop.states), values, strict=True))
        copies |= _bind_inputs(b, loop, index, count)
        b.repeat(nodes, copies)
        values = [copies.get(state.next, state.next) for state in loop.states]
        for output, collected in zip(loop.stacks, items, strict=True):
            collected.append(copies.get(output.item, output.item))
    outputs = zip(items, *_get_axes_and_directions(loop, "output", len(items)), strict=True)
    return values + [
        b.Concat(*(f.unsqueeze(b, x, axis) for x in each[:: -1 if backwards else 1]), axis=axis)
        for each, axis, backwards in outputs
        if each
    ]


def _bind_inputs(b: Builder, loop: Loop, index: int, count: int) -> dict[Tensor, Tensor]:
    if not loop.is_scan:
        return loop.bind_iteration(b, index)
    first = len(loop.states)
    scanned, slices = loop.node.inputs[first:], loop.body.inputs[first:]
    settings = _get_axes_and_directions(loop, "input", len(scanned))
    return {
        variable: b.Gather(x, count - 1 - index if backwards else index, axis=axis)
        for x, variable, axis, backwards in zip(scanned, slices, *settings, strict=True)
    }


def _get_axes_and_directions(loop: Loop, side: str, count: int) -> list[list[int]]:
    names = (f"scan_{side}_axes", f"scan_{side}_directions")
    return [loop.node.attrs.get(name) or [0] * count for name in names]
