"""A normal form of a model, in which any node can be removed from any graph."""

from copy import deepcopy
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from onnxdoctor.ir.proto import (
    copy,
    find_upstream,
    get_label,
    inline_functions,
    keep,
    list_given_names,
    list_subgraphs,
    rename,
    walk_graphs,
    walk_subgraphs,
)

_LISTED_CONSTANTS = {
    "value_float": TensorProto.FLOAT,
    "value_floats": TensorProto.FLOAT,
    "value_int": TensorProto.INT64,
    "value_ints": TensorProto.INT64,
}


class NormalForm:
    """In `model`, nodes are sorted, names are unique, and constants are main-graph initializers.

    `labels` gives each node's label in the original.
    """

    def __init__(self, original: ModelProto) -> None:
        self.model = model = copy(inline_functions(original))
        self.labels: dict[str, str] = {}
        self._tensors: set[str] = set()
        self._nodes: set[str] = set()
        self._initializers: list[TensorProto] = []
        model.ir_version = max(model.ir_version, 4)
        constants = {tensor.name for tensor in model.graph.initializer}
        keep(model.graph.input, [v for v in model.graph.input if v.name not in constants])
        self._normalize(model.graph, {})
        model.graph.initializer.extend(self._initializers)
        # What the user's exporter recorded (paths, source lines) stays out of a bug report.
        parts: list[Any] = [model, *walk_graphs(model.graph), *walk_subgraphs(model.graph.node)]
        for part in parts:
            part.ClearField("doc_string")
            part.ClearField("metadata_props")

    def _normalize(self, graph: GraphProto, outer: dict[str, str]) -> None:
        made = [name for node in graph.node for name in node.output if name]
        keep(graph.node, [graph.node[index] for index in find_upstream(graph, made)])
        own = [*list_given_names(graph), *made]
        names = outer | {
            name: self._make_unique(name, self._tensors) for name in dict.fromkeys(own)
        }
        for value in (*graph.input, *graph.output, *graph.value_info):
            value.name = names.get(value.name, value.name)
        self._initializers += [
            _copy_tensor(tensor, names[tensor.name]) for tensor in graph.initializer
        ]
        del graph.initializer[:]
        nodes = []
        for node in graph.node:
            original = get_label(node)
            rename(node.input, names)
            rename(node.output, names)
            if (constant := _read_constant(node)) is not None:
                self._initializers.append(_copy_tensor(constant, node.output[0]))
                continue
            node.name = self._make_unique(original, self._nodes)
            self.labels[node.name] = original
            for inner in list_subgraphs(node):
                self._normalize(inner, names)
            nodes.append(node)
        keep(graph.node, nodes)
        if graph is not self.model.graph:
            self._give_outputs_producers(graph)

    def _give_outputs_producers(self, graph: GraphProto) -> None:
        """A subgraph's output may not be a tensor of the graph around it."""
        local = {*list_given_names(graph), *(name for node in graph.node for name in node.output)}
        for value in graph.output:
            if value.name not in local:
                name = self._make_unique(value.name, self._tensors)
                node_name = self._make_unique(name, self._nodes)
                graph.node.append(helper.make_node("Identity", [value.name], [name], node_name))
                self.labels[node_name] = value.name
                value.name = name

    @staticmethod
    def _make_unique(name: str, taken: set[str]) -> str:
        unique, number = name, len(taken)
        while unique in taken:
            unique, number = f"{name}.{number}", number + 1
        taken.add(unique)
        return unique


def _read_constant(node: NodeProto) -> TensorProto | None:
    if node.op_type != "Constant" or node.domain or len(node.attribute) != 1:
        return None
    attribute = node.attribute[0]
    value = helper.get_attribute_value(attribute)
    if attribute.name not in _LISTED_CONSTANTS:
        return value if isinstance(value, TensorProto) else None
    dims, values = ([len(value)], value) if isinstance(value, list) else ([], [value])
    return helper.make_tensor("", _LISTED_CONSTANTS[attribute.name], dims, values)


def _copy_tensor(tensor: TensorProto, name: str) -> TensorProto:
    named = deepcopy(tensor)
    named.name = name
    return named
