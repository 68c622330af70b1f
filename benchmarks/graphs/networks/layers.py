"""Blocks without control flow: common layers, and those that `fix` rewrites."""

import numpy as np
from onnx import TensorProto

from benchmarks.graphs.networks.scope import BOOL, END, FLOAT, INT32, INT64, Scope, Value, layer


@layer
@layer
def activation(s: Scope, x: Value) -> str:
    names = "Relu Tanh Sigmoid Erf Sin Neg Gelu Mish HardSwish Celu Softsign Selu Softplus Swish"
    return s.add(s.pick(*names.split()), [x], 1)[0]


@layer
@layer
def dense(s: Scope, x: Value) -> str:
    size = x.dims[-1]
    if len(x.dims) == 2 and s.chance():
        return s.Tanh(s.Gemm(x, s.weights(size, size), s.weights(size), transB=1))
    return s.Tanh(s.Add(s.MatMul(x, s.weights(size, size)), s.weights(size)))


@layer
@layer
def residual(s: Scope, x: Value) -> str:
    """In a subgraph, often with a tensor of an outer scope."""
    others = [each for each in s.visible if each.dims == x.dims[-len(each.dims) :]]
    s.require(others)
    operator = s.pick("Add", "Add", "Mul", "Sub", "Max", "Sum", "Mean")
    count = 2 if operator in ("Max", "Sum", "Mean") and s.chance() else 1
    return s.add(operator, [x, *(s.pick(*others) for _ in range(count))], 1)[0]


@layer
def softmax(s: Scope, x: Value) -> str:
    axis = s.rng.randrange(len(x.dims)) if s.chance(0.3) else -1
    return s.add(s.pick("Softmax", "LogSoftmax", "LogSoftmax"), [x], 1, axis=axis)[0]


@layer
def normalization(s: Scope, x: Value) -> str:
    size, kind = x.dims[-1], s.pick("layer", "rms", "lp", "spelled")
    if kind == "layer":
        return s.LayerNormalization(x, s.weights(size), s.weights(size))
    if kind == "rms":
        return s.RMSNormalization(x, s.weights(size))
    if kind == "lp":
        return s.LpNormalization(s.Add(s.Abs(x), 0.5), p=s.pick(1, 2))
    centred = s.Sub(x, s.ReduceMean(x, axes=[-1]))
    return s.Div(centred, s.Sqrt(s.Add(s.ReduceMean(s.Pow(centred, 2.0), axes=[-1]), 1e-2)))


@layer
def reduction(s: Scope, x: Value) -> str:
    kind = s.pick("Mean", "Max", "Sum", "LogSumExp", "L1", "L2", "SumSquare")
    reduced = s.add(f"Reduce{kind}", [x], 1, axes=[s.rng.randrange(len(x.dims))])[0]
    return s.Sub(x, s.Tanh(reduced))


@layer
def running_sum(s: Scope, x: Value) -> str:
    flags = {name: int(s.chance(0.3)) for name in ("exclusive", "reverse")}
    return s.Sin(s.CumSum(x, s.rng.randrange(len(x.dims)), **flags))


@layer
def view(s: Scope, x: Value) -> str:
    """PyTorch's flatten and view, with sizes read from the tensor."""
    flat = s.Reshape(
        x, [-1, x.dims[-1]], **({"allowzero": 1} if s.opset > 13 and s.chance() else {})
    )
    sizes = [s.size(x, axis) for axis in range(len(x.dims) - 1)]
    return s.Reshape(s.Relu(flat), s.shape(*sizes, s.pick(-1, x.dims[-1])))


