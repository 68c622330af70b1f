"""A model as a series of windows, in each of which a round of fixes costs the same at any size.

Facts are inferred again only inside the window. Past it they date from before the sweep: since a
fix keeps what the model computes, they may say less than they could, but nothing false.
"""

from collections.abc import Iterator
from itertools import takewhile

from onnxdoctor.core.context import Context
from onnxdoctor.ir import edit
from onnxdoctor.ir.graph import Graph, Node
from onnxdoctor.ir.traversal import find_upstream, walk_nodes

WINDOW_NODES = 16


class GraphWindow:
    """Some consecutive nodes of a graph, and the next ones, whose facts their fixes also read."""

    def __init__(self, whole: Context, graph: Graph) -> None:
        self._whole, self._graph = whole, graph
        self._known = set(graph.nodes)
        self._nodes: list[Node] = []
        self._ahead: set[Node] = set()

    def advance(self, nodes: list[Node]) -> None:
        first = next((i for i, n in enumerate(self._nodes) if n in self._ahead), len(self._nodes))
        self._nodes, self._ahead = [*self._nodes[first:], *nodes], set(nodes)

    def clean_up(self) -> Context:
        """Takes in the nodes that fixes have added, and gives what rules are to check next."""
        graph = self._graph
        added = list(takewhile(lambda node: node not in self._known, reversed(graph.nodes)))
        self._known.update(added)
        nodes = (*self._nodes, *reversed(added))
        self._nodes = edit.clean_up_nodes(n for n in nodes if n.graph is graph and not n.removed)
        shown = walk_nodes(node for node in self._nodes if node not in self._ahead)
        return self._whole.narrow(shown, self._nodes)


def slide_window(whole: Context, size: int) -> Iterator[GraphWindow]:
    """Along each long graph. Inner ones come first, since a window takes a subgraph whole."""
    for graph in reversed(whole.model.graphs()):
        if len(parts := _split(graph, size)) > 2:
            window = GraphWindow(whole, graph)
            for nodes in (*parts, []):
                window.advance(nodes)
                yield window


def _split(graph: Graph, size: int) -> list[list[Node]]:
    """Into parts of about `size` nodes, with those of subgraphs."""
    parts: list[list[Node]] = []
    room = 0
    # Depth first, so that paths which run side by side are taken one at a time.
    for node in find_upstream(graph.outputs, stop=lambda tensor: tensor.graph is not graph):
        if room <= 0:
            parts.append([])
            room = size
        parts[-1].append(node)
        room -= len(walk_nodes([node]))
    return parts
