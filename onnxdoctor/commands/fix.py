"""`fix`: change what the target needs, prove it, and write it."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from onnxdoctor.commands.build_findings import with_build
from onnxdoctor.commands.check import examine
from onnxdoctor.commands.job import Case, Source, name_of
from onnxdoctor.commands.results import Change, FixResult, Undone
from onnxdoctor.commands.trtexec import batched_command
from onnxdoctor.config.options import Options
from onnxdoctor.config.resolve import without_inputs
from onnxdoctor.core.context import Context
from onnxdoctor.errors import OnnxDoctorError
from onnxdoctor.io.atomic import check_destination
from onnxdoctor.ir import types
from onnxdoctor.ir.exporter import export
from onnxdoctor.ir.malformed import first_malformed
from onnxdoctor.linter.checker import diagnose
from onnxdoctor.linter.findings import finding_of, grouped
from onnxdoctor.linter.fixer import Kind, Prescription, Step, Treatment
from onnxdoctor.linter.rollback import Outcome, treat
from onnxdoctor.passes.pipeline import Flags, first_requests, last_requests
from onnxdoctor.runtime.compare.equivalence import Baseline, Comparison
from onnxdoctor.runtime.feeds import load_feeds
from onnxdoctor.runtime.ort import onnxruntime_problem
from onnxdoctor.runtime.tensorrt import Build
from onnxdoctor.targets import NONE, in_order
from onnxdoctor.text import counted
from onnxdoctor.transforms.inputs import declare_outputs

_SKIPPED = "skipped, as --no-verify asks"


@dataclass(frozen=True)
class Proof:
    """How the result is tested."""

    compare: bool = True
    build: bool = True
    inputs: Sequence[str | os.PathLike[str]] = ()  # the user's feeds
    timeout: float | None = None


def fix_model(
    source: Source,
    output: str | os.PathLike[str],
    options: Options,
    flags: Flags = Flags(),  # noqa: B008
    proof: Proof = Proof(),
) -> FixResult:
    """Raises OnnxDoctorError where nothing was written."""
    if proof.compare and (problem := onnxruntime_problem()):
        raise OnnxDoctorError(
            f"The result can't be compared with the original: {problem}. "
            "Install onnxruntime, or give --no-verify."
        )
    check_destination(Path(output))
    case = Case(source, options)
    before = _interface(case)
    with _blaming_malformed_nodes(case):
        outcome = _treated(case, flags, proof)
        treatment = outcome.treatment
        if treatment.steps and case.shapes:
            declare_outputs(treatment.model)
        case.file.write(export(treatment.model) if treatment.steps else case.file.proto, output)

    # Judge the file as the user's next `check` will: read afresh, with no inputs left to set.
    written = Case(output, replace(case.options, shapes=(), values=(), input_types=()))
    context = written.start()
    remaining = examine(os.fspath(output), written, context)
    remaining = replace(remaining, arguments=without_inputs(remaining.arguments))
    if proof.build:
        locate = remaining.verdict == "pass"  # else the findings name the nodes already
        remaining = with_build(remaining, written, context, Path(output), proof.timeout, locate)
    reason = "nothing was changed" if proof.compare else _SKIPPED
    return FixResult(
        name_of(source),
        os.fspath(output),
        tuple(_changes(treatment)),
        tuple(_undone(outcome)),
        tuple(_differences(before, _interface(written))),
        outcome.comparison or Comparison("not-run", reason),
        remaining.build or Build("not-run", reason=_SKIPPED),
        remaining,
        () if treatment.steps else _releases_with_fixes(case, context),
        (*(case.options.arguments or ()), *flags.arguments),
        batched_command(os.fspath(output), written, context) if _is_batched(treatment) else (),
    )


@contextmanager
def _blaming_malformed_nodes(case: Case) -> Iterator[None]:
    try:
        yield
    except OnnxDoctorError:
        raise
    except Exception as error:
        if malformed := first_malformed(case.start().model):
            node, flaw = malformed
            raise OnnxDoctorError(f"{node} is not valid ONNX: {flaw}. Export it again.") from error
        raise


def _treated(case: Case, flags: Flags, proof: Proof) -> Outcome:
    if case.requests:
        case.as_asked()  # a wrong name fails here, and the values get their types
    with ExitStack() as stack:
        baseline = Baseline(
            stack.enter_context(case.on_disk()),
            shapes=case.shapes,
            profile=case.profile,
            values=case.values,
            input_types=case.input_types,
            feeds=load_feeds(proof.inputs) or None,
        )
        stack.enter_context(baseline)

        def compare(treatment: Treatment) -> Comparison:
            judge = baseline.compare_batched if _is_batched(treatment) else baseline.compare
            with case.on_disk(treatment.context) as path:
                return judge(path, lossy=any(step.loss for step in treatment.steps))

        first = [*case.requests, *first_requests(flags, case)]
        last = last_requests(flags, baseline)
        prescription = Prescription(case.start, case.rules, first, last, flags.unsafe)
        return treat(prescription, compare if proof.compare else None)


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
        yield Change("clean", f"inline {counted(len(calls), 'call')} of local functions")


def _undone(outcome: Outcome) -> Iterator[Undone]:
    for step, reason in outcome.rolled_back:
        yield Undone(step.cause, step.summary, step.place, reason)
    for flag, reason in outcome.treatment.refused.items():
        yield Undone(flag, "", "", reason)


def _interface(case: Case) -> dict[tuple[str, str], int]:
    """The element type of each input and output, by role and name."""
    graph = case.file.proto.graph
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


def _releases_with_fixes(case: Case, context: Context) -> tuple[str, ...]:
    acting = NONE
    for group in grouped(diagnose(context, case.rules)):
        others = group[0].releases - context.targets
        if others - acting:
            finding = finding_of(group, replace(context, targets=others))
            acting |= others if finding.fixable and not finding.loss else NONE
    return tuple(in_order(acting))
