"""What is known about a tensor before the model runs."""

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TypeProto

from onnxdoctor.ir import dims
from onnxdoctor.ir.dims import Dim, Shape
from onnxdoctor.ir.types import UNKNOWN, format_type

Array = np.ndarray[Any, Any]


class Origin(enum.IntEnum):
    """What a tensor's value depends on. A node's outputs take the largest among its inputs."""

    CONSTANT = 0  # constants and static shapes alone: TensorRT can fold it
    SHAPE = 1  # dimensions that are dynamic, or that we could not infer
    DATA = 2  # an input's values, a loop's iteration, or a random operator


@dataclass(frozen=True, slots=True, eq=False)
class Fact:
    dtype: int = UNKNOWN
    shape: Shape | None = None  # None where even the rank is unknown
    origin: Origin = Origin.DATA
    # Known for small tensors only. A CONSTANT tensor can lack one: see constant_folding.
    value: Array | None = None
    # For a small integer tensor that is partly known: an object array of int, Size and None.
    symbolic: Array | None = None
    # The whole type of a sequence, optional, map or sparse tensor; None for a plain tensor.
    container: TypeProto | None = None

    @property
    def kind(self) -> str:
        """ "tensor", "sequence", "optional", "map", "sparse_tensor" or "opaque"."""
        if self.container is None:
            return "tensor"
        return str(self.container.WhichOneof("value")).removesuffix("_type")

    @property
    def elements(self) -> list[Dim | None] | None:
        """The flattened elements of a small tensor, with None for each unknown one."""
        known = self.value if self.value is not None else self.symbolic
        return None if known is None else known.ravel().tolist()

    def __str__(self) -> str:
        if self.container is not None:
            return self.kind.replace("_", " ")
        return f"{format_type(self.dtype)} {dims.format_shape(self.shape)}"


def type_to_fact(declared: TypeProto, symbol: Callable[[str], Dim | None]) -> Fact:
    """`symbol` turns a dimension's name, or "" for an unnamed one, into a Dim."""
    kind = declared.WhichOneof("value")
    if kind != "tensor_type":
        return Fact(container=declared if kind else None)
    tensor = declared.tensor_type
    if not tensor.HasField("shape"):
        return Fact(tensor.elem_type)
    shape: Any = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else symbol(dim.dim_param)
        for dim in tensor.shape.dim
    )
    return Fact(tensor.elem_type, shape)


def fact_to_type(fact: Fact, names: Mapping[Dim, str]) -> TypeProto:
    """Dimensions that `names` lacks are left unnamed."""
    if fact.container is not None:
        return fact.container
    declared = TypeProto()
    if fact.dtype:
        declared.tensor_type.elem_type = fact.dtype
    if fact.dtype and fact.shape is not None:
        shape = declared.tensor_type.shape
        shape.SetInParent()
        for dim in fact.shape:
            if isinstance(dim, int):
                shape.dim.add(dim_value=dim)
            else:
                shape.dim.add(dim_param=names.get(dim))
    return declared
