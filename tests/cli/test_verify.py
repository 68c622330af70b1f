"""`verify` and `reduce` from the command line."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from onnxdoctor.cli import make_app
from onnxdoctor.errors import OnnxDoctorError
from onnxdoctor.runtime.engines import find_gpu
from tests.runtime.support import chain, needs_rtx, random, save

PLAIN = "g (float[n,4] x) => (float[n,4] y) { a = Neg(x) [last] y = Abs(a) }"


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("m.onnx", PLAIN)


def run(line):
    return CliRunner().invoke(make_app(), shlex.split(line), catch_exceptions=False)


@needs_rtx
def test_without_a_gpu_it_builds_and_says_that_it_did_not_run():
    if find_gpu():
        pytest.skip("this machine has a GPU")
    result = run("verify m.onnx --min-shape x:1x4 --max-shape x:6x4 --save-engine m.engine")
    assert result.exit_code == 0
    assert "built for x:1x4..6x4" in result.stdout
    assert "unverified: built, not run: no GPU" in result.stdout
    assert Path("m.engine").stat().st_size > 0


@needs_rtx
def test_a_rejected_model_fails_and_names_the_node():
    save("bad.onnx", PLAIN.replace("Abs", "custom.Odd"))
    result = run("verify bad.onnx --format json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["verdict"]) == (1, "fail")
    assert report["build"]["errors"][0]["node"] == "last"


def test_two_models_that_differ_in_one_node_need_no_gpu():
    save("old.onnx", chain(40, {}), w=random(8, 8) / 3)
    save("new.onnx", chain(40, {33: "Cos({0})"}), w=random(8, 8) / 3)
    result = run("verify new.onnx --reference old.onnx")
    assert result.exit_code == 1
    assert "first wrong node: n33 (Cos)" in result.stdout


def test_saved_outputs_are_compared_with_no_gpu():
    x = random(3, 4)
    np.savez("in.npz", x=x)
    np.savez("right.npz", y=np.abs(x))
    np.savez("wrong.npz", y=x)
    right = run("verify m.onnx --inputs in.npz --reference right.npz --format json")
    assert "1 output correct on 1 feed" in right.stdout
    wrong = run("verify m.onnx --inputs in.npz --reference wrong.npz --format json")
    assert (wrong.exit_code, "output 'y' differs" in wrong.stdout) == (1, True)


def test_a_reference_that_fails_on_the_feed_is_named_and_fails_nothing():
    save("old.onnx", "g (float[n,4] x) => (float[n,4] y) <int64[2] to = {1, 4}> {y=Reshape(x, to)}")
    np.savez("in.npz", x=random(3, 4))
    report = json.loads(
        run("verify m.onnx --inputs in.npz --reference old.onnx --format json").stdout
    )
    assert report["verdict"] != "fail"
    assert any("two models were not compared" in note for note in report["notes"])


def test_the_value_that_an_input_was_fixed_to_is_worked_out():
    body = "<int64 high = {16000}> { h = Equal(sr, high) n = Neg(x) y = Where(h, x, n) }"
    save("old.onnx", f"g (float[n,4] x, int64 sr) => (float[n,4] y) {body}")
    save("new.onnx", "g (float[2,4] x) => (float[2,4] y) { y = Neg(x) }")
    report = json.loads(run("verify new.onnx --reference old.onnx --format json").stdout)
    assert report["onnxruntime"]["status"] == "same"
    assert "'sr', and matches the reference where that is 8000" in report["notes"][0]
    assert run("verify new.onnx --reference old.onnx --value sr=16000").exit_code == 1


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--opt-shape xx:1x4", "Did you mean 'x'"),
        ("--opt-shape x:1x5", "does not fit"),
        ("--min-shape x:3x4 --max-shape x:2x4", "min <= opt <= max"),
        ("--max-shape x:2x4 --inputs in.npz", "outside the profile"),
        ("--inputs misspelt.npz", "Did you mean 'x'"),
        ("--reference in.npz", "Give the inputs"),
        ("--reference in.npz --inputs in.npz", "'x' is not an output"),
        ("--reference m.onnx --reference m.onnx", "one model"),
        ("--engine none.engine", "not a file"),
        ("--engine m.onnx --builds 2", "builds nothing"),
        ("--save-engine m.onnx", "overwrite"),
        ("--save-engine no/such/m.engine", "folder does not exist"),
        ("--plugin ./libnone.so", "libnone.so"),
        ("--trtexec ./none", "not a program"),
    ],
)
def test_wrong_usage_is_one_line(flags, words):
    np.savez("in.npz", x=random(3, 4))
    np.savez("misspelt.npz", xx=random(3, 4))
    with pytest.raises(OnnxDoctorError, match=words):
        run(f"verify m.onnx {flags}")


@needs_rtx
def test_reduce_prints_a_command_that_shows_the_failure():
    save("bad.onnx", PLAIN.replace("Abs", "custom.Odd"))
    result = run("reduce bad.onnx -o small.onnx")
    assert (result.exit_code, "from 2 to 1 node" in result.stdout) == (0, True)
    assert run(result.stdout.split("to reproduce: onnxdoctor ")[1]).exit_code == 1
    assert run("reduce m.onnx -o none.onnx").exit_code == 1
