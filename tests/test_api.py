import inspect
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import onnxdoctor
from onnxdoctor.passes.pipeline import PASSES
from tests.runner import CUSTOM, GOOD, MISH, model, save

pytestmark = pytest.mark.usefixtures("project")

RULE = '''
from onnxdoctor import Problem, Rule, Severity

class NoRelu(Rule):
    """Our accelerator has no Relu."""

    name = "acme-no-relu"
    operators = ("Relu",)
    cure = "Use Clip."

    def check_node(self, node, context):
        yield Problem(node, "it is a Relu")
'''


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


def test_every_public_name_exists_and_importing_is_cheap():
    assert all(getattr(onnxdoctor, name) for name in onnxdoctor.__all__)
    assert not hasattr(onnxdoctor, "chek")
    code = "import sys, onnxdoctor; print({'onnx', 'numpy', 'typer'} & set(sys.modules))"
    assert python("-c", code).stdout.strip() == "set()"


def test_a_proto_goes_in_and_comes_out_quietly_and_the_argument_is_unchanged(capfd):
    proto = model(MISH)
    before = proto.SerializeToString()
    found = onnxdoctor.check(proto, target="8.6", shapes={"x": np.array([2, 3])})
    assert (found.verdict, found.findings[0].node, found.findings[0].fixable) == (
        "fail",
        "mish",
        True,
    )
    fixed = onnxdoctor.fix(proto, target=["8.6", "10.3"], shapes={"x": (2, 3)})
    assert (fixed.succeeded, fixed.comparison.status) == (True, "same")
    assert "Mish" not in [node.op_type for node in fixed.model.graph.node]
    verified = onnxdoctor.verify(fixed.model, reference=proto, shapes={"x": "2x3"})
    assert verified.onnxruntime.status == "same"
    assert verified.verdict != "fail"
    log = "[E] getPluginCreator could not find plugin: Mish version: 1"
    assert onnxdoctor.explain(log, proto, target="8.6").errors[0].node == "mish"
    assert proto.SerializeToString() == before
    assert capfd.readouterr() == ("", "")
    assert not list(Path().iterdir())


def test_paths():
    source = save("m.onnx", MISH)
    result = onnxdoctor.fix(source, Path("out.onnx"), target="8.6", verify=False)
    assert (result.model, result.comparison.status) == (None, "not-run")
    assert onnxdoctor.check("out.onnx", target="8.6").verdict == "pass"
    assert onnxdoctor.check("absent.onnx").verdict == "unreadable"
    assert onnxdoctor.check(model(CUSTOM), target="10.3", plugins="Blur").verdict == "pass"
    Path("build.log").write_text("Killed", encoding="utf-16")
    assert onnxdoctor.explain(Path("build.log")).errors[0].cause == "killed"


def test_a_relative_path_follows_the_current_folder(monkeypatch):
    statuses = []
    for name, graph in (("first", GOOD), ("second", CUSTOM)):
        monkeypatch.chdir(save(f"{name}/m.onnx", graph).parent)
        statuses.append(onnxdoctor.check("m.onnx", build=True).build.status)
    if statuses[0] == "not-run":
        pytest.skip("needs a TensorRT that builds here")
    assert statuses == ["built", "refused"]


def test_fix_takes_every_flag_of_the_command():
    assert set(PASSES) <= set(inspect.signature(onnxdoctor.fix).parameters)
    fixed = onnxdoctor.fix(model(GOOD), fp16=True, dynamic_batch=True, opset=13, verify=False)
    assert {"--fp16", "--dynamic-batch", "--opset"} <= {change.cause for change in fixed.changes}


def test_mistakes():
    with pytest.raises(TypeError, match="Did you mean 'shapes'"):
        onnxdoctor.check(model(GOOD), shape="x:2x3")
    with pytest.raises(onnxdoctor.OnnxDoctorError, match="takes strings"):
        onnxdoctor.check(model(GOOD), target=10.10)
    with pytest.raises(onnxdoctor.OnnxDoctorError, match=r"absent\.onnx"):
        onnxdoctor.fix("absent.onnx", "out.onnx")


@pytest.mark.parametrize(
    ("entry", "source", "code", "words"),
    [
        ("acme", RULE, 1, "error[acme-no-relu]: it is a Relu"),
        ("acme:NoRelu", RULE, 1, "error[acme-no-relu]: it is a Relu"),
        ("acme", RULE.replace("acme-no-relu", "cycle"), 2, "already called 'cycle'"),
        ("acme", "import absent", 2, "of the package acme do not load: ModuleNotFoundError"),
    ],
    ids=["module", "class", "clash", "broken"],
)
def test_a_package_adds_its_own_rule(entry, source, code, words, project, monkeypatch):
    info = project / "site" / "acme-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: acme\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[onnxdoctor.rules]\nacme = {entry}\n")
    (info.parent / "acme.py").write_text(source)
    monkeypatch.setenv("PYTHONPATH", str(info.parent), prepend=os.pathsep)
    ran = python("-m", "onnxdoctor", "check", save("m.onnx", GOOD))
    assert (ran.returncode, words in ran.stdout + ran.stderr) == (code, True)


@pytest.mark.parametrize("rows", [0, True, "100"])
def test_static_outputs_takes_a_number_of_rows(rows):
    with pytest.raises(onnxdoctor.OnnxDoctorError, match="a number of rows"):
        onnxdoctor.fix(model(MISH), static_outputs=rows)
