"""The models to sweep, each with one feed."""

import contextlib
import io as text
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import pytest

from benchmarks import corpus, graphs
from onnxdoctor import io
from onnxdoctor.core.profile import Profile, Sizes
from onnxdoctor.runtime.arrays import Feed
from onnxdoctor.runtime.feeds.generator import FeedConstraints, FeedGenerator, FeedPlan

ROOT = Path(__file__).parents[2]


class Subject(NamedTuple):
    name: str
    model: onnx.ModelProto
    feed: Feed
    targets: tuple[str, ...] = ("rtx", "8.6", "8.2")


def _make_feed(model: onnx.ModelProto, profile: Profile, values: Sizes) -> Feed:
    given = FeedConstraints(profile=profile, values={n: np.array(v) for n, v in values.items()})
    return FeedGenerator(io.read(model), model, given).generate(FeedPlan(batch=2, size=6))


def list_generated(seed: int, count: int) -> Iterator[Subject]:
    for case in graphs.generate(seed, count):
        with contextlib.suppress(TypeError, ValueError):  # a type that can't be fed
            yield Subject(case.name, case.model, _make_feed(case.model, case.profile, case.values))


def list_fixtures() -> Iterator[Subject]:
    from tests.test_rules import FIXTURES, Fixture

    for fixture in map(Fixture, sorted(FIXTURES.glob("*/bad*.onnxtxt"))):
        is_compared = fixture.header["fix"] == "exact" and "compare" not in fixture.header
        if is_compared and fixture.rule != "tensor-volume":  # those need gigabytes
            model, options = onnx.parser.parse_model(fixture.text), fixture.options("options")
            feed = _make_feed(model, options.profile, {})
            yield Subject(f"{fixture.rule}/{fixture.path.stem}", model, feed, tuple(options.target))


def list_conformance() -> Iterator[Subject]:
    for entry in corpus.conformance():
        if "expanded" not in entry.name and (feed := entry.feed()):
            yield Subject(entry.name, onnx.load(entry.path), feed, ("rtx", "8.2", "7.2"))


def list_tested() -> list[Subject]:
    """What the tests of the transforms compare. Their own comparisons are skipped."""
    from tests.transforms import harness

    found: list[Subject] = []

    def record(original: onnx.ModelProto, _: object, feeds: object = None, *__, **___) -> None:
        test = os.environ["PYTEST_CURRENT_TEST"].partition("::")[2].removesuffix(" (call)")
        feed = (feeds or harness.feeds_for(original))[0]
        found.append(Subject(f"{test}#{len(found)}", original, feed, ("rtx", "8.2")))

    harness.assert_same, harness.assert_same_when_swept = record, lambda *_, **__: None
    folder = ROOT / "tests/transforms"
    with contextlib.redirect_stdout(text.StringIO()):
        pytest.main([str(folder), "-q", "-p", "no:cacheprovider", "-k", "not dynamic_batch"])
    return found
