"""The sets of models that the benchmark runs, with their goals."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks import corpus
from benchmarks.builds import Case
from benchmarks.predict.error_nodes import name_nodes


@dataclass(frozen=True)
class Goal:
    """In percent: of the refused models, and of those that build."""

    caught: float
    false_alarms: float


GOALS = {
    "conformance": Goal(99, 0.3),
    "generated": Goal(97, 0.5),
    "reports": Goal(100, 0),
    "real": Goal(100, 0),
}


def cases(name: str, data: Path) -> Iterator[Case]:
    load = {
        "conformance": corpus.conformance,
        "reports": corpus.reports,
        "real": corpus.real_models,
    }
    for entry in load[name](data):
        case = entry.case()
        name_nodes(case.model)
        yield size_by_feed(case, entry)


def size_by_feed(case: Case, entry: corpus.Entry) -> Case:
    """A conformance case is built for its own feed. Arbitrary values would make many invalid."""
    feed = entry.feed()
    if not feed:
        return case
    dynamic = [
        declared.name
        for declared in case.model.graph.input
        if not all(dim.HasField("dim_value") for dim in declared.type.tensor_type.shape.dim)
    ]
    values = {
        name: tuple(int(each) for each in array.flat)
        for name, array in feed.items()
        if array.dtype.kind in "ib" and array.size <= 64
    }
    sizes = {name: feed[name].shape for name in dynamic}
    return replace(case, profile=replace(case.profile, opt=sizes), values=values)
