"""What `verify --builds` concludes about plugins that onnxruntime has no kernel for.

onnxruntime stands in for the engine, with each fault written as ONNX operators. That real faults
show under these conditions is tested in tests/gpu/test_plugins.py.
"""

import itertools
from dataclasses import replace

import ml_dtypes
import numpy as np
import onnx
import pytest

from onnxdoctor.commands.verify import EngineOptions, prepare
from onnxdoctor.config.options import Options
from onnxdoctor.debug.verify.tensor_formats import list_corrections
from onnxdoctor.io import read
from onnxdoctor.runtime.conditions import ONES
from onnxdoctor.runtime.engines import Runs
from onnxdoctor.runtime.ort import Session
from tests.debug.backends import Faulty, swap_operator
from tests.runtime.support import random, save

MODEL = """g (float[4,2,3] x) => (float[4,2,3] y, float[4,2,3] z, float[4,2,3] other) {
    [before] a = Sin(x)  [first] b = custom.Good(a)  z = Neg(b)  c = Cos(b)
    [second] d = custom.Suspect(c)  [after] e = Erf(d)  y = Add(e, x)  other = Tanh(x) }"""
RIGHT = "y = Softsign(x)"
HALF_WRITTEN = """v = Softsign(x)  m = Constant<value = bool[3] {1, 1, 0}>()
    y = Where(m, v, stale)"""
CHANNELS_LAST = """v = Softsign(x)  s = Constant<value = int64[3] {2, 3, 4}>()
    r = Reshape(v, s)  y = Transpose<perm = [2, 0, 1]>(r)"""


class WithPlugins(Faulty):
    """`body` computes custom.Suspect, and `when_late` does on a stream that starts late.

    They can read `stale`, what the memory held, and `calls`, the number of runs so far.
    """

    def __init__(self, body=RIGHT, when_late=None, reuses_memory=False, **faults):
        super().__init__(**faults)
        self.reuses_memory = reuses_memory  # Until 'd' is marked, it lies over an earlier tensor.
        self.body, self.when_late, self.calls = body, when_late or body, itertools.count()

    def run(self, engine, feeds, repeats=1):
        return self.run_under(engine, feeds, [None] * repeats)

    def run_under(self, engine, feeds, conditions):
        outputs = [[self._run_once(engine, feed, each) for feed in feeds] for each in conditions]
        return Runs("ran", outputs=outputs)

    def _run_once(self, engine, feed, conditions):
        model, call = onnx.load(engine, format="protobuf"), next(self.calls)
        stale = "nan" if conditions and conditions.fill == ONES else "0.0"
        if self.reuses_memory and "d" not in [value.name for value in model.graph.output]:
            stale = "0.25"
        body = self.when_late if conditions and not conditions.synchronous else self.body
        body = f"""stale = Constant<value = float {{{stale}}}>()
            calls = Constant<value = float {{{call}}}>()  {body}"""
        for name, nodes in (("Good", "y = Abs(x)"), ("Suspect", body)):
            text = f'<domain: "custom", opset_import: ["": 18]> {name} (x) => (y) {{ {nodes} }}'
            model.functions.append(onnx.parser.parse_function(text))
        with Session(read(model)) as session:
            result = session.run(feed)
        if self.disturb:
            self.disturb(result, call)
        return result


@pytest.fixture
def verify(tmp_path):
    def run(backend, text=MODEL, saved=True):
        path, feed = save(tmp_path / "m.onnx", text), {"x": random(4, 2, 3)}
        np.savez(tmp_path / "in.npz", **feed)
        np.savez(tmp_path / "out.npz", **WithPlugins().run(path, [feed]).outputs[0][0])
        setup = EngineOptions(inputs=[tmp_path / "in.npz"])
        reference = [tmp_path / "out.npz"] if saved else []
        verifier = prepare(path, Options(), setup, tmp_path, reference)
        return replace(verifier, backend=backend, builds=2).run()

    return run


def test_right_plugins_pass_with_no_extra_build(verify):
    backend = WithPlugins()
    result = verify(backend)
    assert (result.verdict, result.stability.fault, backend.builds) == ("pass", None, 2)


@pytest.mark.parametrize("saved", [True, False], ids=["saved outputs", "no reference"])
@pytest.mark.parametrize(
    ("bodies", "fault", "says"),
    [
        ((RIGHT, "s = Shape(x)  y = Expand(stale, s)"), "wrong-stream", "stream is busy"),
        ((HALF_WRITTEN,), "unwritten-output", "8 of the 24 values of 'd'"),
        (("v = Softsign(x)  y = Add(v, stale)",), "uninitialized-memory", "values of 'd' depend"),
        (("v = Softsign(x)  w = Sin(calls)  y = Add(v, w)",), "race", "state that it keeps"),
    ],
    ids=["stream", "unwritten", "uninitialized", "race"],
)
def test_faults_that_need_no_reference(verify, bodies, fault, says, saved):
    result = verify(WithPlugins(*bodies), saved=saved)
    found = result.stability
    assert (result.verdict, found.outputs) == ("fail", ("y",))
    assert (found.plugins, found.fault) == (("second",), fault)
    assert says in found.advice and "the plugin 'second'" in result.summary


