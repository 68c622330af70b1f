"""Puts a fixture in the middle of a real network."""

import numpy as np
import onnx
from onnx import ModelProto, TensorProto, compose, helper, numpy_helper

from onnxdoctor.ir.proto import rename, walk_subgraphs

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)


def plant(host: ModelProto, fixture: ModelProto, gain: float = 1) -> ModelProto:
    """The host scales the fixture's first input, and its first output shifts the host's values.

    The fixture keeps its inputs, so that its profile holds, and its outputs, so that no later
    pooling averages its error away. The host's operators must mean the same at the fixture's opset.
    """
    host, model = compose.add_prefix(host, "host/"), ModelProto()
    model.CopyFrom(fixture)
    graph, own, nodes = model.graph, list(fixture.graph.node), list(host.graph.node)
    middle = next(i for i in range(len(nodes) // 2, len(nodes)) if nodes[i].op_type == "Relu")
    activation = nodes[middle].output[0]
    nodes[middle].output[0] = "plant/before"
    source, result = graph.input[0] if graph.input else None, graph.output[0]
    before = []
    if source and (dtype := source.type.tensor_type.elem_type) in _FLOATS:
        _rename_reads(own, source.name, "plant/scaled")
        before = _emit(
            ("ReduceMean", ["plant/before"], "mean", {"keepdims": 0}),
            ("Sigmoid", ["plant/mean"], "share", {}),
            ("Add", ["plant/share", "plant/gain"], "factor", {}),
            ("Cast", ["plant/factor"], "typed", {"to": dtype}),
            ("Mul", [source.name, "plant/typed"], "scaled", {}),
        )
        graph.initializer.append(numpy_helper.from_array(np.float32(gain - 0.5), "plant/gain"))
    after = _emit(
        ("Cast", [result.name], "result", {"to": TensorProto.FLOAT}),
        ("Reshape", ["plant/result", "plant/vector"], "flat", {}),
        ("Tanh", ["plant/flat"], "bounded", {}),
        ("ReduceMean", ["plant/bounded"], "shift", {"keepdims": 0}),
    )
    after.append(
        helper.make_node("Add", ["plant/before", "plant/shift"], [activation], "plant/add")
    )
    graph.initializer.append(numpy_helper.from_array(np.array([-1], np.int64), "plant/vector"))
    del graph.node[:]
    graph.node.extend([*nodes[: middle + 1], *before, *own, *after, *nodes[middle + 1 :]])
    graph.input.extend(host.graph.input)
    graph.output.extend(host.graph.output)
    graph.initializer.extend(host.graph.initializer)
    return model


def _emit(*steps: tuple[str, list[str], str, dict[str, int]]) -> list[onnx.NodeProto]:
    return [
        helper.make_node(op, inputs, [f"plant/{name}"], f"plant/{name}", **attributes)
        for op, inputs, name, attributes in steps
    ]


def _rename_reads(nodes: list[onnx.NodeProto], old: str, new: str) -> None:
    for node in walk_subgraphs(nodes):
        rename(node.input, {old: new})
