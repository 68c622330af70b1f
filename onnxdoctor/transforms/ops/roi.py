"""RoiAlign and MaxRoiPool, without TensorRT's plugin."""

from typing import NamedTuple

import numpy as np

from onnxdoctor.ir import types
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, Node, Results, Tensor, require, rewrite
from onnxdoctor.transforms.ops._sampling import find_linear_taps, weigh_linear

# Adaptive samples lie over half a pixel apart, so no more than these can touch one pixel.
_NEAR_SAMPLES = 6


class _Bins(NamedTuple):
    """How the regions are divided along one axis of the image."""

    starts: Tensor  # [regions, bins]
    length: Tensor  # [regions, 1]
    size: Tensor  # of the image


def _divide_into_bins(b: Builder, node: Node, axis: int, count: int) -> _Bins:
    default = "half_pixel" if node.opset >= 16 else "output_half_pixel"
    is_centred = node.attrs.get("coordinate_transformation_mode", default) == "half_pixel"
    corners = h.in_float(b, node.inputs[1]) * node.attrs.get("spatial_scale", 1.0) - is_centred / 2
    first, last = (h.take(b, corners, 1, column, column + 1) for column in (3 - axis, 5 - axis))
    side = last - first if is_centred else h.at_least(b, last - first, 1)
    if node.attrs.get("sampling_ratio", 0) > 0:
        length = side / count
    else:  # rounded up, it is the number of samples
        length = h.exact_quotient(b, side, b.constant(count, side.dtype))
    return _Bins(first + np.arange(count) * length, length, b.size(node.inputs[0], axis))


