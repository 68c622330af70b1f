"""Where agreement shows nothing: outputs that are empty or NaN, or drowned in rounding noise."""

from collections.abc import Mapping, Sequence

import numpy as np

from onnxdoctor.io import ModelFile
from onnxdoctor.ir.importer import import_model
from onnxdoctor.runtime.arrays import Feed, Value, count_elements, has_values
from onnxdoctor.runtime.compare.matches import MAX_USEFUL_ERROR, OutputMatch, RowCounts
from onnxdoctor.runtime.compare.padding import StaticOutputs
from onnxdoctor.runtime.compare.tolerance import flatten
from onnxdoctor.runtime.feeds.input_specs import list_input_specs
from onnxdoctor.runtime.feeds.search import RunResult
from onnxdoctor.text import join_words

WITHIN_NOISE = "within the original model's rounding noise"


class RoundingLog:
    """The outputs that passed only as rounding noise, over all feeds."""

    def __init__(self) -> None:
        self.errors: dict[str, float] = {}  # The worst relative error of each.
        self._paired: set[str] = set()  # Those that had values, and the same shape, on some feed.
        self.rows: dict[str, RowCounts] = {}  # Of detections, on the feeds where they differ.

    def add(self, name: str, match: OutputMatch) -> None:
        status, found, rows = match
        if rows.describe():
            self.rows[name] = RowCounts.add_up([self.rows.get(name, RowCounts()), rows])
        if status == "rounding":
            self.errors[name] = max(found.relative_rms, self.errors.get(name, 0.0))
        if found.count > found.expected_nans or rows.expected > rows.missing:
            self._paired.add(name)

    def describe_inconclusive(self, name: str) -> str:
        """Empty unless the noise is so large that it could hide any fault."""
        rows = self.rows.get(name, RowCounts())
        if name in self.errors and rows.exceeds(MAX_USEFUL_ERROR):
            return f"has other detections ({rows.describe()}), but that is {WITHIN_NOISE}"
        if name in self.errors and name not in self._paired:
            return f"differs in shape, but that is {WITHIN_NOISE}"
        if (error := self.errors.get(name, 0.0)) > MAX_USEFUL_ERROR:
            return f"differs by {error:.0%}, but that is {WITHIN_NOISE}"
        return ""


def find_unproven(file: ModelFile, runs: Sequence[RunResult]) -> dict[str, str]:
    """The outputs that the runs say nothing about, each with the reason."""
    static = StaticOutputs(file.proto.graph)
    telling = [static.strip(run.outputs) for run in runs if not _is_empty(file, run.feed)]
    found = {}
    for name in dict.fromkeys(name for run in runs for name in run.outputs):
        values = [outputs[name] for outputs in telling if name in outputs]
        if not values:
            found[name] = "computed only from empty feeds"
        elif not any(map(has_values, values)):
            found[name] = f"{_describe_void(values)} on every feed"
    # Where the graph itself makes an output empty, its shape is all there is to compare.
    outputs = import_model(file).outputs if found else ()
    always_empty = {tensor.name for tensor in outputs if 0 in (tensor.shape or ())}
    return {name: why for name, why in found.items() if name not in always_empty}


def _describe_void(values: Sequence[Value]) -> str:
    if not any(map(count_elements, values)):
        return "empty"
    return "NaN or infinite" if any(np.isinf(flatten(v)).any() for v in values) else "NaN"


def describe_empty_selections(nodes: Sequence[str], unproven: Mapping[str, str]) -> list[str]:
    """A remark on what follows such nodes, unless an empty output tells of it already."""
    if not nodes or any("empty" in why for why in unproven.values()):
        return []
    return [f"what follows {join_words(nodes, most=3)}, where no feed selects anything"]


def describe_empty_inputs(file: ModelFile, runs: Sequence[RunResult]) -> list[str]:
    """A remark, if some input that could have values has none on any feed."""
    empty = [_list_empty_inputs(file, run.feed) for run in runs]
    names = [repr(name) for name in next(iter(empty), ()) if all(name in each for each in empty)]
    return [f"no feed has any values in {join_words(names)}"] if names else []


def _list_empty_inputs(file: ModelFile, feed: Feed) -> list[str]:
    return [
        spec.name
        for spec in list_input_specs(file.proto.graph)
        if feed.get(spec.name) is not None and 0 not in (spec.dims or ())
        if not count_elements(feed[spec.name])
    ]


def _is_empty(file: ModelFile, feed: Feed) -> bool:
    """Scalars are settings, not data. An empty cache beside new tokens is no empty feed."""
    return bool(_list_empty_inputs(file, feed)) and max(map(count_elements, feed.values())) <= 1
