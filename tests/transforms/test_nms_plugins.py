"""The rewrites of TensorRT's NMS plugins, against a reference in numpy."""

from functools import partial

import numpy as np
import onnx
import pytest

from onnxdoctor.errors import CannotFix
from onnxdoctor.ir.importer import load_model
from onnxdoctor.targets import releases
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops.nms_plugins import emit_nms_plugin
from onnxdoctor.transforms.suppression import suppress_statically
from tests.transforms import nms_plugin_reference as reference
from tests.transforms.harness import (
    apply_rewrite,
    both_shapes,
    fixed,
    one_node,
    operators,
    parse,
    plan_fix,
    run,
)

BY_CLASS = {"shareLocation": 1, "backgroundLabelId": -1, "numClasses": 3, "isNormalized": 1}
BY_CLASS |= {"topK": 100, "keepTopK": 50}
BATCHED = BY_CLASS | {"scoreThreshold": 0.625, "iouThreshold": 0.375}
SSD = BY_CLASS | {"confidenceThreshold": 0.625, "nmsThreshold": 0.375}


def make_scene(count=40, sets=(), dtype=np.float32, seed=0):
    """Two images of three classes. Boxes crowd, cross the border, and have either corner first."""
    rng = np.random.default_rng(seed)
    centres = rng.choice([0.1, 0.5, 0.9], (2, count, *sets, 2))
    centres += rng.normal(0, 0.04, centres.shape)
    halves = rng.uniform(0.1, 0.2, centres.shape) * rng.choice([1, 1, 1, -1], centres.shape)
    boxes = np.concatenate([centres - halves, centres + halves], -1)
    scores = rng.permutation(6 * count).reshape(2, count, 3) / max(6 * count, 1)
    return boxes.astype(dtype), scores.astype(dtype)


def make_ssd_scene(sets=1):
    """Offsets, priors and scores. Each image has priors of its own."""
    rng, (boxes, scores) = np.random.default_rng(1), make_scene()
    corners = np.apply_along_axis(reference.in_order, 2, boxes)
    priors = np.stack([corners, rng.uniform(0.1, 0.3, corners.shape)], 1).reshape(2, 2, -1, 1)
    offsets = rng.normal(0, 0.2, (2, 40 * sets * 4, 1, 1))
    return [x.astype(np.float32) for x in (offsets, priors, scores.reshape(2, -1, 1, 1))]


def make_examples():
    (boxes, scores), shared = make_scene(), make_scene(sets=[1])
    return {
        "EfficientNMS_TRT": ((boxes, scores), {"background_class": 1}),
        "EfficientNMS_ONNX_TRT": ((boxes, scores), {"max_output_boxes_per_class": 50}),
        "BatchedNMS_TRT": (shared, BATCHED),
        "BatchedNMSDynamic_TRT": (shared, BATCHED | {"topK": 9, "keepTopK": 9}),
        "NMS_TRT": (make_ssd_scene(), SSD),
        "NMSDynamic_TRT": (make_ssd_scene(), SSD),
    }


EXAMPLES = make_examples()
each_plugin = pytest.mark.parametrize("op", EXAMPLES)


def make_model(op, *inputs, **attrs):
    outputs = 1 if "ONNX" in op else 2 if op.startswith("NMS") else 4
    return one_node(op, *inputs, **{"opset": 11, "domain": "TRT", "outputs": outputs} | attrs)


