"""What `verify` makes of an engine's outputs."""

from dataclasses import replace

import numpy as np
import pytest

from onnxdoctor.commands import reduce
from onnxdoctor.commands.verify import EngineOptions, prepare
from onnxdoctor.config.options import Options, parse_options
from onnxdoctor.runtime.engines import Bindings
from onnxdoctor.runtime.tensorrt import to_ranges
from tests.debug.backends import Faulty, swap_operator
from tests.runtime.support import chain, random, save

TWO_OUTPUTS = """g (float[4,8] x) => (float[4,8] y, float[4,8] z) {
    h = MatMul(x, w)  [bent] e = Erf(h)  y = Neg(e)  z = Abs(x) }"""
W = {"w": random(8, 8) / 3}


@pytest.fixture
def verify(tmp_path):
    def run(text, backend, builds=1, setup=None, reference=(), **weights):
        path = save(tmp_path / "m.onnx", text, **weights)
        verifier = prepare(path, Options(), setup or EngineOptions(), tmp_path, reference)
        return replace(verifier, backend=backend, builds=builds).run()

    return run


def test_the_one_wrong_output_is_measured_and_located(verify):
    result = verify(TWO_OUTPUTS, Faulty(swap_operator("Erf", "Tanh")), **W)
    y, z = result.outputs
    assert (result.verdict, y.status, z.status) == ("fail", "different", "same")
    assert 0.03 < y.largest_absolute < 0.11 and 0.99 < y.cosine < 1
    assert (result.divergence.status, result.divergence.node) == ("located", "bent")


def test_the_users_tolerance_replaces_ours(verify):
    backend = Faulty(swap_operator("Erf", "Tanh"))
    assert verify(TWO_OUTPUTS, backend, setup=EngineOptions(atol=0.2), **W).verdict == "pass"
    assert verify(TWO_OUTPUTS, backend, setup=EngineOptions(atol=0.01), **W).verdict == "fail"


def test_the_tolerance_follows_the_precision(verify):
    def rounded(outputs, _):
        outputs["y"] = outputs["y"] * np.float32(1.004)

    for precision, verdict in (("fp32", "fail"), ("tf32", "pass"), ("fp16", "pass")):
        setup = EngineOptions(precision=precision)
        assert verify(TWO_OUTPUTS, Faulty(disturb=rounded), setup=setup, **W).verdict == verdict


def test_nan_and_inf_are_counted(verify):
    def overflow(outputs, _):
        outputs["z"][0, :3] = np.nan, np.inf, -np.inf

    z = verify(TWO_OUTPUTS, Faulty(disturb=overflow), **W).outputs[1]
    assert (z.status, z.nans, z.infs, z.expected_infs) == ("different", 1, 2, 0)


def test_the_search_goes_into_the_branch_that_was_taken(verify):
    text = """g (float[4,8] x, bool c) => (float[4,8] y) {
        [choice] y = If(c) <then_branch = a () => (float[4,8] p) { p = Abs(x) },
            else_branch = b () => (float[4,8] q) { n = Neg(x) [bent] e = Erf(n) q = Neg(e) }> }"""
    found = verify(text, Faulty(swap_operator("Erf", "Tanh"))).divergence
    assert found.node == "bent"
    assert "else branch of 'choice'" in found.detail


TOP = """g (float[3,200] x) => (float[3,50] top, int64[3,50] at, float[3,50] picked)
    <int64[1] k = {50}> {
    scores = Round(x)  top, at = TopK(scores, k)  picked = GatherElements<axis=1>(x, at) }"""


def test_reordered_ties_pass_and_a_wrong_order_does_not(verify):
    def other_order(sign):
        def disturb(outputs, _):
            order = np.lexsort((-outputs["at"], sign * outputs["top"]))
            for name in ("at", "picked"):
                outputs[name] = np.take_along_axis(outputs[name], order, 1)

        return Faulty(disturb=disturb)

    tied = verify(TOP, other_order(-1))
    assert [check.status for check in tied.outputs] == ["same", "ties", "ties"]
    assert tied.verdict == "pass"
    text = TOP.replace("Round(x)", "Identity(x)")
    assert verify(text, other_order(1)).outputs[1].status == "different"


