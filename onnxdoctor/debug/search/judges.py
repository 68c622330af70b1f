"""Whether a model builds, or its engine is right, and which of its nodes fail on their own."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from onnxdoctor.core.profile import Profile
from onnxdoctor.debug.locate import write_as_protobuf
from onnxdoctor.debug.reduce.failures import AnyRunFailure, SubsetBuilder
from onnxdoctor.debug.reduce.reducer import ReducedModel, reduce_build, reduce_roughly
from onnxdoctor.debug.verify.results import Verification
from onnxdoctor.debug.verify.verifier import Verifier
from onnxdoctor.io import ModelFile
from onnxdoctor.runtime.arrays import Feed
from onnxdoctor.runtime.compare.comparator import Comparator
from onnxdoctor.runtime.compare.tolerance import TOLERANCES, get_precision
from onnxdoctor.runtime.engines import Backend
from onnxdoctor.runtime.tensorrt import Build
from onnxdoctor.runtime.trt_errors import generalize


@dataclass(frozen=True)
class Trial:
    # "void": it shows nothing, as where the outputs changed in onnxruntime.
    status: Literal["passed", "failed", "void"]
    reason: str = ""
    latency_ms: float | None = None
    build: Build | None = field(default=None, repr=False)
    verification: Verification | None = field(default=None, repr=False)
    verifier: Verifier | None = field(default=None, repr=False)  # as it ran the engine


class Region(NamedTuple):
    """Some nodes that fail as a model of their own."""

    reduced: ReducedModel
    test: Callable[[ModelFile], Trial]  # of a changed form of that model


class Judge(Protocol):
    def test(self, file: ModelFile) -> Trial: ...

    def reduce(self, file: ModelFile, failure: Trial) -> Region | None: ...


@dataclass(frozen=True)
class BuildJudge:
    build: Callable[[ModelFile], Build]
    backend: Backend
    profile: Profile
    comparator: Comparator
    folder: Path

    def test(self, file: ModelFile) -> Trial:
        trial = judge_build(self.build(file))
        if trial.status == "void" or self.comparator.compare(file).status == "same":
            return trial
        return Trial("void")

    def reduce(self, file: ModelFile, failure: Trial) -> Region | None:
        build = failure.build
        assert build is not None
        if not build.failed:  # only at fewer sizes than onnxruntime runs
            path = write_as_protobuf(file, self.folder)
            build = self.backend.build(path, self.profile, self.comparator.feeds, None)
        if not build.failed:
            return None
        reduced = reduce_build(file, self.backend, build, self.folder, rough=True)
        return Region(reduced, partial(self._test_reduced, reduced)) if reduced else None

    def _test_reduced(self, reduced: ReducedModel, file: ModelFile) -> Trial:
        builder = replace(reduced.fails.builder, backend=self.backend)  # not only the parser
        return judge_build(builder.build(replace(reduced.subset, model=file.proto)))


def judge_build(build: Build) -> Trial:
    """A build at fewer sizes than onnxruntime runs is no success."""
    if build.status == "built" and (build.guessed or not build.reason):
        return Trial("passed", build=build)
    is_void = build.status in ("timeout", "not-run")
    return Trial("void" if is_void else "failed", generalize(build.reason), build=build)


@dataclass(frozen=True)
class EngineJudge:
    """`verifier` is of the model before the search, whose outputs are the golden ones."""

    verifier: Verifier
    backend: Backend

    def test(self, file: ModelFile) -> Trial:
        path = write_as_protobuf(file, self.verifier.folder)
        verifier = replace(
            self.verifier,
            file=file,
            path=path,
            backend=self.backend,
            engines=[],
            notes=[],
            unread={},
        )
        found = verifier.run()
        return judge_engine(verifier, replace(found, notes=tuple(verifier.notes)))

    def reduce(self, file: ModelFile, failure: Trial) -> Region | None:
        verifier, found = failure.verifier, failure.verification
        assert verifier is not None and found is not None
        wrong = next((check for check in found.outputs if check.status == "different"), None)
        engine = next(e for e in verifier.engines if not wrong or wrong.feed in e.feeds)
        builder = SubsetBuilder(file, verifier.backend, engine.profile, verifier.folder, True)
        own = get_precision(file.proto)
        tolerance = found.tolerance or TOLERANCES["tf32" if own == "fp32" else own]
        fails = AnyRunFailure(builder, tolerance, "" if wrong else found.summary)
        reduced = reduce_roughly(
            fails, verifier.select_feeds(engine.feeds), wrong.name if wrong else None
        )
        return Region(reduced, partial(self._test_reduced, fails, reduced))

    def _test_reduced(self, fails: AnyRunFailure, reduced: ReducedModel, file: ModelFile) -> Trial:
        outcome, _ = fails.test(reduced.subset, file.proto)
        if outcome != "right":
            return Trial("void" if outcome == "unknown" else "failed", outcome)
        latency = _measure(self.backend, fails.engine, reduced.subset.feeds[0])
        return Trial("passed", latency_ms=latency)


def judge_engine(verifier: Verifier, found: Verification, is_timed: bool = False) -> Trial:
    """Of the engine that `verifier` has just tested. A wrong one is timed only if asked."""
    differs = found.onnxruntime and found.onnxruntime.status != "same"
    is_built = verifier.engines and found.verdict in ("pass", "fail")
    if differs or not is_built:
        return Trial("void", found.summary, verification=found)
    engine = verifier.engines[0]
    feeds, best = verifier.select_feeds(engine.feeds), engine.profile.at("opt")
    feed = max(feeds, key=lambda feed: sum(feed[name].shape == best[name] for name in best))
    is_timed = bool(found.outputs) and (is_timed or found.verdict == "pass")
    latency = _measure(verifier.backend, engine.path, feed) if is_timed else None
    status: Literal["passed", "failed"] = "passed" if found.verdict == "pass" else "failed"
    return Trial(status, found.summary, latency, found.build, found, verifier)


def _measure(backend: Backend, engine: Path, feed: Feed) -> float | None:
    timing = backend.measure(engine, feed)
    return timing.median_ms if timing.status == "measured" else None
