"""`explain`: the root error of a TensorRT log, its cause, its node and its cure."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from onnxdoctor.commands.check import check_job
from onnxdoctor.commands.job import Job, Source, name_of, path_of
from onnxdoctor.config.options import Options
from onnxdoctor.config.resolve import resolve_options
from onnxdoctor.core.findings import Finding, Severity
from onnxdoctor.debug.logs import rules as joining
from onnxdoctor.debug.logs.diagnosis import Diagnosis, Judged, diagnose
from onnxdoctor.debug.logs.run import Outcome, Run
from onnxdoctor.errors import UsageError
from onnxdoctor.linter.registry import all_rules, find_rule
from onnxdoctor.targets import (
    ALL,
    MAINLINE,
    Releases,
    describe,
    in_order,
    release_of,
    releases,
    resolve_targets,
)

_MOST_SUSPECTS = 3


@dataclass(frozen=True)
class Explained:
    """One message of the log, with those that have the same cause."""

    line: int
    message: str
    node: str  # "" where neither the log nor the model tells
    operator: str
    count: int = 1
    kind: str = "unknown"  # or "error", "caution", "harmless"
    cause: str = ""  # the name of a rule, or of an entry in the catalogue
    why: str = ""
    cure: str = ""
    command: str = ""  # of onnxdoctor, without the model
    alternatives: tuple[str, ...] = ()  # other causes that give the same message
    findings: tuple[Finding, ...] = ()  # of `check`, where a model was given
    confirmed: bool = False  # whether those account for the message, or are only suspects

    @property
    def concerns_graph(self) -> bool:
        """Whether a node can be behind it, as opposed to a driver, a flag or the caller's code."""
        return self.kind == "unknown" or self.command in ("check", "check --build", "fix")


@dataclass(frozen=True)
class Explanation:
    version: str  # of TensorRT, where the log states it
    likely_releases: str  # else those whose wording it has
    outcome: Outcome
    errors: tuple[Explained, ...]  # the root first
    follow_ons: int  # how many errors only follow from those
    warnings: tuple[Explained, ...]
    model: str  # as given, else as the log names it
    model_checked: bool
    arguments: tuple[str, ...]  # the target and the profile, for the next command

    @property
    def known(self) -> bool:
        if self.errors:
            return self.errors[0].kind != "unknown"
        ended = self.outcome in ("passed", "built")
        return ended or any(each.kind != "unknown" for each in self.warnings)


def explain_log(text: str, model: Source | None, given: Options) -> Explanation:
    rules = {rule.name: rule for rule in all_rules()}
    diagnosis = diagnose(text, joining.as_causes(rules.values()))
    run, possible = diagnosis.run, _possible_releases(diagnosis.run, given)
    errors = [replace(e, causes=joining.likeliest(e, rules, possible)) for e in diagnosis.errors]
    if errors and errors[0].causes and (rule := rules.get(errors[0].causes[0].name)):
        possible = possible & rule.releases or possible
    path = None if model is None else path_of(model)
    options = resolve_options(_with_what_the_log_tells(given, run, possible, path), path)

    findings: Sequence[Finding] = ()
    if model is not None:
        job = Job(model, options)
        findings = check_job(name_of(model), job, job.load()).findings
        for error in errors:
            error.message.place = joining.with_name(error.message.place, job.file.proto.graph)
    explained = list(_merged([_explained(error, findings) for error in errors]))
    if explained and not explained[0].findings:
        explained[0] = _with_suspects(explained[0], findings, model is not None)
    died_of_error = run.outcome == "cut-short" and explained[0].cause != "cut-short"
    return Explanation(
        version=run.version or "",
        likely_releases=describe(releases(run.likely_releases)) if run.likely_releases else "",
        outcome="failed" if died_of_error else run.outcome,
        errors=tuple(explained),
        follow_ons=diagnosis.follow_ons,
        warnings=tuple(_merged(_warnings(diagnosis))),
        model=(run.model or "") if model is None else name_of(model),
        model_checked=model is not None,
        arguments=options.arguments,
    )


def _possible_releases(run: Run, given: Options) -> Releases:
    if given.target:
        return frozenset(target.release for target in resolve_targets(given.target))
    if run.version:
        number = run.version.removeprefix("RTX ")
        return frozenset({release_of(number, rtx=number != run.version)})
    return releases(run.likely_releases) if run.likely_releases else ALL


def _with_what_the_log_tells(
    given: Options, run: Run, possible: Releases, model: Path | None
) -> Options:
    if not given.target:
        usual = resolve_options(given, model).target
        if not all(target.release in possible for target in resolve_targets(usual)) or run.version:
            given = given.update(target=in_order(possible & MAINLINE or possible)[-1:])
    if given.shapes or given.profile:
        return given
    logged = {bound: [text.strip('"')] for bound, text in run.profile.items()}
    with contextlib.suppress(UsageError):  # trtexec has then complained of them itself
        low, best, high = (logged.get(bound, ()) for bound in ("min", "opt", "max"))
        with_profile = given.update(min_shapes=low, opt_shapes=best, max_shapes=high)
        return with_profile if with_profile.profile else given
    return given


def _explained(judged: Judged, findings: Sequence[Finding]) -> Explained:
    message, place = judged.message, judged.message.place
    text = f"{message.status}: {message.text}" if message.status else message.text
    unknown = Explained(message.line, text, place.name or "", place.operator or "")
    if behind := joining.findings_behind(judged, findings):
        finding, site = behind[0]
        return replace(
            unknown,
            node=site.name,
            operator=site.op,
            kind="error",
            cause=finding.rule,
            why=find_rule(finding.rule).summary(),
            cure=finding.cure,
            command=_command(finding),
            findings=(finding,),
            confirmed=True,
        )
    if not judged.causes:
        return unknown
    cause, *others = judged.causes[:_MOST_SUSPECTS]
    kind = cause.kind if cause.kind in ("caution", "harmless") else "error"
    return replace(
        unknown,
        kind=kind,
        cause=cause.name,
        why=cause.why,
        cure=cause.cure,
        command=cause.command,
        alternatives=tuple(other.why for other in others if other.kind == "error"),
    )


def _command(finding: Finding) -> str:
    return "" if not finding.fixable else "fix --unsafe" if finding.loss else "fix"


def _with_suspects(root: Explained, findings: Sequence[Finding], checked: bool) -> Explained:
    """No finding accounts for the root error. The model's own errors may still be behind it."""
    if not root.concerns_graph:
        return root
    errors = [finding for finding in findings if finding.severity is Severity.ERROR]
    if errors:
        return replace(
            root, findings=tuple(errors[:_MOST_SUSPECTS]), command=_command(errors[0]) or "check"
        )
    if checked and root.command in ("", "fix", "check"):
        return replace(root, command="check --build")
    return replace(root, command=root.command or "check")


def _warnings(diagnosis: Diagnosis) -> list[Explained]:
    explained = (_explained(warning, ()) for warning in diagnosis.warnings)
    graded = (replace(each, kind="caution") if each.kind == "error" else each for each in explained)
    return sorted(graded, key=lambda each: ("caution", "unknown", "harmless").index(each.kind))


def _merged(explained: Sequence[Explained]) -> Iterator[Explained]:
    groups: dict[tuple[str, str], list[Explained]] = {}
    for each in explained:
        groups.setdefault((each.cause or each.message, each.operator), []).append(each)
    return (replace(group[0], count=len(group)) for group in groups.values())
