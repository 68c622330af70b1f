"""A half-precision model computed in FP32: what it would give if nothing overflowed.

onnxruntime's CPU kernels compute some FP16 nodes in FP32 and not others, and few BF16 nodes at
all, so the model as it stands is not a stable reference.
"""

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from onnxdoctor.ir.op_traits import TYPE_ATTRIBUTES
from onnxdoctor.ir.proto import copy, inline_functions, keep, rename, walk_graphs, walk_subgraphs
from onnxdoctor.runtime.compare.tolerance import get_precision

_HALF = (TensorProto.FLOAT16, TensorProto.BFLOAT16)


def widen_to_fp32(model: ModelProto) -> ModelProto:
    """Inputs keep their types. Every other tensor keeps its name."""
    model = inline_functions(model)
    if get_precision(model) == "fp32":
        return model
    wide = copy(model)
    wide.ir_version = max(wide.ir_version, 4)
    main = wide.graph
    initializers = {tensor.name for tensor in main.initializer}
    keep(main.input, [value for value in main.input if value.name not in initializers])
    narrow = [value.name for value in main.input if value.type.tensor_type.elem_type in _HALF]
    for node in walk_subgraphs(main.node):
        rename(node.input, {name: f"{name}.wide" for name in narrow})
    for graph in reversed(walk_graphs(main)):  # Inner ones first: rebuilding a graph copies them.
        _widen_graph(graph, is_main=graph is main)
    for name in narrow:
        main.node.insert(0, _make_cast(name, f"{name}.wide"))
    return wide


def _widen_graph(graph: GraphProto, is_main: bool) -> None:
    del graph.value_info[:]
    inputs = {value.name for value in graph.input} if is_main else set()
    for value in (*graph.output, *graph.input):
        if value.type.tensor_type.elem_type in _HALF and value.name not in inputs:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    nodes = []
    for tensor in graph.initializer:
        if tensor.data_type in _HALF:
            nodes.append(_make_cast(f"{tensor.name}.narrow", tensor.name))
            tensor.name += ".narrow"
    for node in graph.node:
        nodes.append(node)
        for attribute in node.attribute:
            if attribute.name in TYPE_ATTRIBUTES and attribute.i in _HALF:
                attribute.i = TensorProto.FLOAT
            elif attribute.name == "value" and attribute.t.data_type in _HALF:
                nodes.append(_make_cast(f"{node.output[0]}.narrow", node.output[0]))
                node.output[0] += ".narrow"
    keep(graph.node, nodes)


def _make_cast(source: str, result: str) -> NodeProto:
    return helper.make_node("Cast", [source], [result], to=TensorProto.FLOAT)
