"""The end of `fix`: run the engine, and search for a workaround where it or the build fails."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from onnxdoctor.commands.build_findings import build_model, make_backend, predict_rejections
from onnxdoctor.commands.job import Job
from onnxdoctor.debug.locate import make_scratch_folder, write_as_protobuf
from onnxdoctor.debug.search.edits import Editor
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
from onnxdoctor.debug.search.searcher import Searcher
from onnxdoctor.debug.verify.reference import compute_golden
from onnxdoctor.debug.verify.results import Verification
from onnxdoctor.debug.verify.verifier import Verifier
from onnxdoctor.io import ModelFile
from onnxdoctor.ir.exporter import export_model
from onnxdoctor.linter.checker import BuildFailed, WrongEngine
from onnxdoctor.linter.fixer import Fixer, Kind
from onnxdoctor.runtime.arrays import Feed
from onnxdoctor.runtime.compare.comparator import Comparator
from onnxdoctor.runtime.engines import find_gpu
from onnxdoctor.runtime.feeds.generator import FeedConstraints
from onnxdoctor.runtime.feeds.input_specs import adapt_feed, list_input_specs
from onnxdoctor.runtime.tensorrt import DEFAULT_TIMEOUT, Build


@dataclass
class Finisher:
    """Starts from the result of the rules. `job` is of the latest model, with no inputs to set."""

    job: Job
    build: Build
    feeds: Sequence[Feed]
    timeout: float | None
    banned: Collection[Kind]
    fixers: list[Fixer] = field(default_factory=list)  # of each search that found a workaround
    searches: list[Search] = field(default_factory=list)
    engine: Verification | None = None

    def __post_init__(self) -> None:
        inputs = list_input_specs(self.job.file.proto.graph)
        self.feeds = [adapt_feed(feed, inputs) for feed in self.feeds]
        self._seconds = self.timeout or DEFAULT_TIMEOUT

    def search_for_build(self) -> None:
        if not self._is_unexplained() or not self._is_chosen(BuildFailed.name):
            return
        job = self.job
        with (
            make_scratch_folder() as folder,
            Comparator(job.file, profile=job.profile, feeds=self.feeds or None) as comparator,
        ):

            def build(file: ModelFile) -> Build:
                return build_model(job, write_as_protobuf(file, folder), self.timeout)

            judge = BuildJudge(
                build, make_backend(job, self.timeout), job.profile, comparator, folder
            )
            self._search(BuildFailed.name, judge, judge_build(self.build), self.build.reason)

    def run_engine(self) -> None:
        is_built = self.build.status == "built" and not self.build.is_of_copy
        if not is_built or WrongEngine.name in self.job.options.ignore or not find_gpu():
            return
        with make_scratch_folder() as folder:
            verifier = self._make_verifier(folder)
            self.engine = found = verifier.run()
            # A workaround costs time, which only the target's own fault justifies.
            is_target = self.build.release in self.job.releases
            is_wrong = found.verdict == "fail" and verifier.engines
            if is_wrong and is_target and self._is_chosen(WrongEngine.name):
                failure = judge_engine(verifier, found)
                self._search(WrongEngine.name, EngineJudge(verifier), failure, found.summary)

    def _is_unexplained(self) -> bool:
        """Where a rule knows the cause and has no fix, it has said what to do."""
        build, job = self.build, self.job
        if judge_build(build).status != "failed" or build.stage == "profile":
            return False
        return not predict_rejections(job.load(), job.rules, job.releases)

    def _is_chosen(self, name: str) -> bool:
        options = self.job.options
        return name not in options.ignore and (not options.select or name in options.select)

    def _make_verifier(self, folder: Path) -> Verifier:
        file, constraints = self.job.file, FeedConstraints(profile=self.job.profile)
        golden = compute_golden(file, constraints, self.feeds)
        backend, path = make_backend(self.job, self.timeout), write_as_protobuf(file, folder)
        return Verifier(
            file, path, golden, "onnxruntime", backend, constraints, folder, locate=False
        )

    def _search(self, cause: str, judge: Judge, failure: Trial, reason: str) -> None:
        job = self.job
        editor = Editor(job.load, cause, job.rules, self.banned)
        found = Searcher(editor, _ForTargets(judge, job), failure).run(reason, self._seconds)
        self.searches.append(found.search)
        self._seconds -= found.search.seconds
        if found.fixer is not None:
            self.fixers.append(found.fixer)
            self.job = job.for_part(export_model(found.fixer.context.model))
            self.build = found.trial.build or self.build
            self.engine = found.trial.verification


@dataclass(frozen=True)
class _ForTargets:
    """The installed TensorRT may take what a target is known to reject."""

    judge: Judge
    job: Job

    def test(self, file: ModelFile) -> Trial:
        job = self.job
        before, after = (
            predict_rejections(each.load(), job.rules, job.releases)
            for each in (job, job.for_part(file.proto))
        )
        return Trial("void") if after.keys() - before.keys() else self.judge.test(file)

    def reduce(self, file: ModelFile, failure: Trial) -> Region | None:
        return self.judge.reduce(file, failure)
