"""A detector as tf2onnx exports them, on TensorRT 7.2: one `check` and one `fix` serve."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

from onnxdoctor.cli import make_app
from onnxdoctor.runtime import tensorrt
from tests.transforms.harness import operators, run, sample

IMAGE = "input_tensor:0"
TEXT = Path(__file__).with_name("detector.onnxtxt").read_text(encoding="utf-8")
# How TensorFlow 1 and 2 resize, bilinear and nearest.
RESIZES = [
    'mode = "linear", coordinate_transformation_mode = "asymmetric"',
    'mode = "linear", coordinate_transformation_mode = "half_pixel"',
    'mode = "nearest", coordinate_transformation_mode = "half_pixel"',
]


def saved(folder, resize=RESIZES[0]):
    assert RESIZES[0] in TEXT
    path = folder / "detector.onnx"
    onnx.save(onnx.parser.parse_model(TEXT.replace(RESIZES[0], resize)), path)
    return path


def invoke(*arguments):
    result = CliRunner().invoke(make_app(), list(map(str, arguments)), catch_exceptions=False)
    return result.exit_code, result.stdout


def check(path):
    code, text = invoke("check", path, "--target", "7.2", "--format", "json")
    [model] = json.loads(text)["models"]
    found = {(f["rule"], f["severity"], node) for f in model["findings"] for node in f["nodes"]}
    return code, found


def test_one_check_names_all_of_it(tmp_path):
    code, found = check(saved(tmp_path))
    assert code == 1
    assert {each for each in found if each[1] == "error"} == {
        ("io-type", "error", IMAGE),
        ("if-condition", "error", "ResizeToRange/cond"),
        ("newer-operator-form", "error", "map/while/ExpandDims"),
        ("newer-operator-form", "error", "map/while/Squeeze"),
        ("operator-attribute", "error", "map/while/Resize"),
    }
    assert ("resize-sizes", "warning", "map/while/Resize") in found
    assert ("dynamic-input", "note", IMAGE) in found
    assert {"undocumented-opset", "int64-weights"} <= {rule for rule, _, _ in found}


@pytest.mark.parametrize("resize", RESIZES)
@pytest.mark.parametrize(("height", "width"), [(12, 20), (20, 12)], ids=["wide", "tall"])
def test_one_fix_cures_it(height, width, resize, tmp_path):
    path, output = saved(tmp_path, resize), tmp_path / "fixed.onnx"
    inputs = ["--shape", f"'{IMAGE}':1x{height}x{width}x3", "--input-type", f"{IMAGE}:float32"]
    code, report = invoke("fix", path, "-o", output, "--target", "7.2", *inputs, "--no-verify")
    assert code == 0, report

    code, found = check(output)
    assert code == 0 and all(severity == "note" for _, severity, _ in found), found
    original, fixed = onnx.load(path), onnx.load(output)
    assert fixed.opset_import[0].version == 11 and "If" not in operators(fixed)
    assert [each.name for each in fixed.graph.input] == [IMAGE]
    assert [each.name for each in fixed.graph.output] == ["detection_boxes", "detection_scores"]

    image = sample(1, height, width, 3, dtype=np.uint8, high=255)
    [expected] = run(original, [{IMAGE: image}])
    [actual] = run(fixed, [{IMAGE: image.astype(np.float32)}])
    for wanted, got in zip(expected, actual, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5)


@pytest.mark.skipif(tensorrt.find_installed() is None, reason="TensorRT is not installed")
def test_the_cured_detector_builds_in_the_installed_tensorrt(tmp_path):
    output = tmp_path / "fixed.onnx"
    shape = f"{IMAGE}:1x12x20x3"
    invoke("fix", saved(tmp_path), "-o", output, "--target", "7.2", "--shape", shape, "--no-verify")
    build = tensorrt.build(output)
    assert build.status == "built", build.reason
