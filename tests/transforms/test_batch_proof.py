"""The proof behind `--dynamic-batch`: in what it accepts, each item gives what it gives alone."""

import re
from collections import Counter

import numpy as np
import pytest
from onnx import numpy_helper

from onnxdoctor.errors import CannotFix
from onnxdoctor.ir import dims, edit
from onnxdoctor.ir.exporter import export_model
from onnxdoctor.ir.importer import load_model
from onnxdoctor.transforms.dynamic_batch import plan_dynamic_batch
from onnxdoctor.transforms.dynamic_batch.proof import BatchProof
from tests.transforms.batch_graphs import make_graph
from tests.transforms.harness import feeds_for, parse, run, sample


def try_run(model, feeds):
    try:
        return [outputs[0] for outputs in run(model, feeds)]
    except Exception:  # onnxruntime has many kinds
        return None


def is_joined(together, parts):
    """Whether a batch's output is those of its items: one after the other, or one for all."""
    joined = [np.stack(parts)] if len({part.shape for part in parts}) == 1 else []
    for axis in range(parts[0].ndim):
        if len({part.shape[:axis] + part.shape[axis + 1 :] for part in parts}) == 1:
            joined.append(np.concatenate(parts, axis))

    def equals(other):
        return other.shape == together.shape and np.allclose(together, other, 1e-3, 1e-3, True)

    return any(map(equals, joined)) or all(map(equals, parts))


def is_independent(original, batched, length=2):
    """None if the original does not run. Batches of two sizes, since one can fit by chance."""
    rng, axes = np.random.default_rng(0), {}
    for each in batched.graph.input:
        names = [dim.dim_param for dim in each.type.tensor_type.shape.dim]
        axes |= {each.name: names.index("batch")} if "batch" in names else {}

    def draw(x):  # with no ties, which rounding could break either way
        return rng.uniform(-2, 2, x.shape).astype(x.dtype)

    first = {name: draw(x) for name, x in feeds_for(original, 1, batch=1, T=length)[0].items()}
    feeds = [first | {name: draw(first[name]) for name in axes} for _ in range(4)]
    if (parts := try_run(original, feeds)) is None:
        return None
    joined = [
        first | {name: np.concatenate([f[name] for f in some], axes[name]) for name in axes}
        for some in (feeds[:3], feeds)
    ]
    results = try_run(batched, joined)
    return bool(results) and is_joined(results[0], parts[:3]) and is_joined(results[1], parts)


def convert(original):
    model = load_model(original)
    plan_dynamic_batch(model).apply()
    edit.clean_up(model)
    return model.file.filled(export_model(model))


def judge(seed, batch):
    """Whether the graph was accepted, and whether its items are independent, if that is known."""
    original, length = make_graph(seed, batch), 1 + seed % 4
    try:
        if batch != "batch":
            return "accepted", is_independent(original, convert(original), length)
        BatchProof(load_model(original), dims.make_named(batch)).run({})
    except CannotFix:
        return "refused", is_independent(original, original, length) if batch == "batch" else None
    return "accepted", is_independent(original, original, length)


@pytest.mark.parametrize("batch", ["batch", 1, 2])
def test_what_is_accepted_is_independent(batch):
    verdicts = {seed: judge(seed, batch) for seed in range(200)}
    assert not [seed for seed, verdict in verdicts.items() if verdict == ("accepted", False)]
    counts = Counter(verdicts.values())
    assert counts["accepted", True] > 45
    if batch == "batch":  # these graphs do mix items, and most that are refused do
        assert counts["refused", False] > 4 * counts["refused", True]


def make_model(text, opset=17):
    """From "inputs: nodes". `w2x3` is a weight of that shape, and `i7` that integer."""
    inputs, _, nodes = text.partition(":")
    model = parse(
        f"g ({inputs}) => (float[] y) {{ {nodes} }}", opset, com_microsoft=1, ai_onnx_ml=1
    )
    model.graph.output[0].type.tensor_type.ClearField("shape")
    for name in sorted(set(re.findall(r"\b[wi]\d[\dx]*\b|\bi_\w+", nodes))):
        if name.startswith("i_"):  # a vector: i_1_m2 is [1, -2]
            value = np.int64(name[2:].replace("m", "-").split("_"))
        elif name.startswith("i"):
            value = np.int64(name[1:])
        else:
            value = sample(*map(int, name[1:].split("x")), low=0.1, high=1, ties=False)
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


