"""The report of `reduce`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from onnxdoctor.core.profile import BOUNDS
from onnxdoctor.report.escaping import format_command_line
from onnxdoctor.report.terminal import Page
from onnxdoctor.text import join_words, pluralize

if TYPE_CHECKING:
    from onnxdoctor.commands.reduce import Reduction

_MAX_NODES_SHOWN = 20


def write_reduce(page: Page, result: "Reduction") -> None:
    page.paragraph((result.path, "bold"), ": ", text=result.reason, indent=4)
    if result.output is None:
        page.line("nothing to reduce: the model did not fail")
        return
    left, builds = pluralize(len(result.nodes), "node"), pluralize(result.tries, "build")
    page.line(("reduced", "good"), f" from {result.nodes_before} to {left} in {builds}:")
    for name, operator in result.nodes[:_MAX_NODES_SHOWN]:
        likeliest = name == result.culprit and len(result.nodes) > 1
        page.line(f"  {name} ({operator})", ("  <- most likely cause" * likeliest, "error"))
    if more := result.nodes[_MAX_NODES_SHOWN:]:
        page.line(f"  and {len(more)} more")
    if result.replaced_weights:
        page.line(
            f"replaced {pluralize(len(result.replaced_weights), 'weight')} with random values"
        )
    if result.kept_weights:
        kept = f"{join_words(map(repr, result.kept_weights))}: the failure depends on their values"
        page.paragraph(("kept the original weights ", "warning"), text=kept, indent=4)
    page.line(("wrote ", "bold"), result.output)
    if result.feed:
        page.line(("wrote ", "bold"), result.feed, ": its inputs, computed by the original model")
    page.line("to reproduce: ", (format_command_line(_list_verify_arguments(result)), "bold"))


def _list_verify_arguments(result: "Reduction") -> Iterator[str]:
    yield from ("onnxdoctor", "verify", str(result.output))
    for name, bounds in (result.sizes or {}).items():
        for bound, sizes in zip(BOUNDS, bounds, strict=True):
            if bound == "opt" or len(set(bounds)) > 1:
                yield from (f"--{bound}-shape", f"{name}:{'x'.join(map(str, sizes))}")
    if result.feed:
        yield from ("--inputs", result.feed)
