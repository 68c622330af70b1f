"""DFT, STFT, the window operators and MelWeightMatrix."""

import math

from onnxdoctor.ir import types
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, CannotFix, Node, Results, Tensor, require, rewrite
from onnxdoctor.transforms.ops._runtime_axes import AXES_NOTICE, split_shape_at

CLASSIC_HAMMING = 25 / 46, 21 / 46
_MAX_PRODUCTS = 2**22
_TF32_NOTICE = "with TF32 on, as it is by default, low-magnitude frequencies lose precision"


def _count_parts(x: Tensor) -> int:
    parts = h.get_static_size(
        x, -1, f"whether '{x.name}' is real or complex is known only at run time"
    )
    require(parts in (1, 2), f"the last axis of '{x.name}' is neither 1 nor 2")
    return parts


def _is_small(node: Node, length: Tensor) -> bool:
    """Whether all products fit in memory, even with a frame at every sample."""
    shape, count = node.inputs[0].static_shape, h.get_static_value(length)
    return bool(shape and count and math.prod(shape) * count**2 <= _MAX_PRODUCTS)


def _transform(b: Builder, node: Node, x: Tensor, length: Tensor, onesided: bool) -> Tensor:
    """Along the last axis but one of [..., samples, parts]."""
    *batch, given, _ = h.get_sizes(b, x)
    inverse = bool(node.attrs.get("inverse"))
    parts, is_real_result = _count_parts(x), inverse and onesided
    half = length / 2 + 1
    used = h.at_most(b, given, half if is_real_result else length)  # the rest is cut, or zero
    wanted = half if onesided and not inverse else length
    samples = h.trailing(b, h.iota(b, used), 1)
    # Whole periods are taken out in integers, where that is exact.
    steps = samples * h.iota(b, wanted)
    steps = b.cast(steps - steps / length * length, x.dtype)
    angles = steps / b.cast(length, x.dtype) * (2 * math.pi if inverse else -2 * math.pi)
    cos, sin = h.trailing(b, b.Cos(angles), 1), h.trailing(b, b.Sin(angles), 1)
    if is_real_result:
        is_single = b.Equal(samples, 0) | b.Equal(2 * samples, length)
        weights = h.trailing(b, b.Sub(2, b.cast(is_single, x.dtype)), 1)
        rows = [cos * weights, -sin * weights]
    else:
        rows = [b.Concat(cos, sin, axis=2), b.Concat(-sin, cos, axis=2)]
    width = 1 if is_real_result else 2
    matrix = h.reshape(b, b.Concat(*rows[:parts], axis=1), used * parts, wanted * width)
    h.announce_growth(b, matrix, "an N-by-N matrix for a transform of length N")
    if inverse:
        matrix = matrix / b.cast(length, x.dtype)
    signal = h.reshape(b, h.take(b, x, -2, 0, used), *(batch or [b.sizes(1)]), used * parts)
    if _is_small(node, length):  # MatMul runs in TF32 by default, and these two never do
        y = h.reduce(b, "Sum", h.trailing(b, signal, 1) * matrix, -2)
    else:
        y, b.notice = signal @ matrix, "; ".join(filter(None, [b.notice, _TF32_NOTICE]))
    return h.reshape(b, y, *batch, wanted, width)


@rewrite("DFT")
def decompose_dft(b: Builder, node: Node) -> Results:
    """Replace DFT with a multiplication by the DFT matrix."""
    x, given = h.in_float(b, node.inputs[0]), node.input(2)
    inverse, onesided = (bool(node.attrs.get(name)) for name in ("inverse", "onesided"))

    def along(signal: Tensor, axis: int) -> Tensor:
        size = b.size(signal, axis)
        default = 2 * (size - 1) if inverse and onesided else size
        length = h.as_size(b, asked) if (asked := node.input(1)) else default
        result = _transform(b, node, h.move_axis(b, signal, axis, -2), length, onesided)
        return b.cast(h.move_axis(b, result, -2, axis), node.inputs[0].dtype)

    if given is None:
        return along(x, h.get_axis(x, node.attrs.get("axis", 1) if node.opset < 20 else -2))
    if given.value is not None:
        return along(x, h.get_axis(x, int(given.value.item())))
    axis, rank = h.as_size(b, given), h.get_rank(x) - 1
    sizes = b.sizes(*h.get_sizes(b, x)[:-1])
    three, is_axis = split_shape_at(b, sizes, b.Where(axis < 0, axis + 1, axis), rank)
    y = along(h.reshape(b, x, three, _count_parts(x)), 1)
    b.notice = f"{AXES_NOTICE}; {b.notice}"
    return h.reshape(b, y, b.Where(is_axis, b.size(y, 1), sizes), b.size(y, 3))