MS = "com.microsoft."
INDEPENDENT = {
    "mask written back": """float[1,6] x: m = Greater(x, w6)  n = NonZero(m)  p = Transpose(n)
        v = GatherND(x, p)  e = Exp(v)  s = Shape(x)  again = Expand(m, s)  n2 = NonZero(again)
        p2 = Transpose(n2)  count = Shape<end=1>(p2)  u = Slice(e, i_0, count)
        y = ScatterND(x, p2, u)""",
    "boxes that NMS keeps": """float[1,5,4] x, float[1,2,5] s: k = NonMaxSuppression(x, s, i_2)
        p = Gather<axis=1>(k, i_0_2)  y = GatherND(x, p)""",
    "regions of each image": """float[1,1,4,4] x, float[1,3,4] r: n = Shape<end=1>(x)
        count = Squeeze(n, i_0)  all = Range(i0, count, i1)  each = Unsqueeze(all, i_1)
        to = Concat<axis=0>(n, i_3)  wide = Expand(each, to)  of = Reshape(wide, i_m1)
        a = Abs(r)  boxes = Reshape(a, i_m1_4)  y = RoiAlign<sampling_ratio=1>(x, boxes, of)""",
    "token at the largest id": """float[1,3,2] x, float[1,3] ids: flat = Flatten<axis=2>(x)
        at = ArgMax<axis=1, keepdims=0>(ids)  y = Gather(flat, at)""",
    "best rows, flattened": """float[1,3,2] x, float[1,3] s: flat = Flatten<axis=2>(x)
        v, best = TopK(s, i_2)  at = Reshape(best, i_m1)  y = Gather(flat, at)""",
    "mask for each of any number of windows": """float[1,T,2] x: some = Slice(x, i_0, i_9, i_1)
        other = Slice(x, i_0, i_8, i_1)  windows = Reshape(some, i_m1_2)
        all = Shape<end=1>(windows)  t = Shape<start=1, end=2>(other)
        ones = ConstantOfShape<value=float[1] {1}>(t)  mask = CumSum(ones, i0)
        items = Div(all, t)  to = Concat<axis=0>(items, i_1)  each = Expand(mask, to)
        column = Reshape(each, i_m1_1)  y = Mul(windows, column)""",
    "two images through one backbone": """float[1,4] x, float[1,4] z: both = Concat<axis=0>(x, z)
        t = MatMul(both, w4x2)  a, b = Split(t)  y = Sub(a, b)""",
    "mask for heads that come first": """float[1,2,3] x: t = Transpose<perm=[1,0,2]>(x)
        f = Flatten<axis=2>(t)  m = Mul(f, w2x3)  u = Reshape(m, i_2_1_3)
        y = Transpose<perm=[1,0,2]>(u)""",
    "sizes through floats": """float[1,1,T] x: s = Shape(x)  f = Cast<to=1>(s)
        by = Constant<value=float[3] {1, 1, 1.5}>()  g = Mul(f, by)  to = Cast<to=7>(g)
        y = Resize(x, , , to)""",
    "state that starts as a constant": """float[1,2] x: yes = Constant<value=bool {1}>()
        y = Loop(i2, yes, w1x2) <body = b (int64 i, bool go, float[1,2] s)
            => (bool again, float[1,2] next) { again = Identity(go)  next = Mul(s, x) }>""",
    "state that grows": """float[1,2] x: yes = Constant<value=bool {1}>()
        y = Loop(i2, yes, x) <body = b (int64 i, bool go, float[1,?] s)
            => (bool again, float[1,?] next) {
            again = Identity(go)  next = Concat<axis=1>(s, x) }>""",
    "list that a loop fills": """float[1,2] x: yes = Constant<value=bool {1}>()  e = SequenceEmpty()
        all = Loop(i2, yes, e) <body = b (int64 i, bool go, seq(float) s)
            => (bool again, seq(float) next) { again = Identity(go)  next = SequenceInsert(s, x) }>
        y = ConcatFromSequence<axis=1, new_axis=1>(all)""",
    "setting that picks a branch": """float[1,2] x, float k: c = Less(k, w1)
        y = If(c) <then_branch = a () => (float[1,2] t) { t = Reshape(x, i_1_2) },
            else_branch = b () => (float[1,2] e) { e = Identity(w1x2) }>""",
    "size that fits only the old batch": """float[1,2] x: n = Shape<end=1>(x)  m = Min(n, i_2)
        to = Concat<axis=0>(m, i_2)  y = Reshape(x, to)""",
    "length that the exporter hard-coded": """float[1,T,4] x: t = Transpose<perm=[1,0,2]>(x)
        n = Shape<end=1>(x)  heads = Mul(n, i_2)  to = Concat<axis=0>(i_2, heads, i_2)
        split = Reshape(t, to)  y = Transpose<perm=[1,0,2]>(split)""",
    "squeeze of a dynamic axis": """float[1,3,T] x: t = Slice(x, i_0, i_1, i_2)
        n = Shape<start=2>(t)  c = Equal(n, i_1)
        r = If(c) <then_branch = a () => (float[1,3] s) { s = Squeeze(t, i_2) },
            else_branch = b () => (float[1,3,?] e) { e = Identity(t) }>
        y = Gemm(r, w3x2)""",
    "squeeze before a transpose": """float[1,3,T] x: t = Slice(x, i_0, i_1, i_2)
        n = Shape<start=2>(t)  c = Equal(n, i_1)
        r = If(c) <then_branch = a () => (float[1,3] s) { s = Squeeze(t, i_2) },
            else_branch = b () => (float[1,3,?] e) { e = Identity(t) }>
        u = Transpose<perm=[1,0]>(r)  y = Softmax<axis=-2>(u)""",
    "folded mask that each item indexes": """float[1,3] x: s = Shape(x)  n = Gather(s, i0)
        all = Range(i0, n, i1)  each = Unsqueeze(all, i_1)  first = Mul(each, i3)
        at = Add(first, i_2_0_1)  mask = Gather(w3, at)  y = Mul(x, mask)""",
    "state under a batch that was renamed by hand": """float[batch,3,2] x:
        t = Transpose<perm=[1,0,2]>(x)  y = RNN<hidden_size=2>(t, w1x2x2, w1x2x2, , , w1x1x2)""",
    "folded queries": """float[1,2,2] x: s = Shape(x)  q = Reshape(w1x4, s)  y = MatMul(q, x)""",
    "folded state for each window": """float[1,2,3] x: w = Flatten<axis=2>(x)  s = Shape(w)
        zeros = Sub(w2x3, w2x3)  state = Expand(zeros, s)  y = Add(w, state)""",
    "unpooling": """float[1,2,4,4] x: p, at = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)
        y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(p, at)""",
    "unused mean": "float[1,2] x: mean = ReduceMean(x)  y = Relu(x)",
    "Attention": ("float[1,2,3,4] x: y = Attention(x, x, x, w1x1x3x3)", 23),
    "AffineGrid": ("float[1,2,3] x: y = AffineGrid(x, i_1_1_2_2)", 20),
    "Col2Im": ("float[1,4,4] x: y = Col2Im(x, i_3_3, i_2_2)", 18),
    "DFT": "float[1,4,1] x: y = DFT(x)",
    "DepthToSpace": "float[1,4,1,1] x: y = DepthToSpace<blocksize=2>(x)",
    "Det": "float[1,2,2] x: y = Det(x)",
    "ReverseSequence": "float[1,3] x: y = ReverseSequence<batch_axis=0, time_axis=1>(x, i_2)",
    "RotaryEmbedding": ("float[1,1,3,4] x: y = RotaryEmbedding(x, w1x3x2, w1x3x2)", 23),
    "STFT": "float[1,8,1] x: y = STFT(x, i2, w4)",
    "loss": 'float[1,3] x: y = SoftmaxCrossEntropyLoss<reduction="none">(x, i_1)',
    "Scaler": "float[1,2] x: y = ai.onnx.ml.Scaler<offset=[1.0], scale=[2.0]>(x)",
    "fused attention": f"""float[1,3,4] x:
        y = {MS}Attention<num_heads=2>(x, w4x12, w12, , , w1x2x3x3)""",
    "MultiHeadAttention": f"float[1,3,4] x: y = {MS}MultiHeadAttention<num_heads=2>(x, x, x)",
    "SkipLayerNormalization": f"float[1,3,4] x: y = {MS}SkipLayerNormalization(x, w1x3x4, w4)",
    "BiasGelu": f"float[1,4] x: y = {MS}BiasGelu(x, w4)",
    "FusedMatMul": f"float[1,3,2] x: y = {MS}FusedMatMul<transA=1>(x, x)",
    "embedding": f"""int32[1,3] x: a = Abs(x)
        y, m = {MS}EmbedLayerNormalization(a, , w2x4, w3x4, , w4, w4)""",
}


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_graph_is_converted(name):
    case = INDEPENDENT[name]
    original = make_model(*case) if isinstance(case, tuple) else make_model(case)
    assert is_independent(original, convert(original))


