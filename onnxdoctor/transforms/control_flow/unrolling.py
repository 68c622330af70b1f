"""A Loop or Scan, written out turn by turn."""

from onnxdoctor.core.rule import Fix
from onnxdoctor.errors import require
from onnxdoctor.ir.builder import Builder, Results
from onnxdoctor.ir.graph import Tensor
from onnxdoctor.transforms import helpers as f
from onnxdoctor.transforms.control_flow.loop import Loop
from onnxdoctor.transforms.control_flow.trip_count import static_turns
from onnxdoctor.transforms.replacement import replace_node

MOST_NODES = 10_000


def unrolling_fix(loop: Loop) -> Fix:
    """Raises CannotFix unless the trip count is a constant, and small enough."""
    turns = static_turns(loop)
    size = turns * max(sum(node.op != "Constant" for node in loop.body.walk()), 1)
    require(
        size <= MOST_NODES,
        f"unrolling its {turns:,} turns would make {size:,} nodes, and we stop at {MOST_NODES:,}",
    )
    require(turns or not any(stack.result.is_used for stack in loop.stacks), "it never runs")
    return Fix(
        f"unroll a {loop.node.op}",
        lambda: replace_node(loop.node, lambda b, node: _unrolled(b, Loop(node), turns)),
        notice=f"the graph grows by a copy of the body for each turn: {size:,} nodes for {turns:,}",
        whole_graph=True,
    )


def _unrolled(b: Builder, loop: Loop, turns: int) -> Results:
    body = loop.body
    stored = [t for node in body.nodes for t in node.outputs if t.is_stored]
    weights = {tensor: b.stored_twin(tensor) for tensor in (*body.initializers, *stored)}
    nodes = [node for node in body.nodes if weights.keys().isdisjoint(node.outputs)]
    values = [state.initial for state in loop.states]
    items: list[list[Tensor]] = [[] for _ in loop.stacks]
    for turn in range(turns):
        twins = weights | dict(zip((state.variable for state in loop.states), values, strict=True))
        twins |= (
            _slice_inputs(b, loop, turn, turns) if loop.is_scan else loop.bind_iteration(b, turn)
        )
        b.repeat(nodes, twins)
        values = [twins.get(state.next, state.next) for state in loop.states]
        for stack, collected in zip(loop.stacks, items, strict=True):
            collected.append(twins.get(stack.item, stack.item))
    stacks = zip(items, *_settings(loop, "output", len(items)), strict=True)
    return values + [
        b.Concat(*(f.unsqueeze(b, x, axis) for x in each[:: -1 if backwards else 1]), axis=axis)
        for each, axis, backwards in stacks
        if each
    ]


def _slice_inputs(b: Builder, loop: Loop, turn: int, turns: int) -> dict[Tensor, Tensor]:
    first = len(loop.states)
    scanned, slices = loop.node.inputs[first:], loop.body.inputs[first:]
    settings = _settings(loop, "input", len(scanned))
    return {
        variable: b.Gather(x, turns - 1 - turn if backwards else turn, axis=axis)
        for x, variable, axis, backwards in zip(scanned, slices, *settings, strict=True)
    }


def _settings(loop: Loop, side: str, count: int) -> list[list[int]]:
    names = (f"scan_{side}_axes", f"scan_{side}_directions")
    return [loop.node.attrs.get(name) or [0] * count for name in names]
