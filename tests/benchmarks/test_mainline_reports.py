"""The public reports that were used in development. The held-out ones must not steer the code."""

import pytest

from benchmarks.mainline.reports import load_reports
from benchmarks.mainline.scoring import is_fixed, judge_controls, judge_log, judge_model
from tests.runner import ROOT

FOLDER = ROOT / "benchmarks/mainline"
REPORTS = [r for r in load_reports(*sorted(FOLDER.glob("development/*.toml"))) if r.established]
MODELS = [report for report in REPORTS if report.model]

# A bug of one tag of the open-source plugins, and one of an early access build.
NOT_FLAGGED = {"TensorRT#1222", "TensorRT#1274"}
# Most have only a lossy fix, or a tensor too large for any.
NOT_FIXED = set(
    """MONAI#8346 TensorRT#1821 TensorRT#2301 TensorRT#3089 TensorRT#3558
    TensorRT#4123 TensorRT#577 onnx-tensorrt#374 onnx-tensorrt#401 onnx-tensorrt#450
    onnx-tensorrt#786 onnx-tensorrt#842 onnx-tensorrt#918 stable-diffusion-webui-tensorrt#10
    tensorrt-insight#57 vs-mlrt#70""".split()
)
# Their wording has other causes too.
NOT_EXPLAINED = set(
    """TensorRT#1178 TensorRT#1766 TensorRT#4335 TensorRT#4481 TensorRT#4845
    jetson-inference#1591 onnx-tensorrt#543 onnx-tensorrt#562 onnx-tensorrt#803
    ultralytics#21281""".split()
)


def each(reports):
    return pytest.mark.parametrize("report", reports, ids=lambda report: report.name)


@each(MODELS)
def test_the_node_is_flagged_and_fixed_and_no_control_has_an_error(report):
    assert (judge_model(report) == "missed") == (report.name in NOT_FLAGGED)
    assert is_fixed(report) != (report.name in NOT_FLAGGED | NOT_FIXED)
    assert [rule for worst, rule in judge_controls(report) if worst == "error"] == []


@each([report for report in REPORTS if report.log])
def test_the_log_is_explained(report):
    assert (judge_log(report)[0] == "right") != (report.name in NOT_EXPLAINED)


def test_the_split_is_by_number():
    held_out = load_reports(*FOLDER.glob("held-out/*.toml"))
    assert {int(report.name.partition("#")[2]) % 4 for report in held_out} == {0}
    assert not {report.url for report in held_out} & {report.url for report in REPORTS}
