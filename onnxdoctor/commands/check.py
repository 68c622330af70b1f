"""`check`: every problem that a model has on a target."""

from collections.abc import Iterable
from dataclasses import replace

from onnxdoctor.commands.job import Case, Source, name_of, path_of
from onnxdoctor.commands.results import CheckResult
from onnxdoctor.config.options import Options
from onnxdoctor.config.resolve import settled
from onnxdoctor.core.context import Context
from onnxdoctor.core.findings import Finding, Severity
from onnxdoctor.errors import LfsPointer, OnnxDoctorError, UnreadableModel, describe_bug
from onnxdoctor.linter.checker import diagnose, internal_error
from onnxdoctor.linter.findings import finding_of, grouped
from onnxdoctor.targets import resolve_targets


def check_model(
    source: Source, options: Options, *, build: bool = False, timeout: float | None = None
) -> CheckResult:
    """An unreadable file is a result too. Raises UsageError for a wrong option."""
    options = settled(options, path_of(source))
    try:
        case = Case(source, options)
        context = case.as_asked()
        result = examine(name_of(source), case, context)
    except UnreadableModel as error:
        result = unchecked(source, options, str(error))
        return replace(result, lfs_pointer=isinstance(error, LfsPointer))
    except OnnxDoctorError:
        raise
    except Exception as error:  # the other files must still be checked
        failure = internal_error(f"building the graph raised {describe_bug(error)}")
        return replace(unchecked(source, options, ""), findings=(finding_of([failure], None),))
    if not build:
        return result
    from onnxdoctor.commands.build_findings import with_build

    with case.on_disk(context if case.requests else None) as path:
        return with_build(result, case, context, path, timeout)


def unchecked(source: Source, options: Options, reason: str) -> CheckResult:
    targets = tuple(resolve_targets(options.target, options.target_reason))
    return CheckResult(name_of(source), targets, unreadable=reason)


def examine(name: str, case: Case, context: Context) -> CheckResult:
    groups = grouped(diagnose(context, case.rules))
    here = (finding_of(group, context) for group in groups if group[0].releases & case.releases)
    others = (finding_of(group, None) for group in groups if not group[0].releases & case.releases)
    return CheckResult(
        name,
        case.targets,
        _regraded(here, case.options),
        _regraded(others, case.options),
        strict=bool(case.options.strict),
        arguments=case.options.arguments or (),
    )


def _regraded(findings: Iterable[Finding], options: Options) -> tuple[Finding, ...]:
    graded = (
        replace(finding, severity=Severity(options.severity[finding.rule]))
        if finding.rule in options.severity
        else finding
        for finding in findings
    )
    return tuple(sorted(graded, key=lambda finding: list(Severity).index(finding.severity)))
