"""Sorts a log's messages into the root error, the errors that follow from it, and warnings."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from onnxdoctor.debug.logs.causes import Cause, Kind, load_catalogue, match_causes
from onnxdoctor.debug.logs.reader import LogText, split_blocks
from onnxdoctor.debug.logs.run import RunInfo, read_run_info
from onnxdoctor.debug.logs.selection import select_run
from onnxdoctor.runtime.trt_errors.lines import Level, Line
from onnxdoctor.runtime.trt_errors.messages import Message, read_messages

_LONG_NUMBER = re.compile(r"\d+\.\d+|\d{4,}")
_WARNING_KINDS = ("caution", "harmless")


@dataclass
class LogEntry:
    message: Message
    causes: list[Cause]  # the likeliest first; empty for an unknown message

    @property
    def kind(self) -> Kind | None:
        return self.causes[0].kind if self.causes else None


@dataclass(frozen=True)
class LogAnalysis:
    run: RunInfo
    errors: list[LogEntry]  # the root first, then errors that don't follow from it
    follow_ons: int
    warnings: list[LogEntry]
    skimmed: bool


def analyze_log(text: LogText, rules: Sequence[Cause]) -> LogAnalysis:
    log = select_run(split_blocks(text))
    lines = log.lines
    run = read_run_info(lines)
    of_warnings = [cause for cause in load_catalogue() if cause.kind in _WARNING_KINDS]
    of_errors = [*(cause for cause in load_catalogue() if cause.kind not in _WARNING_KINDS), *rules]
    levels: dict[str, Level | None] = {}

    def guess_level(line: str) -> Level | None:
        # A program's own output repeats thousands of times, with other numbers.
        key = _LONG_NUMBER.sub("0", line)
        if key not in levels:
            warns = match_causes([line], of_warnings)
            levels[key] = (
                "warning" if warns else "error" if match_causes([line], of_errors) else None
            )
        return levels[key]

    errors, warnings = [], []
    messages = read_messages(lines, guess_level)
    log.count_repeats(messages)
    for message in messages:
        # The builder logs a skipped tactic as an error, and carries on.
        causes = [] if message.function else match_causes([message.text], of_warnings)
        if message.level == "warning" or (causes and causes[0].name == "tactic-skipped"):
            warnings.append(LogEntry(message, causes or match_causes([message.text], of_errors)))
        else:
            causes = match_causes(message.forms, of_errors)
            fatal = [cause for cause in causes if cause.kind == "error"]
            # The parser quotes all that was logged while it read a node, noise included.
            errors.append(LogEntry(message, fatal if fatal or message.function else causes))
    roots = _find_roots(errors) or _find_fallback_root(lines, run, errors)
    follow_ons = _count(errors) - _count(roots)
    return LogAnalysis(run, roots, max(0, follow_ons), warnings, log.skimmed)


def _count(entries: list[LogEntry]) -> int:
    return sum(entry.message.count for entry in entries)


def _find_roots(errors: list[LogEntry]) -> list[LogEntry]:
    """The root error, and with it the parser's others: it reports each unusable node it sees."""
    candidates = [e for e in errors if e.message.function or e.kind in ("error", None)]
    from_tensorrt = [e for e in candidates if e.causes or _is_from_tensorrt(e.message)]
    ordered = from_tensorrt or [e for e in errors if e.kind == "background"] or candidates
    return ordered[:1] + [e for e in ordered[1:] if e.message.function and e.message.node]


def _is_from_tensorrt(message: Message) -> bool:
    """Whether an unknown error is TensorRT's, not that of the program around it."""
    marks = ("Error Code", "Assertion failed", "Parameter check failed", "Internal Error")
    return bool(message.function) or any(mark in message.text for mark in marks)


def _find_fallback_root(
    lines: Sequence[Line], run: RunInfo, follow_ons: list[LogEntry]
) -> list[LogEntry]:
    """What to report for a run that failed, though no message says why."""
    if follow_ons:
        return [LogEntry(follow_ons[0].message, [])]
    if run.outcome not in ("cut-short", "failed"):
        return []
    last = Message(lines[-1].text, line=lines[-1].number)
    return [LogEntry(last, [cause for cause in load_catalogue() if cause.name == run.outcome])]
