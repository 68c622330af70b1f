"""Resize, GridSample and AffineGrid."""

import numpy as np
import pytest

from onnxdoctor.errors import CannotFix
from onnxdoctor.transforms.ops.grid_sample import decompose_grid_sample
from onnxdoctor.transforms.ops.resize import resize_by_gathers
from tests.transforms.harness import (
    Static,
    apply_rewrite,
    assert_same,
    both_shapes,
    check_rewrite,
    one_node,
    operators,
    plan_fix,
    run,
    sample,
)

COORDINATES = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric"


def check_resize(*operands, op="Resize", **attrs):
    changed = check_rewrite(op, *operands, decompose=resize_by_gathers, **attrs)
    assert op not in operators(changed)


@pytest.mark.parametrize("coordinates", COORDINATES.split())
@pytest.mark.parametrize(
    "attrs",
    [
        {"mode": "linear"},
        {"mode": "cubic"},
        {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1},
        {"mode": "linear", "antialias": 1},
        {"mode": "cubic", "antialias": 1},
        {"mode": "cubic", "antialias": 1, "exclude_outside": 1},
        *(
            {"nearest_mode": m}
            for m in ("floor", "ceil", "round_prefer_ceil", "round_prefer_floor")
        ),
    ],
    ids=str,
)
def test_resize(attrs, coordinates):
    x, attrs = sample(2, 2, 9, 4), attrs | {"coordinate_transformation_mode": coordinates}
    check_resize(x, None, [1, 1, 0.6, 2.0], **attrs)
    check_resize(x, None, None, Static(np.array([4, 7])), axes=[2, 3], dynamic=True, **attrs)


@both_shapes
@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_keeps_the_aspect_ratio(mode, policy, dynamic):
    attrs = {"mode": mode, "keep_aspect_ratio_policy": policy, "dynamic": dynamic}
    check_resize(sample(1, 2, 5, 8), None, None, [7, 3], axes=[3, 2], **attrs)


@both_shapes
@pytest.mark.parametrize("sizes", [[1, 2, 3, 7], [1, 2, 1, 3]])
def test_resize_crops_and_extrapolates(sizes, dynamic):
    roi = [0, 0, 0.2, -0.3, 1, 1, 0.9, 1.2]
    roi = Static(np.array(roi, np.float32)) if dynamic else roi
    attrs = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    check_resize(sample(1, 2, 5, 4), roi, None, sizes, mode="linear", dynamic=dynamic, **attrs)


def check_sizes(shapes, *operands, **attrs):
    """One dynamic model on an image of each shape, in which no two pixels are alike."""
    model, _ = one_node("Resize", sample(1, 1, 4, 4), *operands, dynamic=[2, 3], **attrs)
    images = [np.arange(h * w, dtype=np.float32).reshape(1, 1, h, w) for h, w in shapes]
    changed = apply_rewrite(model, decompose=resize_by_gathers)
    assert_same(model, changed, [{"in0": image} for image in images])
    return changed


@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_ceil", "round_prefer_floor"])
@pytest.mark.parametrize("coordinates", [*COORDINATES.split(), "tf_crop_and_resize"])
def test_nearest_picks_the_same_pixel_at_every_size(coordinates, rounding):
    attrs = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    roi = [0, 0, 0.1, 0.2, 1, 1, 0.9, 0.8] if "crop" in coordinates else None
    shapes = [(14, 14), *((size, 101 - size) for size in range(1, 101))]
    check_sizes(shapes, roi, None, [1, 1, 7, 30], **attrs)
    check_sizes(shapes, roi, [1, 1, 0.6, 7 / 3], **attrs)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialias_copies_an_axis_that_keeps_its_size(mode, policy):
    """At 33x7 the scale is 32/33, and 7 stays 7. ONNX's reference resamples that axis."""
    attrs = {"mode": mode, "antialias": 1, "axes": [2, 3], "keep_aspect_ratio_policy": policy}
    check_sizes([(33, 7), (7, 31), (33, 33), (31, 40), (32, 5)], None, None, [32, 32], **attrs)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_a_tensor_that_keeps_its_shape_is_copied(mode):
    attrs = {"mode": mode, "nearest_mode": "floor"}
    check_sizes([(4, 4), (4, 9), (9, 2), (1, 3)], None, [1, 1, 1.2, 1.2], **attrs)
    model, feed = one_node("Resize", sample(1, 1, 4, 4), None, [1, 1, 1.2, 1.2], **attrs)
    [[y]] = run(apply_rewrite(model), [feed])
    np.testing.assert_array_equal(y, feed["in0"])


def test_a_weight_of_zero_hides_an_infinity():
    x = np.float32([[[[1, np.inf, 3, 4, 5]]]])
    attrs = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    model, feed = one_node("Resize", x, None, None, [1, 1, 1, 3], **attrs)
    [[y]] = run(apply_rewrite(model, decompose=resize_by_gathers), [feed])
    assert y.ravel().tolist() == [1, 3, 5]


def test_interpolated_integers_are_lossy():
    image, grid = sample(1, 1, 3, 5, dtype=np.int32), sample(1, 2, 2, 2)
    assert plan_fix(one_node("Resize", image, None, [1, 1, 2, 2.0], mode="linear")[0]).loss
    assert plan_fix(one_node("GridSample", image, grid, mode="cubic")[0]).loss
    assert plan_fix(one_node("GridSample", image, grid, mode="nearest")[0]).loss
    assert not plan_fix(one_node("GridSample", image.astype(np.int8), grid, mode="nearest")[0]).loss


