"""Pooling operators and LRN. A window is reduced one axis at a time, to keep the copies small."""

import math

from onnxdoctor.ir import types
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, Node, Results, Tensor, require, rewrite
from onnxdoctor.transforms.ops._windows import (
    Window,
    drop_zero_pads,
    has_redundant_pads,
    list_windows,
)
from onnxdoctor.transforms.opset.legality import measure_windows

_POOLS = ("AveragePool", "LpPool", "MaxPool")
_GROWTH = "a copy of the input for each element along one side of the kernel"


def _has_redundant_ceil_mode(node: Node) -> bool:
    if not node.attrs.get("ceil_mode"):
        return False
    same = [made == room // stride + 1 for made, room, stride in measure_windows(node)]
    return len(same) == len(node.attrs["kernel_shape"]) and all(same)


@rewrite(*_POOLS, priority=2, when=_has_redundant_ceil_mode, lowering_only=True)
def drop_ceil_mode(b: Builder, node: Node) -> Results:
    """Remove ceil_mode, which changes nothing here."""
    return h.repeat_op(b, node, node.inputs[0], ceil_mode=None)


@rewrite("LRN", "LpPool", priority=10, when=h.has_rank(3))
def unsqueeze_to_2d(b: Builder, node: Node) -> Results:
    """Unsqueeze the 3-D input to 4-D, and squeeze the result."""
    attrs = dict(node.attrs)
    for name in attrs.keys() & {"dilations", "kernel_shape", "strides"}:
        attrs[name] = [*attrs[name], 1]
    if "pads" in attrs:
        before, after = attrs["pads"]
        attrs["pads"] = [before, 0, after, 0]
    return b.Squeeze(b.op(node.op, b.Unsqueeze(node.inputs[0], [3]), **attrs), [3])


rewrite(*_POOLS, priority=30, when=has_redundant_pads)(drop_zero_pads)


def _list_windows(b: Builder, node: Node) -> list[Window]:
    require(node.attrs.get("kernel_shape"), "kernel_shape is missing")
    return list_windows(b, node, node.attrs["kernel_shape"])


def _gather_windows(b: Builder, x: Tensor, window: Window, filler: float) -> Tensor:
    """`x` with [output, kernel] in place of the window's axis, and `filler` in the padding."""
    positions = window.positions(b)
    inside = h.trailing(b, h.within(positions, window.size), h.get_rank(x) - window.axis - 1)
    taps = b.Where(inside, window.read(b, x, positions), filler)
    h.announce_growth(b, taps, _GROWTH)
    return taps


def _sum_windows(b: Builder, x: Tensor, window: Window) -> Tensor:
    return h.reduce(b, "Sum", _gather_windows(b, x, window, 0), window.axis + 1)


@rewrite("AveragePool")
def decompose_average_pool(b: Builder, node: Node) -> Results:
    """Replace AveragePool with Gather and ReduceSum."""
    x = h.in_float(b, node.inputs[0])
    for window in _list_windows(b, node):
        positions = window.positions(b)
        if node.attrs.get("count_include_pad"):
            counted = positions < window.size + window.after
        else:
            counted = h.within(positions, window.size)
        divisor = h.at_least(b, h.reduce(b, "Sum", b.cast(counted, x.dtype), 1), 1)
        x = _sum_windows(b, x, window) / h.trailing(b, divisor, h.get_rank(x) - window.axis - 1)
    return b.cast(x, node.inputs[0].dtype)


def _raise_to(b: Builder, x: Tensor, p: float) -> Tensor:
    require(p > 0, f"p={p} is not positive")
    return b.Abs(x) if p == 1 else x * x if p == 2 else b.Pow(b.Abs(x), b.constant(p, x.dtype))


def _take_root(b: Builder, x: Tensor, p: float) -> Tensor:
    return x if p == 1 else b.Sqrt(x) if p == 2 else b.Pow(x, b.constant(1 / p, x.dtype))


@rewrite("LpPool")
def decompose_lp_pool(b: Builder, node: Node) -> Results:
    """Replace LpPool with Gather and ReduceSum."""
    p = node.attrs.get("p", 2)
    x = _raise_to(b, h.in_float(b, node.inputs[0]), p)
    for window in _list_windows(b, node):
        x = _sum_windows(b, x, window)
    return b.cast(_take_root(b, x, p), node.inputs[0].dtype)


@rewrite("GlobalLpPool")
def decompose_global_lp_pool(b: Builder, node: Node) -> Results:
    """Replace GlobalLpPool with ReduceSum."""
    x, p = node.inputs[0], node.attrs.get("p", 2)
    powers = _raise_to(b, h.in_float(b, x), p)
    total = h.reduce(b, "Sum", powers, *range(2, h.get_rank(x)), keep=True)
    return b.cast(_take_root(b, total, p), x.dtype)


@rewrite("MaxPool")
def decompose_max_pool(b: Builder, node: Node) -> Results:
    """Replace MaxPool with Gather and ReduceMax."""
    original, windows = node.inputs[0], _list_windows(b, node)
    x, sizes = h.in_float(b, original), h.get_sizes(b, original)
    area = h.product(b, sizes[2:])
    indices = node.output(1)
    # Each element keeps its index in the plane. Of equal maxima, the first one wins.
    places, nowhere = None, h.highest(types.INT32)
    if indices is not None and indices.is_used:
        places = h.reshape(b, h.iota(b, area, types.INT32), 1, 1, *sizes[2:])
    for window in reversed(windows):
        taps = _gather_windows(b, x, window, h.lowest(x.dtype))
        x = h.reduce(b, "Max", taps, window.axis + 1)
        if places is not None:
            loses = taps < b.Unsqueeze(x, [window.axis + 1])
            candidates = b.Where(loses, nowhere, _gather_windows(b, places, window, nowhere))
            places = h.reduce(b, "Min", candidates, window.axis + 1)
    if places is None:
        return b.cast(x, original.dtype)
    places = b.cast(places, types.INT64)
    if node.attrs.get("storage_order"):
        places = _to_column_major(b, places, sizes[2:])
    planes = h.reshape(b, h.iota(b, sizes[0] * sizes[1]), *sizes[:2], *[1] * len(windows))
    return [b.cast(x, original.dtype), planes * area + places]


def _to_column_major(b: Builder, places: Tensor, sizes: list[Tensor]) -> Tensor:
    index = b.constant(0)
    for size in reversed(sizes):
        rest = places / size
        index, places = index * size + (places - rest * size), rest
    return index


@rewrite("MaxUnpool")
def decompose_max_unpool(b: Builder, node: Node) -> Results:
    """Replace MaxUnpool with a scatter into zeros."""
    x, indices = node.inputs[:2]
    kernel = node.attrs["kernel_shape"]
    count = len(kernel)
    if (shape := node.input(2)) is None:
        strides = h.read_per_axis(node, "strides", count)
        pads = h.read_per_axis(node, "pads", 2 * count, 0)
        sizes = h.get_sizes(b, x)
        for index, width in enumerate(kernel):
            margin = width - pads[index] - pads[count + index]
            sizes[index + 2] = (sizes[index + 2] - 1) * strides[index] + margin
    else:
        sizes = [h.take(b, shape, 0, axis, axis + 1) for axis in range(count + 2)]
    zeros = h.full(b, [h.product(b, sizes)], 0, x.dtype)
    if node.opset < 11:
        return h.reshape(b, b.Scatter(zeros, b.Reshape(indices, [-1]), b.Reshape(x, [-1])), *sizes)
    return h.reshape(b, b.ScatterND(zeros, b.Reshape(indices, [-1, 1]), b.Reshape(x, [-1])), *sizes)


@rewrite("LRN")
def decompose_lrn(b: Builder, node: Node) -> Results:
    """Replace LRN with Gather and ReduceSum."""
    x, width = h.in_float(b, node.inputs[0]), node.attrs["size"]
    channels = b.size(x, 1)
    margins = b.constant([(width - 1) // 2]), b.constant([math.ceil((width - 1) / 2)])
    squares = _sum_windows(b, x * x, Window(1, channels, width, 1, 1, *margins, channels))
    base = node.attrs.get("bias", 1.0) + node.attrs.get("alpha", 1e-4) / width * squares
    y = x / b.Pow(base, b.constant(node.attrs.get("beta", 0.75), x.dtype))
    return b.cast(y, node.inputs[0].dtype)
