"""Shape inference under an assumption, such as given input shapes. The model is unchanged."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnxdoctor.ir import dims, types
from onnxdoctor.ir.facts import Fact, Origin
from onnxdoctor.ir.graph import Graph, Model, Node, Tensor
from onnxdoctor.ir.shape_inference.graphs import infer_graph, infer_node
from onnxdoctor.ir.traversal import list_reads, walk_nodes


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
    inputs = [_specialize_input(tensor.fact, sizes.get(tensor.name)) for tensor in model.inputs]
    graph = model.graph
    return _infer_and_restore(graph, graph.walk(), graph.inputs, lambda: infer_graph(graph, inputs))


def infer_given(
    node: Node, given: Mapping[Tensor, Fact], then: Callable[[], object] = lambda: None
) -> SizedFacts:
    """Inference over one node and its subgraphs, with other facts for tensors that it reads."""

    def infer() -> None:
        for tensor, fact in given.items():
            tensor.fact = fact
        infer_node(node)
        then()

    return _infer_and_restore(node.graph, walk_nodes([node]), given, infer)


def infer_again(sized: SizedFacts, nodes: Iterable[Node]) -> None:
    """Bring `sized` up to date for some nodes of one graph, given in order."""
    for node in nodes:
        found = SizedFacts({}, {n: n.fault for n in walk_nodes([node]) if n.fault and n.reachable})
        if sized.facts:  # else no shapes were given
            found = infer_given(node, {tensor: sized[tensor] for tensor in list_reads(node)})
        for each in walk_nodes([node]):
            sized.faults.pop(each, None)
        sized.facts.update(found.facts)
        sized.faults.update(found.faults)


def infer_first_iteration(node: Node, outer: SizedFacts | None = None) -> SizedFacts:
    """Inference in the body of a Loop or Scan, with the initial shapes of its state variables."""
    body = node.attrs["body"]
    first = 2 if node.kind == "Loop" else 0
    last = len(node.inputs) - node.attrs.get("num_scan_inputs", 0)

    def infer_body() -> None:
        facts = [tensor.fact for tensor in body.inputs]
        for index in range(first, last):
            facts[index] = replace(facts[index], shape=node.inputs[index].shape)
        infer_graph(body, facts)

    given = {tensor: outer[tensor] for tensor in list_reads(node)} if outer else {}
    return infer_given(node, given, infer_body)


def _infer_and_restore(
    graph: Graph, walk: Iterable[Node], inputs: Iterable[Tensor], inference: Callable[[], object]
) -> SizedFacts:
    """What `inference` finds for some nodes of a graph, whose facts are then restored."""
    nodes = list(walk)
    bodies = [body for node in nodes if node.attrs for body in node.bodies]
    tensors = [
        *inputs,
        *(t for n in nodes for t in n.outputs),
        *(t for g in bodies for t in g.inputs),
    ]
    facts, faults = [t.fact for t in tensors], [node.fault for node in nodes]
    skipped = [each.never_taken for each in bodies]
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
        for each, never_taken in zip(bodies, skipped, strict=True):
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
