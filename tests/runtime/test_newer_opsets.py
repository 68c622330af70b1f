"""A model of ONNX's newest opset is compared, whether or not onnxruntime has that opset."""

import numpy as np
import onnx
import pytest

import onnxdoctor
from onnxdoctor.io import read
from onnxdoctor.runtime.compare.comparator import Comparator
from onnxdoctor.runtime.newer_opsets import list_changed
from onnxdoctor.runtime.ort import Session
from tests.runtime.support import parse, random, save

NEWEST = onnx.defs.onnx_opset_version()
pytestmark = pytest.mark.skipif(NEWEST < 29, reason="these need the operators of opset 29")
HEAD = "g (float[n,4] x) => (float[n,4] y) <float one = {1}>"


@pytest.fixture
def compare(tmp_path):
    def run(old, new, opset=21, head=HEAD):
        with Comparator(save(tmp_path / "a.onnx", f"{head} {{ {old} }}", 29)) as comparator:
            return comparator.compare(save(tmp_path / "b.onnx", f"{head} {{ {new} }}", opset))

    return run


@pytest.mark.parametrize(
    ("old", "right", "wrong", "method"),
    [
        ("y = Mish(x)", "s = Softplus(x) t = Tanh(s) y = Mul(x, t)", "y = Relu(x)", "stamped"),
        ("y = Expm1(x)", "e = Exp(x) y = Sub(e, one)", "y = Exp(x)", "reference runtime ran Expm1"),
        ("y = Dropout(x)", "y = Identity(x)", "y = Abs(x)", "runtime"),
    ],
)
def test_a_right_fix_passes_and_a_wrong_one_is_caught(compare, old, right, wrong, method):
    result = compare(old, right)
    assert result.outcome == "same"
    assert method in result.method or not result.method  # Or onnxruntime has caught up.
    assert compare(old, wrong).outcome == "different"


def test_an_operator_whose_meaning_changed_is_not_restamped(compare):
    """Lowering that only changed the number would agree with a restamped original."""
    body = "n = Constant<value_int=4>() w = HammingWindow(n) y = Mul(x, w)"
    assert compare(body, body, opset=29).outcome == "same"
    assert compare(body, body, opset=21).outcome == "different"


def test_more_types_are_no_change():
    nodes = [onnx.helper.make_node(op, [], []) for op in ("Einsum", "Gemm", "Log1p", "Blur")]
    assert list_changed(nodes, {"": 29}, {"": 27}) == ["Gemm", "Log1p"]


def test_outputs_beside_a_plugin_or_a_random_operator_are_compared(compare):
    head = "g (float[4] x) => (float[4] y, float[4] z)"
    for other in ("custom.Blur(x)", "RandomNormalLike<seed=1.0>(x)"):
        body = f"y = {{}}(x) z = {other}"
        assert compare(body.format("Expm1"), body.format("Expm1"), 29, head).outcome == "partial"
        assert compare(body.format("Expm1"), body.format("Exp"), 29, head).outcome == "different"


@pytest.mark.parametrize("opset", [22, 29])
def test_rounding_noise_is_measured_without_random_operators(tmp_path, opset):
    text = "g (float[64] x) => (float[64] y) <float k = {{{}}}> {{ a = Mul(x, k) y = Sin(a) }}"
    old, near, far = (
        save(tmp_path / f"{k}.onnx", text.format(k), opset) for k in (1000.0, 1000.001, 1001.0)
    )
    comparator = Comparator(old)
    assert [comparator.compare(new).outcome for new in (near, far)] == ["rounding", "different"]


CONTROL_FLOW = """g (float[3,4] x, int64 n)
    => (float[3,4] last, float[?,3,4] all, float[4,3] scanned) {
    last, all = Loop(n, , x) <body = b (int64 i, bool c, float[3,4] s)
        => (bool d, float[3,4] t, float[3,4] u) {
        d = Identity(c)  t = Gemm(s, w)  zero = Constant<value_int=0>()  first = Equal(i, zero)
        u = If(first) <then_branch = p () => (float[3,4] v) { v = Add(t, x) },
                       else_branch = q () => (float[3,4] z) { z = Neg(t) }> }>
    row = ReduceSum<keepdims=0>(x)
    total, scanned = Scan(row, x) <num_scan_inputs=1, scan_input_axes=[1],
        scan_input_directions=[1], scan_output_directions=[1],
        body = e (float a, float[3] column) => (float next, float[3] out) {
            out = Add(column, a)  next = ReduceMax<keepdims=0>(out) }> }"""


@pytest.mark.parametrize("count", [0, 1, 3])
def test_control_flow_around_a_newer_operator_runs_as_in_onnxruntime(count):
    feed, results = {"x": random(3, 4), "n": np.array(count)}, []
    for opset in (21, 29):
        with Session(read(parse(CONTROL_FLOW, opset, w=random(4, 4)))) as session:
            results.append(session.run(feed))
    for name, value in results[0].items():
        np.testing.assert_allclose(results[1][name], value, rtol=1e-4, atol=1e-5, strict=True)


def test_the_flags_of_fix_on_a_model_with_all_defaults():
    text = """g (float[1,4] x) => (float[1,4] y) <float k = {1e5}> {
        h = Gemm(x, w)  r = Relu(h)  [loud] m = Mul(r, k)  y = Div(m, k) }"""
    model = onnx.helper.make_model(parse(text, w=random(4, 4)).graph)
    batched = onnxdoctor.fix(model, target="rtx", dynamic_batch=True)
    assert (batched.comparison.outcome, batched.comparison.feeds[-1]["x"]) == ("same", (3, 4))
    half = onnxdoctor.fix(model, target="rtx", fp16=True, verify=False)
    [change] = [change for change in half.changes if change.cause == "--fp16"]
    assert "loud" in change.places and "outputs move by" in change.loss


def test_a_slow_reference_runtime_is_stopped(tmp_path, monkeypatch):
    text = """g (float[2] x) => (float[2] y) {
        y = Loop(, , x) <body = b (int64 i, bool c, float[2] s) => (bool d, float[2] t) {
            d = Identity(c)  t = Log1p(s) }> }"""
    monkeypatch.setattr("onnxdoctor.runtime.ort._BY_NODE_TIMEOUT", 0.2)
    path = save(tmp_path / "m.onnx", text, 29)
    result = Comparator(path, feeds=[{"x": np.ones(2, np.float32)}]).compare(path)
    assert result.outcome == "not-compared" and "did not finish" in result.reason
