"""Shape inference under an assumption, such as given input shapes. The model is unchanged."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnxdoctor.ir import dims, types
from onnxdoctor.ir.facts import Fact, Origin
from onnxdoctor.ir.graph import Graph, Model, Node, Tensor
from onnxdoctor.ir.shape_inference.graphs import infer_graph, infer_node
from onnxdoctor.ir.traversal import find_downstream


@dataclass(frozen=True)
class SizedFacts:
    """What inference finds once the inputs have given shapes."""

    facts: dict[Tensor, Fact]
    faults: dict[Node, str]  # reachable nodes that can't run with these shapes
    certain: frozenset[Node] = frozenset()  # those of them that no undecided If or Loop guards

    def __getitem__(self, tensor: Tensor) -> Fact:
        return self.facts.get(tensor, tensor.fact)


def infer_at_shapes(model: Model, sizes: Mapping[str, Sequence[int]]) -> SizedFacts:
    """Inference under one bound of a profile. The model's own facts stay as they were."""
    if not sizes:
        return SizedFacts({}, {n: n.fault for n in model.graph.walk() if n.fault and n.reachable})
    return _infer_and_restore(model.graph, lambda: _infer_at(model, sizes))


def infer_assuming(node: Node, branch: Graph) -> SizedFacts:
    """Inference over the rest of an If's graph, assuming that it takes `branch`."""

    def infer() -> None:
        for tensor, result in zip(node.outputs, branch.outputs, strict=False):
            tensor.fact = result.fact
        for later in find_downstream(node):
            infer_node(later)

    return _infer_and_restore(node.graph, infer)


def infer_first_iteration(node: Node, sizes: Mapping[str, Sequence[int]]) -> SizedFacts:
    """Inference in the body of a Loop or Scan, with the initial shapes of its state variables."""
    body, model = node.attrs["body"], node.graph.model
    first = 2 if node.kind == "Loop" else 0
    last = len(node.inputs) - node.attrs.get("num_scan_inputs", 0)

    def infer() -> None:
        if sizes:
            _infer_at(model, sizes)
        facts = [tensor.fact for tensor in body.inputs]
        for index in range(first, last):
            facts[index] = replace(facts[index], shape=node.inputs[index].shape)
        infer_graph(body, facts)

    return _infer_and_restore(model.graph if sizes else body, infer)


def _infer_at(model: Model, sizes: Mapping[str, Sequence[int]]) -> None:
    infer_graph(model.graph, [_specialize_input(t.fact, sizes.get(t.name)) for t in model.inputs])


def _infer_and_restore(graph: Graph, inference: Callable[[], object]) -> SizedFacts:
    """What `inference` finds in a graph and its subgraphs, whose facts are then restored."""
    nodes = list(graph.walk())
    graphs = [graph, *(body for node in nodes if node.attrs for body in node.bodies)]
    tensors = [t for node in nodes for t in node.outputs] + [t for g in graphs for t in g.inputs]
    facts, faults = [t.fact for t in tensors], [node.fault for node in nodes]
    skipped = [each.never_taken for each in graphs]
    try:
        inference()
        found = {node: node.fault for node in nodes if node.fault and node.reachable}
        certain = frozenset(node for node in found if _always_runs(node, graph))
        return SizedFacts({tensor: tensor.fact for tensor in tensors}, found, certain)
    finally:
        for tensor, fact in zip(tensors, facts, strict=True):
            tensor.fact = fact
        for node, fault in zip(nodes, faults, strict=True):
            node.fault = fault
        for each, never_taken in zip(graphs, skipped, strict=True):
            each.never_taken = never_taken


def _always_runs(node: Node, graph: Graph) -> bool:
    while node.graph is not graph and (owner := node.graph.owner) is not None:
        if not owner.is_decided:
            return False
        node = owner
    return True


def _specialize_input(fact: Fact, sizes: Sequence[int] | None) -> Fact:
    if sizes is None:
        return fact
    shape: Any = fact.shape
    if fact.dtype not in (types.INT32, types.INT64) or not dims.is_static(shape) or len(shape) > 1:
        return Fact(fact.dtype, tuple(sizes))
    if dims.compute_volume(shape) != len(sizes):  # for a shape input, the profile gives values
        return fact
    value = np.array(sizes).astype(types.to_numpy(fact.dtype)).reshape(shape)
    return Fact(fact.dtype, shape, Origin.SHAPE, value)