@both_shapes
@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(("op", "opset"), [("Upsample", 9), ("Resize", 10)])
def test_resize_before_opset_11(op, opset, mode, dynamic):
    scales = [1, 1, 2.5, 2 if op == "Upsample" else 0.6]
    arguments = {"op": op, "opset": opset, "mode": mode, "dynamic": dynamic}
    if dynamic:
        with pytest.raises(CannotFix, match="Range"):
            check_resize(sample(1, 2, 3, 5), scales, **arguments)
    else:
        check_resize(sample(1, 2, 3, 5), scales, **arguments)


def test_resize_of_integers_and_of_channels_last():
    check_resize(sample(1, 2, 3, 5, dtype=np.int32), None, [1, 1, 2, 2.0])
    check_resize(sample(1, 3, 5, 2), None, [1, 2, 2.0, 1], mode="linear", dynamic=True)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_by_run_time_scales(mode):
    check_resize(sample(1, 2, 3, 5), None, np.array([1, 1, 7 / 3, 0.6], np.float32), mode=mode)


@pytest.mark.parametrize("align", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(
    ("mode", "sizes"),
    [("linear", (4, 5)), ("nearest", (4, 5)), ("cubic", (4, 5)), ("linear", (3, 2, 4))],
)
def test_grid_sample(mode, sizes, padding, align):
    x, grid = sample(2, 3, *sizes), sample(2, *[4] * len(sizes), len(sizes), low=-2, high=2)
    attrs = {"mode": mode, "padding_mode": padding, "align_corners": align}
    check_rewrite(
        "GridSample", x, grid, decompose=decompose_grid_sample, dynamic=bool(align), **attrs
    )


def test_grid_sample_under_its_older_names_and_along_a_line():
    check_rewrite("GridSample", sample(1, 2, 4, 4), sample(1, 3, 3, 2), mode="bicubic", opset=16)
    check_rewrite("GridSample", sample(2, 2, 4), sample(2, 9, 1, low=-1, high=1), reference=True)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_a_point_far_outside_gets_the_border(mode):
    x, grid = np.float32([[[[1, 2], [3, 4]]]]), np.float32([[[[1e9, -1e9], [-1e20, 1e8]]]])
    model, feed = one_node("GridSample", x, grid, mode=mode, padding_mode="border")
    [[y]] = run(apply_rewrite(model, decompose=decompose_grid_sample), [feed])
    assert y.ravel().tolist() == [2, 3]


def test_linear_grid_sample_stays_native():
    changed = check_rewrite("GridSample", sample(1, 2, 4, 4), sample(1, 3, 3, 2), mode="linear")
    assert [(node.op_type, len(node.attribute)) for node in changed.graph.node] == [
        ("GridSample", 0)
    ]


@both_shapes
@pytest.mark.parametrize("align", [0, 1])
@pytest.mark.parametrize("sizes", [(3, 4), (2, 3, 4)])
def test_affine_grid(sizes, align, dynamic):
    theta, shape = sample(2, len(sizes), len(sizes) + 1), [2, 1, *sizes]
    shape = Static(np.array(shape)) if dynamic else shape
    check_rewrite("AffineGrid", theta, shape, align_corners=align, dynamic=dynamic)


def boxes(count):
    """Inside the image, across its edges, far larger, tiny and upside down."""
    corners = sample(count, 2, low=-6, high=14, ties=False)
    sides = sample(count, 2, low=-0.3, high=3.8, ties=False) ** 3
    return np.concatenate([corners, corners + sides], axis=1)


@both_shapes
@pytest.mark.parametrize(("mode", "ratio"), [("avg", 0), ("avg", 2), ("max", 1), ("max", 3)])
@pytest.mark.parametrize("opset", [11, 16])
def test_roi_align(opset, mode, ratio, dynamic):
    attrs = {"mode": mode, "sampling_ratio": ratio, "output_height": 2, "output_width": 3}
    images, regions = sample(40, dtype=np.int64, low=0, high=1), boxes(40)
    operands = sample(2, 3, 7, 9), regions, images
    check_rewrite("RoiAlign", *operands, spatial_scale=0.5, opset=opset, dynamic=dynamic, **attrs)


@both_shapes
def test_roi_pool(dynamic):
    regions = np.concatenate([sample(40, 1, low=0, high=1).round(), boxes(40)], axis=1)
    attrs = {"pooled_shape": [2, 3], "spatial_scale": 0.5, "dynamic": [0] if dynamic else False}
    check_rewrite("MaxRoiPool", sample(2, 3, 7, 9), regions, **attrs)


def test_roi_pool_rounds_a_corner_just_below_a_half_down():
    regions = np.float32([[0, 0.49999997, 0.49999997, 0.49999997, 0.49999997]])
    check_rewrite("MaxRoiPool", sample(1, 1, 3, 3, ties=False), regions, pooled_shape=[1, 1])


def test_grid_sample_reads_within_the_image_at_a_nan():
    model, feed = one_node("GridSample", sample(1, 1, 3, 3), sample(1, 2, 2, 2), mode="cubic")
    [[wanted]] = run(model, [feed])
    feed["in1"][0, 0, 0] = np.nan
    [[y]] = run(apply_rewrite(model), [feed])
    np.testing.assert_allclose(y.ravel()[1:], wanted.ravel()[1:], atol=1e-5)
