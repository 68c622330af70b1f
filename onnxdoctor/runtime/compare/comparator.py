"""Compares changed models with the original, both in onnxruntime."""

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from onnx import ValueInfoProto

from onnxdoctor.core.profile import Profile, Sizes
from onnxdoctor.errors import UnreadableModel
from onnxdoctor.io import ModelFile, read
from onnxdoctor.ir.proto import extract, inline_functions
from onnxdoctor.progress import report_progress
from onnxdoctor.runtime.arrays import Feed, Value, describe_feed, get_shapes, is_float
from onnxdoctor.runtime.compare.batches import Batch
from onnxdoctor.runtime.compare.golden import ReferenceRunner
from onnxdoctor.runtime.compare.outputs import MAX_USEFUL_ERROR, compare_outputs
from onnxdoctor.runtime.compare.tolerance import (
    TOLERANCES,
    Difference,
    Tolerance,
    flatten,
    get_precision,
)
from onnxdoctor.runtime.feeds.generator import FeedConstraints
from onnxdoctor.runtime.feeds.input_specs import adapt_feed, list_input_specs
from onnxdoctor.runtime.feeds.search import RunResult
from onnxdoctor.runtime.ort import RunFailed, Session, find_unknown_nodes
from onnxdoctor.runtime.randomness import have_same_random_nodes, seed_random_nodes
from onnxdoctor.text import join_words

_LOSSY_ROUNDING = 2e-2
_TENSORS_PER_RUN = 1000
_WITHIN_NOISE = "is within the original model's rounding noise"


@dataclass(frozen=True)
class Comparison:
    status: Literal["same", "different", "not-run"]
    reason: str = ""  # Why it differs or was not run; for "same", what was skipped or is noise.
    largest_difference: float = 0.0
    feeds: tuple[dict[str, tuple[int, ...]], ...] = ()  # The shapes of each.
    untaken_branches: tuple[str, ...] = ()
    relative_difference: float = 0.0  # The worst output's RMS error over its RMS value.


class Comparator(AbstractContextManager["Comparator"]):
    """Runs the original once, at first need, and compares any number of candidates with it."""

    def __init__(
        self,
        original: str | os.PathLike[str] | ModelFile,
        *,
        shapes: Sizes | None = None,
        profile: Profile | None = None,
        values: Mapping[str, np.ndarray] | None = None,
        input_types: Mapping[str, int] | None = None,
        feeds: Sequence[Feed] | None = None,
    ) -> None:
        self._original, self._given_feeds = original, feeds
        self._constraints = FeedConstraints(
            shapes or {}, profile or Profile(), values or {}, input_types or {}
        )

    @cached_property
    def _runner(self) -> ReferenceRunner:
        file = self._original if isinstance(self._original, ModelFile) else read(self._original)
        return ReferenceRunner(file, self._constraints, self._given_feeds)

    @property
    def feeds(self) -> list[Feed]:
        """The feeds that the original runs with."""
        return [run.feed for run in self._runner.golden.runs]

    def compare(
        self,
        candidate: str | os.PathLike[str],
        *,
        lossy: bool = False,
        batched: bool = False,
        tolerance: Tolerance | None = None,
    ) -> Comparison:
        """With `lossy`, the error is measured, and only a gross one makes it "different".

        With `batched`, the candidate also runs three of the original's feeds as one batch.
        """
        report_progress("Comparing the two models in onnxruntime")
        golden = self._runner.golden
        if not golden.runs:
            return Comparison("not-run", golden.error)
        tolerance = tolerance or TOLERANCES[get_precision(golden.model)]
        if lossy:
            tolerance = replace(tolerance, rounding=_LOSSY_ROUNDING)
        check = _CandidateCheck(self._runner, tolerance, lossy, batched)
        try:
            check.run(read(candidate))
        except UnreadableModel as error:
            return check.make_result("different", f"the result cannot be read: {error}")
        except _Mismatch as mismatch:
            return check.make_result("different", str(mismatch))
        return check.summarize()

    def measure_ranges(self) -> dict[str, tuple[float, float]]:
        """The lowest and highest value of each float tensor of the main graph, over the feeds.

        Empty where onnxruntime cannot run the model. NaNs are ignored.
        """
        golden = self._runner.golden
        names = [spec.name for spec in self._runner.inputs]
        names += [name for node in golden.model.graph.node for name in node.output if name]
        found: dict[str, tuple[float, float]] = {}
        for start in range(0, len(names), _TENSORS_PER_RUN) if golden.runs else ():
            marked = [ValueInfoProto(name=name) for name in names[start : start + _TENSORS_PER_RUN]]
            try:
                with Session(golden.file, extract(golden.model, marked)) as session:
                    for feed in self.feeds:
                        for name, (low, high) in session.measure_ranges(feed).items():
                            lowest, highest = found.get(name, (low, high))
                            found[name] = min(low, lowest), max(high, highest)
            except RunFailed:
                return {}
        return found

    def __exit__(self, *_: object) -> None:
        if runner := self.__dict__.pop("_runner", None):
            runner.close()


class _Mismatch(Exception):
    """The candidate differs from the original. The message says how."""


