"""The input or constant that replaces a tensor whose producer is removed."""

import math
from collections import deque
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper, numpy_helper

from onnxdoctor.io import ModelFile
from onnxdoctor.ir.op_traits import RANDOM
from onnxdoctor.ir.proto import (
    copy,
    extract,
    find_downstream,
    infer_value_infos,
    list_subgraphs,
    rename,
    walk_graphs,
)
from onnxdoctor.runtime.arrays import Feed
from onnxdoctor.runtime.feeds.input_specs import list_input_specs, make_spec
from onnxdoctor.runtime.ort import RunFailed, Session, find_unknown_nodes

_MAX_CONSTANT_SIZE = 1 << 16
_GUESSED_DIMENSION = 4
_MAX_BRANCHES_TRIED = 60


@dataclass
class Substitute:
    """`values` are by feed index, of which 0 is the failing one. Large ones are zeros."""

    values: dict[int, np.ndarray] = field(default_factory=dict)
    constant: bool = False  # It does not depend on the inputs' data, and `values` are real.
    dynamic_axes: set[int] = field(default_factory=set)
    names: dict[int, str] = field(default_factory=dict)  # Of dynamic axes.

    @property
    def first(self) -> np.ndarray:
        return next(iter(self.values.values()))

    @property
    def is_frozen(self) -> bool:
        """Whether it is a constant in place of a tensor that changes with the input shapes."""
        return self.constant and not all(
            np.array_equal(self.first, v) for v in self.values.values()
        )

    def make_input(self, name: str, dynamic: bool) -> ValueInfoProto:
        first = self.first
        dims = [
            self.names.get(a) if dynamic and a in self.dynamic_axes else n
            for a, n in enumerate(first.shape)
        ]
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(first.dtype), dims
        )


def compute_substitutes(
    file: ModelFile, model: ModelProto, feeds: Sequence[Feed], all_values: bool
) -> dict[str, Substitute]:
    """For each tensor of a model in normal form that onnxruntime computes or ONNX can infer."""
    from_data = _find_data_dependent(model.graph)
    found: dict[str, Substitute] = {}
    recorders = [_TensorRecorder(file, model, feed, all_values) for feed in feeds]
    tries = 0
    for recorder in recorders:
        while recorder.pending and tries < _MAX_BRANCHES_TRIED:
            nodes = recorder.pending.popleft()
            # To run a subset, each feed needs values of its own; to build it, any will do.
            others = [recorder] if all_values else recorders
            if nodes and not any(nodes[-1].output[0] in other.values for other in others):
                recorder.add(nodes)
                tries += 1
    for number, recorder in enumerate(recorders):
        for name, value in recorder.values.items():
            if isinstance(value, np.ndarray):
                substitute = found.setdefault(name, Substitute())
                if not substitute.values or substitute.first.ndim == value.ndim:
                    substitute.values[number] = value
    for name, substitute in list(found.items()):
        shapes = np.array([value.shape for value in substitute.values.values()])
        substitute.dynamic_axes = set(map(int, np.flatnonzero(np.ptp(shapes, axis=0))))
        substitute.constant = name not in from_data and substitute.first.size <= _MAX_CONSTANT_SIZE
    for graph in walk_graphs(infer_value_infos(model).graph):
        for value in (*graph.input, *graph.value_info, *graph.output):
            spec = make_spec(value.name, value.type)
            # An input in place of a constant would fail for other reasons than the constant did.
            usable = value.name in from_data and not spec.sequence and value.name not in found
            if usable and spec.dtype is not None and spec.dims is not None:
                shape = [dim if isinstance(dim, int) else _GUESSED_DIMENSION for dim in spec.dims]
                dynamic_axes = {axis for axis, dim in enumerate(spec.dims) if isinstance(dim, str)}
                zeros = np.broadcast_to(np.zeros((), spec.dtype), shape)
                found[value.name] = Substitute({0: zeros}, dynamic_axes=dynamic_axes)
    return found


