"""Interpolation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnxdoctor.ir import types
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, Tensor


class Taps(NamedTuple):
    """What is read along one axis for each point: its last axis runs over the neighbours."""

    positions: Tensor  # integers, held as floats
    weights: Tensor


def weigh(b: Builder, x: Tensor, weights: Tensor) -> Tensor:
    """Not a plain product: a weight of zero must also hide an infinity or a NaN."""
    return b.Where(b.Abs(weights) > 0, x * weights, 0)


def weigh_linear(b: Builder, distance: Tensor) -> Tensor:
    return b.Relu(1 - b.Abs(distance))


def weigh_cubic(b: Builder, distance: Tensor, a: float = -0.75) -> Tensor:
    """Keys' kernel."""
    d = b.Abs(distance)
    near = ((a + 2) * d - (a + 3)) * d * d + 1
    far = a * (((d - 5) * d + 8) * d - 4)
    return b.Where(d < 1, near, b.Where(d < 2, far, 0))


def _find_neighbours(b: Builder, coordinates: Tensor, offsets: range) -> tuple[Tensor, Tensor]:
    """Their positions and distances. Past 2^24 the positions coincide, but the distances don't."""
    at = h.trailing(b, coordinates, 1)
    below = b.Floor(at)
    return below + np.array(offsets), at - below - np.array(offsets)


def find_linear_taps(b: Builder, coordinates: Tensor) -> Taps:
    positions, distances = _find_neighbours(b, coordinates, range(2))
    return Taps(positions, weigh_linear(b, distances))


def find_cubic_taps(b: Builder, coordinates: Tensor, a: float = -0.75) -> Taps:
    positions, distances = _find_neighbours(b, coordinates, range(-1, 3))
    return Taps(positions, weigh_cubic(b, distances, a))


def sample(b: Builder, x: Tensor, axes: Sequence[Taps]) -> Tensor:
    """[batch, channels, points], from taps of [batch, points, neighbours] for each spatial axis.

    What lies outside `x` counts as zero.
    """
    batch, channels, *sizes = h.get_sizes(b, x)
    area, count = h.product(b, sizes), len(axes)
    pixels = h.transpose(b, h.reshape(b, x, batch, channels, area), [0, 2, 1])
    rows = h.reshape(b, pixels, -1, channels)
    places, weights = h.trailing(b, h.iota(b, batch), count + 1), None
    for index, (size, taps) in enumerate(zip(sizes, axes, strict=True)):
        others = [2 + other for other in range(count) if other != index]
        is_inside = h.within(taps.positions, b.cast(size, taps.positions.dtype))
        indices = b.cast(b.Where(is_inside, taps.positions, 0), types.INT64)  # a NaN too reads 0
        places = places * size + h.unsqueeze(b, indices, *others)
        inside = h.unsqueeze(b, b.Where(is_inside, taps.weights, 0), *others)
        weights = inside if weights is None else weights * inside
    assert weights is not None
    read = b.cast(b.Gather(rows, places), weights.dtype)
    h.announce_growth(b, read, "every neighbour of every point that is sampled")
    terms = weigh(b, read, h.trailing(b, weights, 1))
    total = h.reduce(b, "Sum", terms, *range(2, count + 2))
    return b.cast(h.transpose(b, total, [0, 2, 1]), x.dtype)
