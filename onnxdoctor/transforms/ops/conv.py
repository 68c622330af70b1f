"""Conv, ConvTranspose, DeformConv and Col2Im."""

import functools
import math
import operator

import numpy as np

from onnxdoctor.ir import types
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, Node, Results, Tensor, require, rewrite
from onnxdoctor.transforms.ops._sampling import find_linear_taps, sample
from onnxdoctor.transforms.ops._windows import (
    drop_zero_pads,
    has_redundant_pads,
    list_windows,
    read_steps,
)

_COLUMNS = "a copy of the input for each element of the kernel"


def _get_kernel(node: Node) -> list[int]:
    weights = node.inputs[1]
    axes = range(2, h.get_rank(weights))
    return node.attrs.get("kernel_shape") or [h.get_static_size(weights, axis) for axis in axes]


def _add_bias(b: Builder, y: Tensor, bias: Tensor | None) -> Tensor:
    return y + h.trailing(b, bias, h.get_rank(y) - 2) if bias else y


def _apply_weights(b: Builder, node: Node, columns: Tensor, outputs: list[Tensor]) -> Tensor:
    """The convolution, from what its windows read: batch, channels, kernel and output."""
    x, weights = node.inputs[:2]
    group, batch, maps = node.attrs.get("group", 1), b.size(x, 0), b.size(weights, 0)
    depth = h.product(b, h.get_sizes(b, weights)[1:])
    h.announce_growth(b, columns, _COLUMNS)
    columns = h.reshape(b, columns, batch, group, depth, h.product(b, outputs))
    y = h.reshape(b, weights, group, maps / group, depth) @ columns
    return h.reshape(b, y, batch, maps, *outputs)


def _has_computed_bias(node: Node) -> bool:
    bias = node.input(2)
    return bias is not None and not bias.is_stored


@rewrite("Conv", "ConvTranspose", priority=10, when=_has_computed_bias)
def separate_bias(b: Builder, node: Node) -> Results:
    """Move the convolution's computed bias to an Add."""
    return _add_bias(b, b.op(node.op, *node.inputs[:2], **node.attrs), node.inputs[2])


rewrite("Conv", "ConvTranspose", priority=30, when=has_redundant_pads)(drop_zero_pads)


@rewrite("Conv")
def decompose_conv(b: Builder, node: Node) -> Results:
    """Replace Conv with Gather and MatMul (im2col)."""
    x, windows = node.inputs[0], list_windows(b, node, _get_kernel(node))
    sizes = h.get_sizes(b, x)
    excess = h.get_static_value(sizes[1] - b.size(node.inputs[1], 1) * node.attrs.get("group", 1))
    require(not excess, "the input's channels don't match the weights")
    # Tables of [kernel, output], in which each axis is less significant than those before it.
    places, misses = b.constant([[0]]), b.constant([[0]])
    for window in windows:
        positions = h.transpose(b, window.positions(b), [1, 0])
        inside = h.within(positions, window.size)
        places = _add_outer(b, places * window.size, b.Where(inside, positions, 0))
        misses = _add_outer(b, misses, b.cast(~inside, types.INT64))
    taps = b.Gather(h.reshape(b, x, *sizes[:2], h.product(b, sizes[2:])), places, axis=2)
    y = _apply_weights(b, node, b.Where(misses > 0, 0, taps), [w.output_size for w in windows])
    return _add_bias(b, y, node.input(2))


def _add_outer(b: Builder, major: Tensor, minor: Tensor) -> Tensor:
    sums = b.Unsqueeze(major, [1, 3]) + b.Unsqueeze(minor, [0, 2])
    return h.reshape(b, sums, *(b.size(major, axis) * b.size(minor, axis) for axis in (0, 1)))


