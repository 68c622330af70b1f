"""Scatters, gathers, TopK and others that pick or move elements."""

import numpy as np
import pytest

from onnxdoctor.errors import CannotFix
from onnxdoctor.transforms.ops.topk import negate_input
from onnxdoctor.transforms.ops.trilu import decompose_trilu
from tests.transforms.harness import (
    Static,
    Stored,
    apply_rewrite,
    assert_same,
    both_shapes,
    check_rewrite,
    feeds_for,
    one_node,
    operators,
    parse,
    plan_fix,
    sample,
)

reductions = pytest.mark.parametrize("reduction", [None, "add", "mul", "max", "min"])


def indices(*shape, size):
    """With repeats, and some that count from the end."""
    return sample(*shape, dtype=np.int64, low=-size, high=size - 1)


@reductions
@pytest.mark.parametrize("kind", ["static", "dynamic", "stored"])
@pytest.mark.parametrize(("count", "depth"), [((7,), 1), ((2, 3), 2), ((9,), 3), ((0,), 1)])
def test_scatter_rows(count, depth, kind, reduction):
    data, places = sample(3, 3, 3), indices(*count, depth, size=3)
    updates = sample(*count, *data.shape[depth:], seed=1)
    places = Stored(places) if kind == "stored" else places
    dynamic = [0] if kind == "dynamic" else False
    check_rewrite("ScatterND", data, places, updates, reduction=reduction, dynamic=dynamic)


@reductions
@both_shapes
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize(("axis", "shape"), [(0, (6, 4, 2)), (-2, (2, 7, 1))])
def test_scatter_elements(axis, shape, dtype, dynamic, reduction):
    data, updates = sample(3, 4, 2, dtype=dtype), sample(*shape, dtype=dtype, seed=1)
    places = indices(*shape, size=data.shape[axis])
    attrs = {"axis": axis, "reduction": reduction, "dynamic": dynamic}
    changed = check_rewrite("ScatterElements", data, places, updates, **attrs)
    assert "ScatterElements" not in operators(changed)


@both_shapes
def test_scatter_of_no_elements(dynamic):
    operands = sample(3, 4), np.zeros((2, 0), np.int64), sample(2, 0)
    check_rewrite("ScatterElements", *operands, reduction="add", dynamic=dynamic)


def test_scatter_keeps_an_infinity_to_its_own_row():
    updates = np.array([[np.inf, 1], [2, np.nan]], np.float32)
    check_rewrite("ScatterND", sample(2, 2), np.array([[0], [0]]), updates, reduction="add")


def test_huge_scatter_is_lossy_or_rejected():
    def fix_for(rows, reduction):
        data, places = np.zeros((rows, 256), np.float32), np.zeros((rows, 1), np.int64)
        model, _ = one_node("ScatterND", data, places, data, reduction=reduction)
        return plan_fix(model)

    assert fix_for(2000, "add").loss and "more memory" in fix_for(2000, "max").notice
    with pytest.raises(CannotFix, match="elements"):
        fix_for(4000, "max")


@both_shapes
@pytest.mark.parametrize(
    ("mode", "axis", "starts"),
    [("linear", 1, None), ("linear", -2, [0, 3]), ("circular", 2, [4, 7]), ("circular", 1, [3, 1])],
)
def test_cache_update(mode, axis, starts, dynamic):
    cache = sample(2, 5, 5, 3)
    update = np.take(sample(2, 5, 5, 3, seed=1), [0, 1], axis)
    starts = starts and np.array(starts)
    attrs = {"mode": mode, "axis": axis, "opset": 24, "dynamic": dynamic}
    check_rewrite("TensorScatter", cache, update, starts, **attrs)


@both_shapes
def test_gathers(dynamic):
    data = sample(3, 4, 5)
    check_rewrite("GatherElements", data, indices(2, 6, 5, size=4), axis=1, dynamic=dynamic)
    check_rewrite("GatherElements", data, indices(3, 2, 1, size=5), axis=-1, opset=11)
    opened = [0] if dynamic else False
    check_rewrite("GatherND", data, indices(2, 6, 2, size=3), dynamic=opened)
    # onnxruntime takes batches of different sizes too, which ONNX does not.
    check_rewrite("GatherND", data, indices(3, 6, 1, size=4), batch_dims=1, dynamic=opened, sweep=0)
    check_rewrite("GatherND", data, indices(3, size=3), opset=11)


@both_shapes
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_one_hot_with_indices_out_of_range(axis, dynamic):
    depth = Static(np.array(4)) if dynamic else 4
    check_rewrite("OneHot", indices(2, 5, size=6), depth, [0.5, 3], axis=axis, dynamic=dynamic)


@both_shapes
@pytest.mark.parametrize("upper", [None, 0, 1])
@pytest.mark.parametrize("k", [None, -1, np.array(2)])
def test_trilu(k, upper, dynamic):
    check_rewrite(
        "Trilu", sample(2, 4, 5), k, upper=upper, dynamic=dynamic, decompose=decompose_trilu
    )


@both_shapes
def test_rearrangements(dynamic):
    lengths = np.array([4, 1, 3])
    check_rewrite("ReverseSequence", sample(4, 3, 2), lengths, dynamic=dynamic)
    check_rewrite("ReverseSequence", sample(3, 4), lengths, batch_axis=0, time_axis=1)
    for mode in ("DCR", "CRD"):
        attrs = {"blocksize": 2, "mode": mode, "opset": 28, "dynamic": dynamic}
        check_rewrite("SpaceToDepth", sample(2, 3, 4, 6), reference=True, **attrs)


@both_shapes
@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("k", [3841, 8000])
def test_large_top_k_with_ties_and_infinities(k, largest, dynamic):
    x = sample(8000, 2)
    x[::3], x[1::3] = -np.inf, np.inf
    check_rewrite("TopK", x, [k], axis=0, outputs=2, largest=largest, dynamic=dynamic)


def test_top_k_with_a_run_time_k():
    check_rewrite("TopK", sample(3, 9), np.array([4]), outputs=2)
    model = parse(
        """g (float[n] x) => (float[k] y, int64[k] i) <int64[1] most = {5}> {
            size = Shape(x) k = Min(size, most) y, i = TopK(x, k) }""",
        opset=17,
    )
    assert_same(model, apply_rewrite(model, "TopK"), feeds_for(model, n=2) + feeds_for(model, n=9))


@pytest.mark.parametrize("axis", [0, -1])
def test_smallest_values_keep_the_order_of_ties(axis):
    x = np.round(sample(6, 7))
    check_rewrite("TopK", x, [4], outputs=2, axis=axis, largest=0, decompose=negate_input)


@both_shapes
@pytest.mark.parametrize("indices", [-1, [[0, -4], [3, -1]]])
def test_negative_indices(indices, dynamic):
    check_rewrite("Gather", sample(2, 4), indices, axis=-1, dynamic=dynamic)
