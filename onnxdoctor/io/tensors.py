"""Iteration over a model's TensorProtos, and the size that each one's data must have."""

import functools
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf.message import Message
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, helper

from onnxdoctor.io.wire import FIELDS_TO_TENSORS

RAW_DATA = TensorProto.RAW_DATA_FIELD_NUMBER
# By field number. Floats are stored as in raw_data; integers as varints, of no fixed width.
NUMBER_FIELDS = {
    4: "float_data",
    5: "int32_data",
    7: "int64_data",
    10: "double_data",
    11: "uint64_data",
}
VARINT_FIELDS = frozenset({5, 7, 11})


@functools.cache
def get_bits_per_element(data_type: int) -> int | None:
    """None for strings, and for types that the installed onnx does not know."""
    if get_typed_field(data_type) in (None, "string_data"):
        return None
    # numpy gives a whole byte to the types that ONNX packs, so their width comes from the name.
    width = re.search(r"\d+", TensorProto.DataType.Name(data_type))
    return int(width[0]) if width else 8 * helper.tensor_dtype_to_np_dtype(data_type).itemsize


@functools.cache
def get_typed_field(data_type: int) -> str | None:
    """The field that holds elements of this type where raw_data does not."""
    known = data_type in helper.get_all_tensor_dtypes()
    return helper.tensor_dtype_to_field(data_type) if known else None


def compute_byte_size(tensor: TensorProto) -> int | None:
    """The size of a tensor's elements as raw bytes, going by its type and dims alone."""
    bits = get_bits_per_element(tensor.data_type)
    return None if bits is None else (math.prod(tensor.dims) * bits + 7) // 8


def count_typed_entries(tensor: TensorProto) -> int:
    """How many entries the typed field needs."""
    count = math.prod(tensor.dims)
    if tensor.data_type in (TensorProto.COMPLEX64, TensorProto.COMPLEX128):
        return 2 * count
    bits = get_bits_per_element(tensor.data_type)
    return (count * bits + 7) // 8 if bits in (2, 4) else count


def walk_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Every TensorProto, in subgraphs, attributes, functions and sparse tensors too."""
    graphs: list[GraphProto] = [model.graph]
    for training in model.training_info:
        graphs += [training.initialization, training.algorithm]
    for function in model.functions:
        yield from _walk_attributes(function.attribute_proto, graphs)
        yield from _walk_attributes(_get_attributes(function.node), graphs)
    while graphs:
        graph = graphs.pop()
        yield from graph.initializer
        for sparse in graph.sparse_initializer:
            yield from (sparse.values, sparse.indices)
        yield from _walk_attributes(_get_attributes(graph.node), graphs)


def find_unused_tensors(model: ModelProto) -> list[TensorProto]:
    """The initializers and Constant values, outside functions, that nothing reads."""
    stored, graphs = [], [model.graph]
    used: set[str] = set()
    for graph in graphs:
        stored += [(tensor.name, tensor) for tensor in graph.initializer]
        used.update(output.name for output in graph.output)
        for node in graph.node:
            used.update(node.input)
            for attribute in node.attribute:
                graphs += [attribute.g] if attribute.HasField("g") else attribute.graphs
                if node.op_type == "Constant" and node.output and attribute.HasField("t"):
                    stored.append((node.output[0], attribute.t))
    return [tensor for name, tensor in stored if name not in used]


def _get_attributes(nodes: Iterable[NodeProto]) -> Iterator[AttributeProto]:
    # A slice is quicker than protobuf's iterator, which ends each list with an exception.
    return (attribute for node in nodes for attribute in node.attribute[:])


def _walk_attributes(
    attributes: Iterable[AttributeProto], graphs: list[GraphProto]
) -> Iterator[TensorProto]:
    # Goes by what is there, not by `type`, which old models omit and any model can misstate.
    holders = FIELDS_TO_TENSORS["attribute"]
    for attribute in attributes:
        for field, value in attribute.ListFields():
            if kind := holders.get(field.number):
                messages: Any = [value] if isinstance(value, Message) else value
                for held in messages:
                    if kind == "graph":
                        graphs.append(held)
                    else:
                        yield from [held] if kind == "tensor" else (held.values, held.indices)
