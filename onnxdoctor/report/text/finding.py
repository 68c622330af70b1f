"""One finding: its node between its inputs and outputs, with what is at fault underlined."""

import re
from typing import TYPE_CHECKING, NamedTuple

from onnxdoctor.report import wording
from onnxdoctor.report.escaping import make_printable
from onnxdoctor.report.terminal import Page, Span, count_cells

if TYPE_CHECKING:
    from onnxdoctor.analysis.excerpt import Excerpt, ExcerptNode, ExcerptTensor
    from onnxdoctor.core.findings import Finding

_BAR = ("   | ", "frame")
_MAX_NAME = 48
_DIRECTION = len("out  ")


class _Row(NamedTuple):
    direction: str
    name: str
    type: str
    neighbour: str
    at_fault: bool


def write_finding(page: Page, finding: "Finding", path: str) -> None:
    page.gap()
    heading = (f"{finding.severity}[{finding.rule}]", finding.severity)
    page.paragraph(heading, ": ", text=finding.message, style="bold", indent=2)
    where = wording.format_site(finding.sites[0])
    page.paragraph(("  --> ", "frame"), text=f"{path}: {where}" if where else path)
    if finding.excerpt and finding.severity != "note":
        page.line(_BAR)
        _write_excerpt(page, finding.excerpt, finding)
        page.line(_BAR)
    for label, text in wording.list_details(finding):
        style = "good" if label == "fix" else "bold"
        page.paragraph(("   = ", "frame"), (label, style), ": ", text=text, indent=5)


def _write_excerpt(page: Page, excerpt: "Excerpt", finding: "Finding") -> None:
    node = next((step for step in excerpt.steps if step.marked), None)
    if node is None:
        value = excerpt.values[excerpt.culprit or ""]
        ends = f"{_describe_producer(value, excerpt)}; {_describe_consumers(value, excerpt)}"
        tensors = [_Row("", _shorten(value.name), _describe_type(value), ends, True)]
    else:
        tensors = [_make_row("in", name, excerpt) for name in node.inputs]
        tensors += [_make_row("out", name, excerpt) for name in node.outputs]
    for row in tensors:
        if row.direction != "out":
            _write_row(page, row, tensors, finding.severity)
    if node:
        _write_node(page, node, finding, whole=excerpt.culprit is None)
    for row in tensors:
        if row.direction == "out":
            _write_row(page, row, tensors, finding.severity)


def _write_node(page: Page, node: "ExcerptNode", finding: "Finding", whole: bool) -> None:
    """Underlines the attributes that the message names, or failing those the operator."""
    words = [make_printable(word) for word in (node.operator, *node.attributes)]
    named = [
        w for w in words[1:] if re.search(rf"\b{re.escape(w.split('=')[0])}\b", finding.message)
    ]
    at_fault = (named or words[:1]) if whole else []
    rows: list[list[str]] = [[]]
    for word in words:
        if rows[-1] and not page.fits(
            len(_BAR[0]) + _DIRECTION + count_cells(" ".join([*rows[-1], word]))
        ):
            rows.append([])
        rows[-1].append(word)
    for row in rows:
        arrow = ("==>" if row is rows[0] else "").ljust(_DIRECTION)
        spans: list[Span] = [(f"{word} ", "bold" if word is words[0] else "") for word in row]
        page.line(_BAR, (arrow, finding.severity), *spans)
        marks = " ".join(("^" if word in at_fault else " ") * count_cells(word) for word in row)
        if marks.strip():
            page.line(_BAR, " " * _DIRECTION, (marks.rstrip(), finding.severity))


def _write_row(page: Page, row: _Row, tensors: list[_Row], severity: str) -> None:
    names, types = (
        max(count_cells(p.name) for p in tensors),
        max(count_cells(p.type) for p in tensors),
    )
    lead = (row.direction.ljust(_DIRECTION), "dim")
    widest = (
        len(_BAR[0])
        + _DIRECTION
        + names
        + types
        + max(count_cells(p.neighbour) for p in tensors)
        + 4
    )
    in_columns = page.fits(widest)
    name = row.name + " " * ((names - count_cells(row.name) if in_columns else 0) + 2)
    if in_columns:
        kind = row.type + " " * (types - count_cells(row.type) + 2)
        page.line(_BAR, lead, name, kind, (row.neighbour, "dim"))
    else:
        page.line(_BAR, lead, name)
    if row.at_fault:
        page.line(_BAR, " " * _DIRECTION, ("^" * count_cells(row.name), severity))
    if not in_columns:
        page.beside(_BAR, " " * (_DIRECTION + 2), text=f"{row.type}, {row.neighbour}", style="dim")


def _make_row(direction: str, name: str, excerpt: "Excerpt") -> _Row:
    value = excerpt.values[name]
    neighbour = (_describe_producer if direction == "in" else _describe_consumers)(value, excerpt)
    return _Row(
        direction, _shorten(name), _describe_type(value), neighbour, name == excerpt.culprit
    )


def _describe_type(value: "ExcerptTensor") -> str:
    return make_printable(f"{value.type} = {value.content}" if value.content else value.type)


def _describe_producer(value: "ExcerptTensor", excerpt: "Excerpt") -> str:
    producers = [step for step in excerpt.steps if value.name in step.outputs]
    roles = {"input": "an input", "constant": "a constant", "undefined": "undefined"}
    return f"from {_name_nodes(producers)}" if producers else roles.get(value.role, value.role)


def _describe_consumers(value: "ExcerptTensor", excerpt: "Excerpt") -> str:
    consumers = [step for step in excerpt.steps if value.name in step.inputs]
    ends = [*["an output"] * value.is_output, *[f"to {_name_nodes(consumers)}"] * bool(consumers)]
    return ", ".join(ends) or "unused"


def _name_nodes(steps: list["ExcerptNode"]) -> str:
    if len(steps) == 1 and not steps[0].label.startswith(f"{steps[0].operator} -> "):
        return f"{make_printable(steps[0].operator)} '{_shorten(steps[0].label)}'"
    return make_printable(", ".join(step.operator for step in steps))


def _shorten(name: str) -> str:
    name = make_printable(name)
    return name if len(name) <= _MAX_NAME else f"...{name[3 - _MAX_NAME :]}"
