"""Convolutions, pooling and resizing, in one and two dimensions."""

import numpy as np

from benchmarks.fusions.motifs.layers import activation, normalize
from benchmarks.fusions.motifs.registry import FIRST, WIDTHS, motif
from benchmarks.fusions.net import Net, Size, Value, at, compute, need


def _slide(x: Value, span: int, stride: int, padding: int) -> list[Size]:
    need(all(at(size, 0) + padding >= span for size in x.shape[2:]))
    return [compute(lambda s: (s + padding - span) // stride + 1, size) for size in x.shape[2:]]


def conv(
    n: Net, x: Value, width: int, kernel: int = 1, stride: int = 1, group: int = 1, step: int = 1
) -> Value:
    need(x.channels % group == 0 and width % group == 0)
    axes, span = len(x.shape) - 2, step * (kernel - 1) + 1
    total = 0 if kernel == stride else span - 1
    before = total // 2
    if n.chance(0.1):  # causal, or as TensorFlow pads
        before = total if axes == 1 else max(before - stride + 1, 0)
    depth = x.channels // group * kernel**axes
    weights = n.weight(width, x.channels // group, *[kernel] * axes, spread=depth**-0.5)
    y = n.Conv(
        x,
        weights,
        *([n.weight(width)] if n.chance(0.8) else []),
        kernel_shape=[kernel] * axes,
        strides=[stride] * axes,
        dilations=[step] * axes,
        pads=[before] * axes + [total - before] * axes,
        group=group,
        shape=(x.shape[0], width, *_slide(x, span, stride, total)),
    )
    return n.limit_work(y, depth)


def _finish(n: Net, x: Value) -> Value:
    y = normalize(n, x) if n.chance(0.2) else x
    return activation(n, y) if n.chance(0.6) else y


@motif(FIRST, 6)
def plain_conv(n: Net, x: Value) -> Value:
    width = n.pick(x.channels, x.channels, n.pick(*WIDTHS), n.pick(1, 3, 21, 2 * x.channels))
    kernel, stride, step = n.pick(
        *[(1, 1, 1), (3, 1, 1)] * 4, (3, 2, 1), (3, 2, 1), (1, 2, 1), (3, 1, 2), (5, 1, 1),
        (7, 2, 1), (2, 2, 1), (4, 4, 1),
    )  # fmt: skip
    return _finish(n, conv(n, x, width, kernel, stride, 1, step))


@motif(FIRST, 3)
def depthwise_conv(n: Net, x: Value) -> Value:
    kernel, stride, step = n.pick(3, 3, 3, 5, 7), n.pick(1, 1, 1, 2), n.pick(1, 1, 1, 1, 2, 4)
    width = x.channels * n.pick(1, 1, 1, 1, 2)
    return _finish(n, conv(n, x, width, kernel, stride, x.channels, step if stride == 1 else 1))


@motif(FIRST, 1.5)
def grouped_conv(n: Net, x: Value) -> Value:
    return _finish(n, conv(n, x, x.channels, n.pick(1, 3, 3), n.pick(1, 1, 2), n.pick(2, 4, 8, 32)))


@motif(FIRST, 0.7)
def transposed_conv(n: Net, x: Value) -> Value:
    kernel, pad, extra = n.pick((2, 0, 0), (4, 1, 0), (3, 1, 1))
    axes, group = len(x.shape) - 2, n.pick(1, 1, 1, 1, x.channels)
    width = x.channels if group > 1 else n.pick(x.channels, max(x.channels // 2, 1), 1, 3)
    depth = x.channels // group * (kernel / 2) ** axes
    y = n.ConvTranspose(
        x,
        n.weight(x.channels, width // group, *[kernel] * axes, spread=depth**-0.5),
        *([n.weight(width)] if n.chance(0.7) else []),
        kernel_shape=[kernel] * axes,
        strides=[2] * axes,
        pads=[pad] * 2 * axes,
        group=group,
        **({"output_padding": [extra] * axes} if extra else {}),
        shape=(x.shape[0], width, *(compute(lambda s: 2 * s, size) for size in x.shape[2:])),
    )
    return _finish(n, n.limit_work(y, int(depth)))


@motif(FIRST, 0.6)
def padded_conv(n: Net, x: Value) -> Value:
    axes = len(x.shape) - 2
    need(all(at(size, 0) > 2 for size in x.shape[2:]))
    shape = (*x.shape[:2], *(compute(lambda s: s + 2, size) for size in x.shape[2:]))
    pads, mode = [0, 0, *[1] * axes] * 2, n.pick("reflect", "edge", "constant")
    depth = x.channels * 3**axes
    weights = n.weight(x.channels, x.channels, *[3] * axes, spread=depth**-0.5)
    y = n.Conv(n.Pad(x, pads, mode=mode, shape=shape), weights, shape=x.shape)
    return _finish(n, n.limit_work(y, depth))


@motif(FIRST, 2)
def pool(n: Net, x: Value, stride: int = 0) -> Value:
    kernel, stride = (n.pick(3, 5), stride) if stride else n.pick((2, 2), (3, 2), (3, 1))
    axes, pad, op = len(x.shape) - 2, (kernel - 1) // 2, n.pick("MaxPool", "AveragePool")
    return n.node(
        op,
        x,
        kernel_shape=[kernel] * axes,
        strides=[stride] * axes,
        pads=[pad] * 2 * axes,
        **({"count_include_pad": n.pick(0, 1)} if op == "AveragePool" else {}),
        shape=(*x.shape[:2], *_slide(x, kernel, stride, 2 * pad)),
    )


def average(n: Net, x: Value) -> Value:
    if n.chance():
        return n.reduce("ReduceMean", x, range(2, len(x.shape)))
    return n.GlobalAveragePool(x, shape=(*x.shape[:2], *[1] * (len(x.shape) - 2)))


@motif(FIRST, 1.5)
def upsample(n: Net, x: Value) -> Value:
    shape = (*x.shape[:2], *(compute(lambda s: 2 * s, size) for size in x.shape[2:]))
    mode, coordinates = n.pick(
        *[("nearest", "asymmetric"), ("linear", "half_pixel")] * 2, ("linear", "align_corners")
    )
    attrs = {"mode": mode, "coordinate_transformation_mode": coordinates, "nearest_mode": "floor"}
    scales = n.constant([1, 1, *[2] * (len(shape) - 2)], np.float32)
    y = n.Resize(x, None, scales, shape=shape, **attrs)
    if n.chance(0.4):
        return y
    lateral = next((each for each in n.results if each.shape == shape), None)
    lateral = lateral or n.input(*shape, layout=x.layout)
    return n.Add(y, lateral) if n.chance() else n.concat([y, lateral], 1)