def test_indices_that_are_off_by_one_are_wrong_although_every_score_has_a_tie(verify):
    def shifted(outputs, _):
        outputs["at"] = (outputs["at"] + 1) % 200

    assert verify(TOP, Faulty(disturb=shifted)).outputs[1].status == "different"


def racy(outputs, repeat):
    outputs["y"][0, 0] += repeat


@pytest.mark.parametrize(
    ("backend", "behaviour", "wrong_builds", "advice"),
    [
        (Faulty(), "stable", 0, ""),
        (Faulty(swap_operator("Erf", "Tanh")), "always-wrong", 3, "will not help"),
        (Faulty(swap_operator("Erf", "Tanh", {2})), "differs-between-builds", 1, "timing cache"),
        (Faulty(disturb=racy), "differs-between-runs", 3, "race"),
    ],
)
def test_several_builds_tell_the_kinds_of_fault_apart(
    verify, backend, behaviour, wrong_builds, advice
):
    result = verify(TWO_OUTPUTS, backend, builds=3, **W)
    assert (result.stability.behaviour, result.stability.wrong_builds) == (behaviour, wrong_builds)
    assert advice in result.stability.advice
    assert result.stability.outputs == (() if behaviour == "stable" else ("y",))
    assert result.verdict == ("pass" if behaviour == "stable" else "fail")


PLUGIN = """g (float[4] x) => (float[4] y, float[4] z) {
    a = Neg(x)  [mine] p = custom.Magnitude(a)  y = Sqrt(p)  [theirs] z = custom.Magnitude(x) }"""


def with_plugin(node, _):
    if node.domain == "custom":
        node.domain, node.op_type = "", "Abs"


def test_a_race_points_at_the_plugin_upstream_even_with_no_reference(verify):
    def race(outputs, repeat):
        outputs["y"][0] += repeat

    result = verify(PLUGIN, Faulty(with_plugin, race), builds=2)
    assert (result.verdict, result.stability.plugins) == ("fail", ("mine",))


def test_a_plugin_model_is_compared_only_with_saved_outputs(verify, tmp_path):
    unverified = verify(PLUGIN, Faulty(with_plugin))
    assert unverified.verdict == "unverified"
    assert "needs a plugin" in unverified.summary

    np.savez(tmp_path / "in.npz", x=[1, -4, 9, 0])
    given = {
        "setup": EngineOptions(inputs=[tmp_path / "in.npz"]),
        "reference": [tmp_path / "out.npz"],
    }
    np.savez(tmp_path / "out.npz", y=np.float32([1, 2, 3, 0]))
    result = verify(PLUGIN, Faulty(with_plugin), **given)
    assert (result.verdict, result.outputs[1].status) == ("pass", "not-compared")
    np.savez(tmp_path / "out.npz", y=np.float32([1, 2, 3, 4]))
    assert verify(PLUGIN, Faulty(with_plugin), **given).divergence.suspects[0] == "mine"


def test_rounding_noise_is_measured_beside_a_plugin(verify):
    text = """g (float[64] x) => (float[64] y, float[64] z) <float gain = {1000}> {
        a = Mul(x, gain)  y = Sin(a)  z = custom.Magnitude(x) }"""

    def nudge(outputs, _):
        outputs["y"] += np.float32(4e-4)

    result = verify(text, Faulty(with_plugin, nudge))
    assert [check.status for check in result.outputs] == ["rounding", "not-compared"]
    assert "within rounding noise" in result.summary and "correct" not in result.summary


def test_rounding_noise_that_could_hide_anything_is_no_pass(verify):
    text = "g (float[64] x) => (float[64] y) <float k = {1e8}> { a = Mul(x, k)  y = Sin(a) }"
    result = verify(text, Faulty(swap_operator("Sin", "Cos")))
    assert (result.verdict, result.outputs[0].status) == ("unverified", "not-compared")
    assert "inconclusive" in result.summary


