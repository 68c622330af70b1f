import os
import shlex
import subprocess

import onnx
import pytest
from typer.testing import CliRunner

from onnxdoctor.cli import make_app
from onnxdoctor.errors import UsageError
from tests.transforms.harness import parse

GRAPH = 'g (float[N,3,H,W] "in:0", float[1] gain) => (float[N,3,H,W] y) { y = Mul("in:0", gain) }'


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def trtexec(*arguments, graph=GRAPH, name="m.onnx"):
    onnx.save(parse(graph, 11), name)
    result = CliRunner().invoke(make_app(), ["trtexec", name, *arguments], catch_exceptions=False)
    assert result.exit_code == 0
    return result


def test_the_profile_is_completed_and_static_inputs_are_left_out():
    shapes = ["--opt-shape", "in:0:2x3x8x8", "--max-shape", "in:0:4x3x9x9", "--shape", "gain:1"]
    result = trtexec("--target", "8.6", "--shell", "posix", *shapes)
    assert shlex.split(result.stdout) == [
        "trtexec",
        "--onnx=m.onnx",
        "--saveEngine=m.engine",
        "--minShapes='in:0':2x3x8x8",
        "--optShapes='in:0':2x3x8x8",
        "--maxShapes='in:0':4x3x9x9",
    ]
    assert not result.stderr


def test_windows_quoting():
    arguments = ["--target", "10.3", "--shell", "windows", "--shape", "in:0:1x3x8x8"]
    command = trtexec(*arguments, name="my model.onnx").stdout
    assert '"--onnx=my model.onnx"' in command
    assert "\"--optShapes='in:0':1x3x8x8\"" in command


@pytest.mark.skipif(os.name == "nt", reason="needs a POSIX shell")
def test_a_real_shell_passes_a_name_on_as_it_is():
    name = "a $(echo b) `echo c`;d:0"
    graph = f'g (float[N] "{name}") => (float[N] y) {{ y = Relu("{name}") }}'
    command = trtexec("--target", "8.6", graph=graph).stdout
    script = f'trtexec() {{ printf "%s\\n" "$@"; }}; {command}'
    shown = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True).stdout
    assert f"--optShapes='{name}':1" in shown.splitlines()


def test_a_guess_and_a_refusal_are_noted():
    graph = "g (float[N,3,3] x) => (float[N] y) { y = Det(x) }"
    result = trtexec("--target", "8.6", graph=graph)
    assert "--optShapes=x:1x3x3" in result.stdout
    assert "a guess" in result.stderr and "unsupported-operator" in result.stderr


def test_each_target_gets_its_flags():
    graph = "g (float16[2] x) => (float16[2] y) { y = Relu(x) }"
    lines = trtexec("--target", "8.6,11.0", "--plugin", "Mine", graph=graph).stdout.splitlines()
    plain = "trtexec --onnx=m.onnx --saveEngine=m.engine"
    assert lines == ["# 8.6", f"{plain} --fp16", "# 11.0", plain]


def test_an_input_that_decides_a_shape_is_given_its_values():
    graph = "g (float[1] x, int64[2] size) => (float[A,B] y) { y = Expand(x, size) }"
    result = trtexec("--target", "10.3", "--opt-shape", "size:4x6", graph=graph)
    assert "--optShapes=size:4x6" in result.stdout


@pytest.mark.parametrize(
    ("shape", "reason"), [("in:0:1x4x8x8", "does not fit"), ("in:1:1x3x8x8", "Did you mean 'in:0'")]
)
def test_a_wrong_shape_is_refused(shape, reason):
    with pytest.raises(UsageError, match=reason):
        trtexec("--target", "8.6", "--opt-shape", shape)


def test_a_guess_is_a_size_that_the_model_runs_with():
    graph = """g (float[1,L] x) => (float[A,128] y) <int64[2] rows = {-1, 128}>
        { y = Reshape(x, rows) }"""
    assert "--optShapes=x:1x640" in trtexec("--target", "8.6", graph=graph).stdout