@rewrite("STFT")
def decompose_stft(b: Builder, node: Node) -> Results:
    """Replace STFT with Gather and a multiplication by the DFT matrix."""
    x, step, window = h.in_float(b, node.inputs[0]), h.as_size(b, node.inputs[1]), node.input(2)
    x = h.trailing(b, x, 1) if x.rank == 2 else x
    if window is not None:
        length = b.size(window, 0)
    elif (asked := node.input(3)) is not None:
        length = h.as_size(b, asked)
    else:
        raise CannotFix("STFT has neither a window nor a frame_length")
    starts = h.iota(b, (b.size(x, 1) - length) / step + 1) * step
    frames = b.Gather(x, h.trailing(b, starts, 1) + h.iota(b, length), axis=1)
    h.announce_growth(b, frames, "a copy of every overlapping frame of the signal")
    if window is not None:
        frames = frames * h.trailing(b, b.cast(window, x.dtype), 1)
    onesided = bool(node.attrs.get("onesided", 1))
    return b.cast(_transform(b, node, frames, length, onesided), node.inputs[0].dtype)


@rewrite("BlackmanWindow", "HammingWindow", "HannWindow")
def decompose_window(b: Builder, node: Node) -> Results:
    """Replace the window operator with Cos."""
    size = h.as_size(b, node.inputs[0])
    period = b.cast(size if node.attrs.get("periodic", 1) else size - 1, types.FLOAT)
    angles = h.iota(b, size, types.FLOAT) * (2 * math.pi) / period
    if node.op == "BlackmanWindow":
        y = 0.42 - 0.5 * b.Cos(angles) + 0.08 * b.Cos(2 * angles)
    else:
        alpha, beta = get_hamming_coefficients(node) if node.op == "HammingWindow" else (0.5, 0.5)
        y = alpha - beta * b.Cos(angles)
    dtype = node.attrs.get("output_datatype", types.FLOAT)
    if dtype in types.INTEGERS:
        b.loss = "the window is truncated to integers, so a rounding error makes its peak 0 or 1"
    return b.cast(y, dtype)


def get_hamming_coefficients(node: Node) -> tuple[float, float]:
    if node.opset < 29:
        return CLASSIC_HAMMING
    return node.attrs.get("alpha", 0.54), node.attrs.get("beta", 0.46)


@rewrite("MelWeightMatrix")
def decompose_mel_weight_matrix(b: Builder, node: Node) -> Results:
    """Replace MelWeightMatrix with element-wise operators."""
    bands, length, rate = (h.as_size(b, tensor) for tensor in node.inputs[:3])
    # A rounding error can move an edge by a whole bin. What is folded can be in DOUBLE.
    is_folded = all(tensor.fact.value is not None for tensor in node.inputs)
    wide = types.DOUBLE if is_folded else types.FLOAT
    if not is_folded:
        b.notice = "a band's edge that lies within FLOAT's rounding of a bin's can move by one bin"
    low, high = (b.Log(1 + b.cast(edge, wide) / 700) for edge in node.inputs[3:])
    mels = low + h.iota(b, bands + 2, wide) * ((high - low) / b.cast(bands + 2, wide))
    hertz = 700 * (b.Exp(mels) - 1)
    edges = b.cast(b.Floor(b.cast(length + 1, wide) * hertz / b.cast(rate, wide)), types.FLOAT)
    left, peak, right = (h.unsqueeze(b, h.take(b, edges, 0, i, bands + i), 0) for i in range(3))
    bins = h.trailing(b, h.iota(b, length / 2 + 1, types.FLOAT), 1)
    rising = 1 - (peak - bins) / h.at_least(b, peak - left, 1)
    falling = 1 - (bins - peak) / h.at_least(b, right - peak, 1)
    filters = b.Where(left > peak, 0, b.Relu(b.Min(rising, falling)))  # if the edges are crossed
    return b.cast(filters, node.attrs.get("output_datatype", types.FLOAT))
