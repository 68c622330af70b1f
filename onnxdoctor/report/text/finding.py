"""One finding: its node between its inputs and outputs, with the culprit marked."""

import re
from typing import TYPE_CHECKING, NamedTuple

from onnxdoctor.report import wording
from onnxdoctor.report.escaping import printable
from onnxdoctor.report.terminal import Page, Span, cells

if TYPE_CHECKING:
    from onnxdoctor.analysis.excerpt import Excerpt, ExcerptNode, ExcerptTensor
    from onnxdoctor.core.findings import Finding

_BAR = ("   | ", "frame")
_LONGEST_NAME = 48
_DIRECTION = len("out  ")


class _Port(NamedTuple):
    direction: str
    name: str
    type: str
    neighbour: str
    at_fault: bool


def write_finding(page: Page, finding: "Finding", path: str) -> None:
    page.gap()
    heading = (f"{finding.severity}[{finding.rule}]", finding.severity)
    page.paragraph(heading, ": ", text=finding.message, style="bold", indent=2)
    where = wording.place(finding.sites[0])
    page.paragraph(("  --> ", "frame"), text=f"{path}: {where}" if where else path)
    if finding.excerpt and finding.severity != "note":
        page.line(_BAR)
        _write_excerpt(page, finding.excerpt, finding)
        page.line(_BAR)
    for label, text in wording.details(finding):
        style = "good" if label == "fix" else "bold"
        page.paragraph(("   = ", "frame"), (label, style), ": ", text=text, indent=5)


def _write_excerpt(page: Page, excerpt: "Excerpt", finding: "Finding") -> None:
    node = next((step for step in excerpt.steps if step.marked), None)
    if node is None:
        value = excerpt.values[excerpt.culprit or ""]
        ends = f"{_origin(value, excerpt)}; {_destination(value, excerpt)}"
        ports = [_Port("", _shortened(value.name), _type(value), ends, True)]
    else:
        ports = [_port("in", name, excerpt) for name in node.inputs]
        ports += [_port("out", name, excerpt) for name in node.outputs]
    for port in ports:
        if port.direction != "out":
            _write_port(page, port, ports, finding.severity)
    if node:
        _write_node(page, node, finding, whole=excerpt.culprit is None)
    for port in ports:
        if port.direction == "out":
            _write_port(page, port, ports, finding.severity)


def _write_node(page: Page, node: "ExcerptNode", finding: "Finding", whole: bool) -> None:
    """Underlines the attributes that the message names, or failing those the operator."""
    words = [printable(word) for word in (node.operator, *node.attributes)]
    named = [
        w for w in words[1:] if re.search(rf"\b{re.escape(w.split('=')[0])}\b", finding.message)
    ]
    at_fault = (named or words[:1]) if whole else []
    rows: list[list[str]] = [[]]
    for word in words:
        if rows[-1] and not page.fits(
            len(_BAR[0]) + _DIRECTION + cells(" ".join([*rows[-1], word]))
        ):
            rows.append([])
        rows[-1].append(word)
    for row in rows:
        arrow = ("==>" if row is rows[0] else "").ljust(_DIRECTION)
        spans: list[Span] = [(f"{word} ", "bold" if word is words[0] else "") for word in row]
        page.line(_BAR, (arrow, finding.severity), *spans)
        marks = " ".join(("^" if word in at_fault else " ") * cells(word) for word in row)
        if marks.strip():
            page.line(_BAR, " " * _DIRECTION, (marks.rstrip(), finding.severity))


def _write_port(page: Page, port: _Port, ports: list[_Port], severity: str) -> None:
    names, types = max(cells(p.name) for p in ports), max(cells(p.type) for p in ports)
    lead = (port.direction.ljust(_DIRECTION), "dim")
    widest = len(_BAR[0]) + _DIRECTION + names + types + max(cells(p.neighbour) for p in ports) + 4
    in_columns = page.fits(widest)
    name = port.name + " " * ((names - cells(port.name) if in_columns else 0) + 2)
    if in_columns:
        kind = port.type + " " * (types - cells(port.type) + 2)
        page.line(_BAR, lead, name, kind, (port.neighbour, "dim"))
    else:
        page.line(_BAR, lead, name)
    if port.at_fault:
        page.line(_BAR, " " * _DIRECTION, ("^" * cells(port.name), severity))
    if not in_columns:
        page.beside(
            _BAR, " " * (_DIRECTION + 2), text=f"{port.type}, {port.neighbour}", style="dim"
        )


def _port(direction: str, name: str, excerpt: "Excerpt") -> _Port:
    value = excerpt.values[name]
    neighbour = (_origin if direction == "in" else _destination)(value, excerpt)
    return _Port(direction, _shortened(name), _type(value), neighbour, name == excerpt.culprit)


def _type(value: "ExcerptTensor") -> str:
    return printable(f"{value.type} = {value.content}" if value.content else value.type)


def _origin(value: "ExcerptTensor", excerpt: "Excerpt") -> str:
    makers = [step for step in excerpt.steps if value.name in step.outputs]
    roles = {"input": "an input", "constant": "a constant", "undefined": "defined by nothing"}
    return f"from {_named(makers)}" if makers else roles.get(value.role, value.role)


def _destination(value: "ExcerptTensor", excerpt: "Excerpt") -> str:
    readers = [step for step in excerpt.steps if value.name in step.inputs]
    ends = [*["an output"] * value.is_output, *[f"to {_named(readers)}"] * bool(readers)]
    return ", ".join(ends) or "unused"


def _named(steps: list["ExcerptNode"]) -> str:
    if len(steps) == 1 and not steps[0].label.startswith(f"{steps[0].operator} -> "):
        return f"{printable(steps[0].operator)} '{_shortened(steps[0].label)}'"
    return printable(", ".join(step.operator for step in steps))


def _shortened(name: str) -> str:
    name = printable(name)
    return name if len(name) <= _LONGEST_NAME else f"...{name[3 - _LONGEST_NAME :]}"