class _CandidateCheck:
    """Runs one candidate on every feed, and collects the differences."""

    def __init__(
        self, runner: ReferenceRunner, tolerance: Tolerance, lossy: bool, batched: bool
    ) -> None:
        self._runner, self._golden = runner, runner.golden
        self._tolerance, self._lossy, self._batched = tolerance, lossy, batched
        self._differences: list[Difference] = []
        self._shapes: list[dict[str, tuple[int, ...]]] = []
        self._noisy: dict[str, float] = {}  # Output within rounding noise -> worst relative error.
        self._compared = 0
        self._seeded = False

    def run(self, file: ModelFile) -> None:
        golden, inputs = self._golden, list_input_specs(file.proto.graph)
        known = {spec.name for spec in self._runner.inputs}
        if added := [spec.name for spec in inputs if spec.name not in known]:
            raise _Mismatch(f"the result has a new input '{added[0]}'")
        outputs = {value.name for value in file.proto.graph.output}
        if lost := [v.name for v in golden.file.proto.graph.output if v.name not in outputs]:
            raise _Mismatch(f"the result has no output '{lost[0]}'")
        runs = golden.runs
        if self._lossy:  # A frozen shape is a loss that the user asked for.
            shapes = [get_shapes(run.feed) for run in runs]
            fits = [all(i.accepts(s[i.name]) for i in inputs if i.name in s) for s in shapes]
            runs = [run for run, ok in zip(runs, fits, strict=True) if ok] or runs
        model, doing = inline_functions(file.proto), "load the result"
        variant = None
        if golden.skipped and golden.names and find_unknown_nodes(model):
            variant = golden.drop_skipped(model)
        elif have_same_random_nodes(golden.model, model) and not self._lossy:
            variant, self._seeded = seed_random_nodes(model), True
        try:
            with Session(file, variant) as session:
                for number, run in enumerate(runs):
                    doing = f"run the result on {describe_feed(run.feed)}"
                    self._shapes.append(get_shapes(run.feed))
                    actual = session.run(adapt_feed(run.feed, inputs))
                    self._compare(run, actual)
                    if self._seeded:
                        self._compare_random(self._runner.seeded_runs[number], actual)
                if self._batched:
                    batch = Batch(self._runner, inputs)
                    doing = f"run the result on {describe_feed(batch.feed)}"
                    self._shapes.append(get_shapes(batch.feed))
                    if not batch.axes:
                        raise _Mismatch("no input of the result has a dynamic batch")
                    parts = batch.split(session.run(adapt_feed(batch.feed, inputs)))
                    for run, part in zip(batch.runs, parts, strict=True):
                        self._compare(run, part, "in a batch of three, ")
        except RunFailed as error:
            raise _Mismatch(f"onnxruntime cannot {doing}: {error}") from None

    def _compare(self, expected: RunResult, outputs: Feed, prefix: str = "") -> None:
        actual = {name: outputs[name] for name in self._golden.names}
        if self._lossy or self._batched:
            actual = {
                name: _match_unit_axes(expected.outputs[name], v) for name, v in actual.items()
            }
        matches = compare_outputs(
            self._golden, expected, actual, self._tolerance, allow_ties=False, lossy=self._lossy
        )
        for name, (_, found) in matches.items():
            # How far apart two indices are says nothing, where one of two near ties was taken.
            if is_float(dtype := flatten(actual[name]).dtype) or dtype.itemsize == 1:
                self._differences.append(found)
            self._compared += found.count - found.expected_nans or not found.count
        for name, (status, found) in matches.items():
            if status == "different":
                where = f" on {describe_feed(expected.feed)}" if expected.feed else ""
                raise _Mismatch(f"{prefix}output '{name}' {found.describe()}{where}")
            if status == "rounding":
                self._noisy[name] = max(found.relative_rms, self._noisy.get(name, 0.0))

    def _compare_random(self, expected: RunResult, outputs: Feed) -> None:
        """Only a gross error counts, since the noise test cannot run with the same numbers."""
        actual = {name: outputs[name] for name in self._golden.skipped if name in expected.outputs}
        no_noise = replace(self._tolerance, rounding=0.0)
        matches = compare_outputs(
            self._golden, expected, actual, no_noise, allow_ties=False, lossy=True
        )
        for name, (status, found) in matches.items():
            self._differences.append(found)
            if status == "different":
                raise _Mismatch(f"with the same random numbers, output '{name}' {found.describe()}")

    def summarize(self) -> Comparison:
        """The result, where no output was found to be different."""
        skipped, remarks = self._golden.skipped, []
        for cause in dict.fromkeys(skipped.values()):
            names = [repr(name) for name, why in skipped.items() if why == cause]
            verb = "depends" if len(names) == 1 else "depend"
            remarks.append(f"{join_words(names)} {verb} on {cause}")
        if self._seeded and remarks:
            largest = max((found.largest for found in self._differences), default=0.0)
            remarks[-1] += f" (with the same seeds, the models differ by at most {largest:.2g})"
        if not self._golden.names:
            return self.make_result("not-run", "; ".join(remarks) or "the model has no outputs")
        if not self._compared:
            return self.make_result("not-run", "the original's outputs are NaN on every feed tried")
        for name, error in self._noisy.items():
            if error > MAX_USEFUL_ERROR:
                reason = f"inconclusive: '{name}' differs by {error:.0%}, but that {_WITHIN_NOISE}"
                return self.make_result("not-run", f"{reason}; give real inputs with --inputs")
        remarks = [f"not compared: {remark}" for remark in remarks]
        if self._noisy:
            remarks.append(f"the error in {join_words(map(repr, self._noisy))} {_WITHIN_NOISE}")
        return self.make_result("same", "; ".join(remarks))

    def make_result(
        self, status: Literal["same", "different", "not-run"], reason: str
    ) -> Comparison:
        return Comparison(
            status,
            reason,
            max((found.largest for found in self._differences), default=0.0),
            tuple(self._shapes),
            self._golden.untaken_branches,
            max((found.relative_rms for found in self._differences), default=0.0),
        )


def _match_unit_axes(expected: Value, actual: Value) -> Value:
    """A lossy fix, or a dynamic batch, may keep a dimension of 1 that the original drops."""
    arrays = isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray)
    alike = arrays and expected.squeeze().shape == actual.squeeze().shape
    return actual.reshape(expected.shape) if alike else actual
