"""Sets the shapes, types and values of a model's inputs, and declares its output shapes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxdoctor.errors import UsageError
from onnxdoctor.ir import dims, edit, types
from onnxdoctor.ir.builder import Builder
from onnxdoctor.ir.facts import Array, Fact
from onnxdoctor.ir.graph import Model, Node, Tensor
from onnxdoctor.ir.op_traits import SIMPLE_DATA_MOVEMENT
from onnxdoctor.text import join_words, suggest


def find_input(model: Model, name: str, flag: str) -> Tensor:
    names = [tensor.name for tensor in model.inputs]
    if name not in names:
        raise UsageError(
            f"{flag}: the model has no input '{name}'.{suggest(name, names)} "
            f"Its inputs: {join_words(map(repr, names), most=12) or 'none'}."
        )
    tensor = model.inputs[names.index(name)]
    if tensor.fact.kind != "tensor":
        raise UsageError(f"{flag}: the input '{name}' is a {tensor.fact}, not a tensor.")
    return tensor


def set_shape(tensor: Tensor, sizes: Sequence[int]) -> None:
    _require_fit(tensor, sizes, "--shape")
    edit.declare(tensor, Fact(tensor.dtype, tuple(sizes)))


def convert_value(tensor: Tensor, given: Any) -> Array:
    """`given` as an array of the input's type and shape. One number fills a static shape."""
    value = np.asarray(given)
    with np.errstate(all="ignore"):
        typed = value.astype(types.to_numpy(tensor.dtype))
    if tensor.dtype not in types.FLOATS and not np.array_equal(typed, value):
        raise UsageError(f"--value: {value.tolist()} does not fit the input {tensor}.")
    shape = tensor.static_shape
    if shape is not None and typed.size == dims.compute_volume(shape):
        return typed.reshape(shape)
    if shape is not None and typed.size == 1:
        return np.full(shape, typed.reshape(()))
    if tensor.rank == 1:
        typed = typed.ravel()
    _require_fit(tensor, typed.shape, "--value")
    return typed


def set_value(tensor: Tensor, value: Array) -> None:
    assert tensor.graph is not None
    tensor.graph.inputs.remove(tensor)
    edit.store(tensor, value)


def set_type(tensor: Tensor, dtype: int) -> None:
    """The input takes `dtype`, and the graph still computes what it did."""
    if tensor.is_output:
        raise UsageError(f"--input-type: the input '{tensor.name}' is also an output.")
    was = tensor.dtype
    edit.retype(tensor, dtype)
    # The cast back to the old type goes in as late as it can, and not at all before another Cast:
    # else an image that is transposed before its Cast would still be UINT8 inside the graph.
    retyped = [tensor]
    for source in retyped:
        strict = []
        for node in source.consumers:
            if _is_data_movement(node, source):
                node.outputs[0].fact = Fact(dtype, node.outputs[0].shape)
                retyped.append(node.outputs[0])
            elif node.kind not in ("Cast", "Shape", "Size"):
                strict.append(node)
        if strict and source.graph is not None:
            with Builder(source.graph, source.name) as b:
                edit.redirect(source, b.cast(source, was), among=strict)


def declare_outputs(model: Model) -> None:
    """Write the output dimensions that became static into the model."""
    for tensor in model.outputs:
        if tensor.declared is not None and tensor.shape is not None:
            axes = edit.edit_declared_type(tensor).tensor_type.shape.dim
            for axis, size in zip(axes, tensor.shape, strict=False):
                if isinstance(size, int) and len(axes) == tensor.rank:
                    axis.dim_value = size


def redeclare_output(tensor: Tensor) -> None:
    """Declare the inferred shape. A dynamic axis keeps its name, or takes an input's."""
    assert tensor.declared is not None and tensor.shape is not None and tensor.graph is not None
    shape = edit.edit_declared_type(tensor).tensor_type.shape
    names = [axis.dim_param for axis in shape.dim] if len(shape.dim) == tensor.rank else []
    of_inputs = {size for each in tensor.graph.model.inputs for size in each.shape or ()}
    shape.ClearField("dim")
    for axis, size in enumerate(tensor.shape):
        if isinstance(size, int):
            shape.dim.add(dim_value=size)
        else:
            own = str(size) if size in of_inputs and str(size) != "?" else None
            shape.dim.add(dim_param=(names[axis] if names else "") or own)


def _is_data_movement(node: Node, tensor: Tensor) -> bool:
    """Such a node takes any type."""
    is_data = node.kind in SIMPLE_DATA_MOVEMENT and tensor not in node.inputs[1:]
    return is_data and not node.outputs[0].is_output


def _require_fit(tensor: Tensor, sizes: Sequence[int], flag: str) -> None:
    if tensor.shape is None:
        return
    pairs = zip(tensor.shape, sizes, strict=False)
    if len(sizes) != tensor.rank or any(isinstance(d, int) and d != size for d, size in pairs):
        raise UsageError(
            f"{flag}: {dims.format_shape(sizes)} does not fit the input '{tensor.name}', which is "
            f"{dims.format_shape(tensor.shape)}. Only its dynamic dimensions can be set."
        )
