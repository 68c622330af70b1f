"""NonZero, Compress, Unique and NonMaxSuppression, against onnxruntime."""

import numpy as np
import pytest

from onnxdoctor.commands.check import check_model
from onnxdoctor.config.options import parse_options
from tests.transforms.harness import (
    Stored,
    apply_rewrite,
    assert_same,
    check_rewrite,
    feeds_for,
    fixed,
    one_node,
    operators,
    parse,
    sample,
)


@pytest.mark.parametrize("shape", [(5,), (3, 4), (2, 1, 3), (0,), (2, 0)])
@pytest.mark.parametrize("dtype", [np.float32, np.int64, bool])
def test_non_zero(shape, dtype):
    model, _ = one_node("NonZero", sample(*shape, dtype=dtype), dynamic=True)
    arrays = [sample(*shape, dtype=dtype, low=-1, high=1, seed=seed) for seed in range(3)]
    arrays += [np.zeros(shape, dtype), np.ones(shape, dtype)]
    assert_same(model, apply_rewrite(model), [{"in0": array} for array in arrays])


@pytest.mark.parametrize("axis", [None, 0, -1])
@pytest.mark.parametrize("condition", [[0, 1, 1], [1], [0, 0], [1, 0, 1, 1]])
@pytest.mark.parametrize("given", [np.asarray, Stored])
def test_compress(axis, condition, given):
    attrs = {} if axis is None else {"axis": axis}
    check_rewrite("Compress", sample(4, 4), given(np.array(condition, bool)), **attrs)


@pytest.mark.parametrize("attrs", [{}, {"axis": 0}, {"axis": 1}, {"axis": -1}])
@pytest.mark.parametrize("is_sorted", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_unique(attrs, is_sorted, dtype):
    for seed in range(3):
        x = sample(6, 2, 2, dtype=np.int64, low=-1, high=0, seed=seed).astype(dtype)
        check_rewrite("Unique", x, outputs=4, dynamic=bool(seed), sorted=is_sorted, **attrs)


@pytest.mark.parametrize("by_centre", [0, 1])
@pytest.mark.parametrize(
    "limits", [[], [[0]], [[3]], [[100], [0.3]], [[2], [0.5], [0.0]], [[5], [0.0], [9.0]]]
)
def test_suppression(by_centre, limits):
    """Half of the scores tie, and boxes repeat, are flipped or have no area."""
    for seed in range(3):
        boxes, scores = sample(2, 12, 4, low=0, high=4, seed=seed), sample(2, 3, 12, seed=seed)
        check_rewrite(
            "NonMaxSuppression",
            boxes,
            scores,
            *limits,
            dynamic=bool(seed),
            sweep=2,
            center_point_box=by_centre,
        )


HEAD = """g (float[n,3] x, float[n,3,4] wide) => (float[] y)
    <float zero = {0}, int64[1] flat = {-1},
    int64[1] front = {0}, int64[1] back = {1}, float[2] table = {5, 7}> {
    mask = Greater(x, zero)  hits = NonZero(mask)  places = Transpose<perm=[1,0]>(hits)
    picked = GatherND(x, places)"""
WRITE = "y = ScatterND(x, places, rows) }"
ROW_BY_ROW = {
    "elementwise": f"rows = Log(picked)  {WRITE}",
    "constant": f"count = Shape(picked)  rows = ConstantOfShape(count)  {WRITE}",
    "along the features": f"""a = GatherND(wide, places)  b = Softmax(a)
        rows = ReduceMax<axes=[1], keepdims=0>(b)  {WRITE}""",
    "index valid only where picked": f"""a = Sign(picked)  b = Cast<to=7>(a)  c = Sub(b, back)
        d = Mul(c, c)  rows = Gather(table, d)  {WRITE}""",
    "masked_scatter": f"""source = Reshape(wide, flat)  count = Shape(picked)
        rows = Slice(source, front, count)  {WRITE}""",
    "same mask twice": """a = Not(mask)  b = Not(a)  c = NonZero(b)  d = Transpose<perm=[1,0]>(c)
        rows = Neg(picked)  y = ScatterND(x, d, rows) }""",
    "expanded to the mask's sum": f"""a = Reshape(mask, flat)  b = Cast<to=7>(a)
        count = ReduceSum(b)  c = Log(picked)  rows = Expand(c, count)  {WRITE}""",
    "sum": "a = Log(picked)  y = ReduceSum(a) }",
    "mean": "a = GatherND(wide, places)  y = ReduceMean<axes=[0]>(a) }",
    "max": "a = Neg(picked)  y = ReduceMax<keepdims=0>(a) }",
}
MIXING = {
    "softmax over rows": f"rows = Softmax(picked)  {WRITE}",
    "running sum": f"axis = Squeeze(front)  rows = CumSum(picked, axis)  {WRITE}",
    "number of rows": f"""count = Shape(picked)  a = Cast<to=1>(count)  rows = Mul(picked, a)
        {WRITE}""",
    "row numbers": f"""count = Size(picked)  a = Squeeze(front)  b = Squeeze(back)
        c = Range(a, count, b)  rows = Cast<to=1>(c)  {WRITE}""",
    "reversed": f"""end = Constant<value_ints=[-100]>()
        rows = Slice(picked, flat, end, front, flat)  {WRITE}""",
    "sized by other data": f"""a = Sign(x)  b = Relu(a)  c = Cast<to=7>(b)  d = Reshape(c, flat)
        count = ReduceSum(d)  rows = Reshape(picked, count)  {WRITE}""",
    "returned": "y = Neg(picked) }",
}


def masked_feeds(model):
    feeds = feeds_for(model, n=1) + feeds_for(model, n=4)
    return feeds + [feeds[-1] | {"x": np.full((4, 3), each, np.float32)} for each in (-1, 1)]


@pytest.mark.parametrize("name", ROW_BY_ROW)
def test_masked_work_needs_no_size_from_data(name):
    model = parse(f"{HEAD} {ROW_BY_ROW[name]}", 17)
    changed = fixed(model, target="8.4")
    assert "NonZero" not in operators(changed)
    assert_same(model, changed, masked_feeds(model))


@pytest.mark.parametrize("name", MIXING)
def test_rows_that_mix_keep_their_number(name):
    model = parse(f"{HEAD} {MIXING[name]}", 17)
    findings = check_model(
        model, parse_options(target=["8.4"], select=["unsupported-operator"])
    ).findings
    if name in ("reversed", "returned"):
        assert not findings[0].fixable and "cut the model in two at 'mask'" in findings[0].obstacle
    else:
        assert "upper bounds" in findings[0].fix
        assert_same(model, fixed(model, target="8.4"), masked_feeds(model))
    assert_same(model, fixed(model), masked_feeds(model))
