import itertools

import numpy as np
import pytest

from onnxdoctor.errors import CannotFix
from onnxdoctor.ir.op_traits import REDUCTIONS
from tests.transforms.harness import (
    Static,
    apply_rewrite,
    assert_same,
    both_shapes,
    one_node,
    operators,
    sample,
)


def ints(*values):
    return np.array(values, np.int64)


def check_for_all(model, feed, name, choices, **keywords):
    """One rewritten model must work for every value of the input `name`."""
    changed = apply_rewrite(model)
    feeds = [feed | {name: np.array(choice, np.int64)} for choice in choices]
    assert_same(model, changed, feeds, **keywords)
    return changed


@pytest.mark.parametrize(("keepdims", "dynamic"), [(0, True), (1, False), (0, False)])
@pytest.mark.parametrize("op", sorted(REDUCTIONS))
def test_reduction_over_any_pair_of_axes(op, keepdims, dynamic):
    x = sample(2, 3, 1, 4, low=0.5 if op == "ReduceLogSum" else -3)
    model, feed = one_node(op, x, Static(ints(0, 1)), keepdims=keepdims, dynamic=dynamic)
    check_for_all(model, feed, "in1", [*itertools.permutations(range(4), 2), (-1, 0), (-2, -4)])


@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMean", "ReduceMax", "ReduceL2", "ReduceProd"])
def test_reduction_of_integers(op):
    model, feed = one_node(op, sample(2, 3, 4, dtype=np.int32), ints(0, 1), keepdims=0)
    check_for_all(model, feed, "in1", [(0, 1), (2, 0)])


@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMax", "ReduceProd", "ReduceLogSumExp"])
def test_reduction_of_an_empty_tensor(op):
    model, feed = one_node(op, sample(2, 0, 4), ints(1), keepdims=0)
    check_for_all(model, feed, "in1", [[0], [1], [2]])


@pytest.mark.parametrize("noop", [0, 1])
@pytest.mark.parametrize("axes", [ints(), ints(1, 0)])
def test_reduction_over_no_axis_or_all(axes, noop):
    model, feed = one_node("ReduceSum", sample(2, 3), axes, noop_with_empty_axes=noop, opset=13)
    assert_same(model, apply_rewrite(model), [feed])


def test_log_sum_exp_over_any_number_of_axes_is_declined():
    """ONNX's function body would take it, and overflow."""
    model, _ = one_node("ReduceLogSumExp", sample(2, 3), ints(1), dynamic=True)
    with pytest.raises(CannotFix, match="number of axes"):
        apply_rewrite(model)


def test_reduction_over_an_axis_that_is_named_twice():
    model, feed = one_node("ReduceSum", sample(2, 3), ints(0, 0), opset=13)
    assert_same(model, apply_rewrite(model), [feed])


@both_shapes
def test_squeeze(dynamic):
    model, feed = one_node("Squeeze", sample(1, 3, 1, 1, 2), Static(ints(0, 2)), dynamic=dynamic)
    changed = check_for_all(model, feed, "in1", [(0, 2), (3, 0), (-2, -3)])
    assert "Squeeze" not in operators(changed)


@both_shapes
@pytest.mark.parametrize("shape", [(3, 2), (0, 4), ()])
def test_unsqueeze(shape, dynamic):
    model, feed = one_node("Unsqueeze", sample(*shape), Static(ints(0, 1)), dynamic=dynamic)
    check_for_all(model, feed, "in1", [*itertools.permutations(range(len(shape) + 2), 2), (-1, 0)])


@both_shapes
def test_slice_and_pad(dynamic):
    x, axes, choices = sample(4, 5, 6), Static(ints(0, 1)), [(0, 1), (2, 0), (-1, -2)]
    model, feed = one_node("Slice", x, [1, -1], [3, -9], axes, [1, -2], dynamic=dynamic)
    check_for_all(model, feed, "in3", choices)
    model, feed = one_node("Pad", x, [1, 0, -1, 2], 1.5, axes, dynamic=dynamic)
    check_for_all(model, feed, "in3", choices)


@both_shapes
@pytest.mark.parametrize("op", ["CumSum", "CumProd"])
def test_cumulative(op, dynamic):
    model, feed = one_node(op, sample(2, 3, 4), np.array(0), reverse=1, opset=26, dynamic=dynamic)
    check_for_all(model, feed, "in1", range(-3, 3))


@pytest.mark.parametrize("length", [None, 6])
def test_dft(length):
    model, feed = one_node("DFT", sample(2, 3, 4, 1), length, np.array(1), onesided=1)
    check_for_all(model, feed, "in2", [0, 1, 2, -2, -3], tolerance=1e-4, reference=True)
