"""Tests of whether a subset fails as the whole model does, in the build or at inference."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from onnx import ModelProto

from onnxdoctor.core.profile import Profile
from onnxdoctor.debug.reduce.subsets import Subset
from onnxdoctor.io import ModelFile
from onnxdoctor.runtime.arrays import Feed
from onnxdoctor.runtime.compare.fp32_reference import widen_to_fp32
from onnxdoctor.runtime.compare.golden import GoldenOutputs
from onnxdoctor.runtime.compare.outputs import compare_outputs
from onnxdoctor.runtime.compare.padding import StaticOutputs
from onnxdoctor.runtime.compare.tolerance import Tolerance
from onnxdoctor.runtime.engines import Backend, to_profile
from onnxdoctor.runtime.feeds.input_specs import list_input_specs
from onnxdoctor.runtime.feeds.search import RunResult
from onnxdoctor.runtime.ort import RunFailed, Session
from onnxdoctor.runtime.tensorrt import Build, to_ranges
from onnxdoctor.runtime.trt_errors import generalize
from onnxdoctor.runtime.workers.trt_builder import Range, compute_range


@dataclass(frozen=True)
class SubsetBuilder:
    """Builds subsets of one model with TensorRT."""

    file: ModelFile
    backend: Backend
    profile: Profile
    folder: Path
    spans_feeds: bool  # Whether the new inputs get a range, as the failing build's inputs had.

    def compute_ranges(self, subset: Subset) -> dict[str, Range]:
        """The profile that `build` gives the subset's dynamic inputs."""
        given, feeds = self._select_inputs(subset)
        return {
            spec.name: given.get(spec.name) or compute_range([f[spec.name].shape for f in feeds])
            for spec in list_input_specs(subset.model.graph)
            if spec.name in given or (spec.name in feeds[0] and spec.dynamic)
        }

    def build(self, subset: Subset, engine: Path | None = None) -> Build:
        path = self.folder / "subset.onnx"
        self.file.write(subset.model, path, readable_names=True)
        given, feeds = self._select_inputs(subset)
        return self.backend.build(path, to_profile(given), feeds, engine)

    def _select_inputs(self, subset: Subset) -> tuple[dict[str, Range], list[Feed]]:
        names = {value.name for value in subset.model.graph.input}
        given = {name: bounds for name, bounds in to_ranges(self.profile).items() if name in names}
        return given, subset.feeds if self.spans_feeds else subset.feeds[:1]


@dataclass(frozen=True)
class SameBuildFailure:
    builder: SubsetBuilder
    original: Build

    def __call__(self, subset: Subset) -> bool:
        build, original = self.builder.build(subset), self.original
        if (build.status, build.stage) != (original.status, original.stage):
            return False
        if not original.errors:  # A crash: the same signal, whatever it printed.
            return build.reason.partition(":")[0] == original.reason.partition(":")[0]
        message, node = original.errors[0]
        # The parser's messages are the same for many nodes, so there the node must match too.
        return any(
            generalize(other) == generalize(message) and (build.stage != "parse" or named == node)
            for other, named in build.errors
        )


@dataclass(frozen=True)
class SameRunFailure:
    """The engine gives wrong outputs or, with no `tolerance`, fails at inference."""

    builder: SubsetBuilder
    tolerance: Tolerance | None

    def __call__(self, subset: Subset) -> bool:
        builder, feed = self.builder, subset.feeds[0]
        engine = builder.folder / "subset.engine"
        if builder.build(subset, engine).status != "built":
            return False
        runs = builder.backend.run(engine, [feed])
        if self.tolerance is None or runs.status != "ran":
            return self.tolerance is None and runs.status == "failed"
        exact = widen_to_fp32(subset.model)
        try:
            with Session(builder.file, exact) as session:
                expected = session.run(feed)
        except RunFailed:
            return False
        golden, run = GoldenOutputs(builder.file, exact), RunResult(feed, expected)
        return _is_wrong(golden, run, runs.outputs[0][0], self.tolerance)


@dataclass(frozen=True)
class AnyRunFailure:
    """The same on all the feeds, in one execution context: a fault may need an earlier shape."""

    builder: SubsetBuilder
    tolerance: Tolerance
    error: str = ""  # With which the engine fails at inference; "" for wrong outputs.

    @property
    def engine(self) -> Path:
        return self.builder.folder / "subset.engine"

    def __call__(self, subset: Subset) -> bool:
        outcome, error = self.test(subset, subset.model)
        if not self.error:
            return outcome == "wrong"
        return outcome == "failed" and _generalize_run(error) == _generalize_run(self.error)

    def test(
        self, subset: Subset, variant: ModelProto
    ) -> tuple[Literal["right", "wrong", "failed", "unknown"], str]:
        """The engine of `variant`, against the subset itself in onnxruntime."""
        builder, exact = self.builder, widen_to_fp32(subset.model)
        expected = []
        with suppress(RunFailed), Session(builder.file, exact) as session:
            for feed in subset.feeds:
                with suppress(RunFailed):
                    expected.append(RunResult(feed, session.run(feed)))
        feeds = [run.feed for run in expected]
        changed = replace(subset, model=variant, feeds=feeds)
        if not feeds or builder.build(changed, self.engine).status != "built":
            return "unknown", ""
        runs = builder.backend.run(self.engine, feeds)
        if runs.status != "ran":
            return "failed" if runs.status == "failed" else "unknown", runs.reason
        golden, pairs = (
            GoldenOutputs(builder.file, exact),
            zip(expected, runs.outputs[0], strict=True),
        )
        is_wrong = any(_is_wrong(golden, *pair, self.tolerance) for pair in pairs)
        return "wrong" if is_wrong else "right", ""


def _generalize_run(reason: str) -> str:
    """Without the feed, which comes first. What a crash prints is a matter of chance."""
    return "" if reason.startswith("while") else generalize(reason.partition(": ")[2])


def _is_wrong(golden: GoldenOutputs, run: RunResult, actual: Feed, tolerance: Tolerance) -> bool:
    static = StaticOutputs(golden.model.graph)
    matches = compare_outputs(golden, run, actual, tolerance, allow_ties=True, static=static)
    return any(match.status == "different" for match in matches.values())