def check(op, *inputs, dynamic=False, change=apply_rewrite, **attrs):
    """Gives the outputs, which must be the reference's."""
    model, feed = make_model(op, *inputs, dynamic=dynamic, **attrs)
    [results] = run(change(model), [feed])
    for got, wanted in zip(results, reference.BY_NAME[op](*inputs, **attrs), strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(got, wanted, *[2e-3 if got.dtype == np.float16 else 1e-5] * 2)
    return results


def decompose_statically(b, node):
    return emit_nms_plugin(b, node, node.inputs, partial(suppress_statically, b))


rewrite_statically = partial(apply_rewrite, decompose=decompose_statically)


@each_plugin
@pytest.mark.parametrize("dynamic", [False, [0], True])
@pytest.mark.parametrize("change", [apply_rewrite, rewrite_statically], ids=["exact", "static"])
def test_each_plugin(op, dynamic, change):
    inputs, attrs = EXAMPLES[op]
    check(op, *inputs, dynamic=dynamic, change=change, **attrs)


@each_plugin
def test_inferred_facts_are_those_of_the_outputs(op):
    inputs, attrs = EXAMPLES[op]
    outputs = load_model(make_model(op, *inputs, **attrs)[0]).outputs
    expected = reference.BY_NAME[op](*inputs, **attrs)
    if op.startswith("NMS"):
        expected[1] = expected[1].view(np.float32)
    facts = [(onnx.helper.tensor_dtype_to_np_dtype(x.dtype), x.shape) for x in outputs]
    assert facts == [(x.dtype, x.shape) for x in expected]


@pytest.mark.parametrize(
    "other", [{"plugin_version": "2"}, {"plugin_namespace": "mine"}, {"outputs": 5}]
)
def test_somebody_elses_plugin_of_that_name_is_left_alone(other):
    model = make_model("EfficientNMS_TRT", *make_scene(), **other)[0]
    assert load_model(model).outputs[1].shape is None
    with pytest.raises(CannotFix, match=r"TensorRT's own|the output 'out4'"):
        plan_fix(model)


@each_plugin
@pytest.mark.parametrize("empty", [[0], [1], [0, 1]])
def test_images_without_detections(op, empty):
    (*rest, scores), attrs = EXAMPLES[op]
    scores = scores.copy()
    scores[empty] = 0.25
    check(op, *rest, scores, **attrs)


@each_plugin
def test_float16(op):
    inputs, attrs = EXAMPLES[op]
    check(op, *(x.astype(np.float16) for x in inputs), **attrs)


@both_shapes
@pytest.mark.parametrize("count", [0, 1])
def test_fewer_boxes_than_rows(count, dynamic):
    scene = make_scene(count, [1])
    check("EfficientNMS_TRT", *scene, dynamic=dynamic)
    check("BatchedNMSDynamic_TRT", *scene, dynamic=dynamic, change=rewrite_statically, **BATCHED)


@pytest.mark.parametrize("sets", [(), (1,), (3,)])
@pytest.mark.parametrize(
    "attrs",
    [
        {"max_output_boxes": 5},
        {"score_threshold": 0.875, "iou_threshold": 0.25},
        {"score_activation": 1, "score_threshold": 0.625},
        {"class_agnostic": 1},
        {"class_agnostic": 1, "background_class": 0},
        {"box_coding": 1},
    ],
    ids=str,
)
def test_efficient_attributes(attrs, sets):
    check("EfficientNMS_TRT", *make_scene(sets=sets), **attrs)


@pytest.mark.parametrize("coding", [0, 1])
@pytest.mark.parametrize(("images", "sets"), [(1, ()), (2, (3,))])
def test_efficient_anchors(coding, images, sets):
    (offsets, scores), anchors = make_scene(sets=sets), make_scene(seed=1)[0][:images]
    check("EfficientNMS_TRT", offsets / 4, scores[..., None], anchors, box_coding=coding)


def test_efficient_onnx_attributes():
    attrs = {"center_point_box": 1, "score_threshold": 0.25, "iou_threshold": 0.125}
    check("EfficientNMS_ONNX_TRT", *make_scene(), max_output_boxes_per_class=4, **attrs)


def test_what_happens_at_a_threshold():
    """The first two boxes have an IoU of 0.5, and the last a score of 0.5."""
    boxes = np.array([[[[0, 0, 2, 2]], [[0, 0, 2, 1]], [[5, 5, 6, 6]]]], np.float32)
    scores = np.array([[[1], [0.75], [0.5]]], np.float32)
    assert check("EfficientNMS_TRT", boxes, scores)[2][0, :3].tolist() == [1, 0.5, 0]
    attrs = BATCHED | {"numClasses": 1, "scoreThreshold": 0.5, "iouThreshold": 0.5}
    assert check("BatchedNMS_TRT", boxes, scores, **attrs)[2][0, :3].tolist() == [1, 0.75, 0]


def test_efficient_rounds_its_threshold_to_float16():
    boxes, scores = make_scene(1, dtype=np.float16)
    scores[:] = 0.1  # a little less
    assert check("EfficientNMS_TRT", boxes, scores, score_threshold=0.1)[0].tolist() == [[3], [3]]


@both_shapes
@pytest.mark.parametrize("shared", [0, 1])
@pytest.mark.parametrize(
    "attrs",
    [{"backgroundLabelId": 0}, {"clipBoxes": 0}, {"keepTopK": 4}, {"iouThreshold": 0.0}],
    ids=str,
)
def test_batched_attributes(attrs, shared, dynamic):
    scene, attrs = make_scene(sets=[1 if shared else 3]), attrs | {"shareLocation": shared}
    check("BatchedNMSDynamic_TRT", *scene, dynamic=dynamic, **BATCHED | attrs)


@pytest.mark.parametrize("top_k", [3, h.MAX_K, 4096])
def test_top_k_comes_before_the_nms(top_k):
    """Of the two boxes that the first does not suppress, one is just past topK."""
    boxes = np.tile(np.array([0, 0, 0.25, 0.25], np.float32), (1, top_k + 1, 1, 1))
    boxes[0, -2:] += np.array([0.25, 0.5], np.float32).reshape(2, 1, 1)
    scores = np.ones((1, top_k + 1, 1), np.float32)
    attrs = BATCHED | {"numClasses": 1, "topK": top_k, "keepTopK": 3}
    assert check("BatchedNMS_TRT", boxes, scores, **attrs)[0] == 2
    changed = apply_rewrite(make_model("BatchedNMS_TRT", boxes, scores, **attrs)[0])
    layers = [node for node in load_model(changed).graph.walk() if node.op == "TopK"]
    assert max(node.inputs[1].value for node in layers) <= h.MAX_K


def test_boxes_in_pixels_include_their_last_one():
    boxes, scores = make_scene(sets=[1])
    attrs = BATCHED | {"clipBoxes": 0}
    with_last, without = (
        check("BatchedNMS_TRT", np.round(boxes * 20), scores, **attrs | {"isNormalized": flag})[0]
        for flag in (0, 1)
    )
    assert with_last.sum() < without.sum()


@pytest.mark.parametrize(
    ("attrs", "loss"),
    [
        ({"clipBoxes": 0}, ""),
        ({"clipBoxes": 0, "caffeSemantics": 0}, "adds 1 to the sides"),
        ({"isNormalized": 1, "caffeSemantics": 0}, ""),
        ({}, "share a pixel"),
    ],
)
def test_an_iou_that_is_not_reproduced_is_lossy(attrs, loss):
    attrs = BATCHED | {"isNormalized": 0} | attrs
    fix = plan_fix(make_model("BatchedNMS_TRT", *make_scene(sets=[1]), **attrs)[0])
    assert loss in fix.loss if loss else not fix.loss


@pytest.mark.parametrize("code", range(4))
@pytest.mark.parametrize("is_scaled", [0, 1])
def test_ssd_codings(code, is_scaled):
    check("NMS_TRT", *make_ssd_scene(), codeType=code, varianceEncodedInTarget=is_scaled, **SSD)


def test_ssd_attributes():
    offsets, priors, scores = make_ssd_scene(sets=3)
    attrs = {"shareLocation": 0, "backgroundLabelId": 0, "confSigmoid": 1, "isBatchAgnostic": 0}
    attrs |= {"inputOrder": [1, 2, 0], "topK": 7, "keepTopK": 7}
    check("NMS_TRT", priors, offsets, scores, **SSD | attrs)


def test_notice_says_where_the_plugin_differs():
    def get_notice(count, **attrs):
        return plan_fix(make_model("EfficientNMS_TRT", *make_scene(count), **attrs)[0]).notice

    assert get_notice(1666).endswith("was not compared with the plugin")
    assert "best 5000 scores" in get_notice(1667)
    assert "below 0.007" in get_notice(40, score_threshold=0.001)


@pytest.mark.parametrize("domain", ["", "TRT", "trt.plugins"])
def test_any_domain_is_rewritten_and_its_import_dropped(domain):
    model = fixed(make_model("EfficientNMS_TRT", *make_scene(), domain=domain)[0])
    assert "Loop" in operators(model)
    assert [entry.domain for entry in model.opset_import] == [""]


def test_attributes_may_be_lists_or_tensors():
    attrs = {"max_output_boxes": onnx.numpy_helper.from_array(np.array([2])), "box_coding": [1]}
    model, feed = make_model("EfficientNMS_TRT", *make_scene(), **attrs)
    expected = reference.efficient(*feed.values(), max_output_boxes=2, box_coding=1)
    np.testing.assert_allclose(run(apply_rewrite(model), [feed])[0][1], expected[1], atol=1e-6)


@each_plugin
@pytest.mark.parametrize("dynamic", [False, [0]])
def test_static_form_is_legal_in_the_oldest_release(op, dynamic):
    def change(model):
        return fixed(rewrite_statically(model), "7.0")

    inputs, attrs = EXAMPLES[op]
    check(op, *inputs, dynamic=dynamic, change=change, **attrs)


def test_old_release_gets_the_static_form():
    fix = plan_fix(make_model("EfficientNMS_TRT", *make_scene())[0], releases("7.2, rtx"))
    assert "NMS is exact only within 16 rounds" in fix.loss


@pytest.mark.parametrize(
    ("op", "attrs", "reason"),
    [
        ("EfficientNMS_TRT", {"box_coding": 2}, "box_coding must be an integer from 0 to 1, not 2"),
        ("EfficientNMS_TRT", {"max_output_boxes": 0}, "max_output_boxes must be"),
        ("EfficientNMS_TRT", {"max_output_boxes": 2.5}, "max_output_boxes must be"),
        ("EfficientNMS_TRT", {"iou_threshold": "high"}, "must be one number"),
        ("EfficientNMS_TRT", {"iou_threshold": 0.0}, "must be above 0"),
        ("EfficientNMS_TRT", {"opset": 10}, "opset 11"),
        ("BatchedNMS_TRT", {"topK": None}, "topK is missing"),
        ("BatchedNMS_TRT", {"topK": 4097}, "from 1 to 4096"),
        ("BatchedNMS_TRT", {"topK": 49}, "keepTopK is above topK"),
        ("BatchedNMS_TRT", {"numClasses": 4}, r"'in1' must be \[batch, boxes, 4\]"),
        ("BatchedNMS_TRT", {"shareLocation": 0}, r"'in0' must be \[batch, boxes, 3, 4\]"),
        ("NMS_TRT", {"inputOrder": [0, 1, 1]}, "inputOrder must hold"),
        ("NMS_TRT", {"inputOrder": [0, 1, 2]}, r"'in2' must be \[batch, 2,"),
        ("NMS_TRT", {"numClasses": 2}, r"'in2' must be \[batch, 2 \* priors"),
        ("NMS_TRT", {"codeType": 4}, "codeType must be"),
    ],
)
def test_bad_attributes(op, attrs, reason):
    inputs, usual = EXAMPLES[op]
    with pytest.raises(CannotFix, match=reason):
        plan_fix(make_model(op, *inputs, **usual | attrs)[0])


@pytest.mark.parametrize(
    ("shapes", "reason"),
    [
        ([(1, 8, 4)], "takes 2 or 3 inputs, not 1"),
        ([(), (1, 8, 2)], "shape of 'in0'"),
        ([(1, 8, 5), (1, 8, 2)], "shape of 'in0'"),
        ([(1, 8, 4), (1, 2, 8)], "shape of 'in1'"),
        ([(1, 8, 3, 4), (1, 8, 2)], "shape of 'in1'"),
        ([(1, 8, 4), (1, 8, 0)], "no classes"),
        ([(1, 8, 4), (1, 8, 2), (8, 4)], "shape of 'in2'"),
        ([(2, 8, 4), (2, 8, 2), (3, 8, 4)], "invalid"),
    ],
)
def test_bad_shapes(shapes, reason):
    with pytest.raises(CannotFix, match=reason):
        plan_fix(make_model("EfficientNMS_TRT", *(np.zeros(s, np.float32) for s in shapes))[0])


def test_count_in_a_float_is_not_given_to_other_nodes():
    model = parse(
        """g (float[1,4,1,1] offsets, float[1,2,4,1] priors, float[1,1,1,1] scores) => (float[] y)
        { rows, count = NMS_TRT(offsets, priors, scores)  y = Neg(count) }""",
        11,
    )
    with pytest.raises(CannotFix, match="bits of an INT32"):
        plan_fix(model)
