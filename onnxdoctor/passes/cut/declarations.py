"""The types and shapes of tensors that become outputs."""

from collections.abc import Callable, Sequence
from copy import deepcopy

import numpy as np
from onnx import GraphProto, TypeProto, ValueInfoProto, helper

from onnxdoctor.errors import UsageError
from onnxdoctor.ir.dims import Dim
from onnxdoctor.ir.facts import fact_to_type
from onnxdoctor.ir.graph import Model, Tensor
from onnxdoctor.runtime.arrays import Feed

# Runs the part of the model that has these outputs. Empty where that can't be done.
Observe = Callable[[Sequence[ValueInfoProto]], Feed]


def declare_tensors(
    model: Model, graph: GraphProto, tensors: Sequence[Tensor], observe: Observe
) -> list[ValueInfoProto]:
    """By inference; failing that, as `graph` declares them; failing that, by running the model."""
    outputs = {value.name: value for value in graph.output}
    hints = {value.name: value.type for value in graph.value_info}
    names = _list_dimension_names(model)
    values = []
    for tensor in tensors:
        found = [fact_to_type(tensor.fact, names), hints.get(tensor.name, TypeProto())]
        value = deepcopy(outputs.get(tensor.name)) or ValueInfoProto(name=tensor.name)
        value.type.CopyFrom(deepcopy(max(value.type, *found, key=_rate)))
        values.append(value)
    vague = [value for value in values if _rate(value.type) < 2]
    seen = observe([ValueInfoProto(name=value.name) for value in vague]) if vague else {}
    for value in vague:
        if isinstance(array := seen.get(value.name), np.ndarray):
            dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
            value.type.CopyFrom(helper.make_tensor_type_proto(dtype, [None] * array.ndim))
        elif not _rate(value.type):
            raise UsageError(
                f"--outputs: the type of '{value.name}' can't be inferred, and onnxruntime can't "
                "compute it. Declare it in the graph's value_info, or cut elsewhere."
            )
    for value in (value for value in values if value.name not in outputs):
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if not dim.WhichOneof("value"):  # Some releases take unnamed ones to be equal.
                dim.dim_param = f"{value.name}_{axis}"
    return values


def _rate(declared: TypeProto) -> int:
    """0 with no type, 1 with no rank, and else 2."""
    if declared.WhichOneof("value") not in (None, "tensor_type"):
        return 2
    return declared.tensor_type.elem_type and 1 + declared.tensor_type.HasField("shape")


def _list_dimension_names(model: Model) -> dict[Dim, str]:
    return {
        size: dim.dim_param
        for tensor in model.inputs
        if tensor.declared is not None
        for size, dim in zip(
            tensor.shape or (), tensor.declared.type.tensor_type.shape.dim, strict=False
        )
        if dim.dim_param.isidentifier()
    }
