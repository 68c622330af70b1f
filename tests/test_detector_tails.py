"""One `fix` makes each detector's tail an engine that finds the same detections."""

import numpy as np
import onnx
import pytest

import onnxdoctor
from tests.detector_tails import CLASSES, ROWS, TAILS, list_scenes, make_tail
from tests.runtime.support import needs_rtx
from tests.transforms.harness import assert_same, fixed, one_node, operators, run, sample
from tests.transforms.test_nms_plugins import EXAMPLES

each_tail = pytest.mark.parametrize("name", TAILS)
NOT_STATIC = {"Compress", "If", "Loop", "NonMaxSuppression", "NonZero"}


def fix(model, folder, **flags):
    path, feed = folder / "fixed.onnx", folder / "feed.npz"
    np.savez(feed, **list_scenes(model)[0])
    result = onnxdoctor.fix(model, path, inputs=feed, **flags)
    assert not result.undone, result.undone
    assert result.succeeded, [each.message for each in result.remaining.findings]
    return result, onnx.load(path)


@needs_rtx
@each_tail
def test_the_default_is_exact_and_builds(name, tmp_path):
    model = make_tail(name)
    result, changed = fix(model, tmp_path, target="rtx")
    assert result.build.status == "built" and not any(each.loss for each in result.changes)
    assert any("--static-outputs N avoids that" in each.notice for each in result.changes)
    assert_same(model, changed, list_scenes(model))


@pytest.mark.parametrize("target", ["7.2", "jetpack-5.1", "jetpack-6.2", "rtx"])
@each_tail
def test_static_outputs_hold_the_same_detections(name, target, tmp_path):
    model = make_tail(name)
    result, changed = fix(model, tmp_path, target=target, static_outputs=ROWS, verify=False)
    assert not operators(changed) & NOT_STATIC
    assert any("nms_bound_exceeded" in each.loss for each in result.changes)
    feeds, names = list_scenes(model), [each.name for each in changed.graph.output]
    for wanted, got in zip(run(model, feeds), run(changed, feeds), strict=True):
        added = dict(zip(names, got, strict=True))
        assert added["nms_bound_exceeded"].tolist() == [0]
        if "num_detections" in added:
            assert added["num_detections"].tolist() == [len(wanted[0])]
        for expected, actual in zip(wanted, got, strict=False):
            np.testing.assert_allclose(actual[: len(expected)], expected, rtol=1e-5, atol=1e-6)
            assert not actual[len(expected) :].any()


@needs_rtx
@each_tail
def test_the_static_form_builds(name, tmp_path):
    result, _ = fix(make_tail(name), tmp_path, target="rtx", static_outputs=ROWS)
    assert (result.build.status, result.comparison.status) == ("built", "same")


def test_the_scenes_have_many_detections_few_and_none():
    model = make_tail("by class")
    many, few, none = (len(outputs[0]) for outputs in run(model, list_scenes(model)))
    assert many == ROWS > few > none == 0


def test_the_classes_share_their_nodes(tmp_path):
    _, changed = fix(make_tail("by class"), tmp_path, static_outputs=ROWS, verify=False)
    assert sum(node.op_type == "TopK" for node in changed.graph.node) < CLASSES


def test_a_release_without_data_dependent_shapes_asks_for_static_outputs(tmp_path):
    result = onnxdoctor.fix(make_tail("by class"), tmp_path / "f.onnx", target="7.2", verify=False)
    assert not result.succeeded
    assert "--static-outputs" in repr(result.remaining.findings)


def test_a_plugin_gives_way_to_the_static_form(tmp_path):
    inputs, attrs = EXAMPLES["EfficientNMS_TRT"]
    model, feed = one_node("EfficientNMS_TRT", *inputs, outputs=4, opset=17, **attrs)
    path = tmp_path / "fixed.onnx"
    onnxdoctor.fix(model, path, target="8.6", static_outputs=100, verify=False)
    changed = onnx.load(path)
    assert not operators(changed) & (NOT_STATIC | {"EfficientNMS_TRT"})
    [wanted], [(*got, exceeded)] = run(fixed(model), [feed]), run(changed, [feed])
    assert exceeded.tolist() == [0] and wanted[0].all()
    for expected, actual in zip(wanted, got, strict=True):
        np.testing.assert_allclose(actual, expected)


@needs_rtx
@pytest.mark.parametrize("rows", [None, 3])
@pytest.mark.parametrize("boxes", [3, 6])
def test_nms_of_a_few_boxes_builds(boxes, rows, tmp_path):
    inputs = sample(1, boxes, 4), sample(1, 1, boxes, ties=False)
    model, _ = one_node("NonMaxSuppression", *inputs, [3])
    result = onnxdoctor.fix(model, tmp_path / "fixed.onnx", static_outputs=rows, timeout=30)
    assert (result.build.status, result.comparison.status) == ("built", "same")
