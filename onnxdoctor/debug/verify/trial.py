"""One run of `verify`, from the model to the verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from onnxdoctor.core.profile import Profile
from onnxdoctor.debug.divergence import Divergence
from onnxdoctor.debug.locate import with_culprit
from onnxdoctor.debug.verify.golden import Answers, blind
from onnxdoctor.debug.verify.judging import Judge, Outputs, working_precision
from onnxdoctor.debug.verify.locate_mismatch import Fault
from onnxdoctor.debug.verify.results import OutputCheck, Verification
from onnxdoctor.io import ModelFile
from onnxdoctor.ir.proto import flattened
from onnxdoctor.progress import report_progress
from onnxdoctor.runtime.arrays import Feed, sizes_of
from onnxdoctor.runtime.compare.tolerance import TOLERANCES, Tolerance
from onnxdoctor.runtime.engines import Backend, Bindings, Runs, as_profile, gpu
from onnxdoctor.runtime.feeds.inputs import fitted, inputs_of
from onnxdoctor.runtime.feeds.plans import Constraints
from onnxdoctor.runtime.tensorrt import Build, describe_sizes
from onnxdoctor.text import join_words, pluralize

_RUNS_OF_EACH_BUILD = 5


@dataclass(frozen=True)
class Engine:
    path: Path
    feeds: list[int]  # Which of the feeds it takes.
    profile: Profile


@dataclass
class Trial:
    file: ModelFile
    path: Path  # Of the model as protobuf.
    answers: Answers
    backend: Backend
    constraints: Constraints
    folder: Path
    builds: int = 1
    precision: str | None = None
    rtol: float | None = None
    atol: float | None = None
    locate: bool = True
    engines: list[Engine] = field(default_factory=list)  # Of the first build.
    notes: list[str] = field(default_factory=list)

    def run(self, existing: Path | None = None) -> Verification:
        result = Verification("", "unverified", "", self.answers.source)
        if existing:
            self._adopt(existing, self.constraints.profile)
        else:
            result = replace(result, build=self._first_build())
            if failure := self._build_failure(result):
                return failure
        outputs: Outputs = []
        for number in range(self.builds):
            engines = self._build_again(number) if number else self.engines
            if isinstance(engines, Build):
                summary = f"build {number + 1} of {self.builds} failed: {engines.reason}"
                return replace(result, verdict="fail", summary=summary)
            runs = self._run(engines)
            if isinstance(runs, Runs):
                return self._not_run(result, runs)
            outputs.append(runs)
        return self._judged(result, outputs)

    def tolerance(self, precision: str) -> Tolerance:
        usual = TOLERANCES[precision]
        if self.rtol is None and self.atol is None:
            return usual
        return Tolerance(
            usual.relative if self.rtol is None else self.rtol,
            usual.absolute if self.atol is None else self.atol,
        )

    def feeds(self, indices: Sequence[int]) -> list[Feed]:
        inputs = inputs_of(self.file.proto.graph)
        return [fitted(self.answers.cases[index].feed, inputs) for index in indices]

    def _adopt(self, path: Path, profile: Profile) -> None:
        if not self.answers.cases:
            self.answers = blind(self.answers, replace(self.constraints, profile=profile))
        self.engines.append(Engine(path, list(range(len(self.answers.cases))), profile))

    def _first_build(self) -> Build:
        """One engine for all feeds; failing that, one for each size that we chose."""
        report_progress("Building the engine")
        everything = list(range(len(self.answers.cases)))
        profile, path = self.constraints.profile, self.folder / "0.engine"
        build = self.backend.build(self.path, profile, self.feeds(everything), path)
        if build.status == "built":
            self._adopt(path, as_profile(build.sizes))
        guessed = [b for name, b in build.sizes.items() if name not in profile.names]
        if build.status != "refused" or all(low == high for low, _, high in guessed):
            return build
        singles: dict[str, Build] = {}
        for index in everything:
            report_progress(f"Building an engine for feed {index + 1} alone")
            path = self.folder / f"0.{index}.engine"
            single = self.backend.build(self.path, profile, self.feeds([index]), path)
            singles.setdefault(describe_sizes(single.sizes), single)
            if single.status == "built":
                self.engines.append(Engine(path, [index], as_profile(single.sizes)))
        if not self.engines:
            return next(iter(singles.values()))
        self.notes.append(
            f"No one engine builds for {describe_sizes(build.sizes)}, so each feed got its own: "
            f"{build.reason}"
        )
        refused = [sizes for sizes, single in singles.items() if single.status != "built"]
        self.notes += [f"It does not build for {sizes} at all." for sizes in refused]
        return next(single for single in singles.values() if single.status == "built")

    def _build_failure(self, result: Verification) -> Verification | None:
        build = result.build
        if build is None or build.status == "built":
            return None
        if build.status == "not-run":
            return replace(result, verdict="not-run", summary=f"not built: {build.reason}")
        if self.locate:
            build = with_culprit(build, self.file, self.backend)
        how = f"{build.runtime} refuses it: " if build.status == "refused" else ""
        return replace(result, verdict="fail", summary=f"{how}{build.reason}", build=build)

    def _build_again(self, number: int) -> list[Engine] | Build:
        report_progress(f"Building engine {number + 1} of {self.builds}")
        engines = [replace(e, path=e.path.with_suffix(".again")) for e in self.engines]
        for engine in engines:
            feeds = self.feeds(engine.feeds)
            build = self.backend.build(self.path, engine.profile, feeds, engine.path)
            if build.status != "built":
                return build
        return engines

    def _run(self, engines: list[Engine]) -> list[dict[int, Feed]] | Runs:
        report_progress("Running the engine")
        repeats = _RUNS_OF_EACH_BUILD if self.builds > 1 else 1
        outputs: list[dict[int, Feed]] = [{} for _ in range(repeats)]
        for engine in engines:
            feeds = self.feeds(engine.feeds)
            if not feeds:
                return Runs("not-run", self.answers.obstacle)
            runs = self.backend.run(engine.path, feeds, repeats)
            if runs.status != "ran":
                return runs
            for repeat, results in zip(outputs, runs.outputs, strict=True):
                repeat.update(zip(engine.feeds, results, strict=True))
            self.notes += [
                f"The engine takes '{name}' as {taken}, not {feeds[0][name].dtype.name}. Cast it "
                "in your own code: the wrong bytes give wrong outputs and no error."
                for name, taken in runs.input_types.items()
                if taken != feeds[0][name].dtype.name
            ]
        return outputs

    def _not_run(self, result: Verification, runs: Runs) -> Verification:
        known_valid = any(case.outputs for case in self.answers.cases)
        if runs.status == "failed" and known_valid:
            return replace(result, verdict="fail", summary=runs.reason)
        if runs.status == "failed":
            return replace(result, summary=f"on a feed that may not suit the model, {runs.reason}")
        if result.build is None:
            return replace(result, verdict="not-run", summary=f"not run: {runs.reason}")
        return replace(result, summary=f"built, not run: {runs.reason}")

    def _judged(self, result: Verification, outputs: Outputs) -> Verification:
        report_progress("Comparing the outputs")
        model = flattened(self.file.proto)
        tf32 = result.build.tf32 if result.build else self.precision != "fp32"
        if tf32 and self.precision == "fp32":
            self.notes.append("This TensorRT cannot turn TF32 off, so the tolerance allows for it.")
        precision = working_precision(model, self.precision, tf32)
        tolerance = self.tolerance(precision)
        judge = Judge(self.answers, model, tolerance)
        checks = judge.worst(outputs)
        stability = judge.stability(outputs) if self.builds > 1 else None
        result = replace(
            result,
            device=gpu() if isinstance(self.backend, Bindings) else None,
            precision=precision,
            tolerance=tolerance,
            feeds=tuple(map(sizes_of, self.feeds(range(len(self.answers.cases))))),
            untaken_branches=self.answers.untaken_branches,
            outputs=checks,
            stability=stability,
        )
        wrong = [check for check in checks if check.status == "different"]
        if stability and stability.behaviour.startswith("differs"):
            names = join_words(map(repr, stability.outputs))
            summary = f"{stability.behaviour.replace('-', ' ')}: {names}"
            return replace(result, verdict="fail", summary=summary)
        if wrong:
            summary = f"output '{wrong[0].name}' {wrong[0].detail}"
            divergence = self.divergence(wrong[0], tolerance) if self.locate else None
            return replace(result, verdict="fail", summary=summary, divergence=divergence)
        compared = [check for check in checks if check.status != "not-compared"]
        if not compared:
            why = checks[0].detail if checks else "the model has no outputs"
            return replace(result, summary=f"ran, not compared: {why}")
        largest = max(check.largest_absolute or 0.0 for check in compared)
        share = f"{len(compared)} of " if len(compared) < len(checks) else ""
        summary = (
            f"{share}{pluralize(len(checks), 'output')} right on "
            f"{pluralize(len(outputs[0][0]), 'feed')}; largest difference {largest:.3g}"
        )
        return replace(result, verdict="pass", summary=summary)

    def divergence(self, check: OutputCheck, tolerance: Tolerance) -> Divergence | None:
        case = self.answers.cases[check.feed]
        if check.name not in case.outputs:
            return None
        profile = next(engine.profile for engine in self.engines if check.feed in engine.feeds)
        fault = Fault(self.file, self.backend, profile, self.folder, case, check.name, tolerance)
        return fault.trace()