def test_constant_of_an_einsum_gets_the_batch():
    original = make_model('float[1,2,3] x: y = Einsum<equation="bik,bjk->bij">(w1x4x3, x)')
    batched = convert(original)
    assert batched.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    assert is_independent(original, batched)


@pytest.mark.parametrize("op", ["TRT_FP8QuantizeLinear", "GroupNormalizationPlugin"])
def test_batch_passes_through_an_operator_of_tensorrt(op):
    x = convert(make_model(f"float[1,2,3] x: y = {MS}{op}(x, w1)")).graph.input[0]
    assert x.type.tensor_type.shape.dim[0].dim_param == "batch"


SIZE = "s = Shape(x)  n = Gather(s, i0)"
MIXING = {
    "sum of a selection": """float[1,16] x: m = Greater(x, w1)  n = NonZero(m)  p = Transpose(n)
        large = GatherND(x, p)  [culprit] total = ReduceSum(large)  y = Sub(x, total)""",
    "running sum": "float[1,256] x: [culprit] c = CumSum(x, i0)  y = Sin(c)",
    "first row": "float[1,4] x: [culprit] y = Gather(x, i_0)",
    "last row": "float[2,4] x: [culprit] y = Slice(x, i_1, i_2, i_0)",
    "size as a value": f"float[1,4] x: {SIZE}  f = Cast<to=1>(n)  [culprit] y = Div(x, f)",
    "size as a length": """float[1,4] x: n = Shape<end=1>(x)
        [culprit] y = Slice(x, i_0, n, i_1)""",
    "size as an output": "float[1,4] x: s = Shape(x)  [culprit] y = Cast<to=1>(s)",
    "position as a value": f"""float[1] x: {SIZE}  r = Range(i0, n, i1)
        [culprit] f = Cast<to=1>(r)  y = Add(x, f)""",
    "position in a table": f"""float[1] x: {SIZE}  r = Range(i0, n, i1)
        [culprit] f = Gather(w9, r)  y = Add(x, f)""",
    "index that may be negative": f"""float[1,3] x, int64[1] at: {SIZE}  r = Range(i0, n, i1)
        first = Mul(r, i3)  [culprit] all = Add(first, at)  f = Reshape(x, i_m1)
        y = Gather(f, all)""",
    "constant for each item": "float[2,3] x: [culprit] y = Add(x, w2x3)",
    "constant that outnumbers the batch": "float[1,3] x: [culprit] y = Add(x, w2x3)",
    "all pairs": "float[1,1] x: t = Transpose(x)  [culprit] y = Sub(x, t)",
    "similarities": "float[1,3] x: [culprit] y = Gemm<transB=1>(x, x)",
    "heads before and after": """float[1,2] x: t = Transpose(x)  a = Flatten<axis=2>(x)
        b = Flatten<axis=2>(t)  [culprit] y = Add(a, b)""",
    "interleaved output": "float[1,2] x: t = Transpose(x)  [culprit] y = Flatten<axis=2>(t)",
    "size that stops growing": """float[1,2] x: s = Shape(x)  m = Min(s, i_2_m1)
        [culprit] y = Reshape(x, m)""",
    "items in one row": "float[2,3] x: [culprit] y = Reshape(x, i_3_2)",
    "flattening softmax": (
        "float[1,2] x: t = Transpose(x)  [culprit] y = Softmax<axis=0>(t)",
        11,
    ),
    "training": """float[1,2,3] x:
        [culprit] y, a, b = BatchNormalization<training_mode=1>(x, w2, w2, w2, w2)""",
    "one range": """float[1,4] x: [culprit] q, s, z = DynamicQuantizeLinear(x)
        y = DequantizeLinear(q, s, z)""",
    "triangle": "float[1,4] x: [culprit] y = Trilu(x)",
    "batch as time": """float[1,3,1] x: t = Relu(x)
        [culprit] y = RNN<hidden_size=1>(t, w1x1x1, w1x1x1)""",
    "numbers of kept boxes": """float[1,5,4] x, float[1,2,5] s: k = NonMaxSuppression(x, s, i_2)
        [culprit] y = Cast<to=1>(k)""",
    "branch by the data": """float[1] x: c = Less(x, w1)
        [culprit] y = If(c) <then_branch = a () => (float[1] t) { t = Neg(x) },
            else_branch = b () => (float[1] e) { e = Abs(x) }>""",
    "loop until the data is small": """float[1] x: yes = Constant<value=bool {1}>()
        [culprit] y = Loop(i9, yes, x) <body = b (int64 i, bool go, float[1] s)
            => (bool[1] again, float[1] next) { again = Less(w1, s)  next = Sub(s, w1) }>""",
    "inside a loop": """float[1,2] x: yes = Constant<value=bool {1}>()
        y = Loop(i2, yes, x) <body = b (int64 i, bool go, float[1,2] s)
            => (bool again, float[1,2] next) {
            again = Identity(go)  [culprit] next = CumSum(s, i0) }>""",
    "batch axis that a branch drops": """float[1,2,2] x, float k: c = Less(k, w1)
        r = If(c) <then_branch = a () => (float[2,2] t) { [culprit] t = Squeeze(x, i_0) },
            else_branch = b () => (float[2,2] e) { [culprit] e = Squeeze(x, i_0) }>
        y = Softmax<axis=1>(r)""",
    "window mask on zeros, for interleaved items": """float[1,T,2] x: some = Slice(x, i_0, i_9, i_1)
        other = Slice(x, i_0, i_8, i_1)  turned = Transpose<perm=[1,0,2]>(some)
        windows = Flatten<axis=2>(turned)  all = Shape<end=1>(windows)
        t = Shape<start=1, end=2>(other)  ones = ConstantOfShape<value=float[1] {1}>(t)
        mask = CumSum(ones, i0)  items = Div(all, t)  to = Concat<axis=0>(items, i_1)
        each = Expand(mask, to)  column = Reshape(each, i_m1_1)  s = Shape(windows)
        zeros = ConstantOfShape(s)  wide = Add(zeros, column)  [culprit] m = Mul(windows, wide)
        back = Shape(turned)  u = Reshape(m, back)  y = Transpose<perm=[1,0,2]>(u)""",
    "halfway to the next item": (
        """float[1,2] x: by = Constant<value=float[2] {1, 2}>()  [culprit] y = Resize<mode="linear",
            coordinate_transformation_mode="tf_half_pixel_for_nn">(x, w4, by)""",
        11,
    ),
    "unpooling to another size": """float[1,1,5] x:
        p, at = MaxPool<kernel_shape=[2], strides=[2]>(x)
        [culprit] y = MaxUnpool<kernel_shape=[2], strides=[2]>(p, at)""",
    "unknown operator": f"float[1,4] x: [culprit] y = {MS}Mystery(x)",
}


@pytest.mark.parametrize("name", MIXING)
def test_node_that_may_mix_items_is_named(name):
    case = MIXING[name]
    with pytest.raises(CannotFix, match=r"^\w+ 'culprit' "):
        convert(make_model(*case) if isinstance(case, tuple) else make_model(case))
