"""The page of `verify`."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from onnxdoctor.report import verify_wording as words
from onnxdoctor.report.html.check import badge
from onnxdoctor.report.html.markup import Content, Markup, document, prose, table, tag
from onnxdoctor.report.html.plot import error_plot

if TYPE_CHECKING:
    from onnxdoctor.debug.verify.results import OutputCheck, Verification

_MOST_OUTPUTS = 500
_MOST_WRONG_LAYERS = 10


def verify_report(result: "Verification") -> str:
    outputs = sorted(result.outputs, key=lambda check: check.status == "same")[:_MOST_OUTPUTS]
    return document(
        f"onnxdoctor verify: {result.path}",
        tag("p", badge(result.verdict, words.tone(result.verdict)), " ", prose(result.summary)),
        _paragraphs(words.conclusions(result)),
        _layers(result),
        [tag("h2", "Outputs"), table([*words.HEADINGS, ""], map(_row, outputs))]
        if outputs
        else None,
        tag("h2", "What was done"),
        _paragraphs(words.method(result)),
    )


def _paragraphs(statements: Iterable[words.Statement]) -> Iterator[Markup]:
    return (tag("p", tag("b", label), ": ", prose(text)) for label, text, _ in statements)


def _row(check: "OutputCheck") -> list[Content]:
    name, status, *numbers = words.row(check)
    return [name, badge(status, words.tone(check.status)), *numbers, words.remark(check)]


def _layers(result: "Verification") -> Iterator[Markup]:
    yield tag("h2", "Error by layer")
    if not result.divergence or not result.divergence.layers:
        yield tag("p.quiet", "Inner tensors are watched only once an output is found to be wrong.")
        return
    layers = result.divergence.layers
    yield error_plot(layers, result.divergence.node)
    wrong = [layer for layer in layers if layer.wrong][:_MOST_WRONG_LAYERS]
    rows = ([each.node, each.operator, each.tensor, f"{each.error:.2g}"] for each in wrong)
    yield table(["first nodes beyond the tolerance", "operator", "tensor", "error"], rows)
