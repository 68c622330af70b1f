"""Learn which If branches a run takes, by giving the model one more output."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)

from onnxdoctor.ir.proto import copy, graphs, label, nested, subgraphs

_SIZING = frozenset({"NonZero", "NonMaxSuppression", "Compress", "Unique", "Range", "Loop"})
_PREFIX = "onnxdoctor.taken"
# Where a value that is carried from one iteration to the next goes in: the node's inputs, the
# body's inputs, the body's outputs.
_CARRIED_AT = {"Loop": (2, 2, 1), "Scan": (0, 0, 0)}


@dataclass(frozen=True)
class Branch:
    name: str
    condition: str
    parent: int | None  # The position of the branch that its If is in.


def varying(graph: GraphProto, data: Iterable[str], sizes: Iterable[str]) -> set[str]:
    """The tensors whose values can change with the `data` and the `sizes` of those inputs."""
    values, shaped, shapes = set(data), set(sizes), set[str]()
    carried = {value.name for inner in graphs(graph)[1:] for value in inner.input}
    values |= carried
    shaped |= carried if shaped else set()

    def visit(nodes: Iterable[NodeProto]) -> None:
        for node in nodes:
            sources = set(node.input)
            for inner in subgraphs(node):
                visit(inner.node)
                sources.update(value.name for value in inner.output)
            if node.op_type == "Size" and sources <= shapes:
                continue  # A rank.
            measures = node.op_type in ("Shape", "Size")
            if sources & shaped or (sources & values and not measures) or "Random" in node.op_type:
                values.update(node.output)
            if not measures and (
                sources & shaped or (sources & values and node.op_type in _SIZING)
            ):
                shaped.update(node.output)
            shapes.update(node.output if node.op_type == "Shape" else ())

    visit(graph.node)
    return values


class BranchProbe:
    """`model` has the extra `output`: for each of `branches`, how often it ran."""

    def __init__(self, original: ModelProto) -> None:
        self.model = copy(original)
        self.branches: list[Branch] = []
        self._inside: list[int] = []
        self._count = 2 * sum(node.op_type == "If" for node in nested(original.graph.node))
        self._names = (f"{_PREFIX}.{number}" for number in itertools.count())
        self.output = self._tally(self.model.graph, self._constant(self.model.graph))
        self.model.graph.output.append(self._info(self.output))

    def taken(self, tally: np.ndarray) -> frozenset[int]:
        return frozenset(map(int, np.flatnonzero(tally)))

    def _tally(self, graph: GraphProto, start: str) -> str:
        parts = [start]
        for node in list(graph.node):
            if node.op_type == "If":
                parts.append(self._through_if(node))
            elif node.op_type in _CARRIED_AT and any(n.op_type == "If" for n in nested([node])):
                parts.append(self._through_loop(node, self._constant(graph)))
        total = next(self._names)
        graph.node.append(helper.make_node("Sum", parts, [total]))
        return total

    def _through_if(self, node: NodeProto) -> str:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                mark = self._constant(attribute.g, one_at=len(self.branches))
                name = f"the {attribute.name.removesuffix('_branch')} branch of '{label(node)}'"
                parent = self._inside[-1] if self._inside else None
                self._inside.append(len(self.branches))
                self.branches.append(Branch(name, node.input[0], parent))
                attribute.g.output.append(self._info(self._tally(attribute.g, mark)))
                self._inside.pop()
        node.output.append(next(self._names))
        return node.output[-1]

    def _through_loop(self, node: NodeProto, zeros: str) -> str:
        node_input, body_input, body_output = _CARRIED_AT[node.op_type]
        carried = next(self._names)
        node.input.extend([""] * (node_input - len(node.input)))
        node.input.insert(node_input, zeros)
        for body in subgraphs(node):
            body.input.insert(body_input, self._info(carried))
            body.output.insert(body_output, self._info(self._tally(body, carried)))
        node.output.insert(0, next(self._names))
        return node.output[0]

    def _constant(self, graph: GraphProto, one_at: int = -1) -> str:
        values = numpy_helper.from_array((np.arange(self._count) == one_at).astype(np.float32))
        name = next(self._names)
        graph.node.insert(0, helper.make_node("Constant", [], [name], value=values))
        return name

    def _info(self, name: str) -> ValueInfoProto:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, [self._count])
