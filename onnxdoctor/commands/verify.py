"""`verify`: build an engine, run it, and compare each output with the reference."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from onnxdoctor.commands.job import Job, Source, name_of, path_of
from onnxdoctor.config.options import Options
from onnxdoctor.config.resolve import resolve_options
from onnxdoctor.core.profile import BOUNDS, Profile
from onnxdoctor.debug.divergence import first_divergence
from onnxdoctor.debug.locate import as_protobuf, scratch
from onnxdoctor.debug.observers import InOnnxruntime
from onnxdoctor.debug.verify import golden
from onnxdoctor.debug.verify.results import Verification
from onnxdoctor.debug.verify.trial import Trial
from onnxdoctor.errors import UsageError
from onnxdoctor.io import ModelFile, read
from onnxdoctor.io.atomic import Draft, explaining_failure
from onnxdoctor.progress import report_progress
from onnxdoctor.runtime.arrays import Feed
from onnxdoctor.runtime.compare.equivalence import Baseline
from onnxdoctor.runtime.compare.fp32_reference import exact_form
from onnxdoctor.runtime.compare.tolerance import difference
from onnxdoctor.runtime.engines import Backend, Bindings, as_profile
from onnxdoctor.runtime.feeds import load_feeds
from onnxdoctor.runtime.feeds.inputs import check_profile, inputs_of
from onnxdoctor.runtime.feeds.plans import Constraints
from onnxdoctor.runtime.reference import precision_of
from onnxdoctor.runtime.tensorrt import Build, Precision, libraries
from onnxdoctor.runtime.trtexec import Trtexec
from onnxdoctor.targets import describe, resolve_targets
from onnxdoctor.text import join_words

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Setup:
    """How engines are built, run and judged."""

    inputs: Sequence[PathLike] = ()  # the user's feeds
    trtexec: PathLike | None = None
    precision: Precision | None = None
    rtol: float | None = None
    atol: float | None = None
    timeout: float | None = None


def verify_model(
    source: Source,
    options: Options = Options(),  # noqa: B008
    setup: Setup = Setup(),
    *,
    reference: Sequence[Source] = (),
    engine: PathLike | None = None,
    save_engine: PathLike | None = None,
    builds: int = 1,
) -> Verification:
    """`reference` is one ONNX model, or an .npz file of saved outputs for each of the feeds.

    Raises UsageError for a wrong option, and UnreadableModel for a wrong file.
    """
    _check_usage(engine, save_engine, builds, [source, *reference])
    with scratch() as folder:
        existing = Path(engine) if engine else None
        trial = prepare(source, options, setup, folder, reference, existing)
        trial.builds = builds
        against_original = _compare_models(trial, setup)
        trial.locate = against_original.verdict != "fail"
        result = replace(trial.run(existing), onnxruntime=against_original.onnxruntime)
        if against_original.verdict == "fail":
            found = against_original
            result = replace(
                result, verdict="fail", summary=found.summary, divergence=found.divergence
            )
        if result.build and (other := _stands_in(result.build, source, options)):
            trial.notes.append(f"{result.build.runtime} stood in for {other}, which may differ.")
        if save_engine and trial.engines:
            _save(trial.engines[0].path, Path(save_engine))
            result = replace(result, engine=os.fspath(save_engine))
    return replace(result, path=name_of(source), notes=tuple(dict.fromkeys(trial.notes)))


def prepare(
    source: Source,
    options: Options,
    setup: Setup,
    folder: Path,
    reference: Sequence[Source] = (),
    engine: Path | None = None,
) -> Trial:
    """Everything up to the first build."""
    saved = [path for path in reference if name_of(path).lower().endswith(".npz")]
    if len(reference) > max(len(saved), 1):
        raise UsageError("--reference takes one model, or an .npz file for each --inputs file.")
    options = resolve_options(options, path_of(source))
    # The original has every input that the options can name; its fixed form may have lost some.
    job = Job(reference[0] if len(reference) > len(saved) else source, options)
    file = read(source) if len(reference) > len(saved) else job.file
    job.check_inputs()
    backend = _backend(job, setup)
    profile = Profile(*({**job.profile.at(bound), **job.shapes} for bound in BOUNDS))
    check_profile(profile, inputs_of(job.file.proto.graph))
    if engine and not profile:
        profile = as_profile(backend.profile_of(engine))
    constraints = Constraints(profile=profile, values=job.values)
    feeds, notes = load_feeds(setup.inputs), list[str]()
    report_progress("Computing the reference outputs")
    if saved:
        right = golden.saved(file, constraints, feeds, load_feeds(map(name_of, saved)))
    elif file is job.file:
        right = golden.computed(file, constraints, feeds)
    else:
        constraints, right = _from_original(job.file, file, constraints, feeds, notes)
        right = replace(right, source=f"{name_of(reference[0])} in onnxruntime")
    if right.cases and not feeds and (skipped := _bounds_not_covered(profile, right)):
        notes.append(
            f"The profile's {join_words(skipped)} has no reference: onnxruntime fails at those "
            "sizes, or they are too large for the CPU."
        )
    for number, own in enumerate(right.cases if feeds else (), 1):
        _check_within(profile, own.feed, number)
    return Trial(
        file,
        as_protobuf(file, folder),
        right,
        backend,
        constraints,
        folder,
        precision=setup.precision,
        rtol=setup.rtol,
        atol=setup.atol,
        notes=notes,
    )


def _stands_in(build: Build, source: Source, options: Options) -> str:
    """The targets that were asked for, if the build was with none of them."""
    asked = resolve_options(options, path_of(source)).target
    releases = [target.release for target in resolve_targets(asked)] if asked else []
    return describe(releases) if releases and build.release not in ("", *releases) else ""


def _check_usage(
    engine: PathLike | None, save_engine: PathLike | None, builds: int, models: Sequence[Source]
) -> None:
    if builds < 1:
        raise UsageError("--builds takes a number from 1 up.")
    if engine and (builds > 1 or save_engine):
        raise UsageError("--engine builds nothing, so it goes with no --builds or --save-engine.")
    if engine and not Path(engine).is_file():
        raise UsageError(f"--engine: {os.fspath(engine)} is not a file.")
    if save_engine:  # Say so now, not after a long build.
        destination = Path(save_engine)
        if destination.resolve() in [Path(name_of(model)).resolve() for model in models]:
            raise UsageError(f"--save-engine would overwrite the model {destination}.")
        with explaining_failure(destination), Draft(destination) as draft, draft.writing():
            pass


def _backend(job: Job, setup: Setup) -> Backend:
    if absent := [path for path in libraries(job.plugins) if not Path(path).is_file()]:
        raise UsageError(f"--plugin: {absent[0]} is not a file.")
    release = job.targets[-1].release
    if setup.trtexec:
        named = release if job.options.target else None
        return Trtexec(Path(setup.trtexec), named, job.plugins, setup.precision, setup.timeout)
    return Bindings(release, job.plugins, setup.precision, setup.timeout)


def _from_original(
    original: ModelFile,
    file: ModelFile,
    constraints: Constraints,
    feeds: list[Feed],
    notes: list[str],
) -> tuple[Constraints, golden.Answers]:
    constraints = golden.narrow_to(original, file, constraints)
    known = {spec.name for spec in inputs_of(file.proto.graph)} | set(constraints.values)
    known.update(name for feed in feeds for name in feed)
    if lost := [spec.name for spec in inputs_of(original.proto.graph) if spec.name not in known]:
        values = golden.frozen_values(golden.computed(original, constraints, ()), file, lost)
        constraints = replace(constraints, values={**constraints.values, **values})
        notes += [
            f"The model lacks the reference's input '{name}', and agrees with it at "
            f"{value.tolist() if value.size <= 8 else 'the values tried'}."
            for name, value in values.items()
        ]
    return constraints, golden.computed(original, constraints, feeds)


def _bounds_not_covered(profile: Profile, right: golden.Answers) -> list[str]:
    covered = [profile.at(case.plan.bound) for case in right.cases if case.plan]
    return [bound for bound in BOUNDS if profile.at(bound) not in covered]


def _check_within(profile: Profile, feed: Feed, number: int) -> None:
    for name in profile.names:
        low, high, shape = profile.at("min")[name], profile.at("max")[name], feed[name].shape
        holds_values = feed[name].dtype.kind in "iub" and len(shape) <= 1
        readings = [shape, *([tuple(feed[name].flat)] if holds_values else [])]
        if not any(
            len(numbers) == len(low)
            and all(a <= n <= b for a, n, b in zip(low, numbers, high, strict=False))
            for numbers in readings
        ):
            raise UsageError(
                f"In feed {number}, '{name}' of shape {list(shape)} is outside the profile, "
                f"{list(low)} to {list(high)}."
            )


def _compare_models(trial: Trial, setup: Setup) -> Verification:
    """Both in onnxruntime: if they differ there, no engine is to blame, and no GPU is needed."""
    original, cases = trial.answers.file, trial.answers.cases
    if original is trial.file or trial.answers.obstacle:
        return Verification("", "unverified", "")
    precision = precision_of(trial.file.proto)
    tolerance = trial.tolerance(precision if precision != "fp32" else precision_of(original.proto))
    own = [case.feed for case in cases] if setup.inputs else None
    given = trial.constraints
    with Baseline(
        original,
        profile=given.profile,
        values=given.values,
        input_types=given.input_types,
        feeds=own,
    ) as baseline:
        comparison = baseline.compare(trial.path, tolerance=tolerance)
        if comparison.status == "different" and tolerance.scaled:
            loose = baseline.compare(trial.path, lossy=True)
            if loose.status == "same":
                trial.notes.append(
                    "The model is close to the reference but not equal to it, as after a lossy "
                    "fix. If that is meant, allow for it with --rtol and --atol."
                )
    result = Verification("", "unverified", "", onnxruntime=comparison)
    if comparison.status != "different":
        return result
    summary = f"the model differs from the reference, in onnxruntime too: {comparison.reason}"
    model = exact_form(trial.file.proto)
    for case in cases:
        old = InOnnxruntime(original, trial.answers.model, case.feed, {})
        new = InOnnxruntime(trial.file, model, case.feed, {})
        names = [value.name for value in model.graph.output if value.name in case.outputs]
        for name, value in (new(names) or {}).items():
            if not difference(case.outputs[name], value, tolerance).close:
                divergence = first_divergence(
                    model.graph,
                    name,
                    expected=old,
                    actual=new,
                    tolerance=tolerance,
                    watchable=old.tensors() & new.tensors(),
                    replay=old.replay,
                )
                return replace(result, verdict="fail", summary=summary, divergence=divergence)
    return replace(result, verdict="fail", summary=summary)


def _save(engine: Path, destination: Path) -> None:
    with explaining_failure(destination), Draft(destination) as draft:
        with draft.writing() as stream, engine.open("rb") as built:
            shutil.copyfileobj(built, stream)
        draft.publish()
