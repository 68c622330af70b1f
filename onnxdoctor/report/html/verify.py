"""The HTML report of `verify`."""

from collections.abc import Iterable, Iterator

from onnxdoctor.debug.verify.results import OutputCheck, Verification
from onnxdoctor.report import verify_wording as words
from onnxdoctor.report.html.check import draw_badge
from onnxdoctor.report.html.markup import Content, Markup, document, prose, table, tag
from onnxdoctor.report.html.plot import plot_errors

_MAX_OUTPUTS = 500
_MAX_WRONG_LAYERS = 10


def format_verify(result: Verification) -> str:
    outputs = sorted(result.outputs, key=lambda check: check.status == "same")[:_MAX_OUTPUTS]
    return document(
        f"onnxdoctor verify: {result.path}",
        tag(
            "p",
            draw_badge(result.verdict, words.get_tone(result.verdict)),
            " ",
            prose(result.summary),
        ),
        _render_statements(words.list_conclusions(result)),
        _render_layers(result),
        [tag("h2", "Outputs"), table([*words.HEADINGS, ""], map(_render_row, outputs))]
        if outputs
        else None,
        tag("h2", "Method"),
        _render_statements(words.describe_method(result)),
    )


def _render_statements(statements: Iterable[words.Statement]) -> Iterator[Markup]:
    return (tag("p", tag("b", label), ": ", prose(text)) for label, text, _ in statements)


def _render_row(check: OutputCheck) -> list[Content]:
    name, status, *numbers = words.format_row(check)
    return [
        name,
        draw_badge(status, words.get_tone(check.status)),
        *numbers,
        words.format_detail(check),
    ]


def _render_layers(result: Verification) -> Iterator[Markup]:
    yield tag("h2", "Error by layer")
    if not result.divergence or not result.divergence.layers:
        yield tag("p.quiet", "Intermediate tensors are compared only if an output is wrong.")
        return
    layers = result.divergence.layers
    yield plot_errors(layers, result.divergence.node)
    wrong = [layer for layer in layers if layer.wrong][:_MAX_WRONG_LAYERS]
    rows = ([each.node, each.operator, each.tensor, f"{each.error:.2g}"] for each in wrong)
    yield table(["first nodes beyond the tolerance", "operator", "tensor", "error"], rows)
