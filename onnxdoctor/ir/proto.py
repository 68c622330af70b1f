"""Traversal and extraction on a raw ModelProto, which is what the runtimes see.

`ir.traversal` does some of the same on the IR. Both exist on purpose: the code that checks a fix
must not share an importer with the code that it checks, or one bug could hide in both.
"""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, MutableSequence, Sequence
from copy import deepcopy
from typing import TypeVar

from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, inliner, shape_inference

Item = TypeVar("Item")


def get_label(node: NodeProto) -> str:
    """The node's name or, for an unnamed one, its label in the IR."""
    return node.name or f"{node.op_type} -> {next(filter(None, node.output), '')}"


def list_given_names(graph: GraphProto) -> list[str]:
    """The names of its inputs and initializers."""
    return [value.name for value in graph.input] + [tensor.name for tensor in graph.initializer]


def list_input_names(graph: GraphProto) -> list[str]:
    """Those that must be fed. Old models list their initializers as inputs too."""
    weights = {tensor.name for tensor in graph.initializer}
    return [value.name for value in graph.input if value.name not in weights]


def list_subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def walk_subgraphs(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes, each followed by those inside it."""
    for node in nodes:
        yield node
        for graph in list_subgraphs(node):
            yield from walk_subgraphs(graph.node)


def walk_graphs(graph: GraphProto) -> list[GraphProto]:
    return [
        graph,
        *(inner for node in walk_subgraphs(graph.node) for inner in list_subgraphs(node)),
    ]


def walk_nodes(model: ModelProto) -> Iterator[NodeProto]:
    yield from walk_subgraphs(model.graph.node)
    for function in model.functions:
        yield from walk_subgraphs(function.node)


def list_reads(node: NodeProto) -> list[str]:
    """The tensors that a node needs, with those that its subgraphs take from outside."""
    names = [name for name in node.input if name]
    for graph in list_subgraphs(node):
        own = set(list_given_names(graph))
        own.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in list_reads(inner)]
        names += [name for name in (*used, *(o.name for o in graph.output)) if name not in own]
    return list(dict.fromkeys(names))


def find_upstream(graph: GraphProto, tensors: Iterable[str], stop: Iterable[str] = ()) -> list[int]:
    """The positions of the nodes that compute `tensors` from `stop`, producers first."""
    producers = {name: i for i, node in enumerate(graph.node) for name in node.output if name}
    for name in stop:
        producers.pop(name, None)
    order: list[int] = []
    entered: set[int] = set()
    stack = [(producers[name], False) for name in reversed(list(tensors)) if name in producers]
    while stack:
        index, ready = stack.pop()
        if ready:
            order.append(index)
        elif index not in entered:
            entered.add(index)
            stack.append((index, True))
            needed = reversed(list_reads(graph.node[index]))
            stack += [(producers[name], False) for name in needed if name in producers]
    return order


def find_downstream(graph: GraphProto, sources: Iterable[NodeProto]) -> set[str]:
    """The tensors that depend on these nodes of the graph."""
    consumers: dict[str, list[NodeProto]] = {}
    for node in graph.node:
        for name in list_reads(node):
            consumers.setdefault(name, []).append(node)
    reached: set[str] = set()
    stack = [name for node in sources for name in node.output if name]
    while stack:
        if (name := stack.pop()) not in reached:
            reached.add(name)
            stack += [out for node in consumers.get(name, ()) for out in node.output if out]
    return reached


def copy(model: ModelProto) -> ModelProto:
    return deepcopy(model)


def inline_functions(model: ModelProto) -> ModelProto:
    """The model with its local functions inlined; the same object if it has none."""
    if model.functions:
        with contextlib.suppress(Exception):  # ONNX raises several kinds; the runtime reports it.
            return inliner.inline_local_functions(model)
    return model


def infer_value_infos(model: ModelProto) -> ModelProto:
    """A copy with the types and shapes that ONNX can infer."""
    try:
        return shape_inference.infer_shapes(model, data_prop=True)
    except Exception:
        return copy(model)


def keep(items: MutableSequence[Item], wanted: Iterable[Item]) -> None:
    """Replace the contents of a repeated field with some of them, or others."""
    kept = [deepcopy(item) for item in wanted]
    del items[:]
    items.extend(kept)


def extract(
    model: ModelProto, outputs: Iterable[ValueInfoProto], inputs: Sequence[ValueInfoProto] = ()
) -> ModelProto:
    """The part of the model that computes `outputs`. It keeps its inputs, and gains `inputs`."""
    part = copy(model)
    graph = part.graph
    keep(graph.output, outputs)
    names, cuts = [value.name for value in graph.output], [value.name for value in inputs]
    graph.input.extend(inputs)
    keep(graph.node, [graph.node[i] for i in find_upstream(graph, names, cuts)])
    used = {*names, *(name for node in graph.node for name in list_reads(node))}
    unused = {tensor.name for tensor in graph.initializer} - used
    keep(graph.initializer, [t for t in graph.initializer if t.name not in unused])
    keep(graph.input, [value for value in graph.input if value.name not in unused])
    inner = used.difference(names, cuts)
    keep(graph.value_info, [value for value in graph.value_info if value.name in inner])
    return part


def drop_unused(model: ModelProto) -> ModelProto:
    """The same model, changed to lack the inputs, functions and domains that no node uses."""
    graph = model.graph
    used = {name for node in graph.node for name in list_reads(node)}
    used.update(value.name for value in graph.output)
    keep(graph.input, [value for value in graph.input if value.name in used])
    called: set[tuple[str, str]] = set()
    nodes = list(graph.node)
    while new := {(node.domain, node.op_type) for node in walk_subgraphs(nodes)} - called:
        called |= new
        nodes = [node for f in model.functions if (f.domain, f.name) in new for node in f.node]
    keep(model.functions, [f for f in model.functions if (f.domain, f.name) in called])
    domains = {"", "ai.onnx", *(domain for domain, _ in called)}
    keep(model.opset_import, [entry for entry in model.opset_import if entry.domain in domains])
    return model


def rename(names: MutableSequence[str], new: Mapping[str, str]) -> None:
    for position, name in enumerate(names):
        if name in new:
            names[position] = new[name]
