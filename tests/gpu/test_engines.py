"""Running engines: types, profiles, and what is not a fault."""

import numpy as np
import pytest

from onnxdoctor.commands.fix import fix_model
from onnxdoctor.commands.verify import EngineOptions, verify_model
from onnxdoctor.config.options import Options, parse_options
from onnxdoctor.runtime.tensorrt import find_installed
from tests.runtime.support import random, save

DYNAMIC = "g (float[batch,8] x) => (float[batch,8] y) { h = MatMul(x, w) y = Relu(h) }"
RANGE = parse_options(min_shapes=["x:1x8"], opt_shapes=["x:4x8"], max_shapes=["x:9x8"])


def test_a_saved_engine_is_run_at_each_bound_of_its_own_profile(tmp_path):
    path, engine = save(tmp_path / "m.onnx", DYNAMIC, w=random(8, 8)), tmp_path / "m.engine"
    assert verify_model(path, RANGE, save_engine=engine).verdict == "pass"
    result = verify_model(path, engine=engine)
    assert (result.verdict, result.build) == ("pass", None)
    assert {feed["x"] for feed in result.feeds} == {(1, 8), (4, 8), (9, 8)}


def test_the_engine_of_other_weights_fails_and_no_node_is_named(tmp_path):
    stale, engine = save(tmp_path / "old.onnx", DYNAMIC, w=random(8, 8)), tmp_path / "m.engine"
    verify_model(stale, RANGE, save_engine=engine)
    result = verify_model(save(tmp_path / "m.onnx", DYNAMIC, w=random(8, 8, seed=1)), engine=engine)
    assert (result.verdict, result.divergence.status) == ("fail", "not-reproduced")


def test_a_file_that_is_no_engine_is_not_run(tmp_path):
    path = save(tmp_path / "m.onnx", DYNAMIC, w=random(8, 8))
    result = verify_model(path, engine=path)
    assert result.verdict == "not-run"
    assert "cannot be deserialized" in result.summary


def test_a_shape_tensor_input_takes_each_value_of_the_profile(tmp_path):
    text = "g (float[1,3] x, int64[2] size) => (float[?,3] y) { y = Expand(x, size) }"
    profile = parse_options(
        min_shapes=["size:2x3"], opt_shapes=["size:4x3"], max_shapes=["size:7x3"]
    )
    engine, path = tmp_path / "m.engine", save(tmp_path / "m.onnx", text)
    assert verify_model(path, profile, save_engine=engine).verdict == "pass"
    assert verify_model(path, engine=engine).verdict == "pass"


def test_a_double_input_is_cast_and_the_user_is_told(tmp_path):
    result = verify_model(
        save(tmp_path / "m.onnx", "g (double[5] x) => (double[5] y) {y = Neg(x)}")
    )
    assert result.verdict == "pass"
    assert "takes 'x' as float32, not float64" in result.notes[0]


@pytest.mark.parametrize("kind", ["float16", "bfloat16", "int32", "int64"])
def test_types_travel_both_ways(kind, tmp_path):
    text = f"g ({kind}[3,5] x, {kind} s) => ({kind}[3,5] y, bool[3,5] z) {{"
    text += "y = Add(x, s) z = Greater(x, s) }"
    assert verify_model(save(tmp_path / "m.onnx", text)).verdict == "pass"


def test_a_quantized_model_builds_and_runs(tmp_path):
    text = """g (float[3,5] x) => (float[3,5] y) <float s = {0.125}, int8 z = {0}> {
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  y = Tanh(d) }"""
    assert verify_model(save(tmp_path / "m.onnx", text)).verdict == "pass"


def test_an_empty_output_and_an_unused_input(tmp_path):
    text = """g (float[4] x, float[2] unused) => (float[0] none, float[4] y) <int64[1] z = {0}> {
        none = Slice(x, z, z)  y = Abs(x) }"""
    assert verify_model(save(tmp_path / "m.onnx", text)).verdict == "pass"


def test_tied_scores_in_any_order_pass(tmp_path):
    text = """g (float[4,2000] x) => (float[4,900] top, int64[4,900] at) <int64[1] k = {900}> {
        whole = Round(x)  top, at = TopK(whole, k) }"""
    result = verify_model(save(tmp_path / "m.onnx", text))
    print([(check.name, check.status) for check in result.outputs])
    assert result.verdict == "pass"


def test_saved_outputs_are_the_reference(tmp_path):
    weights, x = random(8, 8), random(3, 8, seed=1)
    path = save(tmp_path / "m.onnx", DYNAMIC, w=weights)
    np.savez(tmp_path / "in.npz", x=x)
    np.savez(tmp_path / "right.npz", y=np.maximum(x @ weights, 0))
    np.savez(tmp_path / "wrong.npz", y=x @ weights)
    setup = EngineOptions(inputs=[tmp_path / "in.npz"])
    assert verify_model(path, setup=setup, reference=[tmp_path / "right.npz"]).verdict == "pass"
    assert verify_model(path, setup=setup, reference=[tmp_path / "wrong.npz"]).verdict == "fail"


@pytest.mark.parametrize(("upper", "behaviour"), [("<upper=1>", "stable"), ("", "always-wrong")])
def test_several_builds(upper, behaviour, tmp_path):
    text = f"g (float[4,4] x) => (float[4,4] y) {{ y = Trilu{upper}(x) }}"
    assert verify_model(save(tmp_path / "m.onnx", text), builds=2).stability.behaviour == behaviour


def test_an_lstm_in_each_branch_is_wrong_until_fixed(tmp_path):
    if find_installed().release != "rtx-1.4":
        pytest.skip("the fault was seen on TensorRT-RTX 1.4")
    branch = """{0} () => (float[1,1,n,8] y{0}) {{
        t{0} = Tanh(x)  s{0} = Sin(x)
        y{0} = LSTM<hidden_size=8>(t{0}, w{0}, r{0}, "", "", s{0}) }}"""
    text = f"""g (float[1,n,8] x, bool c) => (float[1,1,n,8] y) {{
        [choice] y = If(c) <then_branch = {branch.format("a")},
            else_branch = {branch.format("b")}> }}"""
    weights = {
        name: random(1, 32, 8, seed=i) / 3 for i, name in enumerate(["wa", "ra", "wb", "rb"])
    }
    path, fixed = save(tmp_path / "m.onnx", text, **weights), tmp_path / "fixed.onnx"
    found = verify_model(path).divergence
    assert found.node == "choice"
    assert "its else branch computes correctly" in found.detail
    fix_model(path, fixed, Options())
    assert verify_model(fixed, reference=[path]).verdict == "pass"
