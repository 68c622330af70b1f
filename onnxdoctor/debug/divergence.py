"""Find the first node whose output is wrong while its inputs are right.

Making a tensor an output stops TensorRT from fusing across it, which can hide the very fault that
we look for. So few tensors are watched at a time, and what they show counts only if the model's
output was still wrong in that same run.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from onnx import GraphProto, NodeProto

from onnxdoctor.ir.proto import label, reads, upstream
from onnxdoctor.progress import report_progress
from onnxdoctor.runtime.arrays import Feed, Value, is_float
from onnxdoctor.runtime.compare.tolerance import Difference, Tolerance, difference
from onnxdoctor.text import join_words, pluralize

# The values of these tensors, in one run. None where the model did not build or run so.
Observer = Callable[[Sequence[str]], Feed | None]
# The right value of a tensor, given those of some tensors before it.
Replay = Callable[[str, Feed], Value | None]

_MOST_WATCHED = 32
_MOST_RUNS = 40
_LARGEST_FP16 = 65504


@dataclass(frozen=True)
class Layer:
    node: str
    operator: str
    tensor: str
    error: float  # RMS error over RMS value; 1 where the shape differs, or NaN or Inf do.
    wrong: bool


@dataclass(frozen=True)
class Divergence:
    # "located": `node` is at fault. "amplified": it only magnifies its inputs' rounding errors.
    # "hidden": the fault vanishes when a tensor between `suspects` is watched.
    # "narrowed": tensors between `suspects` cannot be watched. "not-reproduced": in a new build.
    status: Literal["located", "amplified", "hidden", "narrowed", "not-reproduced"]
    output: str
    detail: str
    node: str | None = None
    operator: str | None = None
    suspects: tuple[str, ...] = ()
    layers: tuple[Layer, ...] = ()  # Each tensor that was watched, in order of execution.
    runs: int = 0


def first_divergence(
    graph: GraphProto,
    output: str,
    *,
    expected: Observer,
    actual: Observer,
    tolerance: Tolerance,
    watchable: Collection[str],
    replay: Replay | None = None,
) -> Divergence:
    search = _Search(graph, output, expected, actual, tolerance, set(watchable))
    while (candidates := search.candidates()) and search.runs < _MOST_RUNS:
        report_progress(f"Looking for the first wrong node among {len(search.region())}")
        if not search.watch(candidates):
            detail = "A new build of the model gives the right output, so no node can be named."
            return Divergence("not-reproduced", output, detail, runs=search.runs)
    return search.conclusion(replay)


class _Search:
    def __init__(
        self,
        graph: GraphProto,
        output: str,
        expected: Observer,
        actual: Observer,
        tolerance: Tolerance,
        watchable: set[str],
    ) -> None:
        self._graph, self._output, self._tolerance = graph, output, tolerance
        self._expected, self._actual, self._watchable = expected, actual, watchable
        self._suspect = output
        self._right: set[str] = set()
        self._hiding: list[str] = []
        self._found: dict[str, Difference] = {}
        self._seen: dict[str, tuple[Value, Value]] = {}  # Expected and actual.
        self._width = _MOST_WATCHED
        self._reproduced = False
        self.runs = 0

    def region(self) -> list[NodeProto]:
        """The nodes between the tensors known to be right and the earliest known to be wrong."""
        return [self._graph.node[i] for i in upstream(self._graph, [self._suspect], self._right)]

    def candidates(self) -> list[str]:
        region = self.region()
        needed = {name for node in region for name in reads(node)} - self._right
        return [n for node in region for n in node.output if n in needed and n in self._watchable]

    def watch(self, candidates: list[str]) -> bool:
        """Learn something about the candidates. False if the fault is not there to be found."""
        count = min(self._width, len(candidates))
        watched = [candidates[(2 * i + 1) * len(candidates) // (2 * count)] for i in range(count)]
        seen = self._observe(watched)
        if seen is not None and self._still_wrong(seen):
            self._learn(seen)
            self._width = min(2 * self._width, _MOST_WATCHED)
            return True
        if seen is not None and not self._reproduced:
            plain = self._observe([])
            if plain is None or not self._still_wrong(plain):
                return False
        self._width = max(count // 2, 1)
        if count == 1:
            self._watchable.remove(watched[0])
            self._hiding += watched if seen is not None else []
        return True

    def _observe(self, watched: list[str]) -> dict[str, tuple[Value, Value]] | None:
        names = [*watched, self._output]
        self.runs += 1
        expected = self._expected(names)
        actual = self._actual(names) if expected is not None else None
        if expected is None or actual is None or not set(names) <= actual.keys():
            return None
        return {name: (expected[name], actual[name]) for name in names}

    def _still_wrong(self, seen: dict[str, tuple[Value, Value]]) -> bool:
        found = difference(*seen[self._output], self._tolerance)
        if not found.close:
            self._reproduced = True
            self._found[self._output], self._seen[self._output] = found, seen[self._output]
        return not found.close

    def _learn(self, seen: dict[str, tuple[Value, Value]]) -> None:
        # Errors far below that of the output are drift, even where they pass the tolerance.
        drift = min(self._tolerance.relative, _error(self._found[self._output]) / 10)
        for name, (expected, actual) in seen.items():
            if name != self._output:
                actual = _masks_restored(expected, actual)
                found = difference(expected, actual, self._tolerance, by_slice=False)
                self._found[name], self._seen[name] = found, (expected, actual)
                if found.close or _error(found) <= drift:
                    self._right.add(name)
        wrong = [name for name in self.candidates() if name in self._found]
        self._suspect = wrong[0] if wrong else self._suspect

    def conclusion(self, replay: Replay | None) -> Divergence:
        region = [node for node in self.region() if node.op_type != "Constant"]
        if not region:
            return Divergence("narrowed", self._output, "No node computes this output.")
        if self._suspect not in self._seen and (plain := self._observe([])):
            self._still_wrong(plain)
        last = region[-1]
        result = Divergence(
            "located",
            self._output,
            "",
            label(last),
            last.op_type,
            tuple(map(label, region)),
            self._layers(),
            self.runs,
        )
        inside = {name for node in region for name in node.output}
        among = f"{pluralize(len(region), 'node')}: {join_words(map(repr, result.suspects))}"
        if hiding := [repr(name) for name in self._hiding if name in inside]:
            detail = (
                f"The fault vanishes when {join_words(hiding, joiner='or')} is made an output, "
                f"so it lies in how TensorRT fuses {among}. Making it an output is a way around it."
            )
            return replace(result, status="hidden", detail=detail)
        if len(region) > 1:
            detail = f"The fault is in {among}. The tensors between them could not be compared."
            return replace(result, status="narrowed", detail=detail)
        return self._single(result, last, replay)

    def _single(self, result: Divergence, node: NodeProto, replay: Replay | None) -> Divergence:
        if self._suspect not in self._seen:
            return replace(result, detail="It is the only node before this output.")
        expected, actual = self._seen[self._suspect]
        what = f"its output '{self._suspect}' {self._found[self._suspect].describe()}"
        given = {name: self._seen[name][1] for name in reads(node) if name in self._seen}
        again = replay(self._suspect, given) if replay and given else None
        if again is not None and difference(again, actual, self._tolerance).close:
            detail = (
                f"It computes correctly, but magnifies the rounding errors in its inputs: {what}. "
                "The nodes before it need more precision."
            )
            return replace(result, status="amplified", detail=detail)
        detail = f"Its inputs are right, but {what}."
        if peak := _overflow(expected, actual):
            detail += f" The right values reach {peak:.3g}, and FP16 ends at {_LARGEST_FP16}."
        return replace(result, detail=detail)

    def _layers(self) -> tuple[Layer, ...]:
        nodes = (self._graph.node[index] for index in upstream(self._graph, [self._output]))
        return tuple(
            Layer(label(node), node.op_type, name, _error(found), name not in self._right)
            for node in nodes
            for name in node.output
            if (found := self._found.get(name))
        )


def _error(found: Difference) -> float:
    return 1.0 if found.mismatch or found.wrong_nonfinite else found.relative_rms


def _floats(*values: Value) -> bool:
    arrays = all(isinstance(value, np.ndarray) and is_float(value.dtype) for value in values)
    return arrays and len({value.shape for value in values}) == 1


def _masks_restored(expected: Value, actual: Value) -> Value:
    """A mask of -1e30 becomes -Inf in FP16, and still masks."""
    if not _floats(expected, actual):
        return actual
    numbers = actual.astype(np.float64)
    return np.where((expected < -1e3 * _LARGEST_FP16) & (numbers == -np.inf), expected, numbers)


def _overflow(expected: Value, actual: Value) -> float | None:
    if not _floats(expected, actual):
        return None
    lost = np.abs(expected[np.isinf(actual) & np.isfinite(expected)].astype(np.float64))
    return float(lost.max()) if lost.size and lost.max() > _LARGEST_FP16 else None
