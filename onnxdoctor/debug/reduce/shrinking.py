"""Delta debugging over a model's nodes."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from onnxdoctor.debug.reduce.subsets import Subset, Subsets, Unbuildable
from onnxdoctor.progress import report_progress
from onnxdoctor.text import pluralize


@dataclass
class Shrinker:
    subsets: Subsets
    fails: Callable[[Subset], bool]
    best: Subset
    seconds: float
    tries: int = 0
    _tried: set[tuple[tuple[str, ...], bool]] = field(default_factory=set)

    def shrink(self, modes: tuple[bool, ...]) -> Subset:
        """`modes` says whether the new inputs are dynamic, in order of preference."""
        deadline = time.monotonic() + self.seconds
        size = max(len(self.best.nodes) // 2, 1)
        while True:
            shrunk, start = False, 0
            while start < len(self.best.nodes):
                if time.monotonic() > deadline:
                    return self.best
                nodes = self.best.nodes
                rest = nodes[:start] + nodes[start + size :]
                if any(self.attempt(rest, dynamic) for dynamic in modes):
                    shrunk = True
                else:
                    start += size
            if size == 1 and not shrunk:
                return self.best
            size = max(min(size, len(self.best.nodes)) // 2, 1)

    def attempt(self, nodes: list[str], dynamic: bool) -> bool:
        try:
            subset = self.subsets.of(nodes, dynamic)
        except Unbuildable:
            return False
        # Where no new input has an open axis, both modes give the same model.
        inputs = subset.model.graph.input
        has_open = any(
            not d.HasField("dim_value") for v in inputs for d in v.type.tensor_type.shape.dim
        )
        key = tuple(subset.nodes), dynamic and has_open
        if len(subset.nodes) >= len(self.best.nodes) or key in self._tried:
            return False
        self._tried.add(key)
        self.tries += 1
        report_progress(
            f"Reducing: {pluralize(len(self.best.nodes), 'node')} left, try {self.tries}"
        )
        if failed := self.fails(subset):
            self.best = subset
        return failed