@layer
def attention(s: Scope, x: Value) -> str:
    s.require(len(x.dims) > 1)
    rank = len(x.dims)
    if rank == 3 and s.opset >= 23 and s.chance():
        return s.Attention(x, x, x, q_num_heads=2, kv_num_heads=2, is_causal=int(s.chance()))
    if s.chance(0.3):
        scores = s.Einsum(x, x, equation=s.pick("...ik,...jk->...ij", "...ik,...jk->...ji"))
    else:
        scores = s.MatMul(x, s.Transpose(x, perm=[*range(rank - 2), rank - 1, rank - 2]))
    if s.chance():
        scores = s.Trilu(scores, **s.pick({}, {"upper": 0}))
    return s.MatMul(s.Softmax(s.Tanh(scores), axis=-1), x)


@layer
def position_mask(s: Scope, x: Value) -> str:
    axis = s.leading_axis(x)
    size = s.size(x, axis)
    places = s.Unsqueeze(s.Range(0, size, 1), axes=list(range(1, len(x.dims) - axis)))
    if s.chance():
        return s.Add(x, s.Sin(s.Cast(places, to=FLOAT)))
    return s.Where(s.Less(places, s.pick(s.Div(size, 2), s.Mod(size, 3))), x, s.Neg(x))


@layer
def window(s: Scope, x: Value) -> str:
    """A convolution or pool along the last axis but one."""
    s.require(len(x.dims) == 3)
    size, first = x.dims[-1], s.Transpose(x, perm=[0, 2, 1])
    kind, dilation = s.pick("Conv", "ConvTranspose", "MaxPool", "AveragePool"), s.pick(1, 2)
    settings = {"kernel_shape": [3], "pads": [dilation] * 2}
    settings |= {"dilations": [dilation]} if dilation > 1 else {}
    weights = [s.weights(size, size, 3)] * kind.startswith("Conv")
    return s.Transpose(s.Tanh(s.add(kind, [first, *weights], 1, **settings)[0]), perm=[0, 2, 1])


@layer
def channel_norm(s: Scope, x: Value) -> str:
    s.require(len(x.dims) == 3)
    size, first = x.dims[-1], s.Transpose(x, perm=[0, 2, 1])
    scale, bias = s.weights(size), s.weights(size)
    kind = s.pick("group", "instance", "batch")
    if kind == "group":
        s.require(s.opset >= 21)
        normal = s.GroupNormalization(first, scale, bias, num_groups=s.pick(1, 2), epsilon=0.1)
    elif kind == "instance":
        normal = s.InstanceNormalization(first, scale, bias, epsilon=0.1)
    else:
        normal = s.BatchNormalization(first, scale, bias, s.weights(size), np.ones(size, "f"))
    return s.Transpose(normal, perm=[0, 2, 1])


@layer
def resize(s: Scope, x: Value) -> str:
    s.require(len(x.dims) == 3)
    image, nothing = s.Unsqueeze(x, axes=[1]), np.zeros(0, "f")
    settings = {"mode": s.pick("nearest", "linear", "cubic")}
    large = s.Resize(image, nothing, [1.0, 1.0, 2.0, 2.0], **settings)
    if settings["mode"] != "nearest" and not s.is_plain and s.chance():
        settings["antialias"] = 1
    absent = nothing if s.opset < 13 else ""
    return s.Squeeze(s.Resize(large, absent, absent, s.Shape(image), **settings), axes=[1])


@layer
def shift(s: Scope, x: Value) -> str:
    rank = len(x.dims)
    axis, kind = s.rng.randrange(rank), s.pick("pad", "roll", "flip", "tile")
    if kind == "pad":
        pads = [int(each == axis) for each in range(2 * rank)]
        mode = s.pick("constant", "edge", *["wrap"] * (s.opset >= 19))
        return s.Slice(s.Pad(x, pads, mode=mode), [0], [-1], [axis])
    if kind == "roll":
        return s.Concat(s.Slice(x, [-1], [END], [axis]), s.Slice(x, [0], [-1], [axis]), axis=axis)
    if kind == "flip":
        return s.Slice(x, [-1], [-END], [axis], [-1])
    twice = s.Tile(x, [1 + (each == axis) for each in range(rank)])
    return s.Slice(twice, [0], [END], [axis], [2])


