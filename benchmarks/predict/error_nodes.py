"""Which nodes and tensors a refusal is about, read from TensorRT's own message."""

import re
from collections.abc import Iterator

import onnx
from onnx import TensorProto

HIGHEST_RANK = 8
# The parser gives no name when it can't import an input or a weight of another type or rank.
IMPORTED_TYPES = {
    TensorProto.DataType.Value(name)
    for name in (
        *("BFLOAT16", "BOOL", "DOUBLE", "FLOAT", "FLOAT16", "FLOAT4E2M1", "FLOAT8E4M3FN"),
        *("INT32", "INT4", "INT64", "INT8", "UINT8"),
    )
}


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    for owner in (model.graph, *model.functions):
        for node in owner.node:
            yield from _with_inner(node)


def name_nodes(model: onnx.ModelProto) -> None:
    """Gives every unnamed node a name, so that all tools call it the same."""
    for index, node in enumerate(all_nodes(model)):
        node.name = node.name or f"node{index}{node.op_type}"


def find_error_nodes(model: onnx.ModelProto, error: str) -> set[str]:
    """The names on which an error counts as well placed. Empty if TensorRT points nowhere.

    For a node, that is the node, what it contains, and its own inputs and outputs. For a tensor,
    it is the tensor and the nodes that make or read it.
    """
    nodes = list(all_nodes(model))
    at_fault = [node for node in nodes if _mentions(error, node.name)]
    tensors = set(re.findall(r"(?:[Tt]ensor|[Cc]onstant|[Nn]etwork input) \(?([^\s,)]+)", error))
    tensors &= {name for node in nodes for name in (*node.input, *node.output)}
    if re.search(r"importInput|importInitializer|Failed to import initializer", error):
        tensors.update(_unimportable(model.graph))
    names = tensors | {node.name for node in nodes if tensors & {*node.input, *node.output}}
    functions = {function.name: function for function in model.functions}
    for node in at_fault:
        called = functions[node.op_type].node if node.op_type in functions else []
        for inner in (*_with_inner(node), *called):
            names.update((inner.name, *inner.input, *inner.output))
    return names - {""}


def _mentions(error: str, name: str) -> bool:
    """Layers are named after their node, with endings such as "_0" or "_OutputLayer"."""
    return name in error and bool(re.search(rf"(?<![\w/]){re.escape(name)}(?![A-Za-z0-9/])", error))


def _unimportable(graph: onnx.GraphProto) -> Iterator[str]:
    for weight in graph.initializer:
        if weight.data_type not in IMPORTED_TYPES or len(weight.dims) > HIGHEST_RANK:
            yield weight.name
    for declared in graph.input:
        tensor = declared.type.tensor_type
        if tensor.elem_type not in IMPORTED_TYPES or len(tensor.shape.dim) > HIGHEST_RANK:
            yield declared.name


def _with_inner(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    yield node
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _with_inner(inner)
