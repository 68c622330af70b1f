"""Each operator on padded tensors, against the original in onnxruntime."""

import numpy as np
import pytest

from onnxdoctor.errors import CannotFix
from onnxdoctor.ir import dims, edit
from onnxdoctor.ir.exporter import export_model
from onnxdoctor.ir.importer import load_model
from onnxdoctor.ir.static_outputs import Padding, read_padding
from onnxdoctor.targets import RTX
from onnxdoctor.transforms.bounded_shapes import plan_bounded_shapes, plan_static_outputs
from tests.transforms.harness import assert_same, operators, parse, run, sample

# `a` is [?,4] and `v` its first column; `w` and `c` are selected by another mask. Log leaves NaN in
# the padding of `a`, which must reach no result.
HEAD = """g (float[N,4] x) => (OUTPUT y)
    <float fzero = {0}, float fone = {1}, int64 i0 = {0}, int64 i1 = {1}, int64 i2 = {2},
    int64[1] l0 = {0}, int64[1] l1 = {1}, int64[1] l2 = {2}, int64[1] l3 = {3}, int64[1] l4 = {4},
    int64[1] m1 = {-1}, int64[1] m2 = {-2}, int64[1] end = {9223372036854775807}, bool yes = {1},
    float[4,2] weights = {1, 2, -3, 4, 0.5, -1, 2, 0}> {
    first = Gather<axis=1>(x, i0)  second = Gather<axis=1>(x, i1)
    mask = Greater(first, fzero)  hits = NonZero(mask)  at = Squeeze(hits, l0)
    other = Greater(second, fzero)  more = NonZero(other)  to = Squeeze(more, l0)
    column = Unsqueeze(first, l1)  logs = Log(column)  shifted = Add(x, logs)
    a = Gather(shifted, at)  v = Gather(first, at)  c = Gather(x, to)  w = Gather(second, to)
    n = Shape(v)  count = Size(v)  k = Shape(w)"""
