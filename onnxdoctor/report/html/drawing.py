"""An excerpt of a graph as SVG, in rows from its inputs down to its outputs."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean
from typing import TYPE_CHECKING

from onnxdoctor.report.escaping import make_printable
from onnxdoctor.report.html.markup import Markup, tag
from onnxdoctor.report.terminal import count_cells

if TYPE_CHECKING:
    from onnxdoctor.analysis.excerpt import Excerpt, ExcerptNode, ExcerptTensor

# In pixels. The font is monospaced at 12, so a text's width follows from its length.
_CHARACTER, _LINE, _PADDING, _GAP, _ROW_GAP = 7.3, 16, 8, 20, 28
_MAX_LINE, _MAX_NAME = 40, 20


@dataclass(eq=False)
class _Box:
    """With no lines, a point that holds a lane free for an edge that skips rows."""

    lines: list[tuple[str, str]] = field(default_factory=list)  # text and class
    kind: str = ""
    above: list["_Box"] = field(default_factory=list)
    name: str = ""  # in full, for the tooltip
    row: int = 0
    x: float = 0  # of the centre
    y: float = 0  # of the top
    row_height: float = 0

    @property
    def width(self) -> float:
        widest = max((count_cells(_shorten(text)) for text, _ in self.lines), default=None)
        return 0 if widest is None else widest * _CHARACTER + 2 * _PADDING

    @property
    def height(self) -> float:
        return len(self.lines) * _LINE + _PADDING + 2 if self.lines else self.row_height


def draw_excerpt(excerpt: "Excerpt", mark: str = "culprit") -> Markup:
    rows = _arrange_rows(_make_boxes(excerpt))
    width, height = _place(rows)
    boxes = [box for row in rows for box in row]
    operators = ", ".join(step.operator for step in excerpt.steps if step.marked)
    picture = tag(
        f"svg.graph.{mark}",
        (_draw_edge(source, box) for box in boxes for source in box.above),
        (_draw_box(box) for box in boxes if box.lines),
        viewBox=f"-3 -3 {width + 6:.0f} {height + 6:.0f}",
        width=f"{width + 6:.0f}",
        role="img",
        aria_label=f"The graph around {operators or excerpt.culprit}",
    )
    more = tag("p.quiet", f"and {excerpt.left_out} more nodes") if excerpt.left_out else None
    return tag("div.scroll", picture, more)


def _make_boxes(excerpt: "Excerpt") -> list[_Box]:
    steps = [(step, _make_node_box(step, excerpt)) for step in excerpt.steps]
    producers = {name: box for step, box in steps for name in step.outputs}
    ends = []
    for name, value in excerpt.values.items():
        kind = "end.marked" if name == excerpt.culprit else "end"
        read = any(name in step.inputs for step in excerpt.steps)
        if name not in producers and (value.role != "constant" or not read):
            producers[name] = _Box(
                [(name, "title"), (f"{value.role}: {value.type}", "quiet")], kind
            )
            ends.append(producers[name])
        if value.is_output and name in producers:
            ends.append(_Box([(name, "title"), ("output", "quiet")], kind, [producers[name]]))
    for step, box in steps:
        box.above = list(
            dict.fromkeys(producers[name] for name in step.inputs if name in producers)
        )
    return [*(box for _, box in steps), *ends]


def _make_node_box(step: "ExcerptNode", excerpt: "Excerpt") -> _Box:
    def line(value: "ExcerptTensor", text: str) -> tuple[str, str]:
        return text, "at-fault" if value.name == excerpt.culprit else ""

    lines = [(step.operator, "title"), (_keep_tail(step.label), "quiet")]
    lines += [(attribute, "") for attribute in step.attributes]
    for value in (excerpt.values[name] for name in step.inputs):
        if value.role == "constant":
            lines.append(line(value, f"{_keep_tail(value.name)} = {value.content or value.type}"))
    for value in (excerpt.values[name] for name in step.outputs):
        lines.append(line(value, f"\N{RIGHTWARDS ARROW} {value.type}"))
    return _Box(lines, "marked" if step.marked else "", name=step.label)


def _arrange_rows(boxes: list[_Box]) -> list[list[_Box]]:
    placed: list[_Box] = []
    waiting = list(boxes)
    while waiting:
        ready = (box for box in waiting if all(source in placed for source in box.above))
        box = next(ready, waiting[0])
        box.above = [source for source in box.above if source in placed]  # breaks a cycle
        box.row = max((source.row + 1 for source in box.above), default=0)
        waiting.remove(box)
        placed.append(box)
    for box in reversed(placed):  # as low as it can go, to stand near what reads it
        box.row = min((reader.row - 1 for reader in placed if box in reader.above), default=box.row)
    lanes: dict[tuple[_Box, int], _Box] = {}
    for box in placed:
        box.above = [_reserve_lane(source, box.row - 1, lanes) for source in box.above]
    everything = [*placed, *lanes.values()]
    numbers = sorted({box.row for box in everything})
    return [[box for box in everything if box.row == number] for number in numbers]


def _reserve_lane(source: _Box, down_to: int, lanes: dict[tuple[_Box, int], _Box]) -> _Box:
    end = source
    for row in range(source.row + 1, down_to + 1):
        end = lanes.setdefault((source, row), _Box(above=[end], row=row))
    return end


def _place(rows: list[list[_Box]]) -> tuple[float, float]:
    top = 0.0
    for row in rows:
        row.sort(key=lambda box: fmean(source.x for source in box.above) if box.above else 1e9)
        _spread(row)
        height = max(box.height for box in row)
        for box in row:
            box.y, box.row_height = top, height
        top += height + _ROW_GAP
    boxes = [box for row in rows for box in row]
    left = min((box.x - box.width / 2 for box in boxes), default=0)
    for box in boxes:
        box.x -= left
    return max((box.x + box.width / 2 for box in boxes), default=0), max(top - _ROW_GAP, 0)


def _spread(row: list[_Box]) -> None:
    """Side by side, centred on the axis."""
    row[0].x = row[0].width / 2
    for left, right in pairwise(row):
        right.x = left.x + (left.width + right.width) / 2 + _GAP
    middle = (row[-1].x + row[-1].width / 2) / 2
    for box in row:
        box.x -= middle


def _draw_edge(source: _Box, box: _Box) -> Iterator[Markup]:
    start, bend = source.y + source.row_height, _ROW_GAP / 2
    slot = sorted(box.above, key=lambda other: other.x).index(source) + 1
    x = box.x + box.width * (slot / (len(box.above) + 1) - 0.5)
    path = f"M{source.x:.0f} {source.y + source.height:.0f}V{start:.0f}"
    path += f"C{source.x:.0f} {start + bend:.0f} {x:.0f} {start + bend - 6:.0f} {x:.0f} "
    if box.lines:
        yield tag("path.edge", d=f"{path}{box.y - 5:.0f}")
        yield tag("path.arrow", d=f"M{x:.0f} {box.y:.0f}l-4 -7h8z")
    else:
        yield tag("path.edge", d=f"{path}{box.y:.0f}v{box.height:.0f}")


def _draw_box(box: _Box) -> Markup:
    size = {"width": f"{box.width:.0f}", "height": f"{box.height:.0f}"}
    return tag(
        f"g.{box.kind}",
        tag("title", "; ".join(filter(None, [box.name, *(text for text, _ in box.lines)]))),
        tag("rect", rx=14 if box.kind.startswith("end") else 4, **size),
        (
            tag(f"text.{style}", _shorten(text), x=_PADDING, y=(index + 1) * _LINE + 1)
            for index, (text, style) in enumerate(box.lines)
        ),
        transform=f"translate({box.x - box.width / 2:.0f} {box.y:.0f})",
    )


def _keep_tail(name: str) -> str:
    """Exporters' names share their beginnings."""
    cut = f"\N{HORIZONTAL ELLIPSIS}{name[1 - _MAX_NAME :]}"
    return name if len(name) <= _MAX_NAME else cut


def _shorten(text: str) -> str:
    text, half = make_printable(text), _MAX_LINE // 2
    cut = f"{text[: half - 6]}\N{HORIZONTAL ELLIPSIS}{text[-half - 5 :]}"
    return text if len(text) <= _MAX_LINE else cut
