"""A plot of the error of each compared tensor, in order of execution, on a logarithmic scale."""

import math
from collections.abc import Iterator, Sequence

from onnxdoctor.debug.divergence import Layer
from onnxdoctor.report.html.markup import Markup, tag

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 1100, 320, 64, 16, 28, 36
_FLOOR, _CEILING = -9, 3  # in powers of ten; an exact result is drawn on the floor
_MAX_POINTS = 500


def plot_errors(layers: Sequence[Layer], node: str | None) -> Markup:
    top = max(0, math.ceil(max(map(_get_log_error, layers))))

    def x(index: int) -> float:
        return _LEFT + (_WIDTH - _LEFT - _RIGHT) * (index + 0.5) / len(layers)

    def y(power: float) -> float:
        return _TOP + (_HEIGHT - _TOP - _BOTTOM) * (top - power) / (top - _FLOOR)

    at = next((i for i, layer in enumerate(layers) if layer.node == node and layer.wrong), None)
    shown = sorted({*_downsample(layers), *([] if at is None else [at])})
    grid, points, dots = [], [], []
    for power in range(_FLOOR, top + 1):
        text = f"1e{power}" if power > _FLOOR else "\u22641e-9"
        grid.append(tag("path.grid", d=f"M{_LEFT} {y(power):.0f}H{_WIDTH - _RIGHT}"))
        grid.append(_render_label(text, _LEFT - 8, y(power) + 4, "end"))
    for index in shown:
        layer = layers[index]
        cx, cy = round(x(index), 1), round(y(_get_log_error(layer)), 1)
        text = f"{layer.operator} {layer.node}, output {layer.tensor}: {layer.error:.2g}"
        kind = "circle.bad" if layer.wrong else "circle.good"
        points.append(f"{cx},{cy}")
        dots.append(tag(kind, tag("title", text), cx=cx, cy=cy, r=3.5))
    marker = []
    if at is not None:
        marker.append(tag("path.divergence", d=f"M{x(at):.0f} {_TOP - 8}V{_HEIGHT - _BOTTOM}"))
        anchor = "start" if x(at) < _WIDTH / 2 else "end"
        marker.append(_render_label(layers[at].node[-60:], x(at), _TOP - 14, anchor, "at-fault"))
    caption = f"{len(layers)} tensors in order of execution; height is RMS error over RMS value"
    picture = tag(
        "svg.plot",
        grid,
        tag("polyline.trace", points=" ".join(points)),
        marker,
        dots,
        _render_label(caption, (_WIDTH + _LEFT) / 2, _HEIGHT - 8, "middle"),
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        aria_label="Error by layer",
    )
    return tag("div.scroll", picture)


def _get_log_error(layer: Layer) -> float:
    if not math.isfinite(layer.error):
        return _CEILING
    return min(_CEILING, math.log10(max(layer.error, 10.0**_FLOOR)))


def _downsample(layers: Sequence[Layer]) -> Iterator[int]:
    """The worst of each stretch, so that no spike is lost."""
    step = math.ceil(len(layers) / _MAX_POINTS)
    for start in range(0, len(layers), step):
        stretch = range(start, min(start + step, len(layers)))
        yield max(stretch, key=lambda index: (layers[index].wrong, _get_log_error(layers[index])))


def _render_label(text: str, x: float, y: float, anchor: str, style: str = "quiet") -> Markup:
    return tag(f"text.{style}", text, x=f"{x:.0f}", y=f"{y:.0f}", text_anchor=anchor)