def name_dimensions(substitutes: dict[str, Substitute], model: ModelProto) -> None:
    """Axes that are equal on every feed get one name, so that shapes can be shown to be equal."""

    def list_sizes(substitute: Substitute, axis: int) -> tuple[tuple[int, int], ...]:
        return tuple((number, value.shape[axis]) for number, value in substitute.values.items())

    names = {
        list_sizes(substitutes[value.name], axis): dim.dim_param
        for value in model.graph.input
        for axis, dim in enumerate(value.type.tensor_type.shape.dim)
        if dim.dim_param and value.name in substitutes
    }
    for each in substitutes.values():
        for axis in sorted(each.dynamic_axes):
            each.names[axis] = names.setdefault(list_sizes(each, axis), f"reduced_{len(names)}")


def _find_data_dependent(graph: GraphProto) -> set[str]:
    dependent = {value.name for inner in walk_graphs(graph) for value in inner.input}

    def visit(nodes: Sequence[NodeProto]) -> None:
        for node in nodes:
            sources = list(node.input)
            for inner in list_subgraphs(node):
                visit(inner.node)
                sources += [value.name for value in inner.output]
            reads_data = node.op_type not in ("Shape", "Size") and dependent.intersection(sources)
            if reads_data or node.op_type in RANDOM:
                dependent.update(node.output)

    visit(graph.node)
    return dependent


class _TensorRecorder:
    """Records every tensor of one run. Names are unique, so subgraphs can run in the main graph."""

    def __init__(self, file: ModelFile, model: ModelProto, feed: Feed, all_values: bool) -> None:
        self._file, self._model = file, copy(model)
        self._feed = {spec.name: feed[spec.name] for spec in list_input_specs(model.graph)}
        self._largest = math.inf if all_values else _MAX_CONSTANT_SIZE
        self.values = dict(self._feed)
        self.pending: deque[list[NodeProto]] = deque()  # Branches not taken, and first iterations.
        nodes = list(model.graph.node)
        del self._model.graph.node[:]
        self.add(nodes)

    def add(self, nodes: list[NodeProto]) -> None:
        """Run these nodes too, and the branches that they take."""
        graph = self._model.graph
        while nodes:
            before = len(graph.node)
            graph.node.extend(map(_rename_subgraph_tensors, nodes))
            if not self._run([name for node in nodes for name in node.output if name]):
                del graph.node[before:]
                return
            nodes = [inner for node in nodes for inner in self._expand(node)]

    def _run(self, names: list[str]) -> bool:
        lost = find_downstream(self._model.graph, find_unknown_nodes(self._model))
        outputs = [ValueInfoProto(name=name) for name in names if name not in lost]
        try:
            with Session(self._file, extract(self._model, outputs)) as session:
                self.values |= session.run_capped(self._feed, self._largest)
        except RunFailed:
            return False
        return True

    def _expand(self, node: NodeProto) -> list[NodeProto]:
        bodies = {a.name: a.g for a in node.attribute if a.HasField("g")}
        if node.op_type == "If" and (condition := self._find_value(node.input[0])) is not None:
            taken = bodies.pop("then_branch" if condition.item() else "else_branch")
            self.pending += [list(other.node) for other in bodies.values()]
            return list(taken.node)
        if node.op_type == "Loop":
            iteration, condition_in, *carried = (value.name for value in bodies["body"].input)
            start = [
                helper.make_node("Constant", [], [name], value=numpy_helper.from_array(value))
                for name, value in (
                    (iteration, np.array(0, np.int64)),
                    (condition_in, np.array(True)),
                )
            ]
            pairs = zip(node.input[2:], carried, strict=False)
            start += [helper.make_node("Identity", [first], [name]) for first, name in pairs]
            self.pending.append([*start, *bodies["body"].node])
        return []

    def _find_value(self, name: str) -> np.ndarray | None:
        weights = (self._file.array(t) for t in self._model.graph.initializer if t.name == name)
        return self.values[name] if name in self.values else next(weights, None)


def _rename_subgraph_tensors(node: NodeProto) -> NodeProto:
    """A copy whose subgraphs share no name with their copies that run beside it."""
    result = deepcopy(node)
    inner = [graph for body in list_subgraphs(result) for graph in walk_graphs(body)]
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
