"""Converts a model with a static batch size to a dynamic one."""

import copy

from onnx import TensorShapeProto

from onnxdoctor.core.rule import Fix
from onnxdoctor.errors import require
from onnxdoctor.ir import dims, edit
from onnxdoctor.ir.graph import Graph, Model, Node, Tensor
from onnxdoctor.ir.op_traits import RECURRENT
from onnxdoctor.ir.shape_inference import infer
from onnxdoctor.transforms.control_flow.branch_merging import plan_sole_branch
from onnxdoctor.transforms.dynamic_batch.input_axes import find_batch_axes
from onnxdoctor.transforms.dynamic_batch.patch_constants import ConstantPatcher, can_keep_batch
from onnxdoctor.transforms.inputs import redeclare_output


def plan_dynamic_batch(model: Model) -> Fix | None:
    """None where the batch is dynamic throughout. Applying it can raise CannotFix."""
    axes = find_batch_axes(model)
    require(axes, "no input has a batch axis")
    first, axis = next(iter(axes.items()))
    size = (first.shape or ())[axis]
    if not isinstance(size, int):
        hard_coded = _find_hard_coded_size(model, size)
        if hard_coded is None and all(t.static_shape is None for t in axes):
            return None
        size = hard_coded or 1
    require(size > 0, "the batch size is 0")
    notice = "an output whose batch axis of 1 was squeezed away now keeps that axis"
    summary = "make the batch dynamic"
    if _plan_sole_branches(model):
        summary += ", and inline the only If branch whose rank the following nodes accept"
    return Fix(
        summary,
        lambda: _make_dynamic(model, axes, size),
        notice=notice if size == 1 and any(map(_drops_first_axis, model.graph.nodes)) else "",
        whole_graph=True,
    )


def _drops_first_axis(node: Node) -> bool:
    if node.kind != "Squeeze" or (node.inputs[0].shape or ())[:1] != (1,):
        return False
    return (node.outputs[0].shape or ())[:1] != (1,) and can_keep_batch(node)


def _find_hard_coded_size(model: Model, batch: dims.Dim) -> int | None:
    """Where an input's batch was made dynamic by hand, a Reshape or a state holds the old one."""
    for node in model.graph.walk():
        if node.kind in RECURRENT and (state := node.input(5)):
            axis = 0 if node.attrs.get("layout") else 1
            if (node.inputs[0].shape or ())[axis : axis + 1] == (batch,) and state.static_shape:
                return state.static_shape[axis]
        if node.kind == "Reshape" and (node.inputs[0].shape or ())[:1] == (batch,):
            first = (node.inputs[-1].fact.elements or [None])[0]
            if isinstance(first, int) and first > 0:
                return first
    return None


def _plan_sole_branches(model: Model) -> list[Fix]:
    """PyTorch exports squeeze(dim) on a dynamic axis as an If, after which no axis is known."""
    ifs = (node for node in model.graph.walk() if node.kind == "If")
    hiding = (
        node
        for node in ifs
        if any(y.fact.kind == "tensor" and y.shape is None for y in node.outputs)
    )
    return list(filter(None, map(plan_sole_branch, hiding)))


def _make_dynamic(model: Model, axes: dict[Tensor, int], size: int) -> None:
    while fixes := _plan_sole_branches(model):
        for fix in reversed(fixes):  # inner ones first
            fix.apply()
        edit.clean_up(model)
        infer(model)
    taken = {str(dim) for tensor in model.inputs for dim in tensor.shape or ()}
    first, axis = next(iter(axes.items()))
    name = _edit_declared_axis(first, axis).dim_param
    if not name.isidentifier():
        candidates = "batch", "batch_size", model.unique_name("batch")
        name = next(each for each in candidates if each not in taken)
    for tensor, axis in axes.items():
        _edit_declared_axis(tensor, axis).dim_value = size
    infer(model)
    patcher = ConstantPatcher(model, size, dims.make_named(name), (first, axes[first]))
    for tensor, axis in axes.items():
        _edit_declared_axis(tensor, axis).dim_param = name
    patcher.run(axes)
    for graph in model.graphs():
        _clear_inner_shapes(graph)
    for tensor in model.outputs:
        _redeclare(tensor)
    infer(model)


def _edit_declared_axis(tensor: Tensor, axis: int) -> TensorShapeProto.Dimension:
    return edit.edit_declared_type(tensor).tensor_type.shape.dim[axis]


def _clear_inner_shapes(graph: Graph) -> None:
    """The shapes that the file gives for inner tensors still hold the old batch size."""
    if graph.proto is not None and graph.proto.value_info:
        graph.proto = copy.deepcopy(graph.proto)
        graph.proto.ClearField("value_info")
    for tensor in (*graph.inputs, *graph.outputs) if graph.owner else ():
        if tensor.static_shape is None:
            _redeclare(tensor)


def _redeclare(tensor: Tensor) -> None:
    if tensor.declared is not None and tensor.shape is not None:
        redeclare_output(tensor)
    elif tensor.declared is not None and tensor.fact.kind == "tensor":
        edit.edit_declared_type(tensor).tensor_type.ClearField("shape")
