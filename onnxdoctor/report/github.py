"""Findings as GitHub Actions workflow commands, which become annotations."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from onnxdoctor.report import wording
from onnxdoctor.report.escaping import annotation_property, annotation_text
from onnxdoctor.report.paths import repository_path

if TYPE_CHECKING:
    from onnxdoctor.commands.results import CheckResult

_COMMANDS = {"error": "error", "warning": "warning", "note": "notice"}


def check_report(results: Sequence["CheckResult"], skipped: Mapping[str, str]) -> str:
    notices = [_command("note", path, "skipped", [reason]) for path, reason in skipped.items()]
    return "\n".join([*(line for result in results for line in _commands(result)), *notices])


def _commands(result: "CheckResult") -> Iterator[str]:
    if result.unreadable:
        yield _command("error", result.path, "unreadable", [result.unreadable])
    for finding in result.findings:
        lines = [*wording.plain_lines(finding), wording.targets(result.targets)]
        yield _command(finding.severity, result.path, finding.rule, lines)


def _command(severity: str, path: str, title: str, lines: list[str]) -> str:
    file = annotation_property(repository_path(path).as_posix())
    properties = f"file={file},title={annotation_property(f'onnxdoctor ({title})')}"
    return f"::{_COMMANDS[severity]} {properties}::{annotation_text(lines)}"
