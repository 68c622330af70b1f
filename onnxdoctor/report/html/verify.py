"""The HTML report of `verify`."""

from collections.abc import Iterable, Iterator

from onnxdoctor.debug.verify.results import Benchmark, OutputCheck, TimedLayer, Verification
from onnxdoctor.report import verify_wording as words
from onnxdoctor.report.html.check import draw_badge
from onnxdoctor.report.html.layer_chart import chart_layers
from onnxdoctor.report.html.markup import Content, Markup, document, prose, table, tag
from onnxdoctor.report.html.plot import plot_errors
from onnxdoctor.text import join_words

_MAX_OUTPUTS = 500
_MAX_WRONG_LAYERS = 10
_MAX_SLOW_LAYERS, _MAX_NODES = 20, 6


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
        _render_speed(result.benchmark) if result.benchmark else None,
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


def _render_speed(benchmark: Benchmark) -> Iterator[Markup]:
    yield tag("h2", "Speed")
    yield from _render_statements(words.describe_speed(benchmark))
    if not (layers := benchmark.layers[:_MAX_SLOW_LAYERS]):
        return
    yield tag("h3", "Slowest layers")
    yield tag("p.quiet", words.describe_slowest(benchmark, _MAX_SLOW_LAYERS))
    yield chart_layers(layers, "note" if benchmark.correct else "unknown")
    yield table(["time", "nodes", "modules", "TensorRT's layer"], map(_render_slow_layer, layers))


def _render_slow_layer(layer: TimedLayer) -> list[Content]:
    return [
        tag("span.unbroken", words.format_ms(layer.ms)),
        words.format_nodes(layer, _MAX_NODES),
        join_words(words.list_modules(layer), _MAX_NODES),
        tag("span.quiet.breakable", layer.name),
    ]
