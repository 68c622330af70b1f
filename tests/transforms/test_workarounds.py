"""Forms and values that the examples of the rows do not have."""

import ml_dtypes
import numpy as np
import pytest

from onnxdoctor.commands.check import check_model
from onnxdoctor.config.options import parse_options
from tests.transforms.harness import (
    Stored,
    assert_same,
    feeds_for,
    fixed,
    one_node,
    operators,
    parse,
    run,
    sample,
)

ONLY = {"select": ["known-bug"]}


def resize_after_if(one, other, tail="y = Resize(turned, , scales)"):
    return parse(
        f"""g (float[1,2,h,w] x, float[w] row, bool flag) => (float[] y)
        <float[4] scales = {{1, 1, 2, 3}}, int64[4] factors = {{1, 1, 2, 3}}> {{
            picked = If(flag) <then_branch = a () => (float[] t) {{ t = {one} }},
                               else_branch = b () => (float[] e) {{ e = {other} }}>
            turned = Transpose<perm = [0, 1, 3, 2]>(picked)
            {tail}
        }}""",
        18,
    )


def list_both_branches(model):
    feeds = feeds_for(model, 2, h=3, w=5)
    return [feed | {"flag": np.array(index == 0)} for index, feed in enumerate(feeds)]


@pytest.mark.parametrize(
    ("other", "outside"),
    [
        ("Mul(x, row)", {"Transpose", "Resize"}),
        ("Softmax(x)", set()),
        ("Constant<value = float[1,2,1,2] {1, 2, 3, 4}>()", set()),
    ],
)
def test_nothing_is_left_between_the_if_and_the_resize(other, outside):
    model = resize_after_if("Neg(x)", other)
    changed = fixed(model, "11.2", **ONLY)
    assert {node.op_type for node in changed.graph.node} & {"Transpose", "Resize"} == outside
    assert_same(model, changed, list_both_branches(model))


def test_sizes_computed_from_the_if_move_into_its_branches():
    tail = "old = Shape(turned) new = Mul(old, factors) y = Resize(turned, , , new)"
    model = resize_after_if("Neg(x)", "Softmax(x)", tail)
    assert_same(model, fixed(model, "11.2", **ONLY), list_both_branches(model))


def test_an_if_that_others_read_is_not_repeated():
    tail = "big = Resize(turned, , scales) top = ReduceMax(picked) y = Add(big, top)"
    model = resize_after_if("Neg(x)", "Softmax(x)", tail)
    (finding,) = check_model(model, parse_options(target=["11.2"], **ONLY)).findings
    assert not finding.fixable and "'picked' is needed after the If" in finding.obstacle


@pytest.mark.parametrize(
    ("x", "first"),
    [("3,1", "Gemm<transA = 1>(x, w, c)"), ("2,1,3", "MatMul(x, w)"), ("1,3", "Gemm(x, w, c)")],
)
def test_a_chain_of_matrix_vector_products(x, first):
    inputs = f"float[{x}] x, float[3,3] w, float[1,3] c"
    nodes = f"a = {first} b = MatMul(a, w) y = MatMul(b, w)"
    model = parse(f"g ({inputs}) => (float[] y) {{ {nodes} }}", 17)
    assert_same(model, fixed(model, "10.0", **ONLY))


def test_three_cumsums_of_one_tensor_leave_one():
    model = parse(
        """g (float[n,5] x) => (float[] a, float[] b, float[] c) <int64 one = {1}> {
            a = CumSum(x, one)
            b = CumSum<reverse = 1>(x, one)
            c = CumSum<exclusive = 1>(x, one)
        }""",
        17,
    )
    changed = fixed(model, "10.11", **ONLY)
    assert [node.op_type for node in changed.graph.node].count("CumSum") == 1
    assert_same(model, changed)


def test_bfloat16_conv_transpose():
    """onnxruntime lacks it, so ONNX's reference runs it, on values that need no rounding."""
    x, w = (
        sample(*s, dtype=np.int8).astype(ml_dtypes.bfloat16) for s in [(1, 2, 3, 3), (2, 2, 2, 2)]
    )
    model, feed = one_node("ConvTranspose", x, Stored(w), opset=22, strides=[2, 2])
    assert_same(model, fixed(model, "11.0", **ONLY), [feed], reference="both")


def test_weights_that_are_stored_in_int8():
    model = parse(
        """g (float[1,2,3,3] x) => (float[] y)
        <int8[2,2,1,1] levels = {-128, 3, 127, -4}, float[2] scales = {0.5, 0.125}> {
            w = DequantizeLinear<axis = 1>(levels, scales)
            y = ConvTranspose(x, w)
        }""",
        13,
    )
    changed = fixed(model, "8.2", **ONLY)
    assert operators(changed) == {"ConvTranspose"}
    assert_same(model, changed)


@pytest.mark.parametrize("op", ["Clip", "Max", "Min"])
def test_nan_is_selected_whatever_the_operator_gives(op):
    x = np.array([np.nan, -2, 0.5, 3], np.float32)
    model, feed = one_node(op, x, 1.0)
    changed = fixed(model, "10.16", **ONLY)
    assert_same(model, changed, [feed])
    bound = next(node for node in changed.graph.node if node.op_type == op)
    bound.input[0] = bound.input[1]  # as if it had lost the NaN
    assert np.isnan(run(changed, [feed])[0][0]).tolist() == [True, False, False, False]


