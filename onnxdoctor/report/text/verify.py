"""The text report of `verify`."""

from collections.abc import Iterable, Sequence

from onnxdoctor.debug.verify.results import Benchmark, OutputCheck, Verification
from onnxdoctor.report import verify_wording as words
from onnxdoctor.report.terminal import Page, count_cells

_MAX_LAYERS, _MAX_NODES = 10, 3


def write_verify(page: Page, result: Verification) -> None:
    _write_statements(page, words.describe_method(result))
    if result.outputs:
        _write_table(page, result.outputs)
    if result.benchmark:
        _write_statements(page, words.describe_speed(result.benchmark))
        _write_layers(page, result.benchmark)
    _write_statements(page, words.list_conclusions(result))
    _write_statements(
        page, [words.Statement(result.verdict, result.summary, words.get_tone(result.verdict))]
    )


def _write_statements(page: Page, statements: Iterable[words.Statement]) -> None:
    for label, text, tone in statements:
        page.paragraph((label, tone), ": ", text=text, indent=4)


def _write_table(page: Page, outputs: Sequence[OutputCheck]) -> None:
    rows = [words.HEADINGS, *map(words.format_row, outputs)]
    widths = [max(map(count_cells, column)) + 2 for column in zip(*rows, strict=True)]
    page.gap()
    for row, check in zip(rows, [None, *outputs], strict=True):
        name, status, *rest = (
            t + " " * (w - count_cells(t)) for t, w in zip(row, widths, strict=True)
        )
        page.line(name, (status, words.get_tone(check.status) if check else ""), "".join(rest))
        if check and check.detail:
            page.paragraph("  ", text=words.format_detail(check), style="dim")
    page.gap()


def _write_layers(page: Page, benchmark: Benchmark) -> None:
    if not (layers := benchmark.layers[:_MAX_LAYERS]):
        return
    page.gap()
    summary = words.describe_slowest(benchmark, _MAX_LAYERS)
    _write_statements(page, [words.Statement("slowest layers", summary)])
    width = max(len(words.format_ms(layer.ms)) for layer in layers)
    for layer in layers:
        lead = f"  {words.format_ms(layer.ms):>{width}} {layer.share:6.1%}  "
        page.paragraph(lead, text=words.describe_layer(layer))
        page.paragraph(" " * len(lead), text=words.format_nodes(layer, _MAX_NODES), style="dim")
    page.gap()
