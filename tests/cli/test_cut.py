"""`fix --outputs` and `--remainder`."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxdoctor
from onnxdoctor.errors import WriteFailed
from onnxdoctor.io import writer
from onnxdoctor.passes.cut import parts
from tests.runner import run
from tests.runtime.support import parse, random, save
from tests.transforms.harness import operators
from tests.transforms.harness import run as run_model

pytestmark = pytest.mark.usefixtures("project")

NET = """g (float[batch,64] x, float[1] gain) => (float[batch,64] y, float[batch,64] aside) {
    [backbone] features = MatMul(x, w)  "head:0,a" = Mish(features)  aside = Neg(features)
    size = Shape(features)  scaled = Mul("head:0,a", gain)  last = MatMul(scaled, v)
    y = Reshape(last, size) }"""
WEIGHTS = {"w": random(64, 64), "v": random(64, 64, seed=1)}
HEAD = "head:0,a"


def fix(*arguments, text=NET):
    save("m.onnx", text, **WEIGHTS)
    ran = run("fix", "m.onnx", "-o", "first.onnx", "--format", "json", *arguments)
    return ran.code, json.loads(ran.out) if ran.out else ran.err


def names(values):
    return [value.name for value in values]


def test_the_part_is_cut_fixed_and_compared():
    code, report = fix("--outputs", HEAD, "--target", "8.6", "--opt-shape", "gain:1")
    assert (code, report["comparison"]["outcome"], report["remainder"]) == (0, "same", None)
    assert report["interface"] == [
        "the input 'gain' was removed",
        "the output 'y' was removed",
        "the output 'aside' was removed",
        f"the output '{HEAD}' was added: FLOAT [batch,64]",
    ]
    first = onnx.load("first.onnx")
    onnx.checker.check_model(first, full_check=True)
    assert "Mish" not in operators(first) and names(first.graph.initializer) == ["w"]


@pytest.mark.parametrize(
    "flags", [[f"{HEAD},aside"], [f"'{HEAD}', 'aside'"], [HEAD, "--outputs", "aside,aside"]]
)
def test_names_are_separated_by_commas_and_can_hold_them(flags):
    assert fix("--no-verify", "--outputs", *flags)[0] == 0
    assert names(onnx.load("first.onnx").graph.output) == [HEAD, "aside"]


BRANCH = """g (float[4] x, bool c) => (float[4] y) { [choice] y = If(c) <
    then_branch = a () => (float[4] p) { inner = Abs(x)  p = Neg(inner) },
    else_branch = b () => (float[4] q) { q = Neg(x) }> }"""
PLUGIN = """g (float[4] x) => (float[4] y) {
    a = Abs(x)  b = custom.Decode(a)  y = Neg(b) }"""


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        (NET, "--outputs featurs", "no tensor 'featurs'. Did you mean 'features'?"),
        (NET, "--outputs backbone", "is a node, not a tensor. It computes 'features'"),
        (NET, "--outputs x", "'x' is an input"),
        (NET, "--outputs w", "'w' is an initializer"),
        (NET, "--outputs ,", "names no tensor"),
        (BRANCH, "--outputs inner", "is inside If 'choice'"),
        (PLUGIN, "--outputs b", "the type of 'b' can't be inferred"),
        (NET, "--remainder rest.onnx", "needs --outputs"),
        (NET, "--outputs y,aside --remainder rest.onnx", "nothing is left"),
        (NET, "--outputs last --remainder ./first.onnx", "overwrite each other"),
        (NET, "--outputs last --remainder first.onnx.data", "overwrite each other"),
        (NET, "--outputs last --remainder m.onnx", "would overwrite the model"),
        (NET, "--outputs last --remainder no/rest.onnx", "folder does not exist"),
    ],
)
def test_mistakes(text, flags, words):
    code, error = fix(*flags.split(), text=text)
    assert code == 2 and words in " ".join(error.split())
    assert [path.name for path in Path().glob("*.onnx*")] == ["m.onnx"]


def test_the_two_parts_compute_the_whole_and_repeat_nothing():
    code, report = fix("--outputs", HEAD, "--remainder", "rest.onnx", "--target", "8.6")
    rest = report["remainder"]
    assert (code, rest["comparison"]["outcome"]) == (0, "same")
    assert rest["inputs"] == [HEAD, "size", "features", "gain"]
    assert "'size' and 'features' became outputs too" in report["changes"][0]["notice"]
    first, second = onnx.load("first.onnx"), onnx.load("rest.onnx")
    onnx.checker.check_model(second, full_check=True)
    assert names(second.graph.initializer) == ["v"]
    feed = {"x": random(3, 64), "gain": np.float32([2])}
    [middle] = run_model(first, [{"x": feed["x"]}])
    between = dict(zip(names(first.graph.output), middle, strict=True))
    [actual] = run_model(second, [between | {"gain": feed["gain"]}])
    [expected] = run_model(onnx.load("m.onnx"), [feed])
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)


def test_the_remainder_gets_the_inputs_settings_and_static_shapes_need_not_cross():
    flags = f"--outputs {HEAD},aside --remainder rest.onnx --shape x:2x64 --value gain=3"
    code, report = fix(*flags.split())
    rest = report["remainder"]
    assert (code, rest["inputs"], rest["outputs"]) == (0, [HEAD], ["y"])
    assert rest["comparison"]["outcome"] == "same"


def test_the_remainder_takes_the_types_that_the_fixed_part_gives():
    text = """g (float[4,64] x) => (float[4,1] y) {
        at = ArgMax<axis=1>(x)  y = GatherElements<axis=1>(x, at) }"""
    code, report = fix("--outputs", "at", "--remainder", "rest.onnx", "--int32", text=text)
    assert (code, report["remainder"]["comparison"]["outcome"]) == (0, "same")
    given, taken = onnx.load("first.onnx").graph.output[0], onnx.load("rest.onnx").graph.input[0]
    assert given.type == taken.type and given.type.tensor_type.elem_type == onnx.TensorProto.INT32


def test_a_wrong_remainder_fails_in_every_report(monkeypatch):
    def make_wrong(*arguments, make=parts.make_remainder):
        part = make(*arguments)
        next(node for node in part.graph.node if node.op_type == "Mul").op_type = "Add"
        return part

    monkeypatch.setattr(parts, "make_remainder", make_wrong)
    flags = "--outputs", HEAD, "--remainder", "rest.onnx"
    code, report = fix(*flags)
    assert (code, report["remainder"]["comparison"]["outcome"]) == (1, "different")
    for form in ("text", "html"):
        out = run("fix", "m.onnx", "-o", "first.onnx", *flags, "--format", form).out
        assert "end to end, different outputs" in out and "rest.onnx, which computes" in out


def test_a_tail_that_nothing_runs():
    code, report = fix("--outputs", "a", "--remainder", "rest.onnx", text=PLUGIN)
    assert (code, report["comparison"]["outcome"]) == (0, "same")
    assert "needs a plugin" in report["remainder"]["comparison"]["reason"]
    assert "custom" not in {entry.domain for entry in onnx.load("first.onnx").opset_import}


def test_a_type_that_only_a_run_shows():
    text = "g (float[4] x) => (float[4] y) { a = com.microsoft.Inverse(w)  y = Neg(x) }"
    fix("--outputs", "a", "--no-verify", text=text)
    declared = onnx.load("first.onnx").graph.output[0].type.tensor_type
    assert (declared.elem_type, len(declared.shape.dim)) == (onnx.TensorProto.FLOAT, 2)


def test_a_tensor_of_a_local_function():
    text = """g (float[4] x) => (float[4] y) { [block] y = custom.Block(x) }
        <domain: "custom", opset_import: ["": 18]> Block (a) => (c) { b = Abs(a)  c = Sqrt(b) }"""
    _, error = fix("--outputs", "block/c", text=text)
    name = error.split("'")[-2]  # the suggestion
    code, report = fix("--outputs", name, "--remainder", "rest.onnx", text=text)
    assert (code, report["remainder"]["comparison"]["outcome"]) == (0, "same")


def save_external():
    onnx.save(parse(NET, **WEIGHTS), "m.onnx", save_as_external_data=True, location="m.bin")


def test_external_data_in_place():
    save_external()
    result = onnxdoctor.fix("m.onnx", "m.onnx", outputs=[HEAD], remainder="rest.onnx")
    assert result.succeeded and result.remainder.comparison.outcome == "same"
    Path("m.bin").unlink()
    for path, name in (("m.onnx", "w"), ("rest.onnx", "v")):
        [weight] = onnx.load(path).graph.initializer
        np.testing.assert_array_equal(onnx.numpy_helper.to_array(weight), WEIGHTS[name])


@pytest.mark.parametrize("failing", ["first.onnx", "rest.onnx"])
@pytest.mark.parametrize("external", [False, True])
def test_neither_part_is_written_if_one_fails(monkeypatch, failing, external):
    def read_back(model, drafts, real=writer._read_back):
        if model.destination.name == failing:
            raise OSError(28, "No space left on device")
        real(model, drafts)

    save_external() if external else save("m.onnx", NET, **WEIGHTS)
    before = set(Path().iterdir())
    monkeypatch.setattr(writer, "_read_back", read_back)
    with pytest.raises(WriteFailed, match=failing):
        onnxdoctor.fix("m.onnx", "first.onnx", outputs=HEAD, remainder="rest.onnx", verify=False)
    assert set(Path().iterdir()) == before
