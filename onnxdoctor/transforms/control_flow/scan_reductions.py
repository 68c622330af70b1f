"""Reduces a Loop's scan outputs as it runs, so that their length no longer matters."""

from onnxdoctor.core.rule import Fix
from onnxdoctor.errors import CannotFix, require
from onnxdoctor.ir import edit, types
from onnxdoctor.ir.builder import Builder
from onnxdoctor.ir.facts import Fact
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.schema import get_argument
from onnxdoctor.ir.shape_inference.loop_conditions import get_only_value
from onnxdoctor.transforms import helpers as f
from onnxdoctor.transforms.control_flow.loop import Loop, State

# The operator that takes in one more iteration, and its identity.
_STEPS = {
    "ReduceMax": ("Max", f.lowest(types.FLOAT)),
    "ReduceMean": ("Add", 0.0),
    "ReduceMin": ("Min", f.highest(types.FLOAT)),
    "ReduceSum": ("Add", 0.0),
}


def plan_running_reductions(loop: Loop) -> Fix:
    """For a Loop whose scan outputs go only into sums, means, maxima and minima."""
    # For no iterations, onnxruntime's scan outputs have other dimensions than ONNX gives them.
    count = get_only_value(loop.count) if loop.count else 1
    require(count and count > 0 and not loop.may_not_start, "")
    reductions = []
    for item, result in loop.stacks:
        require(not result.is_output and item.dtype == types.FLOAT, "")
        for node in dict.fromkeys(result.consumers):
            require(_reduces_iterations(node), "")
            reductions.append((node, item, _find_initial_like(loop, item)))

    def apply() -> None:
        has_mean = any(node.op == "ReduceMean" for node, _, _ in reductions)
        counter = loop.add_counter() if has_mean else None
        states = Loop(loop.node).states
        for node, item, like in reductions:
            states.append(_make_accumulator(loop, node.op, item, like))
            with Builder(loop.node.graph, node.label) as b:
                total = states[-1].result
                if counter and node.op == "ReduceMean":
                    total = total / b.cast(counter.result, types.FLOAT)
                # As the only row, so that the node still handles its other axes.
                edit.set_input(node, 0, f.unsqueeze(b, total, 0))
        Loop(loop.node).set_parts(states, [])

    return Fix("reduce a Loop's scan outputs inside the Loop", apply, whole_graph=True)


def _reduces_iterations(node: Node) -> bool:
    if node.kind not in _STEPS or not (rank := node.inputs[0].rank):
        return False
    if axes := get_argument(node, "axes"):
        return any(axis % rank == 0 for axis in axes)
    return not node.attrs.get("noop_with_empty_axes")


def _find_initial_like(loop: Loop, item: Tensor) -> Tensor | None:
    """A tensor outside the Loop that has the shape of `item`. None where that is static."""
    if item.static_shape is not None:
        return None
    for state in loop.states:
        if item.shape is not None and state.initial.shape == item.shape:
            return state.initial
    raise CannotFix("")


def _make_accumulator(loop: Loop, op: str, item: Tensor, like: Tensor | None) -> State:
    (step, identity), fact = _STEPS[op], Fact(item.dtype, item.shape)
    with Builder(loop.node.graph, loop.node.label) as b:
        sizes = f.get_sizes(b, like) if like else item.static_shape or ()
        initial = f.full(b, sizes, identity, item.dtype)
    variable = loop.new_tensor("so_far", loop.body, fact)
    with Builder(loop.body, loop.node.label) as b:
        updated = b.op(step, variable, item)
    return State(initial, variable, updated, loop.new_tensor("total", loop.node.graph, fact))
