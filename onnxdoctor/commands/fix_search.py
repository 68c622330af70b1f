"""The end of `fix`: run the engine, and search for a workaround where it or the build fails."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from onnxdoctor.commands.build_findings import build_model, make_backend, predict_rejections
from onnxdoctor.commands.job import Job
from onnxdoctor.debug.locate import make_scratch_folder, write_as_protobuf
from onnxdoctor.debug.search.judges import (
    BuildJudge,
    EngineJudge,
    Judge,
    Region,
    Trial,
    judge_build,
    judge_engine,
)
from onnxdoctor.debug.search.results import Search
from onnxdoctor.debug.verify.reference import compute_golden
from onnxdoctor.debug.verify.results import Verification
from onnxdoctor.debug.verify.verifier import Verifier
from onnxdoctor.errors import UsageError
from onnxdoctor.io import ModelFile
from onnxdoctor.ir.exporter import export_model
from onnxdoctor.linter.checker import BuildFailed, WrongEngine
from onnxdoctor.linter.fixer import Fixer, Kind
from onnxdoctor.runtime.arrays import Feed, get_shapes
from onnxdoctor.runtime.compare.comparator import Comparator
from onnxdoctor.runtime.compare.golden import GoldenOutputs
from onnxdoctor.runtime.engines import find_gpu
from onnxdoctor.runtime.feeds.generator import FeedConstraints
from onnxdoctor.runtime.feeds.input_specs import (
    adapt_feed,
    check_feed_in_profile,
    list_input_specs,
    validate_feed,
)
from onnxdoctor.runtime.tensorrt import DEFAULT_TIMEOUT, Build


class Finisher:
    """Starts from the result of the rules. `job` is of the latest model, with no inputs to set."""

    def __init__(
        self, job: Job, feeds: Sequence[Feed], timeout: float | None, banned: Collection[Kind]
    ) -> None:
        self.job, self._timeout, self._banned = job, timeout, banned
        self._given, self._seconds = feeds, timeout or DEFAULT_TIMEOUT
        self.fixers: list[Fixer] = []  # of each search that found a workaround
        self.searches: list[Search] = []
        self.engine: Verification | None = None

    @property
    def wrong_nodes(self) -> tuple[str, ...]:
        """Those of the first fault in the engine, if a search located it."""
        searches = (each for each in self.searches if each.cause == WrongEngine.name)
        return next((region for each in searches for region in each.regions), ())

    def run(self, build: Build, engine: Path | None) -> Build:
        """Gives the build of the latest model. `engine` is that of `build`, if it was kept."""
        with make_scratch_folder() as folder:
            if self._is_unexplained(build) and self._is_chosen(BuildFailed.name):
                build, engine = self._search_for_build(build, folder).build or build, None
            is_built = build.status == "built" and not build.is_of_copy
            if is_built and WrongEngine.name not in self.job.options.ignore and find_gpu():
                self.engine = self._run_engine(build, engine, folder)
        return (self.engine and self.engine.build) or build

    def _is_unexplained(self, build: Build) -> bool:
        """Where a rule knows the cause and has no fix, it has said what to do."""
        if judge_build(build).status != "failed" or build.stage == "profile":
            return False
        return not _list_rejecting(self.job)

    def _is_chosen(self, name: str) -> bool:
        options = self.job.options
        return name not in options.ignore and (not options.select or name in options.select)

    def _list_feeds(self) -> list[Feed]:
        """Those of the user's that the engine can take."""
        inputs, feeds = list_input_specs(self.job.file.proto.graph), []
        for feed in (adapt_feed(each, inputs) for each in self._given):
            with suppress(UsageError):
                check_feed_in_profile(
                    validate_feed(feed, self.job.file.proto.graph), 0, self.job.profile
                )
                feeds.append(feed)
        return feeds

    def _compute_golden(self, constraints: FeedConstraints) -> GoldenOutputs:
        """The user's feeds seldom reach the profile's bounds, where many faults are."""
        file, profile, feeds = self.job.file, self.job.profile, self._list_feeds()
        if feeds and profile.at("min") != profile.at("max"):
            shapes = list(map(get_shapes, feeds))
            generated = (run.feed for run in compute_golden(file, constraints, ()).runs)
            feeds += [feed for feed in generated if get_shapes(feed) not in shapes]
        return compute_golden(file, constraints, feeds)

    def _search_for_build(self, failure: Build, folder: Path) -> Trial:
        job, backend = self.job, make_backend(self.job, self._timeout)

        def build(file: ModelFile) -> Build:
            return build_model(job, write_as_protobuf(file, folder), self._timeout)

        with Comparator(job.file, profile=job.profile, feeds=self._list_feeds()) as comparator:
            judge = BuildJudge(build, backend, job.profile, comparator, folder)
            return self._search(BuildFailed.name, judge, judge_build(failure), failure.reason)

    def _run_engine(self, build: Build, engine: Path | None, folder: Path) -> Verification | None:
        file, constraints = self.job.file, FeedConstraints(profile=self.job.profile)
        golden = self._compute_golden(constraints)
        backend, path = make_backend(self.job, self._timeout), write_as_protobuf(file, folder)
        verifier = Verifier(
            file, path, golden, "onnxruntime", backend, constraints, folder, locate=False
        )
        found = verifier.run(engine)
        found = replace(found, build=found.build or build, notes=tuple(verifier.notes))
        if not verifier.engines:  # only the range of the feeds is rejected, not the model
            return replace(found, verdict="unverified", build=None)
        # A workaround costs latency, which only the target's own fault justifies.
        is_target = build.release in self.job.releases
        if found.verdict != "fail" or not is_target or not self._is_chosen(WrongEngine.name):
            return found
        failure = judge_engine(verifier, found, is_timed=True)
        judge = EngineJudge(verifier, backend)
        return self._search(WrongEngine.name, judge, failure, found.summary).verification

    def _search(self, cause: str, judge: Judge, failure: Trial, reason: str) -> Trial:
        from onnxdoctor.debug.search.edits import Editor
        from onnxdoctor.debug.search.searcher import Searcher

        job = self.job
        editor = Editor(job.load, cause, job.rules, self._banned)
        is_target = failure.build is not None and failure.build.release in job.releases
        searcher = Searcher(editor, _ForTargets(judge, job), failure, is_target)
        found = searcher.run(reason, self._seconds)
        self.searches.append(found.search)
        self._seconds -= found.search.seconds
        if found.fixer is not None:
            self.fixers.append(found.fixer)
            self.job = job.for_part(export_model(found.fixer.context.model))
        return found.trial


@dataclass(frozen=True)
class _ForTargets:
    """The installed TensorRT may take what a target is known to reject."""

    judge: Judge
    job: Job

    @cached_property
    def _rejecting(self) -> set[str]:
        return _list_rejecting(self.job)

    def test(self, file: ModelFile) -> Trial:
        is_harmless = _list_rejecting(self.job.for_part(file.proto)) <= self._rejecting
        return self.judge.test(file) if is_harmless else Trial("void")

    def reduce(self, file: ModelFile, failure: Trial) -> Region | None:
        return self.judge.reduce(file, failure)


def _list_rejecting(job: Job) -> set[str]:
    """The targets that a rule knows to reject the model."""
    return set(predict_rejections(job.load(), job.rules, job.releases))
