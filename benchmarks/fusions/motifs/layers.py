"""Linear layers, activations and normalizations."""

from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from benchmarks.fusions.motifs.registry import ANY, FIRST, LAST, WIDTHS, motif
from benchmarks.fusions.net import Net, Value, need, product


@motif(LAST, 5)
def linear(n: Net, x: Value, width: int = 0, bias: float = 0.7) -> Value:
    depth = x.channels
    width = width or n.pick(depth, depth, n.pick(*WIDTHS), n.pick(1, 2, 4, 10, 91, 1000, 4 * depth))
    if len(x.shape) == 2 and n.chance(0.7):
        weights = n.weight(width, depth, spread=depth**-0.5)
        return n.Gemm(x, weights, n.weight(width), transB=1, shape=(x.shape[0], width))
    y = n.matmul(x, n.weight(depth, width, spread=depth**-0.5))
    if not n.chance(bias):
        return y
    return n.Add(*n.rng.sample([y, n.weight(width)], 2)).viewed(x.layout)


@motif(ANY, 3)
def activation(n: Net, x: Value) -> Value:
    def gelu() -> Value:
        if n.opset >= 20:
            return n.Gelu(x, approximate=n.pick("none", "tanh"))
        return n.Mul(n.Mul(x, n.Add(n.Erf(n.Div(x, 2**0.5)), 1.0)), 0.5)

    def silu() -> Value:
        return n.Mul(x, n.Sigmoid(x))

    rare: tuple[Callable[[], Value], ...] = (
        lambda: n.Clip(x, 0.0, n.pick(6.0, 1.0)),
        lambda: n.HardSwish(x),
        lambda: n.Mul(x, n.HardSigmoid(x, alpha=1 / 6)),
        lambda: n.LeakyRelu(x, alpha=0.1),
        lambda: n.PRelu(x, n.per_channel(x, 0.25) if n.chance() else n.weight(1, mean=0.25)),
        lambda: n.Mul(x, n.Tanh(n.Softplus(x))),
        lambda: n.Mul(x, n.Sigmoid(n.Mul(x, 1.702))),
        lambda: n.Tanh(x),
        lambda: n.Sigmoid(x),
        lambda: n.Elu(x),
    )
    return n.pick(lambda: n.Relu(x), gelu, silu, n.pick(*rare), n.pick(*rare))()


@motif(ANY)
def scale_and_shift(n: Net, x: Value) -> Value:
    y = n.Mul(x, n.per_channel(x, 1.0) if n.chance(0.8) else 0.5)
    return n.Add(y, n.per_channel(x)) if n.chance() else y


def _standardize(n: Net, x: Value, axes: list[int]) -> Value:
    centred = n.Sub(x, n.reduce("ReduceMean", x, axes))
    variance = n.reduce("ReduceMean", n.Pow(centred, 2.0), axes)
    y = n.Div(centred, n.Sqrt(n.Add(variance, 1e-3)))
    return n.Add(n.Mul(y, n.per_channel(x, 1.0)), n.per_channel(x))


@motif(LAST, 4)
def layer_norm(n: Net, x: Value) -> Value:
    need(x.channels >= 16)  # Over few values, a normalization amplifies rounding errors.
    if n.chance(0.12):
        return _standardize(n, x, [-1])
    bias = [n.per_channel(x)] if n.chance(0.85) else []
    return n.LayerNormalization(x, n.per_channel(x, 1.0), *bias, axis=-1)


@motif(LAST, 1.5)
def rms_norm(n: Net, x: Value) -> Value:
    need(x.channels >= 16)
    is_half = n.dtype == np.float16
    wide = n.Cast(x, to=TensorProto.FLOAT) if is_half else x
    square = n.reduce("ReduceMean", n.Pow(wide, n.constant(2, np.float32)), [-1])
    root = n.Sqrt(n.Add(square, n.constant(1e-5, np.float32)))
    y = n.Mul(wide, n.Reciprocal(root)) if n.chance() else n.Div(wide, root)
    return n.Mul(n.Cast(y, to=n.code) if is_half else y, n.per_channel(x, 1.0))


@motif(FIRST + " vectors", 2)
def batch_norm(n: Net, x: Value) -> Value:
    statistics = [n.weight(x.channels, mean=mean) for mean in (1, 0, 0, 1)]
    return n.BatchNormalization(x, *statistics, shape=x.shape)


@motif(FIRST, 2)
def group_norm(n: Net, x: Value) -> Value:
    groups = n.pick(1, 2, 8, 32, 32, x.channels)
    need(x.channels % groups == 0 and all(size != 1 for size in x.shape[2:]))
    if groups == x.channels:
        return n.InstanceNormalization(x, n.weight(groups, mean=1), n.weight(groups), shape=x.shape)
    if n.opset >= 21 and n.chance():
        affine = n.weight(x.channels, mean=1), n.weight(x.channels)
        return n.GroupNormalization(x, *affine, num_groups=groups, shape=x.shape)
    shape = (x.shape[0], groups, product(x.channels // groups, *x.shape[2:]))
    y = n.Reshape(x, [0, groups, -1], shape=shape)
    ones, zeros = n.constant(np.ones(groups)), n.constant(np.zeros(groups))
    y = n.InstanceNormalization(y, ones, zeros, shape=shape)
    y = n.Reshape(y, n.Shape(x, shape=[len(x.shape)]), shape=x.shape)
    return n.Add(n.Mul(y, n.per_channel(x, 1.0)), n.per_channel(x))


@motif(FIRST)
def channel_norm(n: Net, x: Value) -> Value:
    """ConvNeXt's LayerNorm2d."""
    need(x.channels >= 16)
    if n.chance(0.4):
        return _standardize(n, x, [1])
    rank = len(x.shape)
    y = layer_norm(n, n.transpose(x, 0, *range(2, rank), 1).viewed("pixels"))
    return n.transpose(y, 0, rank - 1, *range(1, rank - 1)).viewed(x.layout)


@motif(ANY, 0.4)
def unit_length(n: Net, x: Value) -> Value:
    need(x.channels >= 16)
    length = n.reduce("ReduceL2", x, [1 if x.is_channels_first else -1])
    return n.Div(x, n.Clip(length, 1e-2))


@motif(ANY, 0.4)
def softmax(n: Net, x: Value) -> Value:
    need(x.channels > 1)
    return n.node(n.pick("Softmax", "LogSoftmax"), x, axis=1 if x.is_channels_first else -1)


def normalize(n: Net, x: Value) -> Value:
    if x.is_channels_first:
        return n.pick(batch_norm, batch_norm, group_norm, channel_norm)(n, x)
    return n.pick(layer_norm, layer_norm, layer_norm, rms_norm)(n, x)
