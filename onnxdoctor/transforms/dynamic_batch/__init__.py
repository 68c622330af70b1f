"""Converts a model with a static batch size to a dynamic one."""

import copy

from onnx import TensorShapeProto

from onnxdoctor.analysis.shape_tensors import (
    SIZED_OPERATORS,
    find_data_dependent,
    find_shape_inputs,
)
from onnxdoctor.core.rule import Fix
from onnxdoctor.errors import require
from onnxdoctor.ir import dims, edit, types
from onnxdoctor.ir.graph import Graph, Model, Node, Tensor
from onnxdoctor.ir.op_traits import RECURRENT
from onnxdoctor.ir.shape_inference import infer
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
    return Fix(
        "make the batch dynamic",
        lambda: _make_dynamic(model, axes, size),
        notice=notice if size == 1 and any(map(_drops_first_axis, model.graph.nodes)) else "",
        whole_graph=True,
    )


def find_batch_axes(model: Model) -> dict[Tensor, int]:
    """The first input's first axis, and wherever the other inputs have that dimension."""
    sizing = find_shape_inputs(
        find_data_dependent([n for n in model.graph.walk() if n.op in SIZED_OPERATORS])
    )
    inputs = [tensor for tensor in model.inputs if tensor.shape and tensor not in sizing]
    if any(tensor.rank != 1 for tensor in inputs):  # then a vector of floats holds settings
        inputs = [t for t in inputs if t.rank != 1 or t.dtype not in types.FLOATS]
    inputs.sort(key=lambda tensor: tensor.rank == 1)
    axes, batch = {}, None
    for tensor in inputs:
        shape = tensor.shape or ()
        is_time_major = _is_read_by_recurrent(tensor)
        batch = shape[is_time_major] if batch is None else batch
        # A recurrent state is [layers, batch, hidden].
        for axis in (1,) if is_time_major else (0, 1) if len(shape) == 3 else (0,):
            if shape[axis] == batch:
                axes[tensor] = axis
                break
    return axes


def _is_read_by_recurrent(tensor: Tensor) -> bool:
    pending = [tensor] if tensor.rank == 3 else []
    for each in pending:
        for node in each.consumers:
            if node.kind in RECURRENT and not node.attrs.get("layout"):
                return each in (node.inputs[0], *node.inputs[5:7])
            if node.kind in ("Identity", "Slice", "Split") and each is node.inputs[0]:
                pending += node.outputs
    return False


def _drops_first_axis(node: Node) -> bool:
    if node.kind != "Squeeze" or (node.inputs[0].shape or ())[:1] != (1,):
        return False
    return (node.outputs[0].shape or ())[:1] != (1,) and can_keep_batch(node)


def _find_hard_coded_size(model: Model, batch: dims.Dim) -> int | None:
    """Where an input's batch was made dynamic by hand, a Reshape still holds the old one."""
    for node in model.graph.walk():
        if node.kind == "Reshape" and (node.inputs[0].shape or ())[:1] == (batch,):
            first = (node.inputs[-1].fact.elements or [None])[0]
            if isinstance(first, int) and first > 0:
                return first
    return None


def _make_dynamic(model: Model, axes: dict[Tensor, int], size: int) -> None:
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