CASES = {
    "elementwise": "s = Unsqueeze(v, l1)  y = Mul(a, s)",
    "outer product": "s = Unsqueeze(v, l1)  t = Mul(s, w)  y = ReduceSum(t, l1)",
    "equal counts": "t = Mul(first, fone)  u = Compress(t, mask)  y = Add(u, v)",
    "a count of one broadcasts": "t = Slice(w, l0, l1)  y = Add(v, t)",
    "with a plain axis": "t = Slice(v, l0, l2)  u = Slice(first, l0, l2)  y = Add(t, u)",
    "integer division": "t = Ceil(v)  u = Cast<to=7>(t)  d = Div(at, u)  y = Cast<to=1>(d)",
    **{
        f"Reduce{name}": f"y = Reduce{name}<axes=[0]>(a)"
        for name in ("Max", "Min", "Mean", "Prod", "L2", "LogSumExp")
    },
    "reduce the other axis": "y = ReduceMax<axes=[1], keepdims=0>(a)",
    "softmax": "y = Softmax<axis=0>(a)",
    "cumulative sum": "y = CumSum<exclusive=1, reverse=1>(a, i0)",
    "matmul by rows": "y = MatMul(a, weights)",
    "matmul along rows": "t = Transpose(a)  y = MatMul(t, a)",
    "vector times matrix": "y = MatMul(v, a)",
    "gemm": "y = Gemm(a, weights)",
    "flatten": "y = Reshape(a, m1)",
    "flatten transposed": "t = Transpose(a)  y = Reshape(t, m1)",
    "split the other axis": "s = Concat<axis=0>(n, l2, m1)  y = Reshape(a, s)",
    "more rows": "s = Concat<axis=0>(m1, l2)  y = Reshape(a, s)",
    "fewer rows": "t = Concat<axis=0>(v, v)  s = Concat<axis=0>(m1, l2)  y = Reshape(t, s)",
    "rows last": "s = Concat<axis=0>(l4, m1)  y = Reshape(a, s)",
    "copied size": "s = Concat<axis=0>(l0, l1, l4)  y = Reshape(a, s)",
    "concat": "y = Concat<axis=0>(a, x, c)",
    "many parts": "t = Concat<axis=0>(v, w, v, w, v, w, v, w, v)  y = Slice(t, l3, m2)",
    "concat columns": "s = Unsqueeze(v, l1)  y = Concat<axis=1>(a, s)",
    "split again": """t = Concat<axis=0>(a, c)  s = Concat<axis=0>(n, k)  p, q = Split(t, s)
        y = Concat<axis=0>(q, p)""",
    "leading rows": "y = Slice(a, l0, l2)",
    "later rows": "t = Slice(a, l1, end)  y = Slice(t, l1, l3)",
    "last rows": "y = Slice(a, m2, end)",
    "all but the last": "y = Slice(a, l0, m1)",
    "plain rows by a count": "y = Slice(x, k, n)",
    "pad": "p = Concat<axis=0>(l1, l1, k, l0)  y = Pad(a, p, fone)",
    "pad to a length": """t = Slice(v, l0, l3)  s = Shape(t)  r = Sub(l4, s)
        p = Concat<axis=0>(l0, r)  y = Pad(t, p)""",
    "tile": "s = Concat<axis=0>(l2, l1)  y = Tile(a, s)",
    "tile by a count": "y = Tile(first, n)",
    "expand": "s = Concat<axis=0>(n, l1)  t = Slice(x, l0, l1)  y = Expand(t, s)",
    "constant of shape": "s = Add(n, k)  y = ConstantOfShape<value=float[1] {2}>(s)",
    "range": "r = Range(i0, count, i1)  t = Cast<to=1>(r)  y = Mul(t, v)",
    "range from two": "r = Range(i2, count, i1)  y = Gather(a, r)",
    "last row": "y = Gather(a, m1)",
    "squeeze the rows": "t = Slice(a, l0, l1)  y = Squeeze(t, l0)",
    "indices as values": "m = Greater(v, fone)  t = NonZero(m)  y = Cast<to=1>(t)",
    "select twice": "m = Greater(v, fone)  t = NonZero(m)  p = Transpose(t)  y = GatherND(a, p)",
    "indices into another": "m = Less(v, fone)  t = NonZero(m)  y = Gather(x, t)",
    "select elements": "m = Greater(a, fzero)  t = NonZero(m)  p = Transpose(t) y = GatherND(a, p)",
    "compress elements": "m = Greater(a, fzero)  f = Reshape(m, m1)  y = Compress(a, f)",
    "top k": "j = Min(n, l3)  t, i = TopK(v, j)  y = Gather(a, i)",
    "sort": "t, i = TopK<largest=0>(v, n)  u = Cast<to=1>(i)  y = Add(t, u)",
    "arg max": "i = ArgMax<axis=0>(a)  y = Cast<to=1>(i)",
    "arg min of all": "t = Reshape(a, m1)  i = ArgMin(t)  y = Cast<to=1>(i)",
    "gather elements": "i = ArgMax<axis=0>(a)  y = GatherElements(a, i)",
    "gather in each row": "i = ArgMax<axis=1>(a)  y = GatherElements<axis=1>(a, i)",
    "batch dims": "i = ArgMax<axis=1>(a)  y = GatherND<batch_dims=1>(a, i)",
    "write back": "p = Transpose(hits)  y = ScatterND(x, p, a)",
    "write to the front": "r = Range(i0, count, i1)  p = Unsqueeze(r, l1)  y = ScatterND(x, p, a)",
    "add to one place": """z = Mul(at, i0)  y = ScatterElements<reduction="add">(first, z, v)""",
    "write back elements": """p = Transpose(hits)  s = Shape(a)  e = Expand(p, s)
        y = ScatterElements(x, e, a)""",
    "one hot": "u = Concat<axis=0>(l0, l1)  t = OneHot(at, l4, u)  y = Cast<to=1>(t)",
    "guard": """e = Equal(count, i0)  y = If(e) <
        then_branch = t () => (float[] o) { o = Constant<value=float[0] {}>() },
        else_branch = f () => (float[] q) { m = Gather(v, i0)  q = Div(v, m) }>""",
    "either selection": """e = Less(n, k)  y = If(e) <
        then_branch = t () => (float[] o) { o = Neg(v) },
        else_branch = f () => (float[] q) { q = Identity(w) }>""",
    "loop with a scan output": """y = Loop(count, yes) <
        body = b (int64 i, bool go) => (bool on, float[] o) { on = Identity(go)
        r = Gather(a, i)  s = Softmax(r)  t = Cast<to=1>(i)  o = Add(s, t) }>""",
    "loop that appends": """y = Loop(count, yes, first) <
        body = b (int64 i, bool go, float[] l) => (bool on, float[] o) { on = Identity(go)
        r = Gather(a, i)  o = Concat<axis=0>(l, r) }>""",
    "loop that selects": """y = Loop(count, yes) <
        body = b (int64 i, bool go) => (bool on, float[] o) { on = Identity(go)
        r = Gather(a, i)  m = Greater(r, fzero)  s = Compress(r, m)  o = ReduceSum(s) }>""",
    "short loop with a state": """y = Loop(i2, yes, v) <
        body = b (int64 i, bool go, float[] l) => (bool on, float[] o) { on = Identity(go)
        m = ReduceMean(l)  g = GreaterOrEqual(l, m)  o = Compress(l, g) }>""",
    "resize each to its own size": """b = Clip(v, fone, three)  y = Loop(count, yes) <
        body = b (int64 i, bool go) => (bool on, float[] o) { on = Identity(go)
        r = Gather(a, i)  s = Concat<axis=0>(l1, l1, l2, l2)  t = Reshape(r, s)
        f = Gather(b, i)  d = Cast<to=7>(f)  h = Add(d, l2)  z = Concat<axis=0>(l1, l1, h, l3)
        u = Resize<mode="linear">(t, , , z)  e = Mul(u, u)  o = ReduceSum(e) }>""",
}
# These are 0 / 0 or infinite for no rows, where runtimes differ too.
NEED_ROWS = ("ReduceMean", "ReduceLogSumExp", "arg", "gather elements")
NEED_STATIC_SHAPES = ("sort",)
UNSUPPORTED = {
    "y = Slice(v, m1, m2, l0, m1)": "Slice .* has a step along the data-dependent axis",
    "y = Unique(v)": "Unique .* not implemented",
    "y = LayerNormalization<axis=0>(a, fone)": "works along the data-dependent axis",
    "t = ReduceMax(v)  s = Cast<to=7>(t)  y = Tile(v, s)": "nothing bounds the size",
    """y = Loop(count, yes, fone) <body = b (int64 i, bool go, float l) => (bool on, float o)
        { on = Identity(go)  r = Gather(v, i)  o = Mul(l, r) }>""": "depends on the one before",
}


