"""A bar chart of the time that the slowest layers take."""

from collections.abc import Sequence

from onnxdoctor.debug.verify.results import TimedLayer
from onnxdoctor.report import verify_wording as words
from onnxdoctor.report.escaping import make_printable
from onnxdoctor.report.html.markup import Markup, tag

_WIDTH, _LEFT, _RIGHT, _ROW, _BAR = 1100, 480, 150, 24, 16
_MAX_LABEL_LENGTH = 62


def chart_layers(layers: Sequence[TimedLayer], tone: str) -> Markup:
    """`layers` come slowest first."""
    scale = (_WIDTH - _LEFT - _RIGHT) / layers[0].ms
    rows = []
    for index, layer in enumerate(layers):
        top, width = index * _ROW + (_ROW - _BAR) // 2, max(round(layer.ms * scale, 1), 1)
        label, line = words.describe_layer(layer), top + _BAR - 4
        time = f"{words.format_ms(layer.ms)}, {layer.share:.1%}"
        rows.append(
            tag(
                "g",
                tag("title", label),
                tag("text", _shorten(label), x=_LEFT - 8, y=line, text_anchor="end"),
                tag(f"rect.bar.{tone}", x=_LEFT, y=top, width=width, height=_BAR, rx=2),
                tag("text.quiet", time, x=round(_LEFT + width + 8), y=line),
            )
        )
    box = f"0 0 {_WIDTH} {len(layers) * _ROW}"
    picture = tag("svg.plot", rows, viewBox=box, role="img", aria_label="Time by layer")
    return tag("div.scroll", picture)


def _shorten(label: str) -> str:
    """Its end has the innermost module and the operators."""
    label = make_printable(label)
    return label if len(label) <= _MAX_LABEL_LENGTH else f"\u2026{label[1 - _MAX_LABEL_LENGTH :]}"
