"""Converts a loop-carried dependency that is only appended to into a scan output."""

from onnxdoctor.core.rule import Fix
from onnxdoctor.errors import CannotFix, require
from onnxdoctor.ir import dims
from onnxdoctor.ir.builder import Builder
from onnxdoctor.ir.facts import Fact
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.shape_inference import infer_node
from onnxdoctor.ir.traversal import skip_copies
from onnxdoctor.targets import Releases
from onnxdoctor.transforms import helpers as f
from onnxdoctor.transforms.constant_folding import fold_nodes
from onnxdoctor.transforms.control_flow.loop import Loop, ScanOutput, State
from onnxdoctor.transforms.control_flow.trip_count import plan_trip_count
from onnxdoctor.transforms.data_dependent_shapes import require_data_sizes


def plan_scan_output(loop: Loop, state: State, targets: Releases) -> Fix:
    """For a tensor that grows by Concat, or a sequence by SequenceInsert."""
    append = _find_append(loop, state)
    if not loop.is_scan:
        try:
            plan_trip_count(loop)
        except CannotFix:
            require_data_sizes(loop.node, targets)
    summary = "replace a loop-carried dependency that is only appended to with a scan output"
    return Fix(summary, lambda: _collect(loop, state, append), whole_graph=True)


def _find_append(loop: Loop, state: State) -> Node:
    reason = f"the body does more with '{state.variable.name}' than append to it"
    node = skip_copies(state.next).producer
    if node is None or node.kind not in ("Concat", "SequenceInsert"):
        raise CannotFix(reason)
    given = [tensor for tensor in node.inputs if tensor.name]
    require(len(given) == 2 and skip_copies(given[0]) is state.variable, reason)
    others = list(loop.body.outputs)
    others.remove(state.next)
    require(state not in loop.find_needed_states([*others, given[1]]), reason)
    shape = given[1].shape
    is_fixed = shape is not None and not any(map(dims.depends_on_data, shape))
    require(is_fixed, f"the shape of '{given[1].name}' may change between iterations")
    start = skip_copies(state.initial).producer
    require(node.kind == "Concat" or (start and start.kind == "SequenceEmpty"), reason)
    return node


def _collect(loop: Loop, state: State, append: Node) -> None:
    with Builder(loop.body, loop.node.label) as b:
        item = b.Identity(append.inputs[1])
    output = ScanOutput(item, loop.new_tensor("items", loop.node.graph, Fact()))
    loop.set_parts([each for each in loop.states if each is not state], [*loop.stacks, output])
    infer_node(loop.node)
    if not state.result.name:
        return
    with Builder(loop.node.graph, loop.node.label) as b:
        if append.kind == "SequenceInsert":
            result = b.SplitToSequence(output.result, axis=0, keepdims=0)
        else:
            axis = f.get_axis(item, append.attrs["axis"])
            result = b.Concat(state.initial, join_iterations(b, output.result, 0, axis), axis=axis)
    fold_nodes(b.nodes)
    Node(loop.node.graph, "Identity", [result], [state.result], {})


def join_iterations(b: Builder, x: Tensor, scan_axis: int, axis: int) -> Tensor:
    """The elements of a scan output, concatenated along their `axis`."""
    moved = f.move_axis(b, x, scan_axis, axis)
    sizes = f.get_sizes(b, moved)
    return f.reshape(b, moved, *sizes[:axis], sizes[axis] * sizes[axis + 1], *sizes[axis + 2 :])
