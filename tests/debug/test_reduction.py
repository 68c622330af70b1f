"""Reducing models that the real TensorRT rejects."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxdoctor.commands.check import check_model
from onnxdoctor.commands.reduce import reduce_model
from onnxdoctor.commands.verify import EngineOptions
from onnxdoctor.config.options import Options, parse_options
from onnxdoctor.debug import locate
from onnxdoctor.debug.reduce import delta_debugging
from onnxdoctor.debug.reduce.normal_form import NormalForm
from onnxdoctor.debug.reduce.subsets import Subset, SubsetExtractor
from onnxdoctor.debug.reduce.substitutes import compute_substitutes
from onnxdoctor.errors import UsageError
from onnxdoctor.io import read
from onnxdoctor.runtime.process import limit_time
from onnxdoctor.runtime.tensorrt import build
from tests.runtime import plugin
from tests.runtime.support import chain, needs_rtx, parse, plugin_library, random, save, with_plugin

pytestmark = needs_rtx

# An LSTM whose Y nothing reads, in a branch, trips an assertion that names no node.
NAMELESS = """g (float[3,1,8] x, bool c) => (float[1,1,4] y) {
    a = Tanh(x)  b = Neg(a)
    [choice] h = If(c) <
        then_branch = t () => (float[1,1,4] p) {
            d = Abs(b)  [cell] all, last = LSTM<hidden_size=4>(d, w, r)  p = Relu(last) },
        else_branch = e () => (float[1,1,4] q) { q = Sin(fallback) }>
    y = Cos(h) }"""
LSTM_WEIGHTS = {"w": random(1, 16, 8), "r": random(1, 16, 4), "fallback": random(1, 1, 4)}


@pytest.fixture
def reduced(tmp_path):
    def run(text, options=None, **weights):
        path = save(tmp_path / "m.onnx", text, **weights)
        return reduce_model(path, tmp_path / "small.onnx", options or Options())

    return run


@pytest.mark.parametrize("step", ["custom.Odd({0})", "Det({0})"])
def test_500_nodes_with_one_that_does_not_parse(reduced, step):
    result = reduced(chain(500, {311: step}), w=random(8, 8))
    assert (result.failure, result.nodes_before, result.culprit) == ("refused", 500, "n311")
    assert len(onnx.load(result.output).graph.node) <= 3
    assert build(result.output).errors[0].node == "n311"


def test_500_nodes_with_one_that_only_the_builder_rejects(reduced):
    text = chain(500, {}).replace("[2,8]", "[2,5000]").replace("MatMul", "Mul")
    text = text.replace("[n250] t250 = Add(t249, x)", "[n250] t250, at = TopK(t249, k)")
    result = reduced(text, w=random(5000), k=np.array([5000]))
    assert result.nodes == (("n250", "TopK"),)
    onnx.checker.check_model(result.output, full_check=True)
    assert "K exceeds" in build(result.output).reason


def test_a_failure_that_needs_its_if_keeps_it_and_loses_the_weights(reduced):
    result = reduced(NAMELESS, **LSTM_WEIGHTS)
    assert (result.nodes, result.culprit) == ((("choice", "If"), ("cell", "LSTM")), "cell")
    assert {"w", "r"} <= set(result.replaced_weights)
    assert LSTM_WEIGHTS["w"].tobytes()[:16] not in Path(result.output).read_bytes()
    onnx.checker.check_model(result.output)
    assert "Assertion" in build(result.output).reason


def test_a_node_leaves_a_loop_that_has_no_part_in_the_failure(reduced):
    text = """g (float[4000] x) => (float[4000] y)
        <int64 n = {3}, bool yes = {1}, int64[1] k = {4000}> {
        y = Loop(n,yes,x) <body = b (int64 i, bool go, float[4000] v) => (bool on, float[4000] w) {
            on = Identity(go)  a = Neg(v)  [top] s, at = TopK(a, k)  w = Abs(s) }> }"""
    assert reduced(text).nodes == (("top", "TopK"),)


def test_a_failure_that_needs_a_dynamic_axis_comes_with_its_profile(reduced):
    text = (
        "g (float[n,4] x) => (float[?] y) { a = Neg(x) b = Abs(a) [s] c = Squeeze(b) y = Neg(c) }"
    )
    result = reduced(text, parse_options(opt_shapes=["x:1x4"]))
    assert result.nodes == (("s", "Squeeze"),)
    assert result.sizes == {"b": ((1, 4),) * 3}


def test_a_big_weight_becomes_an_input(reduced, tmp_path):
    text = "g (float[2,300] x) => (float[2,300] y) { [odd] y = custom.Odd(x, w) }"
    assert reduced(text, w=random(300, 300)).replaced_weights == ("w",)
    assert (tmp_path / "small.onnx").stat().st_size < 1000


@pytest.mark.parametrize(
    ("mode", "failure"), [(plugin.CRASHES, "crashed"), (plugin.HANGS, "timeout")]
)
def test_crashes_and_hangs(mode, failure, tmp_path):
    options = parse_options(plugins=[plugin_library(tmp_path)])
    path = with_plugin(tmp_path / "m.onnx", mode)
    result = reduce_model(
        path, tmp_path / "small.onnx", options, EngineOptions(timeout=1.5 if mode else 60)
    )
    assert (result.failure, result.nodes) == (failure, (("faulty", "Faulty"),))


def test_a_model_that_builds_is_left_alone(reduced, tmp_path):
    assert reduced(chain(5, {}), w=random(8, 8)).output is None
    assert not (tmp_path / "small.onnx").exists()


def test_the_input_is_never_overwritten(tmp_path):
    path = save(tmp_path / "m.onnx", chain(5, {2: "custom.Odd({0})"}), w=random(8, 8))
    with pytest.raises(UsageError, match="overwrite"):
        reduce_model(path, path)


def test_check_names_the_node_that_tensorrt_does_not(tmp_path):
    path = save(tmp_path / "m.onnx", NAMELESS, **LSTM_WEIGHTS)
    assert build(path).errors[0].node is None
    result = check_model(path, Options(), build=True)
    assert result.build.errors[0].node == "cell"
    assert [f.node for f in result.findings if f.rule == "build-failed"] == ["cell"]


def test_the_time_limit_ends_a_build_in_flight(tmp_path):
    path, plugins = with_plugin(tmp_path / "m.onnx", plugin.HANGS), [plugin_library(tmp_path)]
    finished = None
    with limit_time(1):
        finished = build(path, plugins=plugins, timeout=60)
    assert finished is None
    assert build(save(tmp_path / "m.onnx", chain(2, {}), w=random(8, 8))).status == "built"


def test_out_of_time_the_error_stays_as_tensorrt_gave_it(tmp_path, monkeypatch):
    monkeypatch.setattr(locate, "_MAX_REDUCE_SECONDS", 0)
    path = save(tmp_path / "m.onnx", NAMELESS, **LSTM_WEIGHTS)
    assert check_model(path, Options(), build=True).build.errors == build(path).errors


@pytest.mark.parametrize(("spacing", "left"), [(2, 120), (15, 8)])
def test_a_search_that_stalls_is_given_up(monkeypatch, spacing, left):
    monkeypatch.setattr(delta_debugging, "_STALLED_SECONDS", 0)
    file = read(parse(chain(120, {}), w=random(8, 8)))
    model, feeds = NormalForm(file.proto).model, [{"x": random(2, 8)}]
    extractor = SubsetExtractor(file, model, compute_substitutes(file, model, feeds, False))
    names = list(extractor.nodes)
    needed = set(names[::spacing])
    search = delta_debugging.DeltaDebugger(
        extractor, lambda subset: needed <= set(subset.nodes), Subset(model, names, feeds)
    )
    search.minimize(stop_if_stalled=True)
    assert len(search.best.nodes) == left
    assert left < 120 or len(search.tried) == delta_debugging._STALLED_BUILDS