def test_a_batch_with_no_factors_is_pooled_by_other_operators():
    model, feed = one_node("AveragePool", sample(65537, 1, 1, 4), kernel_shape=[1, 2])
    changed = fixed(model, "11.1", **ONLY)
    assert "AveragePool" not in operators(changed)
    assert_same(model, changed, [feed])


@pytest.mark.parametrize(
    "pool",
    [
        "MaxPool<kernel_shape=[3,3], strides=[2,2],",
        "MaxPool<kernel_shape=[3,3], strides=[3,2], pads=[1,1,0,1],",
        "MaxPool<kernel_shape=[3,3], strides=[3,3], pads=[1,1,1,1],",
        "AveragePool<kernel_shape=[3,3], strides=[2,2], count_include_pad=1,",
        "AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1],",
    ],
)
def test_padding_takes_the_place_of_ceil_mode_at_every_size(pool):
    model = parse(
        f"g (float[1,2,h,w] x) => (float[1,2,?,?] y) {{ y = {pool} ceil_mode=1>(x) }}", 19
    )
    changed = fixed(model, "rtx-1.4")
    assert "ceil_mode" not in str(changed)
    assert_same(model, changed, [feeds_for(model, 1, h=n, w=n + 1)[0] for n in range(3, 10)])


def product_inside_if(other, inputs=""):
    return parse(
        f"""g (float[B,L,2] x, bool flag{inputs}) => (float[B,L,2] y)
        <float[2,2] w = {{1, -2, 3, 0.5}}, float[3,2] table = {{1, 2, 3, 4, 5, 6}},
         int64[3] pairs = {{-1, 2, 4}}, int64[3] same = {{0, -1, 2}}> {{
            y = If(flag) <then_branch = a () => (float[B,L,2] t) {{ t = MatMul(x, w) }},
                          else_branch = b () => (float[B,L,2] e) {{ {other} }}>
        }}""",
        18,
    )


def test_indices_may_be_out_of_range_while_their_branch_is_not_taken():
    model = product_inside_if("e = Gather(table, ids)", ", int64[B,L] ids")
    changed = fixed(model, "rtx-1.4", **ONLY)
    assert "If" not in operators(changed)
    feeds = [
        {"x": sample(2, 3, 2), "flag": np.array(flag), "ids": np.full((2, 3), index)}
        for flag, index in ((True, 99), (False, 2), (False, -2))
    ]
    assert_same(model, changed, feeds)


@pytest.mark.parametrize(
    ("other", "inputs", "is_fixable"),
    [
        ("r = Reshape(x, same) e = Softmax(r)", "", True),
        ("e = Add(x, z)", ", float[B,1,2] z", True),
        ("s = Shape(x) r = Reshape(x, pairs) e = Reshape(r, s)", "", False),
        ("s = Shape(x) r = Add(x, z) e = Reshape(r, s)", ", float[B,M,2] z", False),
        ("e = MatMul(z, x)", ", float[B,L,M] z", False),
        ("e = Gather<axis = 1>(x, ids)", ", int64[L] ids", False),
    ],
)
def test_an_if_stays_where_its_condition_may_guard_a_branch(other, inputs, is_fixable):
    options = parse_options(target=["rtx-1.4"], **ONLY)
    (finding,) = check_model(product_inside_if(other, inputs), options).findings
    assert finding.fixable == is_fixable, finding.obstacle


@pytest.mark.parametrize(
    ("product", "bias", "is_fixable"),
    [
        ("Gemm<alpha = 2.0, beta = 0.5>(x, w, c)", "float[1,2] c = {1, 2}", True),
        ("Gemm<transB = 1>(x, w, c)", "float c = {3}", True),
        ("Gemm(x, w, c)", "float[4,1] c = {1, 2, 3, 4}", False),
    ],
)
def test_a_gemm_gets_a_row_only_if_its_bias_has_one(product, bias, is_fixable):
    text = f"g (float[B,2] x) => (float[B,2] y) <float[2,2] w = {{1, -2, 3, 0.5}}, {bias}>"
    model = parse(f"{text} {{ h = {product} y = Neg(h) }}", 18)
    options = {"min_shapes": ["x:1x2"], "max_shapes": ["x:4x2"], **ONLY}
    (finding,) = check_model(model, parse_options(target=["rtx-1.4"], **options)).findings
    assert finding.fixable == is_fixable
    if is_fixable:
        feeds = [{"x": sample(rows, 2)} for rows in (1, 4)]
        assert_same(model, fixed(model, "rtx-1.4", **options), feeds)


def test_a_clip_with_attributes_keeps_its_max():
    model = parse(
        """g (float[1,1,2,2] x) => (float[1,1,2,2] y) <float[1,1,1,1] w = {4}, float half = {0.5}> {
            c = Conv(x, w)  p = Clip<min = 0.0, max = 6.0>(c)  m = Mul(p, half)  y = Neg(m)
        }""",
        10,
    )
    changed = fixed(model, "rtx-1.4", **ONLY)
    assert "Clip" not in operators(changed)
    assert_same(model, changed, [{"x": np.float32([[[[-1, 0], [1, 9]]]])}])
