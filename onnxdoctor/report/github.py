"""Findings as GitHub Actions workflow commands, which become annotations."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from onnxdoctor.report import wording
from onnxdoctor.report.escaping import escape_annotation, escape_annotation_property
from onnxdoctor.report.paths import to_repository_path

if TYPE_CHECKING:
    from onnxdoctor.commands.check_results import CheckReport, CheckResult

_COMMANDS = {"error": "error", "warning": "warning", "note": "notice"}


def format_check(report: "CheckReport") -> str:
    results, skipped = report.results, report.skipped
    notices = [
        _format_command("note", path, "skipped", [reason]) for path, reason in skipped.items()
    ]
    return "\n".join([*(line for result in results for line in _list_commands(result)), *notices])


def _list_commands(result: "CheckResult") -> Iterator[str]:
    if result.unreadable:
        yield _format_command("error", result.path, "unreadable", [result.unreadable])
    for finding in result.findings:
        lines = [*wording.list_plain_lines(finding), wording.format_targets(result.targets)]
        yield _format_command(finding.severity, result.path, finding.rule, lines)


def _format_command(severity: str, path: str, title: str, lines: list[str]) -> str:
    file = escape_annotation_property(to_repository_path(path).as_posix())
    properties = f"file={file},title={escape_annotation_property(f'onnxdoctor ({title})')}"
    return f"::{_COMMANDS[severity]} {properties}::{escape_annotation(lines)}"
