"""`fix`: change what the target needs, prove it, and write it."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from onnxdoctor.commands.build_findings import with_build
from onnxdoctor.commands.check import check_job
from onnxdoctor.commands.job import Job, Source, name_of
from onnxdoctor.commands.results import Change, FixResult, Undone
from onnxdoctor.commands.trtexec import batched_command
from onnxdoctor.config.options import Options
from onnxdoctor.core.context import Context
from onnxdoctor.errors import OnnxDoctorError
from onnxdoctor.io.atomic import check_destination
from onnxdoctor.ir import types
from onnxdoctor.ir.exporter import export_model
from onnxdoctor.ir.malformed import first_malformed
from onnxdoctor.linter.checker import run_rules
from onnxdoctor.linter.findings import finding_of, grouped
from onnxdoctor.linter.fixer import Kind, Prescription, Step, Treatment
from onnxdoctor.linter.rollback import Outcome, treat
from onnxdoctor.passes.pipeline import FixFlags, first_requests, last_requests
from onnxdoctor.runtime.compare.equivalence import Baseline, Comparison
from onnxdoctor.runtime.feeds import load_feeds
from onnxdoctor.runtime.ort import onnxruntime_problem
from onnxdoctor.runtime.tensorrt import Build
from onnxdoctor.targets import NONE, in_order
from onnxdoctor.text import pluralize
from onnxdoctor.transforms.inputs import declare_outputs

_SKIPPED = "skipped, as --no-verify asks"


@dataclass(frozen=True)
class Validation:
    """How the result is tested."""

    compare: bool = True
    build: bool = True
    inputs: Sequence[str | os.PathLike[str]] = ()  # the user's feeds
    timeout: float | None = None


def fix_model(
    source: Source,
    output: str | os.PathLike[str],
    options: Options,
    flags: FixFlags = FixFlags(),  # noqa: B008
    validation: Validation = Validation(),
) -> FixResult:
    """Raises OnnxDoctorError where nothing was written."""
    if validation.compare and (problem := onnxruntime_problem()):
        raise OnnxDoctorError(
            f"The result can't be compared with the original: {problem}. "
            "Install onnxruntime, or give --no-verify."
        )
    check_destination(Path(output))
    job = Job(source, options)
    before = _interface(job)
    with _blaming_malformed_nodes(job):
        outcome = _treated(job, flags, validation)
        treatment = outcome.treatment
        if treatment.steps and job.shapes:
            declare_outputs(treatment.model)
        job.file.write(export_model(treatment.model) if treatment.steps else job.file.proto, output)

    # Judge the file as the user's next `check` will: read afresh, with no inputs left to set.
    written = Job(output, job.options.without_inputs())
    context = written.load_original()
    remaining = check_job(os.fspath(output), written, context)
    if validation.build:
        locate = remaining.verdict == "pass"  # else the findings name the nodes already
        remaining = with_build(
            remaining, written, context, Path(output), validation.timeout, locate
        )
    reason = "nothing was changed" if validation.compare else _SKIPPED
    return FixResult(
        name_of(source),
        os.fspath(output),
        tuple(_changes(treatment)),
        tuple(_undone(outcome)),
        tuple(_differences(before, _interface(written))),
        outcome.comparison or Comparison("not-run", reason),
        remaining.build or Build("not-run", reason=_SKIPPED),
        remaining,
        () if treatment.steps else _releases_with_fixes(job, context),
        (*job.options.arguments, *flags.arguments),
        batched_command(os.fspath(output), written, context) if _is_batched(treatment) else (),
    )


@contextmanager
def _blaming_malformed_nodes(job: Job) -> Iterator[None]:
    try:
        yield
    except OnnxDoctorError:
        raise
    except Exception as error:
        if malformed := first_malformed(job.load_original().model):
            node, flaw = malformed
            raise OnnxDoctorError(f"{node} is not valid ONNX: {flaw}. Export it again.") from error
        raise


def _treated(job: Job, flags: FixFlags, validation: Validation) -> Outcome:
    job.check_inputs()
    with ExitStack() as stack:
        baseline = Baseline(
            stack.enter_context(job.on_disk()),
            shapes=job.shapes,
            profile=job.profile,
            values=job.values,
            input_types=job.input_types,
            feeds=load_feeds(validation.inputs) or None,
        )
        stack.enter_context(baseline)

        def compare(treatment: Treatment) -> Comparison:
            judge = baseline.compare_batched if _is_batched(treatment) else baseline.compare
            with job.on_disk(treatment.context) as path:
                return judge(path, lossy=any(step.loss for step in treatment.steps))

        first = [*job.requests, *first_requests(flags, job)]
        last = last_requests(flags, baseline)
        prescription = Prescription(job.load_original, job.rules, first, last, flags.unsafe)
        return treat(prescription, compare if validation.compare else None)


def _is_batched(treatment: Treatment) -> bool:
    return any(step.cause == "--dynamic-batch" for step in treatment.steps)


def _changes(treatment: Treatment) -> Iterator[Change]:
    by_kind: dict[Kind, list[Step]] = defaultdict(list)
    for step in treatment.steps:
        by_kind[step.kind].append(step)
    for first, *rest in by_kind.values():
        places = tuple(p for step in (first, *rest) for p in (step.place, *step.others) if p)
        pictures = treatment.pictures.of(first.kind)
        yield Change(first.cause, first.summary, places, first.loss, first.notice, *pictures)
    if treatment.steps and (calls := treatment.model.inlined_calls):
        yield Change("clean", f"inline {pluralize(len(calls), 'call')} of local functions")


def _undone(outcome: Outcome) -> Iterator[Undone]:
    for step, reason in outcome.rolled_back:
        yield Undone(step.cause, step.summary, step.place, reason)
    for flag, reason in outcome.treatment.refused.items():
        yield Undone(flag, "", "", reason)


def _interface(job: Job) -> dict[tuple[str, str], int]:
    """The element type of each input and output, by role and name."""
    graph = job.file.proto.graph
    weights = {tensor.name for tensor in graph.initializer}
    return {
        (role, value.name): value.type.tensor_type.elem_type
        for role, values in (("input", graph.input), ("output", graph.output))
        for value in values
        if role == "output" or value.name not in weights
    }


def _differences(
    before: dict[tuple[str, str], int], after: dict[tuple[str, str], int]
) -> Iterator[str]:
    for (role, name), was in before.items():
        now = after.get((role, name))
        if now is None:
            yield f"the {role} '{name}' is gone"
        elif was and now != was:
            yield f"the {role} '{name}' is now {types.type_name(now)}, not {types.type_name(was)}"


def _releases_with_fixes(job: Job, context: Context) -> tuple[str, ...]:
    acting = NONE
    for group in grouped(run_rules(context, job.rules)):
        others = group[0].releases - context.targets
        if others - acting:
            finding = finding_of(group, replace(context, targets=others))
            acting |= others if finding.fixable and not finding.loss else NONE
    return tuple(in_order(acting))
