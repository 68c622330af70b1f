"""Timing real engines. No test depends on how long anything takes."""

import numpy as np
import pytest

import onnxdoctor
from onnxdoctor.core.profile import Profile
from onnxdoctor.runtime.engines import Bindings
from tests.runtime.support import random, save

CONV = """g (float[n,16,64,64] x) => (float[n,32,32,32] y) {
    ["/stem/conv/Conv"] a = Conv<pads=[1,1,1,1]>(x, w)  ["/stem/act/Relu"] b = Relu(a)
    ["/pool/MaxPool"] y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(b) }"""
PROFILE = {
    "min_shapes": {"x": (1, 16, 64, 64)},
    "opt_shapes": {"x": (4, 16, 64, 64)},
    "max_shapes": {"x": (8, 16, 64, 64)},
}


@pytest.fixture(autouse=True)
def _briefly(monkeypatch):
    monkeypatch.setattr("onnxdoctor.debug.verify.benchmark._SECONDS", 0.1)


@pytest.fixture
def conv(tmp_path):
    return save(tmp_path / "m.onnx", CONV, w=random(32, 16, 3, 3))


def list_modules(benchmark):
    return {node.source.module for layer in benchmark.layers for node in layer.nodes}


def test_the_optimum_is_timed_and_its_layers_are_traced_to_modules(conv, tmp_path):
    engine = tmp_path / "m.engine"
    built = onnxdoctor.verify(conv, benchmark=True, save_engine=engine, **PROFILE)
    for result in (built, onnxdoctor.verify(conv, benchmark=True, engine=engine)):
        found = result.benchmark
        assert (result.verdict, found.status, found.correct) == ("pass", "measured", True)
        assert found.shapes == {"x": (4, 16, 64, 64)}
        assert 0 < found.median_ms <= found.p99_ms
        assert list_modules(found) == {"stem.conv", "stem.act", "pool"}
        assert "metadata" not in str(found.notes)


def test_an_engine_without_metadata_says_so(conv, tmp_path):
    engine = tmp_path / "m.engine"
    onnxdoctor.verify(conv, save_engine=engine, **PROFILE)
    found = onnxdoctor.verify(conv, benchmark=True, engine=engine).benchmark
    assert found.layers
    assert "holds no metadata" in str(found.notes)


def test_a_wrong_engine_still_fails(conv, tmp_path):
    old, engine = save(tmp_path / "old.onnx", CONV, w=-random(32, 16, 3, 3)), tmp_path / "m.engine"
    onnxdoctor.verify(old, save_engine=engine, **PROFILE)
    result = onnxdoctor.verify(conv, benchmark=True, engine=engine)
    assert (result.verdict, result.benchmark.correct) == ("fail", False)


def test_a_shape_tensor_is_timed_at_its_optimal_values(tmp_path):
    text = "g (float[1,3] x, int64[2] size) => (float[?,3] y) { y = Expand(x, size) }"
    sizes = {"min_shapes": ["size:2x3"], "opt_shapes": ["size:4x3"], "max_shapes": ["size:7x3"]}
    found = onnxdoctor.verify(save(tmp_path / "m.onnx", text), benchmark=True, **sizes).benchmark
    assert (found.status, found.shapes["size"]) == ("measured", (4, 3))


@pytest.mark.parametrize("kind", ["double", "bfloat16", "int64"])
def test_a_feed_travels_in_the_engines_types(kind, tmp_path):
    text = f"g ({kind}[3,5] x, {kind} s) => ({kind}[3,5] y) {{ y = Add(x, s) }}"
    found = onnxdoctor.verify(save(tmp_path / "m.onnx", text), benchmark=True).benchmark
    assert found.status == "measured", found.reason


def test_a_shape_and_an_empty_tensor_among_the_outputs(tmp_path):
    text = """g (float[n,4] x) => (float[n,4] y, int64[2] size, float[0,4] none)
        <int64[1] z = {0}> { y = Neg(x)  size = Shape(x)  none = Slice(x, z, z, z) }"""
    engine, feed = tmp_path / "m.engine", {"x": random(3, 4)}
    Bindings().build(save(tmp_path / "m.onnx", text), Profile(), [feed], engine)
    assert Bindings().measure(engine, feed).status == "measured"


def test_a_failure_is_a_reason_and_the_next_engine_is_timed(conv, tmp_path):
    backend, engine, feed = Bindings(), tmp_path / "m.engine", {"x": random(2, 16, 64, 64)}
    backend.build(conv, Profile(), [feed], engine)
    assert "cannot be deserialized" in backend.measure(conv, feed).reason
    outside = backend.measure(engine, {"x": np.zeros((3, 16, 64, 64), np.float32)})
    assert (outside.status, "fails at inference" in outside.reason) == ("not-run", True)
    timing = backend.measure(engine, feed)
    assert (timing.status, timing.layers) == ("measured", ())