def _has_uneven_pads(node: Node) -> bool:
    pads = node.attrs.get("pads", [])
    return bool(pads[: len(pads) // 2] != pads[len(pads) // 2 :])


@rewrite("DeformConv", priority=10, when=_has_uneven_pads)
def separate_pads(b: Builder, node: Node) -> Results:
    """Move DeformConv's pads to a Pad."""
    pads = node.attrs["pads"]
    x = b.Pad(node.inputs[0], [0, 0, *pads[: len(pads) // 2], 0, 0, *pads[len(pads) // 2 :]])
    return h.repeat_op(b, node, x, *node.inputs[1:], pads=None)


@rewrite("DeformConv", priority=20, when=lambda node: node.input(4) and not node.input(3))
def add_zero_bias(b: Builder, node: Node) -> Results:
    """Give DeformConv a bias of zeros."""
    x, weights, offsets, _, mask = node.inputs
    return h.repeat_op(
        b, node, x, weights, offsets, h.full(b, [b.size(weights, 0)], 0, x.dtype), mask
    )


@rewrite("DeformConv")
def decompose_deform_conv(b: Builder, node: Node) -> Results:
    """Replace DeformConv with bilinear sampling and MatMul."""
    x, _, offsets = node.inputs[:3]
    kernel, groups = _get_kernel(node), node.attrs.get("offset_group", 1)
    windows = list_windows(b, node, kernel)
    batch, channels, *sizes = h.get_sizes(b, x)
    outputs, taps = h.get_sizes(b, offsets)[2:], math.prod(kernel)
    offsets = h.reshape(b, h.in_float(b, offsets), batch * groups, taps, len(kernel), *outputs)
    within_kernel = np.indices(kernel).reshape(len(kernel), taps, *[1] * len(kernel))
    points, axes = taps * h.product(b, outputs), []
    for index, window in enumerate(windows):
        starts = h.iota(b, outputs[index]) * window.stride - window.before
        regular = h.trailing(b, starts, len(kernel) - index - 1)
        regular = regular + within_kernel[index] * window.dilation
        moved = b.Gather(offsets, b.constant(index), axis=2) + b.cast(regular, offsets.dtype)
        axes.append(find_linear_taps(b, h.reshape(b, moved, batch * groups, points)))
    columns = sample(b, h.reshape(b, x, batch * groups, channels / groups, *sizes), axes)
    if mask := node.input(4):
        columns = columns * h.reshape(b, mask, batch * groups, 1, points)
    return _add_bias(b, _apply_weights(b, node, columns, outputs), node.input(3))


def _has_implicit_pads(node: Node) -> bool:
    return "output_shape" in node.attrs or node.attrs.get("auto_pad", "NOTSET") != "NOTSET"


@rewrite("ConvTranspose", priority=20, when=_has_implicit_pads)
def set_explicit_pads(b: Builder, node: Node) -> Results:
    """Replace ConvTranspose's output_shape or auto_pad with explicit pads."""
    extents = _compute_extents(b, node, _get_kernel(node))
    cuts = [(before, whole - before - wanted) for before, wanted, whole in extents]
    pads = [h.get_static_value(cut[side]) for side in (0, 1) for cut in cuts]
    require(all(pad is not None and pad >= 0 for pad in pads), "pads would be dynamic or negative")
    attrs = node.attrs | {"auto_pad": None, "output_shape": None, "pads": pads}
    return b.ConvTranspose(*node.inputs[:2], node.input(2), **attrs)


@rewrite("ConvTranspose")
def decompose_conv_transpose(b: Builder, node: Node) -> Results:
    """Replace ConvTranspose with a Conv of the zero-dilated input and the flipped kernel."""
    x, weights = node.inputs[:2]
    kernel, group = _get_kernel(node), node.attrs.get("group", 1)
    count = len(kernel)
    strides, dilations = read_steps(node, count)
    for index, (before, wanted, _) in enumerate(_compute_extents(b, node, kernel)):
        size, reach = b.size(x, index + 2), (kernel[index] - 1) * dilations[index]
        spread = h.iota(b, wanted + reach) + before - reach
        source = spread / strides[index]
        hits = b.Equal(source * strides[index], spread) & h.within(source, size)
        read = b.Gather(x, h.clamp(b, source, 0, size - 1), axis=index + 2)
        x = b.Where(h.trailing(b, hits, count - index - 1), read, 0)
    h.announce_growth(b, x, "the input, dilated to the size of the output")
    channels, maps = b.size(weights, 0) / group, b.size(weights, 1)
    swapped = h.transpose(b, h.reshape(b, weights, group, channels, maps, -1), [0, 2, 1, 3])
    mirrored = b.Gather(swapped, list(range(math.prod(kernel)))[::-1], axis=3)
    weights = h.reshape(b, mirrored, group * maps, channels, *kernel)
    return b.Conv(x, weights, node.input(2), dilations=dilations, group=group, kernel_shape=kernel)


def _compute_extents(b: Builder, node: Node, kernel: list[int]) -> list[tuple[Tensor, ...]]:
    """For each axis: what is cut off the front of the full result, what is kept, and the whole."""
    count, automatic = len(kernel), node.attrs.get("auto_pad", "NOTSET")
    strides, dilations = read_steps(node, count)
    pads = h.read_per_axis(node, "pads", 2 * count, 0)
    extra = h.read_per_axis(node, "output_padding", count, 0)
    shape = node.attrs.get("output_shape", [])[-count:]
    extents: list[tuple[Tensor, ...]] = []
    for index, width in enumerate(kernel):
        size = b.size(node.inputs[0], index + 2)
        whole = (size - 1) * strides[index] + ((width - 1) * dilations[index] + 1 + extra[index])
        if shape or automatic.startswith("SAME"):
            wanted = b.constant([shape[index]]) if shape else size * strides[index]
            cut = h.at_least(b, whole - wanted, 0)
            before = (cut + int(automatic != "SAME_UPPER")) / 2
            extents.append((before, wanted if shape else whole - cut, whole))
        else:
            kept = whole - pads[index] - pads[count + index]
            extents.append((b.constant([pads[index]]), kept, whole))
    return extents


@rewrite("Col2Im")
def decompose_col2im(b: Builder, node: Node) -> Results:
    """Replace Col2Im with Gather and ReduceSum."""
    x, image, block = node.inputs
    count = h.get_static_size(image, 0)
    strides, dilations = read_steps(node, count)
    pads = h.read_per_axis(node, "pads", 2 * count, 0)
    sizes, kernel = ([h.take(b, t, 0, i, i + 1) for i in range(count)] for t in (image, block))
    outputs = [
        (size + (pads[i] + pads[count + i] - 1) - (kernel[i] - 1) * dilations[i]) / strides[i] + 1
        for i, size in enumerate(sizes)
    ]
    batch, channels = b.size(x, 0), b.size(x, 1) / h.product(b, kernel)
    # Pair each axis of the kernel with its axis of blocks, one at a time, to stay at a low rank.
    done = batch * channels
    for i, size in enumerate(sizes):
        later = h.product(b, kernel[i + 1 :]), h.product(b, outputs[i + 1 :])
        parts = h.reshape(b, x, done, kernel[i], later[0], outputs[i], later[1])
        rest = functools.reduce(operator.mul, later)
        parts = h.transpose(b, parts, [0, 1, 3, 2, 4])
        pairs = h.reshape(b, parts, done, kernel[i] * outputs[i], rest)
        taps = h.iota(b, kernel[i])
        start = h.trailing(b, h.iota(b, size) + pads[i], 1) - taps * dilations[i]
        stop = start / strides[i]
        hits = b.Equal(stop * strides[i], start) & h.within(stop, outputs[i])
        read = b.Gather(pairs, b.Where(hits, taps * outputs[i] + stop, 0), axis=1)
        x, done = h.reduce(b, "Sum", b.Where(h.trailing(b, hits, 1), read, 0), 2), done * size
    return h.reshape(b, x, batch, channels, *sizes)
