"""Telling the root error from those that follow it, and warnings that matter from the rest."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from onnxdoctor.debug.logs import lines as log_lines
from onnxdoctor.debug.logs.causes import Cause, Kind, catalogue, matching
from onnxdoctor.debug.logs.lines import Level, Line
from onnxdoctor.debug.logs.messages import Message, messages
from onnxdoctor.debug.logs.run import Run, describe_run, telling_run

_LONG_NUMBER = re.compile(r"\d+\.\d+|\d{4,}")
_WARNING_KINDS = ("caution", "harmless")


@dataclass(frozen=True)
class Judged:
    message: Message
    causes: Sequence[Cause]  # the likeliest first; empty where we don't know the message

    @property
    def kind(self) -> Kind | None:
        return self.causes[0].kind if self.causes else None


@dataclass(frozen=True)
class Diagnosis:
    run: Run
    errors: list[Judged]  # the root first, then errors that don't follow from it
    follow_ons: int
    warnings: list[Judged]


def diagnose(text: str, rules: Sequence[Cause]) -> Diagnosis:
    lines = telling_run(list(log_lines.split(text)))
    run = describe_run(lines)
    of_warnings = [cause for cause in catalogue() if cause.kind in _WARNING_KINDS]
    of_errors = [*(cause for cause in catalogue() if cause.kind not in _WARNING_KINDS), *rules]

    levels: dict[str, Level | None] = {}

    def level_of(line: str) -> Level | None:
        # A program's own output repeats thousands of times, with other numbers.
        key = _LONG_NUMBER.sub("0", line)
        if key not in levels:
            warns = matching([line], of_warnings)
            levels[key] = "warning" if warns else "error" if matching([line], of_errors) else None
        return levels[key]

    errors, warnings = [], []
    for message in messages(lines, level_of):
        # The builder logs a skipped kernel as an error, and carries on.
        as_warning = [] if message.function else matching([message.text], of_warnings)
        if message.level == "warning" or (as_warning and as_warning[0].name == "tactic-skipped"):
            warnings.append(Judged(message, as_warning or matching([message.text], of_errors)))
        else:
            errors.append(Judged(message, _causes_of_error(message, of_errors)))

    independent = _independent(errors) or _without_error(lines, run, errors)
    return Diagnosis(run, independent, max(0, len(errors) - len(independent)), warnings)


def _causes_of_error(message: Message, known: Sequence[Cause]) -> list[Cause]:
    causes = matching(message.spellings, known)
    telling = [cause for cause in causes if cause.kind == "error"]
    # The parser quotes all that was logged while it read a node, noise included.
    return telling if message.function else telling or causes


def _independent(errors: list[Judged]) -> list[Judged]:
    """The root error, and with it the parser's others: it reports each unusable node it sees."""
    candidates = [
        error for error in errors if error.message.function or error.kind in ("error", None)
    ]
    from_tensorrt = [error for error in candidates if error.causes or _is_tensorrts(error.message)]
    background = [error for error in errors if error.kind == "background"]
    ordered = from_tensorrt or background or candidates
    others = [error for error in ordered[1:] if error.message.function and error.message.place]
    return ordered[:1] + others


def _is_tensorrts(message: Message) -> bool:
    """Whether an error that we don't know is TensorRT's, not that of the program around it."""
    marks = ("Error Code", "Assertion failed", "Parameter check failed", "Internal Error")
    return bool(message.function) or any(mark in message.text for mark in marks)


def _without_error(lines: Sequence[Line], run: Run, follow_ons: list[Judged]) -> list[Judged]:
    """What to say of a run that failed, though no message says why."""
    if follow_ons:
        return [Judged(follow_ons[0].message, [])]
    if run.outcome not in ("cut-short", "failed"):
        return []
    last = Message(lines[-1].number, "error", lines[-1].text)
    return [Judged(last, [cause for cause in catalogue() if cause.name == run.outcome])]
