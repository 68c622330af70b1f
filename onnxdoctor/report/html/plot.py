"""The error of each watched tensor, in order of execution, on a logarithmic scale."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from onnxdoctor.report.html.markup import Markup, tag

if TYPE_CHECKING:
    from onnxdoctor.debug.divergence import Layer

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 1100, 320, 64, 16, 28, 36
_FLOOR, _CEILING = -9, 3  # in powers of ten; an exact result is drawn on the floor
_MOST_POINTS = 500


def error_plot(layers: Sequence["Layer"], culprit: str | None) -> Markup:
    top = max(0, math.ceil(max(map(_decades, layers))))

    def x(index: int) -> float:
        return _LEFT + (_WIDTH - _LEFT - _RIGHT) * (index + 0.5) / len(layers)

    def y(decades: float) -> float:
        return _TOP + (_HEIGHT - _TOP - _BOTTOM) * (top - decades) / (top - _FLOOR)

    at = next((i for i, layer in enumerate(layers) if layer.node == culprit and layer.wrong), None)
    shown = sorted({*_thinned(layers), *([] if at is None else [at])})
    points = {index: (round(x(index), 1), round(y(_decades(layers[index])), 1)) for index in shown}
    grid = [
        [
            tag("path.grid", d=f"M{_LEFT} {y(power):.0f}H{_WIDTH - _RIGHT}"),
            _label(
                f"1e{power}" if power > _FLOOR else "\u22641e-9", _LEFT - 8, y(power) + 4, "end"
            ),
        ]
        for power in range(_FLOOR, top + 1)
    ]
    dots = (
        tag(
            f"circle.{'bad' if layers[i].wrong else 'good'}",
            _tooltip(layers[i]),
            cx=cx,
            cy=cy,
            r=3.5,
        )
        for i, (cx, cy) in points.items()
    )
    marker = []
    if at is not None:
        marker.append(tag("path.divergence", d=f"M{x(at):.0f} {_TOP - 8}V{_HEIGHT - _BOTTOM}"))
        anchor = "start" if x(at) < _WIDTH / 2 else "end"
        marker.append(_label(layers[at].node[-60:], x(at), _TOP - 14, anchor, "at-fault"))
    caption = f"{len(layers)} tensors in order of execution; height is RMS error over RMS value"
    picture = tag(
        "svg.plot",
        grid,
        tag("polyline.trace", points=" ".join(f"{cx},{cy}" for cx, cy in points.values())),
        marker,
        dots,
        _label(caption, (_WIDTH + _LEFT) / 2, _HEIGHT - 8, "middle"),
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        aria_label="Error by layer",
    )
    return tag("div.scroll", picture)


def _decades(layer: "Layer") -> float:
    if not math.isfinite(layer.error):
        return _CEILING
    return min(_CEILING, math.log10(max(layer.error, 10.0**_FLOOR)))


def _thinned(layers: Sequence["Layer"]) -> Iterator[int]:
    """The worst of each stretch, so that no spike is lost."""
    step = math.ceil(len(layers) / _MOST_POINTS)
    for start in range(0, len(layers), step):
        stretch = range(start, min(start + step, len(layers)))
        yield max(stretch, key=lambda index: (layers[index].wrong, _decades(layers[index])))


def _label(text: str, x: float, y: float, anchor: str, style: str = "quiet") -> Markup:
    return tag(f"text.{style}", text, x=f"{x:.0f}", y=f"{y:.0f}", text_anchor=anchor)


def _tooltip(layer: "Layer") -> Markup:
    return tag("title", f"{layer.operator} {layer.node}, output {layer.tensor}: {layer.error:.2g}")
