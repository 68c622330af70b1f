"""What takes the place of a tensor whose producer is taken out: an input, or a constant."""

import math
from collections import deque
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper, numpy_helper

from onnxdoctor.io import ModelFile
from onnxdoctor.ir.op_traits import RANDOM
from onnxdoctor.ir.proto import copy, downstream, extracted, graphs, inferred, rename, subgraphs
from onnxdoctor.runtime.arrays import Feed
from onnxdoctor.runtime.feeds.inputs import describe, inputs_of
from onnxdoctor.runtime.ort import RunFailed, Session
from onnxdoctor.runtime.reference import foreign_nodes

_LARGEST_CONSTANT = 1 << 16
_GUESSED_SIZE = 4
_MOST_BRANCHES_TRIED = 60


@dataclass
class StandIn:
    """`values` are by the number of the feed, of which 0 is the failing one. Big ones are zeros."""

    values: dict[int, np.ndarray] = field(default_factory=dict)
    constant: bool = False  # It does not depend on the inputs' data, and `values` are real.
    open_axes: set[int] = field(default_factory=set)  # Whose size the model leaves open.

    @property
    def first(self) -> np.ndarray:
        return next(iter(self.values.values()))

    def info(self, name: str, dynamic: bool) -> ValueInfoProto:
        first = self.first
        dims = [None if dynamic and a in self.open_axes else n for a, n in enumerate(first.shape)]
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(first.dtype), dims
        )


def stand_ins(
    file: ModelFile, model: ModelProto, feeds: Sequence[Feed], all_values: bool
) -> dict[str, StandIn]:
    """For each tensor of a model in normal form that onnxruntime computes or ONNX can infer."""
    from_data = _from_data(model.graph)
    found: dict[str, StandIn] = {}
    explorations = [_Exploration(file, model, feed, all_values) for feed in feeds]
    tries = 0
    for exploration in explorations:
        while exploration.aside and tries < _MOST_BRANCHES_TRIED:
            nodes = exploration.aside.popleft()
            # To run a subset, each feed needs values of its own; to build it, any will do.
            others = [exploration] if all_values else explorations
            if nodes and not any(nodes[-1].output[0] in other.values for other in others):
                exploration.add(nodes)
                tries += 1
    for number, exploration in enumerate(explorations):
        for name, value in exploration.values.items():
            if isinstance(value, np.ndarray):
                stand_in = found.setdefault(name, StandIn())
                if not stand_in.values or stand_in.first.ndim == value.ndim:
                    stand_in.values[number] = value
    for name, stand_in in list(found.items()):
        shapes = np.array([value.shape for value in stand_in.values.values()])
        stand_in.open_axes = set(map(int, np.flatnonzero(np.ptp(shapes, axis=0))))
        stand_in.constant = name not in from_data and stand_in.first.size <= _LARGEST_CONSTANT
    for graph in graphs(inferred(model).graph):
        for value in (*graph.input, *graph.value_info, *graph.output):
            spec = describe(value.name, value.type)
            # An input in place of a constant would fail for other reasons than the constant did.
            usable = value.name in from_data and not spec.sequence and value.name not in found
            if usable and spec.dtype is not None and spec.dims is not None:
                shape = [dim if isinstance(dim, int) else _GUESSED_SIZE for dim in spec.dims]
                open_axes = {axis for axis, dim in enumerate(spec.dims) if isinstance(dim, str)}
                zeros = np.broadcast_to(np.zeros((), spec.dtype), shape)
                found[value.name] = StandIn({0: zeros}, open_axes=open_axes)
    return found


def _from_data(graph: GraphProto) -> set[str]:
    tainted = {value.name for inner in graphs(graph) for value in inner.input}

    def visit(nodes: Sequence[NodeProto]) -> None:
        for node in nodes:
            sources = list(node.input)
            for inner in subgraphs(node):
                visit(inner.node)
                sources += [value.name for value in inner.output]
            reads_data = node.op_type not in ("Shape", "Size") and tainted.intersection(sources)
            if reads_data or node.op_type in RANDOM:
                tainted.update(node.output)

    visit(graph.node)
    return tainted


class _Exploration:
    """Every tensor of one run. With all names unique, subgraphs can run beside their nodes."""

    def __init__(self, file: ModelFile, model: ModelProto, feed: Feed, all_values: bool) -> None:
        self._file, self._model = file, copy(model)
        self._feed = {spec.name: feed[spec.name] for spec in inputs_of(model.graph)}
        self._largest = math.inf if all_values else _LARGEST_CONSTANT
        self.values = dict(self._feed)
        self.aside: deque[list[NodeProto]] = deque()  # Branches not taken, and first iterations.
        nodes = list(model.graph.node)
        del self._model.graph.node[:]
        self.add(nodes)

    def add(self, nodes: list[NodeProto]) -> None:
        """Run these nodes too, and the branches that they take."""
        graph = self._model.graph
        while nodes:
            before = len(graph.node)
            graph.node.extend(map(_with_private_names, nodes))
            if not self._run([name for node in nodes for name in node.output if name]):
                del graph.node[before:]
                return
            nodes = [inner for node in nodes for inner in self._open(node)]

    def _run(self, names: list[str]) -> bool:
        lost = downstream(self._model.graph, foreign_nodes(self._model))
        outputs = [ValueInfoProto(name=name) for name in names if name not in lost]
        try:
            with Session(self._file, extracted(self._model, outputs)) as session:
                self.values |= session.outline(self._feed, self._largest)
        except RunFailed:
            return False
        return True

    def _open(self, node: NodeProto) -> list[NodeProto]:
        bodies = {a.name: a.g for a in node.attribute if a.HasField("g")}
        if node.op_type == "If" and (condition := self._value(node.input[0])) is not None:
            taken = bodies.pop("then_branch" if condition.item() else "else_branch")
            self.aside += [list(other.node) for other in bodies.values()]
            return list(taken.node)
        if node.op_type == "Loop":
            iteration, going, *carried = (value.name for value in bodies["body"].input)
            start = [
                helper.make_node("Constant", [], [name], value=numpy_helper.from_array(value))
                for name, value in ((iteration, np.array(0, np.int64)), (going, np.array(True)))
            ]
            pairs = zip(node.input[2:], carried, strict=False)
            start += [helper.make_node("Identity", [first], [name]) for first, name in pairs]
            self.aside.append([*start, *bodies["body"].node])
        return []

    def _value(self, name: str) -> np.ndarray | None:
        weights = (self._file.array(t) for t in self._model.graph.initializer if t.name == name)
        return self.values[name] if name in self.values else next(weights, None)


def _with_private_names(node: NodeProto) -> NodeProto:
    """A copy whose subgraphs share no name with their twins that run beside it."""
    result = deepcopy(node)
    inner = [graph for body in subgraphs(result) for graph in graphs(body)]
    own = [value.name for graph in inner for value in graph.input]
    own += [name for graph in inner for each in graph.node for name in each.output if name]
    names = {name: f"{name} in {node.name}" for name in own}
    for graph in inner:
        for value in (*graph.input, *graph.output, *graph.value_info):
            value.name = names.get(value.name, value.name)
        for each in graph.node:
            rename(each.input, names)
            rename(each.output, names)
    return result
