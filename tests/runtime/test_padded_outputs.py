"""A model with padded outputs, a count and a bound, against its original."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest

from onnxdoctor.commands.verify import EngineOptions, prepare
from onnxdoctor.config.options import Options
from onnxdoctor.core.rule import Fix
from onnxdoctor.io import read
from onnxdoctor.ir.importer import import_model
from onnxdoctor.ir.static_outputs import Padding, mark_bound, mark_padded
from onnxdoctor.passes.static import MakeOutputsStatic
from onnxdoctor.runtime.compare.comparator import Comparator
from tests.debug.backends import Faulty
from tests.runner import run
from tests.runtime.support import parse, save

ORIGINAL = """g (float[8] x) => (float[n] y) <float zero = {0}> {
    positive = Greater(x, zero)  y = Compress(x, positive) }"""
# Its first three. It looks at only four values of x, and says so if that was not enough.
PADDED = """g (float[8] x) => (float[3] y, int32[1] count, int32[1] passed)
    <float zero = {0}, int64[1] first = {0}, int64[1] three = {3}, int64[1] four = {4},
     int64[1] end = {8}, float[3] filler = {0, 0, 0}, float gain = {1}, int64[1] extra = {0}> {
    head = Slice(x, first, four)  positive = Greater(head, zero)  kept = Compress(head, positive)
    scaled = Mul(kept, gain)  long = Concat<axis=0>(scaled, filler)  y = Slice(long, first, three)
    length = Shape(kept)  least = Min(length, three)  n = Add(least, extra)  count = Cast<to=6>(n)
    tail = Slice(x, four, end)  most = ReduceMax(tail)  more = Greater(most, zero)
    passed = Cast<to=6>(more) }"""
SHORT, LONG = [1, -2, 3, -4, -5, -6, -7, -8], [1, 2, 3, 4, -5, -6, -7, -8]
PAST, NONE = [-1, -2, 3, -4, 5, 6, -7, -8], [-1] * 8


@pytest.fixture
def paths(tmp_path):
    def write(*change):
        model = parse(PADDED.replace(*change) if change else PADDED)
        mark_padded(model.graph.output[0], Padding(0, "count"))
        mark_bound(model.graph.output[2], "4 candidates")
        onnx.save(model, tmp_path / "padded.onnx")
        return save(tmp_path / "m.onnx", ORIGINAL), tmp_path / "padded.onnx"

    return write


def compare(original, padded, *feeds):
    with Comparator(original, feeds=[{"x": np.float32(x)} for x in feeds]) as comparator:
        return comparator.compare(padded)


def test_the_real_rows_are_the_originals_first(paths):
    assert compare(*paths(), SHORT, LONG, NONE).outcome == "same"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("gain = {1}", "gain = {1.01}", "'y' differs by up to 0.03"),
        ("{0, 0, 0}", "{7, 0, 0}", "'y' is not zero after its 2 real rows"),
        ("extra = {0}", "extra = {1}", "'y' has shape [3], not [2]"),
        ("extra = {0}", "extra = {-1}", "'y' is not zero after its 1 real row"),
        ("Cast<to=6>(more)", "Cast<to=6>(four)", "'passed' is [4], not 0 or 1"),
    ],
)
def test_wrong_rows_padding_and_counts(paths, old, new, words):
    result = compare(*paths(old, new), SHORT)
    assert result.status == "different" and words in result.reason


def test_a_count_past_the_end_is_wrong(paths):
    result = compare(*paths("extra = {0}", "extra = {1}"), LONG)
    assert "'count' is [4], not a count from 0 to 3" in result.reason


def test_a_feed_past_the_bound_is_not_compared(paths):
    result = compare(*paths(), SHORT, PAST)
    assert (result.outcome, len(result.feeds)) == ("partial", 1)
    assert result.skipped == ('feed 2 (x:8), on which the bound "4 candidates" was passed',)
    assert compare(*paths(), PAST).outcome == "not-compared"
    assert compare(*paths(), PAST, NONE).outcome == "not-compared"


@pytest.fixture(params=["model", "saved"])
def verify(request, paths, tmp_path):
    def run_engine(*feeds, disturb=None, alone=False):
        original, padded = paths()
        inputs, saved = ([tmp_path / f"{r}{i}.npz" for i in range(len(feeds))] for r in "xy")
        for x, one, other in zip(map(np.float32, feeds), inputs, saved, strict=True):
            np.savez(one, x=x), np.savez(other, y=x[x > 0])
        reference = [] if alone else [original] if request.param == "model" else saved
        verifier = prepare(padded, Options(), EngineOptions(inputs), tmp_path, reference)
        result = replace(verifier, backend=Faulty(disturb=disturb)).run()
        return replace(result, notes=tuple(verifier.notes))

    return run_engine


def test_an_engines_added_outputs_are_compared(verify):
    result = verify(SHORT, LONG, PAST)
    assert (result.verdict, {check.status for check in result.outputs}) == ("pass", {"same"})
    assert "on 2 feeds" in result.summary
    assert 'not compared: feed 3, on which the bound "4 candidates" was passed' in result.summary


@pytest.mark.parametrize("feeds", [[PAST], [PAST, NONE]])
def test_no_pass_where_no_feed_is_left(verify, feeds):
    assert verify(*feeds).verdict == "unverified"


def test_a_model_alone_is_its_own_reference_past_the_bound_but_not_on_padding(verify):
    assert verify(PAST, alone=True).verdict == "pass"
    assert verify(NONE, alone=True).verdict == "unverified"


@pytest.mark.parametrize(("gain", "verdict"), [(1, "pass"), (2, "fail")])
def test_a_bound_that_only_the_engine_passes_excuses_nothing(verify, gain, verdict):
    def disturb(outputs, _):
        if "y" in outputs:
            outputs["y"] *= gain
            outputs["passed"][0] = 1

    result = verify(SHORT, disturb=disturb)
    assert result.verdict == verdict
    assert "in the engine, but not in onnxruntime" in result.notes[0]


def test_an_engine_that_loses_a_row(verify):
    def lose(outputs, _):
        if "y" in outputs:
            outputs["y"][1], outputs["count"][0] = 0, 1

    result = verify(SHORT, disturb=lose)
    assert (result.verdict, result.outputs[1].detail) == ("fail", "is 1, not 2")


@pytest.mark.parametrize(("gain", "code"), [("1", 0), ("1.01", 1)])
def test_fix_holds_a_bounded_step_to_the_exact_tolerance(paths, project, monkeypatch, gain, code):
    original, padded = paths("gain = {1}", f"gain = {{{gain}}}")

    def plan(_, context):
        def apply():
            context.model.graph = import_model(read(padded)).graph

        return Fix("pad the outputs", apply, loss="it looks at 4 candidates")

    monkeypatch.setattr(MakeOutputsStatic, "plan", plan)
    np.savez("short.npz", x=np.float32(SHORT))
    flags = "--static-outputs 3 --inputs short.npz --target 8.6 --format json".split()
    ran = run("fix", original, "-o", "out.onnx", *flags)
    report = json.loads(ran.out)
    assert [step["cause"] for step in report["undone"]] == ["--static-outputs"] * code
    if not code:
        assert report["comparison"]["outcome"] == "same"
        assert report["interface"] == [
            "the output 'y' is now [3], padded with zeros along axis 0",
            "the output 'count' was added: INT32 [1], the number of real rows in 'y'",
            "the output 'passed' was added: INT32 [1], which is 1 where the bound "
            '"4 candidates" was passed and the others may be wrong',
        ]
