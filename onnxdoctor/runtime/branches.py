"""Branch coverage: which If branches a run takes, learnt by giving the model one more output.

A node that selects elements is like a branch: where it selects none, what follows is not tested.
"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from onnxdoctor.ir.proto import copy, find_upstream, get_label, keep, list_subgraphs, walk_graphs

_DATA_DEPENDENT_SHAPE = frozenset(
    {"NonZero", "NonMaxSuppression", "Compress", "Unique", "Range", "Loop"}
)
_SELECTIONS = frozenset({"NonZero", "NonMaxSuppression", "Compress"})
_PREFIX = "onnxdoctor.taken"
# Where loop-carried dependencies start in the node's inputs, the body's inputs and its outputs.
_CARRIED_AT = {"Loop": (2, 2, 1), "Scan": (0, 0, 0)}


@dataclass(frozen=True)
class Branch:
    name: str
    condition: str
    parent: int | None  # The position of the branch that its If is in.


def find_varying_tensors(
    graph: GraphProto, data: Iterable[str], dynamic: Iterable[str]
) -> set[str]:
    """The tensors whose values can change with the values of `data` and the shapes of `dynamic`."""
    values, shaped, shapes = set(data), set(dynamic), set[str]()
    carried = {value.name for inner in walk_graphs(graph)[1:] for value in inner.input}
    values |= carried
    shaped |= carried if shaped else set()

    def visit(nodes: Iterable[NodeProto]) -> None:
        for node in nodes:
            sources = set(node.input)
            for inner in list_subgraphs(node):
                visit(inner.node)
                sources.update(value.name for value in inner.output)
            if node.op_type == "Size" and sources <= shapes:
                continue  # A rank.
            measures = node.op_type in ("Shape", "Size")
            if sources & shaped or (sources & values and not measures) or "Random" in node.op_type:
                values.update(node.output)
            if not measures and (
                sources & shaped or (sources & values and node.op_type in _DATA_DEPENDENT_SHAPE)
            ):
                shaped.update(node.output)
            shapes.update(node.output if node.op_type == "Shape" else ())

    visit(graph.node)
    return values


def find_selections(graph: GraphProto) -> list[NodeProto]:
    """The nodes that may select nothing, of those that an output needs."""
    if not any(node.op_type in _SELECTIONS for node in graph.node):
        return []
    live = (graph.node[i] for i in find_upstream(graph, (value.name for value in graph.output)))
    return [node for node in live if node.op_type in _SELECTIONS and not node.domain]


class BranchProbe:
    """`model` has the extra `output`: for each of `branches`, how often it ran; then, at the
    positions of `selections`, how much each selected.

    Each subgraph counts only the branches inside it, so the model grows in step with their number.
    """

    def __init__(self, original: ModelProto) -> None:
        self.model = copy(original)
        self.branches: list[Branch] = []
        self._inside: list[int] = []
        self._names = (f"{_PREFIX}.{number}" for number in itertools.count())
        graph = self.model.graph
        counts = self._instrument(graph)
        self.selections = dict(enumerate(find_selections(original.graph), len(self.branches)))
        for node in self.selections.values():
            shape = self._add_node(graph, "Shape", [node.output[0]])
            sizes = self._add_node(graph, "Cast", [shape], to=TensorProto.FLOAT)
            counts.append(self._add_node(graph, "ReduceProd", [sizes]))
        self.output = self._add_node(graph, "Concat", counts, axis=0)
        graph.output.append(_make_info(self.output, len(self.branches) + len(self.selections)))

    def list_untaken(self, reachable: set[int], taken: set[int]) -> tuple[str, ...]:
        """Of nested ones, only the outermost."""
        untaken = (self.branches[position] for position in sorted(reachable - taken))
        return tuple(each.name for each in untaken if each.parent is None or each.parent in taken)

    def _instrument(self, graph: GraphProto) -> list[str]:
        """The counts of each node that is or contains an If."""
        parts, nodes = [], []
        for node in graph.node:
            if node.op_type == "If":
                parts.append(self._instrument_if(node))
            elif node.op_type in _CARRIED_AT and (count := _count_branches([node])):
                nodes.append(self._make_constant([0] * count))
                parts.append(self._instrument_loop(node, nodes[-1].output[0], count))
            nodes.append(node)
        if len(nodes) > len(graph.node):
            keep(graph.node, nodes)
        return parts

    def _instrument_if(self, node: NodeProto) -> str:
        start, count = len(self.branches), _count_branches([node])
        for attribute in (attribute for attribute in node.attribute if attribute.HasField("g")):
            graph, position = attribute.g, len(self.branches)
            name = f"the {attribute.name.removesuffix('_branch')} branch of '{get_label(node)}'"
            parent = self._inside[-1] if self._inside else None
            self.branches.append(Branch(name, node.input[0], parent))
            self._inside.append(position)
            inner = self._instrument(graph)
            self._inside.pop()
            before = [0] * (position - start) + [1]
            after = [0] * (start + count - len(self.branches))
            ends = list(map(self._make_constant, [before, after] if inner else [before + after]))
            graph.node.extend(ends)
            counts = ends[0].output[0]
            if inner:
                counts = self._add_node(graph, "Concat", [counts, *inner, *ends[1].output], axis=0)
            graph.output.append(_make_info(counts, count))
        node.output.append(next(self._names))
        return node.output[-1]

    def _instrument_loop(self, node: NodeProto, zeros: str, count: int) -> str:
        node_input, body_input, body_output = _CARRIED_AT[node.op_type]
        carried = next(self._names)
        node.input.extend([""] * (node_input - len(node.input)))
        node.input.insert(node_input, zeros)
        for body in list_subgraphs(node):
            counts = self._add_node(body, "Concat", self._instrument(body), axis=0)
            total = self._add_node(body, "Sum", [carried, counts])
            body.input.insert(body_input, _make_info(carried, count))
            body.output.insert(body_output, _make_info(total, count))
        node.output.insert(0, next(self._names))
        return node.output[0]

    def _add_node(self, graph: GraphProto, op: str, inputs: list[str], **attributes: Any) -> str:
        graph.node.append(helper.make_node(op, inputs, [next(self._names)], **attributes))
        return graph.node[-1].output[0]

    def _make_constant(self, values: list[int]) -> NodeProto:
        tensor = helper.make_tensor("", TensorProto.FLOAT, [len(values)], values)
        return helper.make_node("Constant", [], [next(self._names)], value=tensor)


def _count_branches(nodes: Iterable[NodeProto]) -> int:
    """Of the Ifs that counts can be passed out of."""
    return sum(
        (node.op_type == "If") + _count_branches(graph.node)
        for node in nodes
        if node.op_type == "If" or node.op_type in _CARRIED_AT
        for graph in list_subgraphs(node)
    )


def _make_info(name: str, count: int) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [count])
