"""Golden outputs: the feeds to compare on and the outputs expected, as onnxruntime gives them."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from onnx import ModelProto, NodeProto

from onnxdoctor.io import ModelFile
from onnxdoctor.ir.op_traits import RANDOM
from onnxdoctor.ir.proto import (
    extract,
    find_downstream,
    get_label,
    inline_functions,
    walk_subgraphs,
)
from onnxdoctor.runtime.arrays import Feed, describe_feed
from onnxdoctor.runtime.branches import BranchProbe, find_selections, find_varying_tensors
from onnxdoctor.runtime.compare.tolerance import TOLERANCES, measure_error
from onnxdoctor.runtime.feeds.generator import FeedConstraints, FeedGenerator
from onnxdoctor.runtime.feeds.input_specs import list_input_specs, validate_feed
from onnxdoctor.runtime.feeds.search import FeedSearch, RunResult
from onnxdoctor.runtime.ort import (
    RunFailed,
    Session,
    TooLarge,
    find_ort_problem,
    find_unknown_nodes,
    is_known,
)
from onnxdoctor.runtime.randomness import seed_random_nodes, turn_off_dropout
from onnxdoctor.text import join_words

_BASE_TIMEOUT = 60.0
_WEIGHTS_PER_SECOND = 1e6


@dataclass
class GoldenOutputs:
    """Each of `runs` has only the outputs that can be compared."""

    file: ModelFile
    model: ModelProto  # What onnxruntime runs, also for intermediate tensors and the noise test.
    runs: list[RunResult] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # Output -> what it depends on.
    error: str = ""  # Why no output was computed at all.
    untaken_branches: tuple[str, ...] = ()
    empty_selections: tuple[str, ...] = ()  # The nodes that select nothing on any feed.
    skipped_feeds: list[str] = field(default_factory=list)  # Each that was asked for, and why.
    too_large: bool = False  # Whether the size of the feeds is the error.
    method: str = ""  # As `Session.method`.
    by_node: bool = False

    @property
    def names(self) -> list[str]:
        """The outputs that were not skipped."""
        return [v.name for v in self.file.proto.graph.output if v.name not in self.skipped]

    def drop_skipped(self, model: ModelProto) -> ModelProto:
        return extract(model, [v for v in model.graph.output if v.name not in self.skipped])


class ReferenceRunner:
    """Computes `golden` on the user's `feeds` or on generated ones, and can run further feeds."""

    def __init__(
        self,
        file: ModelFile,
        constraints: FeedConstraints,
        feeds: Sequence[Feed] | None = None,
        variant: ModelProto | None = None,
    ) -> None:
        self.golden = golden = GoldenOutputs(file, variant or inline_functions(file.proto))
        self.inputs = list_input_specs(golden.model.graph)
        self.search: FeedSearch | None = None
        self._probe: BranchProbe | None = None
        self._session: Session | None = None
        given = [
            validate_feed({**f, **constraints.values}, golden.model.graph) for f in feeds or ()
        ]
        if problem := find_ort_problem():
            golden.error = problem
            return
        try:
            self._load(variant)
            assert self._session
            golden.method, golden.by_node = self._session.method, self._session.by_node
            reach = branches, selections = self._find_reachable(constraints)
            runs = self._run_given(given) if given else self._search(constraints, *reach)
        except RunFailed as error:
            verb = "run the model on the feed" if self._session else "load the model"
            golden.error = f"onnxruntime cannot {verb}: {error}"
            return
        self._skip_random(runs)
        for run in runs:
            outputs = {name: v for name, v in run.outputs.items() if name not in golden.skipped}
            golden.runs.append(replace(run, outputs=outputs))
        if self._probe and runs:
            taken = {branch for run in runs for branch in run.branches}
            golden.untaken_branches = self._probe.list_untaken(branches, taken)
            empty = (self._probe.selections[position] for position in sorted(selections - taken))
            golden.empty_selections = tuple(f"{n.op_type} '{get_label(n)}'" for n in empty)

    @cached_property
    def seeded_runs(self) -> list[RunResult]:
        """The golden feeds again, in order, with the random operators seeded."""
        with Session(self.golden.file, seed_random_nodes(self.golden.model)) as session:
            return [RunResult(run.feed, session.run(run.feed)) for run in self.golden.runs]

    def run(self, feed: Feed) -> RunResult:
        assert self._session
        weights = sum(math.prod(tensor.dims) for tensor in self.golden.model.graph.initializer)
        elements = sum(getattr(value, "size", 0) for value in feed.values())
        limit = _BASE_TIMEOUT + (weights + 20 * elements) / _WEIGHTS_PER_SECOND
        outputs = self._session.run(feed, round(limit))
        counts = outputs.pop(self._probe.output) if self._probe else ()
        return RunResult(feed, outputs, frozenset(map(int, np.flatnonzero(counts))))

    def close(self) -> None:
        if self._session:
            self._session.close()
            self._session = None

    def _load(self, variant: ModelProto | None) -> None:
        """The whole model or, failing that, the part of it that depends on no plugin."""
        golden = self.golden
        try:
            self._open_session(variant)
        except RunFailed:
            if not (unknown := find_unknown_nodes(golden.model)):
                raise
            self._skip_downstream(unknown, "which onnxruntime lacks")
            if not golden.names:
                raise RunFailed(f"it has no {_describe(unknown)}, which needs a plugin") from None
            golden.model = golden.drop_skipped(golden.model)
            self._open_session(golden.model)

    def _open_session(self, variant: ModelProto | None) -> None:
        graph = self.golden.model.graph
        if any(n.op_type == "If" for n in walk_subgraphs(graph.node)) or find_selections(graph):
            probe = BranchProbe(self.golden.model)
            try:
                self._session, self._probe = Session(self.golden.file, probe.model), probe
                return
            except RunFailed:
                pass  # The model's own error, if it has one, is the one to report.
        self._session = Session(self.golden.file, variant)

    def _find_reachable(self, constraints: FeedConstraints) -> tuple[set[int], set[int]]:
        """The If branches, and the selections, whose condition can change with the feed."""
        if not self._probe:
            return set(), set()
        free = [spec for spec in self.inputs if spec.name not in constraints.values]
        low, high = constraints.profile.at("min"), constraints.profile.at("max")
        fixed = {*constraints.shapes, *(name for name in low if low[name] == high[name])}
        dynamic = [spec.name for spec in free if spec.dynamic and spec.name not in fixed]
        varying = find_varying_tensors(self.golden.model.graph, [s.name for s in free], dynamic)
        return (
            {i for i, branch in enumerate(self._probe.branches) if branch.condition in varying},
            {i for i, node in self._probe.selections.items() if _get_condition(node) in varying},
        )

    def _run_given(self, feeds: Sequence[Feed]) -> list[RunResult]:
        runs, skipped = [], self.golden.skipped_feeds
        for number, feed in enumerate(feeds, 1):
            try:
                runs.append(self.run(feed))
            except TooLarge as error:
                skipped.append(f"feed {number} is too large (on {describe_feed(feed)}, {error})")
        if not runs:
            self.golden.error = skipped[0]
        return runs

    def _search(
        self, constraints: FeedConstraints, branches: set[int], selections: set[int]
    ) -> list[RunResult]:
        golden = self.golden
        if untyped := [spec.name for spec in self.inputs if spec.dtype is None]:
            golden.error = f"no feed can be generated for the input '{untyped[0]}'"
            return []
        generator = FeedGenerator(golden.file, golden.model, constraints)
        assert self._session
        self.search = search = FeedSearch(
            generator, golden.model, self.run, self._session.check_memory, branches, selections
        )
        runs, golden.skipped_feeds = search.run(), search.skipped
        if not runs and search.first_error:
            golden.error = (
                "onnxruntime ran the model on none of the generated feeds; give one with --inputs "
                f"({search.first_error})"
            )
        elif not runs:
            golden.error, golden.too_large = f"the model is too large ({search.first_excess})", True
        return runs

    def _skip_random(self, runs: list[RunResult]) -> None:
        nodes = list(self.golden.model.graph.node)
        random = [n for n in nodes if any(inner.op_type in RANDOM for inner in walk_subgraphs([n]))]
        self._skip_downstream(random, "which is random")
        if any(n.op_type == "Dropout" and len(n.input) > 2 for n in walk_subgraphs(nodes)):
            self._skip_changed(runs, lambda feed: self.run(feed).outputs)
            # Its inputs' values decide whether it is random, and a small mask can repeat itself.
            model = turn_off_dropout(self.golden.model)
            with suppress(RunFailed), Session(self.golden.file, model) as session:
                self._skip_changed(runs, session.run)

    def _skip_changed(self, runs: list[RunResult], run_again: Callable[[Feed], Feed]) -> None:
        cause = "Dropout in training mode, which is random"
        for run in runs:
            for name, value in run_again(run.feed).items():
                if not measure_error(run.outputs[name], value, TOLERANCES["fp32"]).close:
                    self.golden.skipped.setdefault(name, cause)

    def _skip_downstream(self, sources: list[NodeProto], why: str) -> None:
        if sources:
            reached = find_downstream(self.golden.model.graph, sources)
            cause = f"{_describe(sources)}, {why}"
            self.golden.skipped |= {name: cause for name in self.golden.names if name in reached}


def _get_condition(selection: NodeProto) -> str:
    """A NonZero's input, a Compress's condition, or the scores of boxes."""
    return selection.input[selection.op_type != "NonZero"]


def _describe(nodes: list[NodeProto]) -> str:
    """Each random or unknown operator in the nodes, with the first node that has it."""
    odd = [node for node in walk_subgraphs(nodes) if node.op_type in RANDOM or not is_known(node)]
    first = {node.op_type: node for node in reversed(odd)}
    return join_words(
        (f"{kind} ('{get_label(node)}')" for kind, node in sorted(first.items())), most=3
    )