def test_an_output_that_is_always_empty_is_not_called_correct(verify):
    result = verify("g (float[8] x) => (int64[1,?] y) { g = Less(x, x)  y = NonZero(g) }", Faulty())
    assert result.verdict == "unverified" and "empty on every feed" in result.summary


def test_an_fp16_overflow_is_wrong_although_onnxruntime_can_overflow_too(verify):
    text = """g (float[64] x) => (float[64] y) <float gain = {1000}> {
        loud = Mul(x, gain)  h = Cast<to=10>(loud)  [squares] s = Mul(h, h)
        wide = Cast<to=1>(s)  y = Sqrt(wide) }"""

    def stored_in_fp16(outputs, _):
        for name, limit in (("wide", 65504), ("y", 65504**0.5)):
            if name in outputs:
                outputs[name][outputs[name] > limit] = np.inf

    found = verify(text, Faulty(disturb=stored_in_fp16)).divergence
    assert found.node == "squares"
    assert "FP16 maximum is 65504" in found.detail


def test_a_wrong_engine_is_reduced_to_its_node_and_a_feed(tmp_path, monkeypatch):
    def with_faulty_engines(*arguments):
        return replace(prepare(*arguments), backend=Faulty(swap_operator("Gemm", "MatMul")))

    monkeypatch.setattr(reduce, "prepare", with_faulty_engines)
    path = save(tmp_path / "m.onnx", chain(60, {52: "Gemm<transB=1>({0}, w)"}), **W)
    result = reduce.reduce_model(path, tmp_path / "small.onnx")
    assert (result.failure, result.nodes) == ("wrong", (("n52", "Gemm"),))
    assert (result.replaced_weights, list(np.load(result.feed))) == (("w",), ["t51"])


@pytest.mark.parametrize("text", [TWO_OUTPUTS, TOP], ids=["rounding", "ties"])
def test_saved_outputs_that_the_model_itself_misses_are_not_taken_for_noise(verify, tmp_path, text):
    name, saved = (
        ("y", random(4, 8)) if text is TWO_OUTPUTS else ("at", np.zeros((3, 50), np.int64))
    )
    np.savez(tmp_path / "in.npz", x=random(4, 8) if text is TWO_OUTPUTS else random(3, 200))
    np.savez(tmp_path / "out.npz", **{name: saved})
    given = {
        "setup": EngineOptions(inputs=[tmp_path / "in.npz"]),
        "reference": [tmp_path / "out.npz"],
    }
    assert verify(text, Faulty(), **given, **W).verdict == "fail"


class Specializing(Bindings):
    """With EAGER, a kernel for one row is kept, and is wrong for more."""

    def build(self, *arguments):
        return replace(Faulty().build(*arguments), sizes=to_ranges(arguments[1]))

    def specializes_kernels(self, engine):
        return True

    def run(self, engine, feeds, repeats=1):
        runs = Faulty().run(engine, feeds, repeats)
        for outputs in runs.outputs[0][1:] if self.eager and len(feeds[0]["x"]) == 1 else ():
            outputs["y"] = -outputs["y"]
        return runs


@pytest.mark.parametrize(("least", "verdict"), [(1, "fail"), (2, "pass")])
def test_specialized_kernels_are_run_from_the_smallest_shape_up(least, verdict, tmp_path):
    path = save(tmp_path / "m.onnx", "g (float[b,8] x) => (float[b,8] y) { [last] y = Cos(x) }")
    options = parse_options(min_shapes=[f"x:{least}x8"], opt_shapes=["x:3x8"], max_shapes=["x:4x8"])
    verifier = prepare(path, options, EngineOptions(), tmp_path)
    verifier.backend = Specializing()
    result = verifier.run()
    assert result.verdict == verdict
    assert any("EAGER" in note for note in verifier.notes) == (verdict == "fail")
    assert verdict == "pass" or result.divergence.node == "last"
