"""Branch coverage: which If branches a run takes, learnt by giving the model one more output."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from onnxdoctor.ir.proto import copy, get_label, list_subgraphs, walk_graphs, walk_subgraphs

_DATA_DEPENDENT_SHAPE = frozenset(
    {"NonZero", "NonMaxSuppression", "Compress", "Unique", "Range", "Loop"}
)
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


class BranchProbe:
    """`model` has the extra `output`: for each of `branches`, how often it ran."""

    def __init__(self, original: ModelProto) -> None:
        self.model = copy(original)
        self.branches: list[Branch] = []
        self._inside: list[int] = []
        self._count = 2 * sum(node.op_type == "If" for node in walk_subgraphs(original.graph.node))
        self._names = (f"{_PREFIX}.{number}" for number in itertools.count())
        self.output = self._instrument(self.model.graph, self._add_constant(self.model.graph))
        self.model.graph.output.append(self._make_info(self.output))

    def list_untaken(self, reachable: set[int], taken: set[int]) -> tuple[str, ...]:
        """Of nested ones, only the outermost."""
        untaken = (self.branches[position] for position in sorted(reachable - taken))
        return tuple(branch.name for branch in untaken if branch.parent in (None, *taken))

    def _instrument(self, graph: GraphProto, start: str) -> str:
        parts = [start]
        for node in list(graph.node):
            if node.op_type == "If":
                parts.append(self._instrument_if(node))
            elif node.op_type in _CARRIED_AT and any(
                n.op_type == "If" for n in walk_subgraphs([node])
            ):
                parts.append(self._instrument_loop(node, self._add_constant(graph)))
        total = next(self._names)
        graph.node.append(helper.make_node("Sum", parts, [total]))
        return total

    def _instrument_if(self, node: NodeProto) -> str:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                mark = self._add_constant(attribute.g, one_at=len(self.branches))
                name = f"the {attribute.name.removesuffix('_branch')} branch of '{get_label(node)}'"
                parent = self._inside[-1] if self._inside else None
                self._inside.append(len(self.branches))
                self.branches.append(Branch(name, node.input[0], parent))
                attribute.g.output.append(self._make_info(self._instrument(attribute.g, mark)))
                self._inside.pop()
        node.output.append(next(self._names))
        return node.output[-1]

    def _instrument_loop(self, node: NodeProto, zeros: str) -> str:
        node_input, body_input, body_output = _CARRIED_AT[node.op_type]
        carried = next(self._names)
        node.input.extend([""] * (node_input - len(node.input)))
        node.input.insert(node_input, zeros)
        for body in list_subgraphs(node):
            body.input.insert(body_input, self._make_info(carried))
            body.output.insert(body_output, self._make_info(self._instrument(body, carried)))
        node.output.insert(0, next(self._names))
        return node.output[0]

    def _add_constant(self, graph: GraphProto, one_at: int = -1) -> str:
        one_hot = [float(position == one_at) for position in range(self._count)]
        values = helper.make_tensor("", TensorProto.FLOAT, [self._count], one_hot)
        name = next(self._names)
        graph.node.insert(0, helper.make_node("Constant", [], [name], value=values))
        return name

    def _make_info(self, name: str) -> ValueInfoProto:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, [self._count])