def make_model(tail, length="7"):
    head = HEAD.replace("[N,", f"[{length},").replace("OUTPUT", "float[]")
    return parse(f"{head}  three = Constant<value_float=3.0>()  {tail} }}", 17)


def pad(model, rows=None):
    view = load_model(model)
    selection = next(node for node in view.graph.walk() if node.op == "NonZero")
    fix = plan_static_outputs(view, rows, RTX) if rows else plan_bounded_shapes(selection, RTX)
    fix.apply()
    edit.clean_up(view)
    sized = {y for node in view.graph.walk() for y in node.outputs if is_sized_by_data(y)}
    assert all(y.producer.op in ("Slice", "Identity") for y in sized) and not (rows and sized)
    return view.file.filled(export_model(view))


def is_sized_by_data(tensor):
    return any(map(dims.depends_on_data, tensor.shape))


def list_feeds(model, name):
    """Those that the original runs on, with some, one, all and none of the rows selected."""
    arrays = [sample(7, 4, seed=seed, ties=False) for seed in range(4)]
    one = -np.abs(arrays[0])
    one[4] *= -1
    arrays += [one, np.abs(arrays[1])] + [-np.abs(arrays[2])] * (not name.startswith(NEED_ROWS))
    feeds = []
    for x in arrays:
        try:
            run(model, [{"x": x}])
        except Exception:
            continue
        feeds.append({"x": x})
    assert len(feeds) >= 4
    return feeds


@pytest.mark.parametrize("length", ["7", "n"])
@pytest.mark.parametrize("name", CASES)
def test_the_outputs_stay_the_same(name, length):
    model = make_model(CASES[name], length)
    if length == "n" and name in NEED_STATIC_SHAPES:
        with pytest.raises(CannotFix, match="has a constant bound"):
            pad(model)
        return
    changed = pad(model)
    assert not operators(changed) & {"Compress", "If", "Loop", "NonZero"}
    feeds = list_feeds(model, name)
    if name.startswith("loop") or name.startswith("resize"):
        feeds = [feed for feed in feeds if (feed["x"][:, 0] > 0).any()]  # else the rank is lost
    assert_same(model, changed, feeds)


@pytest.mark.parametrize("rows", [2, 40])
@pytest.mark.parametrize("name", ["elementwise", "concat", "later rows", "top k", "guard"])
def test_static_outputs_hold_the_first_rows_and_then_zeros(name, rows):
    model = make_model(CASES[name])
    changed, feeds = pad(model, rows), list_feeds(model, name)
    assert read_padding(changed.graph) == {"y": Padding(0, "y_count")}
    for (expected,), (y, count) in zip(run(model, feeds), run(changed, feeds), strict=True):
        real = min(len(expected), rows)
        assert (len(y), count.tolist(), count.dtype) == (rows, [real], np.int32)
        np.testing.assert_allclose(y[:real], expected[:real], rtol=1e-5)
        assert not y[real:].any()


@pytest.mark.parametrize("tail", UNSUPPORTED)
def test_what_cannot_be_padded_is_named(tail):
    with pytest.raises(CannotFix, match=UNSUPPORTED[tail]):
        pad(make_model(tail))


def test_an_output_with_two_data_dependent_axes_cannot_be_static():
    with pytest.raises(CannotFix, match="'y' has several data-dependent axes"):
        pad(make_model("s = Unsqueeze(v, l1)  y = Mul(s, w)"), rows=3)


def test_a_dry_run_changes_nothing():
    view = load_model(make_model(CASES["guard"]))
    before = export_model(view)
    plan_static_outputs(view, 3, RTX)
    assert export_model(view) == before


def test_a_model_with_static_shapes_needs_no_padding():
    view = load_model(parse("g (float[n] x) => (float[n] y) { y = Relu(x) }", 17))
    assert plan_static_outputs(view, 3, RTX) is None
