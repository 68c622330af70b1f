"""Topological order and dependencies in the IR. Nothing recurses along a graph's length."""

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice

from onnxdoctor.ir.graph import Graph, Model, Node, Tensor


def list_reads(node: Node) -> list[Tensor]:
    """A node's inputs, and the outer tensors that its subgraphs use."""
    if not node.attrs or not (bodies := node.bodies):
        return node.inputs
    captured = (
        t for body in bodies for n in body.nodes for t in list_reads(n) if t.graph is not body
    )
    return [*node.inputs, *dict.fromkeys(captured)]


def find_upstream(
    tensors: Iterable[Tensor], stop: Callable[[Tensor], bool] = lambda tensor: False
) -> list[Node]:
    """The nodes that compute `tensors`, in order, going no further back than `stop` allows."""

    def producers(of: Iterable[Tensor]) -> Iterator[Node]:
        return (node for tensor in of if not stop(tensor) for node in tensor.inputs)

    return _list_post_order(producers(tensors), lambda node: producers(list_reads(node)), [])


def list_consumers(node: Node, outputs: Iterable[Tensor] | None = None) -> Iterator[Node]:
    """The nodes of its graph that read its outputs, or those given, in a subgraph too."""
    for tensor in node.outputs if outputs is None else outputs:
        for consumer in tensor.outputs:
            yield from (n for n in (consumer, *consumer.ancestors) if n.graph is node.graph)


def list_producers(node: Node) -> Iterator[Node]:
    """The nodes of its graph whose outputs it reads."""
    return (p for tensor in list_reads(node) for p in tensor.inputs if p.graph is node.graph)


def find_downstream(node: Node) -> list[Node]:
    """The nodes of its graph that depend on `node`, in order."""
    return _list_post_order([node], list_consumers, [])[-2::-1]


def find_nearest(
    node: Node, neighbours: Callable[[Node], Iterable[Node]], count: int
) -> list[Node]:
    """Up to `count` other nodes, breadth first."""
    return list(islice(walk_breadth_first(node, neighbours), count))


def walk_breadth_first(node: Node, neighbours: Callable[[Node], Iterable[Node]]) -> Iterator[Node]:
    """The other nodes, nearest first. It goes only as far as it is read."""
    found, seen = [node], {node}
    for each in found:
        for other in neighbours(each):
            if other not in seen:
                seen.add(other)
                found.append(other)
                yield other


def walk_nodes(nodes: Iterable[Node]) -> list[Node]:
    """Those that are not removed, each followed by the nodes of its subgraphs."""
    kept = (node for node in nodes if not node.removed)
    return [each for n in kept for each in (n, *(i for body in n.bodies for i in body.walk()))]


def skip_copies(tensor: Tensor, kinds: Collection[str] = ("Identity",)) -> Tensor:
    """The tensor at the start of a chain of such nodes, going by their first inputs."""
    seen = set()  # a broken model can have a cycle
    while (node := tensor.producer) and node.kind in kinds and node.inputs and node not in seen:
        seen.add(node)
        tensor = node.inputs[0]
    return tensor


def sort(model: Model) -> None:
    """Sort every graph, moving as little as possible, and note what was out of order."""
    model.unsorted, model.cycle = [], []
    for graph in model.graphs():
        _sort_graph(graph, model)


def sort_nodes(nodes: Iterable[Node]) -> list[Node]:
    """Some nodes of one graph, each after those of them that it reads."""
    given = dict.fromkeys(nodes)
    return _list_post_order(given, lambda n: (p for p in list_producers(n) if p in given), [])


def _sort_graph(graph: Graph, model: Model) -> None:
    seen: set[Node] = set()
    early = []
    for node in graph.nodes:
        for tensor in list_reads(node):
            if not seen.issuperset(tensor.inputs) and tensor.graph is graph:
                early.append(node)
                break
        seen.add(node)
    if early:
        model.unsorted += early
        graph.nodes = _list_post_order(graph.nodes, list_producers, model.cycle)


def _list_post_order(
    roots: Iterable[Node], before: Callable[[Node], Iterator[Node]], cycle: list[Node]
) -> list[Node]:
    """Fills an empty `cycle` with the first one met."""
    done: dict[Node, None] = {}
    for root in roots:
        trail = {} if root in done else {root: before(root)}
        while trail:
            node = next(reversed(trail))
            pending = next((other for other in trail[node] if other not in done), None)
            if pending is None:
                trail.popitem()
                done[node] = None
            elif pending not in trail:
                trail[pending] = before(pending)
            elif not cycle:
                nodes = list(trail)
                cycle += nodes[nodes.index(pending) :]
    return list(done)
