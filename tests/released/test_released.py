"""What a release gave its users keeps working. The folders beside this file never change."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import onnxdoctor
from tests.released.surface import list_surface
from tests.runner import GOOD, model, run, save

HERE = Path(__file__).parent

pytestmark = pytest.mark.usefixtures("project")


def test_nothing_released_is_gone():
    stored = [path.read_text(encoding="utf-8") for path in HERE.glob("*/surface.txt")]
    lines = (line.split(" -> ") for text in stored for line in text.splitlines())
    released = {(subject, item) for subject, items in lines for item in items.split()}
    assert released
    assert sorted(released.difference(list_surface())) == []


@pytest.mark.parametrize(
    ("spec", "inside", "outside"),
    [
        ("7.0-8.6", "7.0 8.6", "10.0 rtx"),
        ("10.3-", "10.3 11.4", "10.2 rtx-1.4 rtx"),
        ("rtx", "rtx-1.4 rtx", "11.4"),
        ("8.6, rtx-1.4", "8.6 rtx-1.4", "8.5 rtx"),
        ("mainline", "7.0 11.4", "rtx"),
        ("all", "7.0 rtx", ""),
    ],
)
def test_release_ranges(spec, inside, outside):
    chosen = onnxdoctor.releases(spec)
    assert chosen >= set(inside.split()) and chosen.isdisjoint(outside.split())


def test_the_config_of_0_1():
    """Every key has its effect, seen through the public API alone."""
    shutil.copy(HERE / "0.1" / "config.toml", "onnxdoctor.toml")
    proto = model("""g (float[n,3] a, float[m,8] b, int64 rate) => (float[n,3] y, float[m,8] z) {
        y = Mul(a, r)  r = Cast<to=1>(rate)  z = my.MyOp(b)
    }""")
    proto.graph.input[1].name = proto.graph.node[2].input[0] = "b:0"
    save("m.onnx", proto)
    save("old/m.onnx", GOOD)

    result = onnxdoctor.check("m.onnx")
    severities = {finding.rule: finding.severity for finding in result.findings}
    assert result.strict and severities["unsorted-nodes"] == "note"
    assert {"7.0", "rtx", "jetpack-6.2"} <= {target.name for target in result.targets}
    assert "missing-plugin" not in [finding.rule for finding in result.findings_on("10.3")]

    inputs = onnxdoctor.fix("m.onnx", target="10.3", verify=False).model.graph.input
    assert [value.name for value in inputs] == ["a", "b:0"]
    assert [dim.dim_value for dim in inputs[0].type.tensor_type.shape.dim] == [1, 3]

    command = run("trtexec", "m.onnx", "--target", "10.3", "--shell", "windows").out
    for part in ("minShapes='b:0':1x8", "optShapes='b:0':2x8", "maxShapes='b:0':4x8", "libmyop.so"):
        assert part in command
    assert json.loads(run("check", "old", "--format", "json").out)["skipped"]


def test_the_third_party_rules_of_0_1(project, monkeypatch):
    info = project / "acme-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[onnxdoctor.rules]\nacme = acme_rules\n")
    shutil.copy(HERE / "0.1" / "acme_rules.py", project)
    monkeypatch.setenv("PYTHONPATH", str(project), prepend=os.pathsep)
    save("m.onnx", "g (float[n,3] x) => (float[n,3] y) { [relu] y = Relu(x) }")

    def run_json(command):
        arguments = [sys.executable, "-m", "onnxdoctor", *command.split(), "--format", "json"]
        ran = subprocess.run(arguments, capture_output=True)
        return ran.returncode, json.loads(ran.stdout)

    code, report = run_json("check m.onnx --target rtx-1.7 --opt-shape x:4x3")
    keys = ("rule", "severity", "effect", "node", "message", "cure")
    found = [tuple(map(finding.get, keys)) for finding in report["models"][0]["findings"]]
    facts = "('Relu', 18, 'x', 1, 2, (4, 3)) of 1"
    assert code == 1
    assert found == [
        ("acme-no-relu", "error", "refused", "relu", facts, "Use Clip."),
        ("acme-input-name", "note", "other", "x", "the input is 'x'", "Call it 'image'."),
    ]
    assert run_json("check m.onnx --target 10.0")[0] == 0
    assert run_json("check m.onnx --target rtx --ignore acme-no-relu")[0] == 0
    assert run_json("explain acme-no-relu")[1]["rules"][0]["explanation"].endswith("It has Clip.")
    Path("build.log").write_text("[E] acme: no Relu")
    assert run_json("explain build.log")[1]["errors"][0]["cause"] == "acme-no-relu"