def _clamp_to_image(b: Builder, at: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    """Samples up to a pixel outside count as on the edge. Also says which are further out."""
    limit = b.cast(size, at.dtype)
    return h.clamp(b, at, 0, limit - 1), (at < -1) | (at > limit)


@rewrite("RoiAlign")
def decompose_roi_align(b: Builder, node: Node) -> Results:
    """Replace RoiAlign with Gather or MatMul."""
    x, attrs = node.inputs[0], node.attrs
    require(x.rank == 4, "the input is not known to be 4-D")
    counts = attrs.get("output_height", 1), attrs.get("output_width", 1)
    rows, columns = (_divide_into_bins(b, node, axis, n) for axis, n in enumerate(counts, 2))
    if (ratio := attrs.get("sampling_ratio", 0)) > 0:
        return b.cast(_sample_at_ratio(b, node, rows, columns, ratio), x.dtype)
    require(attrs.get("mode", "avg") == "avg", "mode=max needs a sampling_ratio above 0")
    return b.cast(_sample_adaptively(b, node, rows, columns), x.dtype)


def _sample_at_ratio(b: Builder, node: Node, rows: _Bins, columns: _Bins, ratio: int) -> Tensor:
    x = h.in_float(b, node.inputs[0])

    def taps(bins: _Bins) -> list[Tensor]:
        """Places and weights, as [regions, bins, neighbours of the bin's samples]."""
        steps = (np.arange(ratio) + 0.5) * h.trailing(b, bins.length, 1) / ratio
        at, is_outside = _clamp_to_image(b, h.trailing(b, bins.starts, 1) + steps, bins.size)
        positions, weights = find_linear_taps(b, at)
        places = h.clamp(b, b.cast(positions, types.INT64), 0, bins.size - 1)
        weights = b.Where(h.trailing(b, is_outside, 1), 0, weights)
        return [
            h.reshape(b, each, *h.get_sizes(b, at)[:2], 2 * ratio) for each in (places, weights)
        ]

    y_places, y_weights = (h.unsqueeze(b, each, 2, 4) for each in taps(rows))
    x_places, x_weights = (h.unsqueeze(b, each, 1, 3) for each in taps(columns))
    places = (h.trailing(b, node.inputs[2], 4) * rows.size + y_places) * columns.size + x_places
    pixels = h.reshape(b, h.transpose(b, x, [0, 2, 3, 1]), -1, b.size(x, 1))
    terms = b.Gather(pixels, places) * h.trailing(b, y_weights * x_weights, 1)
    h.announce_growth(b, terms, "every neighbour of every point that is sampled")
    if node.attrs.get("mode", "avg") == "max":
        return h.transpose(b, h.reduce(b, "Max", terms, 3, 4), [0, 3, 1, 2])
    return h.transpose(b, h.reduce(b, "Sum", terms, 3, 4) / ratio**2, [0, 3, 1, 2])


def _sample_adaptively(b: Builder, node: Node, rows: _Bins, columns: _Bins) -> Tensor:
    """The number of samples depends on the data, but a pixel's share has a closed form."""
    x = h.in_float(b, node.inputs[0])
    batch, channels, height, width = h.get_sizes(b, x)
    down, across = _compute_shares(b, rows), _compute_shares(b, columns)
    regions, bins = h.get_sizes(b, down)[:2]
    is_own = b.Equal(h.trailing(b, node.inputs[2], 3), h.trailing(b, h.iota(b, batch), 1))
    down = h.reshape(b, b.Where(is_own, h.unsqueeze(b, down, 2), 0), regions * bins, batch * height)
    lines = h.reshape(b, h.transpose(b, x, [0, 2, 1, 3]), batch * height, channels * width)
    strips = h.reshape(b, down @ lines, regions, bins * channels, width)
    h.announce_growth(b, strips, "a strip as wide as the image for each row of each region")
    y = strips @ h.transpose(b, across, [0, 2, 1])
    return h.transpose(b, h.reshape(b, y, regions, bins, channels, b.size(y, 2)), [0, 2, 1, 3])


def _compute_shares(b: Builder, bins: _Bins) -> Tensor:
    """[regions, bins, pixels]."""
    starts, length = h.trailing(b, bins.starts, 2), h.trailing(b, bins.length, 2)
    pixels, count = h.trailing(b, h.iota(b, bins.size, starts.dtype), 1), b.Ceil(length)
    divisor = h.at_least(b, count, 1)
    first = b.Floor((pixels - 1 - starts) / h.at_least(b, length / divisor, 0.5) - 0.5)
    samples = h.clamp(b, first, 0, divisor - 1) + np.arange(_NEAR_SAMPLES)
    at, is_outside = _clamp_to_image(b, starts + (samples + 0.5) * length / divisor, bins.size)
    shares = b.Where((samples < count) & ~is_outside, weigh_linear(b, at - pixels), 0)
    return h.reduce(b, "Sum", shares / divisor, 3)


@rewrite("MaxRoiPool")
def decompose_max_roi_pool(b: Builder, node: Node) -> Results:
    """Replace MaxRoiPool with masks and ReduceMax."""
    x, boxes = (h.in_float(b, tensor) for tensor in node.inputs)
    corners = h.round_away(b, boxes * node.attrs.get("spatial_scale", 1.0))
    y = b.Gather(x, b.cast(b.Gather(boxes, b.constant(0), axis=1), types.INT64))
    is_filled = []
    for axis, count in zip((2, 3), node.attrs["pooled_shape"], strict=True):
        first, last = (h.take(b, corners, 1, column, column + 1) for column in (4 - axis, 6 - axis))
        length = h.exact_quotient(b, h.at_least(b, last - first + 1, 1), b.constant(count, x.dtype))
        pixels = h.iota(b, b.size(x, axis), x.dtype)
        start = h.trailing(b, first + b.Floor(np.arange(count) * length), 1)
        end = h.trailing(b, first + b.Ceil(np.arange(1, count + 1) * length), 1)
        inside = h.unsqueeze(b, ~(pixels < start) & (pixels < end), 1, 4 if axis == 2 else 2)
        masked = b.Where(inside, h.unsqueeze(b, y, axis), -np.inf)
        h.announce_growth(b, masked, "a copy of the image for each row of each region")
        y = h.reduce(b, "Max", masked, axis + 1)
        is_filled.append(h.reduce(b, "Max", b.cast(inside, x.dtype), axis + 1) > 0)
    return b.cast(b.Where(is_filled[0] & is_filled[1], y, 0), node.inputs[0].dtype)
