"""The graph before and after the first fix of each kind, for reports to draw."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from onnxdoctor.analysis.excerpt import Excerpt, make_excerpt, make_excerpt_at
from onnxdoctor.ir.graph import Node, Tensor


class Snapshots:
    def __init__(self) -> None:
        self._before: dict[Hashable, Excerpt | None] = {}
        self._after: dict[Hashable, Excerpt] = {}
        self._pending: dict[Hashable, tuple[list[Node], list[Tensor]]] = {}

    @contextmanager
    def record(self, kind: Hashable, at: Node | Tensor | None) -> Iterator[None]:
        if kind in self._before or at is None or at.graph is None:
            yield
            return
        self._before[kind] = make_excerpt_at(at)
        graph, count = at.graph, len(at.graph.nodes)
        own, tensors = ([at], list(at.outputs)) if isinstance(at, Node) else ([], [at])
        yield
        added = [node for node in graph.nodes[count:] if not node.removed]  # they join the end
        if added:  # in case a later fix of the same round takes them away again
            self._after[kind] = make_excerpt(added)
        self._pending[kind] = [*added, *own], tensors

    def finish(self) -> None:
        """Call once the graph is cleaned up: until then it holds leftovers, and lacks facts."""
        for kind, (nodes, tensors) in self._pending.items():
            kept = [node for node in nodes if not node.removed]
            used = next((tensor for tensor in tensors if _is_live(tensor)), None)
            if kept:
                self._after[kind] = make_excerpt(kept)
            elif used is not None and kind not in self._after:
                self._after[kind] = make_excerpt([], used)
        self._pending.clear()

    def get(self, kind: Hashable) -> tuple[Excerpt | None, Excerpt | None]:
        return self._before.get(kind), self._after.get(kind)


def _is_live(tensor: Tensor) -> bool:
    is_input = tensor.graph is not None and tensor in tensor.graph.inputs
    return tensor.is_used and (is_input or tensor.is_stored or tensor.producer is not None)
