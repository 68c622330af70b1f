"""Local edits of the IR. Each costs only what it touches; `clean_up` restores order and facts."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import replace

from onnx import TypeProto, ValueInfoProto

from onnxdoctor.ir import graphsurgeon
from onnxdoctor.ir.facts import Array, Fact, fact_to_type
from onnxdoctor.ir.graph import Graph, Model, Node, Tensor
from onnxdoctor.ir.shape_inference import infer, infer_node, infer_stored
from onnxdoctor.ir.traversal import list_reads, sort, sort_nodes, walk_nodes
from onnxdoctor.ir.types import format_type


def remove(node: Node) -> None:
    for body in node.bodies:
        for inner in body.nodes:
            remove(inner)
    node.inputs.clear()
    node.outputs.clear()
    node.removed = True


def redirect(old: Tensor, new: Tensor, among: Iterable[Node] | None = None) -> None:
    """Make the consumers of `old`, or some, read `new`. A graph that returns `old` still does."""
    graphsurgeon.move_consumers(old, new, old.outputs if among is None else among)


def set_input(node: Node, index: int, tensor: Tensor | None) -> None:
    """Set or omit an input, also one past those that the node has."""
    node.inputs.extend([Tensor("") for _ in range(len(node.inputs), index + 1)])
    node.inputs[index] = tensor or Tensor("")


def store(tensor: Tensor, value: Array) -> None:
    """Turn a tensor that has no producer into an initializer, or give one a new value."""
    graph = tensor.graph
    assert graph is not None and tensor.producer is None
    if not tensor.is_stored:
        graph.initializers.append(tensor)
    tensor.stored = graph.model.file.hold(value)
    tensor.fact = infer_stored(tensor.stored, graph.model)


def edit_declared_type(tensor: Tensor) -> TypeProto:
    """The declared type, to change in place. It is a copy, since the file's own must not change."""
    tensor.declared = deepcopy(tensor.declared) or ValueInfoProto()
    return tensor.declared.type


def declare(tensor: Tensor, fact: Fact) -> None:
    """Set the type of a graph's input. Symbolic dimensions are written under their names."""
    names = {dim: str(dim) for dim in fact.shape or () if str(dim) != "?"}
    edit_declared_type(tensor).CopyFrom(fact_to_type(fact, names))
    tensor.fact = fact


def retype(tensor: Tensor, dtype: int) -> None:
    """Change the element type of a model's input, and nothing else that it declares."""
    edit_declared_type(tensor).tensor_type.elem_type = dtype
    tensor.fact = Fact(dtype, tensor.shape)


def insert_cast(node: Node, index: int, dtype: int) -> Tensor:
    """Give the node a new output of `dtype`, from which a Cast makes the old one."""
    old, model = node.outputs[index], node.graph.model
    new = Tensor(model.unique_name(f"{old.name}/{format_type(dtype).lower()}"), node.graph)
    new.fact = replace(old.fact, dtype=dtype, value=None)
    node.outputs[index] = new
    Node(node.graph, "Cast", [new], [old], {"to": old.dtype}, model.unique_name(f"{old.name}/Cast"))
    return new


def hoist(body: Graph, into: Graph, nodes: Sequence[Node] | None = None) -> None:
    """Move a subgraph's nodes, or some, with their initializers to an outer graph.

    Names survive unless they repeat.
    """
    model = body.model
    moved = dict.fromkeys(n for n in (body.nodes if nodes is None else nodes) if not n.removed)
    read = {tensor for node in moved for tensor in list_reads(node)}
    weights = [tensor for tensor in body.initializers if nodes is None or tensor in read]
    for tensor in [*weights, *(t for node in moved for t in node.outputs if t.name)]:
        tensor.graph = into
        if model.names[tensor.name] > 1:
            model.names[tensor.name] -= 1
            tensor.name = model.unique_name(tensor.name)
    for node in moved:
        node.graph = into
    into.nodes += moved
    into.initializers += weights
    body.nodes = [node for node in body.nodes if node not in moved]
    body.initializers = [tensor for tensor in body.initializers if tensor.graph is body]


def find_live_nodes(model: Model) -> set[Node]:
    """The nodes that some output of the model depends on."""
    live: set[Node] = set()
    needed = list(model.outputs)
    while needed:
        for node in needed.pop().inputs:
            if node not in live:
                live.add(node)
                needed += node.inputs
                if node.attrs:
                    for body in node.bodies:
                        needed += body.outputs
    return live


def find_dead_nodes(model: Model) -> set[Node]:
    """The others, as of the first call since the model was inferred: newer nodes count as live."""
    return model.remember(find_dead_nodes, lambda: set(model.graph.walk()) - find_live_nodes(model))


def clean_up(model: Model) -> None:
    """Drop what nothing uses, sort, and infer the facts again."""
    for graph in reversed(model.graphs()):
        graph.nodes = [node for node in graph.nodes if not node.removed]
    sort(model)
    for graph in reversed(model.graphs()):
        _remove_dead_nodes(graph)
        _rename_repeated_nodes(graph)
    model.unsorted, model.edited = [], True
    infer(model)


def clean_up_nodes(nodes: Iterable[Node]) -> list[Node]:
    """`clean_up` for some nodes of one graph; gives the rest of them, in order.

    The graph's own list of nodes is left as it is, so `clean_up` must follow in the end.
    """
    ordered = sort_nodes(nodes)
    for node in reversed(ordered):
        if not any(tensor.is_used for tensor in node.outputs):
            remove(node)
        elif _is_leftover_copy(node) and not node.outputs[0].is_output:
            _bypass(node)
        elif node.bodies:
            for body in reversed([body for each in walk_nodes([node]) for body in each.bodies]):
                body.nodes = sort_nodes(each for each in body.nodes if not each.removed)
                _remove_dead_nodes(body)
    kept = [node for node in ordered if not node.removed]
    for node in kept:
        infer_node(node)
    return kept


def _is_leftover_copy(node: Node) -> bool:
    """Builder.replace leaves these where it can't rebind an output."""
    return node.op == "Identity" and node.proto is None


def _bypass(copy: Node) -> None:
    redirect(copy.outputs[0], copy.inputs[0])
    remove(copy)


def _remove_dead_nodes(graph: Graph) -> None:
    returned = set(graph.outputs)
    needed = set(returned)
    for node in reversed(graph.nodes):
        if needed.isdisjoint(node.outputs):
            remove(node)
            continue
        needed.update(list_reads(node))
        if _is_leftover_copy(node) and node.outputs[0] not in returned:
            _bypass(node)
    graph.nodes = [node for node in graph.nodes if not node.removed]
    graph.initializers = [tensor for tensor in graph.initializers if tensor in needed]


def _rename_repeated_nodes(graph: Graph) -> None:
    seen = set()
    for node in graph.nodes:
        if node.name and node.name in seen:
            node.name = graph.model.unique_name(node.name)
        seen.add(node.name)