@layer
def recurrent(s: Scope, x: Value) -> str:
    s.require(len(x.dims) == 3)
    size = x.dims[-1]
    kind, gates = s.pick(("LSTM", 4), ("GRU", 3), ("RNN", 1))
    weights = [s.weights(1, gates * size, size) for _ in range(2)]
    weights += [s.weights(1, 2 * gates * size)] * s.chance()
    sequence, last = s.add(kind, [x, *weights], 2, hidden_size=size)
    return s.Squeeze(sequence, axes=[1]) if s.chance() else s.Add(x, last)


@layer
def masked(s: Scope, x: Value) -> str:
    """x[mask] = f(x[mask]), and sums over x[mask]."""
    s.require(not s.is_plain)
    mask, kind = s.Greater(x, 0.1), s.pick("write", "write", "sum", "compress")
    if kind == "compress":
        chosen = s.Compress(s.Reshape(x, [-1]), s.Reshape(mask, [-1]), axis=0)
    else:
        places = s.Transpose(s.NonZero(mask), perm=[1, 0])
        chosen = s.GatherND(x, places)
    if kind == "write":
        return s.ScatterND(x, places, s.Sin(chosen))
    return s.Add(x, s.Tanh(s.Mul(s.ReduceSum(chosen), 0.05)))


@layer
def indexing(s: Scope, x: Value) -> str:
    size, kind = x.dims[-1], s.pick_rejected(["permute", "top", "one hot"], ["add"])
    if kind == "permute":
        return s.Gather(x, s.rng.sample(range(size), size), axis=-1)
    if kind == "add":
        places = s.Expand([index // 2 for index in range(size)], s.Shape(x))
        return s.ScatterElements(x, places, s.Sin(x), axis=-1, reduction=s.pick("add", "mul"))
    if kind == "top":
        return s.Sub(x, s.ReduceMean(s.add("TopK", [x, [2]], 2)[0], axes=[-1]))
    s.require(len(x.dims) > 1)  # OneHot takes no scalar
    best = s.ArgMax(s.Add(x, s.weights(size)), axis=-1, keepdims=0)
    return s.Add(x, s.OneHot(best, size, [0.0, 1.0]))


@layer
def cast(s: Scope, x: Value) -> str:
    kind = s.pick("double", "mask", "count")
    if kind == "double":
        return s.Cast(s.Mul(s.Cast(x, to=TensorProto.DOUBLE), np.float64(0.75)), to=FLOAT)
    mask = s.Greater(x, 0.1)
    if kind == "mask":
        through = s.pick_rejected([INT32, BOOL], [TensorProto.UINT8, TensorProto.INT16])
        return s.Mul(x, s.Cast(s.Cast(mask, to=through), to=FLOAT))
    count = s.ReduceSum(s.Cast(mask, to=s.pick(INT32, INT64)), axes=[-1])
    return s.Div(x, s.Add(s.Cast(count, to=FLOAT), 1.0))


@layer
def quantized(s: Scope, x: Value) -> str:
    zero = s.pick_rejected([np.int8(0)], [np.uint8(128), np.uint8(90)])
    return s.DequantizeLinear(s.QuantizeLinear(x, 0.0517, zero), 0.0517, zero)


@layer
def chunks(s: Scope, x: Value) -> str:
    """torch.chunk, as Split or through a sequence."""
    sizes = [1, x.dims[-1] - 1]
    if not s.is_plain and s.chance():
        parts = s.SplitToSequence(x, sizes, axis=-1)
        first, second = s.SequenceAt(parts, 0), s.SequenceAt(parts, 1)
    elif s.opset >= 13:
        first, second = s.add("Split", [x, sizes], 2, axis=-1)
    else:
        first, second = s.add("Split", [x], 2, axis=-1, split=sizes)
    return s.Concat(s.Clip(second, -0.5, 1.0), first, axis=-1)
