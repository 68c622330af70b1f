"""What the text and the HTML report of `verify` both say."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from onnxdoctor.report import wording
from onnxdoctor.report.escaping import printable
from onnxdoctor.runtime.tensorrt import describe_sizes
from onnxdoctor.text import join_words, pluralize

if TYPE_CHECKING:
    from onnxdoctor.debug.verify.results import OutputCheck, Verification

HEADINGS = ("output", "result", "largest error", "relative", "cosine", "NaN", "Inf")
_TONES = {"pass": "good", "fail": "error", "same": "good", "different": "error"}
_FINDS = {
    "located": "first wrong node",
    "amplified": "errors grow at",
    "hidden": "wrong only when fused, up to",
    "narrowed": "wrong at or before",
    "not-reproduced": "no node found",
}


class Statement(NamedTuple):
    label: str
    text: str
    tone: str = "bold"


def tone(status: str) -> str:
    return _TONES.get(status, "warning")


def method(result: "Verification") -> Iterator[Statement]:
    """What was built, run and compared."""
    yield Statement(result.path, f"against {result.reference}")
    if result.onnxruntime and result.onnxruntime.status != "different":
        yield Statement("the two models in onnxruntime", wording.comparison(result.onnxruntime))
    if (build := result.build) and build.status != "not-run":
        sizes = f" for {describe_sizes(build.sizes)}" if build.sizes else ""
        yield Statement(build.runtime, f"{build.status}{sizes}")
        for text, node in build.errors:
            yield Statement(f"  at {node}" if node else "  error", text, "")
    if not result.outputs:
        return
    text = wording.feeds(result.feeds)
    if result.untaken_branches:
        text += f"; no feed took {join_words(result.untaken_branches, most=3)}"
    yield Statement(f"ran on {result.device}" if result.device else "ran", text)
    if allowed := result.tolerance:
        usual = f"{allowed.relative:g} of each value plus {allowed.scaled:g} of a typical one"
        own = f"rtol {allowed.relative:g}, atol {allowed.absolute:g}"
        yield Statement("tolerance", f"for {result.precision}, {usual}" if allowed.scaled else own)


def conclusions(result: "Verification") -> Iterator[Statement]:
    if stability := result.stability:
        runs = f"{pluralize(stability.builds, 'build')}, each run {stability.runs} times"
        wrong = f", {stability.wrong_builds} wrong" if stability.wrong_builds else ""
        behaviour = stability.behaviour.replace("-", " ")
        yield Statement(runs + wrong, f"{behaviour}. {stability.advice}")
    if divergence := result.divergence:
        node = f"{divergence.node} ({divergence.operator}). " if divergence.node else ""
        yield Statement(_FINDS[divergence.status], node + divergence.detail, "error")
    yield from (Statement("note", note, "warning") for note in result.notes)
    if result.engine:
        yield Statement("wrote", result.engine)


def remark(check: "OutputCheck") -> str:
    feed = f", on feed {check.feed + 1}" if check.status == "different" else ""
    return check.detail and check.detail + feed


def row(check: "OutputCheck") -> tuple[str, ...]:
    def number(value: float | None, form: str) -> str:
        return "-" if value is None else format(value, form)

    def count(actual: int, expected: int) -> str:
        return str(actual) if actual == expected else f"{actual} (not {expected})"

    compared = check.largest_absolute is not None
    return (
        printable(check.name),
        check.status.replace("-", " "),
        number(check.largest_absolute, ".2e"),
        number(check.largest_relative, ".2e"),
        number(check.cosine, ".6f"),
        count(check.nans, check.expected_nans if compared else check.nans),
        count(check.infs, check.expected_infs if compared else check.infs),
    )