def test_with_no_reference_the_plugins_are_tested_even_if_every_run_agrees(verify):
    result = verify(WithPlugins(HALF_WRITTEN, reuses_memory=True), saved=False)
    found = result.stability
    assert (result.verdict, found.outputs, found.fault) == ("fail", ("y",), "unwritten-output")
    right = verify(WithPlugins(), saved=False)
    assert (right.stability.behaviour, right.stability.advice) == ("stable", "")


def test_a_plugin_that_passes_on_what_another_got_wrong_is_not_named(verify):
    text = """g (float[4,2,3] x) => (float[4,2,3] y) {
        [first] a = custom.Suspect(x)  [second] y = custom.Good(a) }"""
    assert verify(WithPlugins(HALF_WRITTEN), text).stability.plugins == ("first",)


def test_a_format_is_recognized_through_the_nodes_that_follow(verify):
    found = verify(WithPlugins(CHANNELS_LAST)).stability
    assert (found.plugins, found.fault) == (("second",), "wrong-format")
    assert "written in linear order and read as HWC" in found.advice


def test_a_wrong_formula_leaves_every_plugin_upstream_in_doubt(verify):
    result = verify(WithPlugins("y = Tanh(x)"))
    assert (result.stability.plugins, result.stability.fault) == (("first", "second"), "unknown")
    assert "'first' or 'second'" in result.summary and "not known" in result.stability.advice


@pytest.mark.parametrize("operator", ["Sin", "Erf"], ids=["before", "after"])
def test_a_wrong_node_that_is_no_plugin_clears_the_plugins(verify, operator):
    result = verify(WithPlugins(miscompile=swap_operator(operator, "Atan")))
    assert (result.verdict, result.stability.plugins, result.stability.fault) == ("fail", (), None)
    assert "No plugin is the cause" in result.stability.advice and "plugin" not in result.summary


def test_a_wrong_node_between_plugins_is_not_blamed_on_them(verify):
    result = verify(WithPlugins(miscompile=swap_operator("Cos", "Atan")))
    assert (result.verdict, result.stability.fault) == ("fail", None)


def test_a_race_after_the_plugins_clears_them(verify):
    def race(outputs, call):
        outputs["y"][0] += call

    found = verify(WithPlugins(disturb=race)).stability
    assert (found.behaviour, found.plugins, found.fault) == ("differs-between-runs", (), None)


def test_unwritten_values_that_nothing_reads_are_no_fault(verify):
    text = """g (float[4,2,3] x) => (float[4,2,2] y) <int64[2] at = {0, 1}> {
        a = custom.Suspect(x)  b = Gather<axis = 2>(a, at)  y = Erf(b) }"""
    assert verify(WithPlugins(HALF_WRITTEN), text).verdict == "pass"
    found = verify(WithPlugins(HALF_WRITTEN, miscompile=swap_operator("Erf", "Atan")), text)
    assert (found.verdict, found.stability.plugins) == ("fail", ())


VALUES = np.arange(48, dtype=np.float32).reshape(2, 4, 2, 3)


def read_as_chw2(memory):
    """Element [n, c, h, w] lies at [n][c / 2][h][w][c % 2]."""
    n, c, h, w = np.indices(VALUES.shape)
    return memory.reshape(2, 2, 2, 3, 2)[n, c // 2, h, w, c % 2]


def read_as_float(narrow):
    return np.frombuffer(narrow.tobytes().ljust(VALUES.nbytes), np.float32).reshape(VALUES.shape)


@pytest.mark.parametrize(
    ("read_values", "how"),
    [
        (read_as_chw2(VALUES), "written in linear order and read as CHW2"),
        (VALUES.transpose(0, 2, 3, 1).reshape(VALUES.shape), "written as HWC (channels last) and"),
        (VALUES.swapaxes(2, 3).reshape(VALUES.shape), "written as column-major and"),
        (read_as_float(VALUES.astype(np.float16)), "written as FLOAT16 and read as FLOAT"),
        (read_as_float(VALUES.astype(ml_dtypes.bfloat16)), "written as BFLOAT16 and read as FLOAT"),
        (VALUES.astype(np.int32).view(np.float32), "written as INT32 and read as FLOAT"),
    ],
)
def test_a_mix_up_of_formats_is_undone(read_values, how):
    corrections = list_corrections(read_values)
    assert next(text for text, meant in corrections if (meant == VALUES).all()).startswith(how)


@pytest.mark.parametrize("array", [np.array(1.5, np.float32), np.zeros((2, 0, 3), np.int32)])
def test_corrections_keep_the_shape_of_a_scalar_and_of_an_empty_tensor(array):
    assert {meant.shape for _, meant in list_corrections(array)} == {array.shape}
