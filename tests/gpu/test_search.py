"""`fix` on engines that are really wrong."""

import pytest

import onnxdoctor
from benchmarks.fusions.generator import draw
from onnxdoctor.core.profile import BOUNDS
from onnxdoctor.runtime.tensorrt import find_installed
from tests.runtime.support import chain, random, save

TRILU = {5: "Trilu({0})"}  # TensorRT-RTX takes the lower triangle by default


def make_model(folder):
    return save(folder / "m.onnx", chain(12, TRILU), w=random(8, 8) / 3)


def test_the_engine_is_run_after_the_rules(tmp_path):
    result = onnxdoctor.fix(make_model(tmp_path))
    assert [change.cause for change in result.changes] == ["trilu-default"]
    assert (result.engine.verdict, result.searches) == ("pass", ())


def test_the_search_does_without_the_rule(tmp_path):
    path, fixed = make_model(tmp_path), tmp_path / "fixed.onnx"
    result = onnxdoctor.fix(path, fixed, ignore="trilu-default")
    (search,) = result.searches
    assert (search.status, search.regions) == ("found", (("n5",),))
    assert search.latency_before_ms > 0 and search.latency_after_ms > 0
    assert result.succeeded and onnxdoctor.verify(fixed, reference=path).verdict == "pass"


def test_a_wrong_engine_is_no_pass(tmp_path):
    result = onnxdoctor.fix(make_model(tmp_path), select="cycle")
    assert not result.succeeded and result.remaining.findings[0].rule == "wrong-engine"


def test_a_wrong_specialized_kernel_fails_every_time(tmp_path):
    if find_installed().release != "rtx-1.4":
        pytest.skip("the fault was seen on TensorRT-RTX 1.4")
    sample = draw("0-877")
    shapes = {f"{bound}_shapes": sample.profile.at(bound) for bound in BOUNDS}
    result = onnxdoctor.verify(sample.model, **shapes)
    assert result.verdict == "fail" and any("EAGER" in note for note in result.notes)
    assert result.divergence.status != "not-reproduced"
