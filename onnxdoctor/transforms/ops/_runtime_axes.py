"""Axes that are known only at run time.

TensorRT's layers take their axes at build time, but shapes may be computed. So these functions turn
a choice of axes into a choice of shape. Each shape multiplies out to the same volume whatever the
axes hold, since TensorRT also evaluates them at the corners of a profile, where axes may repeat.
"""

from collections.abc import Callable

import numpy as np

from onnxdoctor.ir import types
from onnxdoctor.ir.facts import Origin
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, Node, Tensor

AXES_NOTICE = "an axes input becomes a shape tensor, so the profile must give its values"


def count_axes(axes: Tensor) -> int:
    if axes.rank == 0:
        return 1
    return h.get_static_size(
        axes, 0, f"the number of axes in '{axes.name}' is known only at run time"
    )


def _match_axes(b: Builder, axes: Tensor, rank: int) -> Tensor:
    """A matrix with a row for each axis of a tensor, and 1 where `axes` names it; else 0."""
    named = h.from_front(b, b.Reshape(axes, [-1]), rank)
    return b.cast(b.Equal(np.arange(rank)[:, None], named), types.INT64)


def flag_axes(b: Builder, axes: Tensor, rank: int) -> Tensor:
    """For each axis of a tensor, 1 if it is among `axes`, else 0."""
    return h.reduce(b, "Max", _match_axes(b, axes, rank), 1)


def _regroup(b: Builder, sizes: Tensor, groups: Tensor, count: int) -> Tensor:
    """`count` sizes: each is the product of the `sizes` that `groups` assigns to it."""
    # Not Where: among shapes, TensorRT has that only for vectors.
    belongs = b.cast(b.Equal(np.arange(count)[:, None], groups), types.INT64)
    return h.reduce(b, "Prod", belongs * (sizes - 1) + 1, 1)


def _count_unflagged(b: Builder, flags: Tensor, rank: int) -> Tensor:
    """For each axis, how many earlier ones have the flag 0."""
    return h.reduce(b, "Sum", b.constant(np.tri(rank, k=-1), types.INT64) * (1 - flags), 1)


def squeeze_axes(b: Builder, x: Tensor, axes: Tensor) -> Tensor:
    rank, left = h.get_rank(x), h.get_rank(x) - count_axes(axes)
    if left <= 0:
        return h.reshape(b, x)
    places = h.clamp(b, _count_unflagged(b, flag_axes(b, axes, rank), rank), 0, left - 1)
    return h.reshape(b, x, _regroup(b, b.Shape(x), places, left))


def unsqueeze_axes(b: Builder, x: Tensor, axes: Tensor) -> Tensor:
    rank, grown = h.get_rank(x), h.get_rank(x) + count_axes(axes)
    if rank == 0:
        return h.reshape(b, x, *[1] * grown)
    flags = flag_axes(b, axes, grown)
    kept_so_far = _count_unflagged(b, flags, grown) + (1 - flags)
    passed = b.cast(kept_so_far < np.arange(1, rank + 1)[:, None], types.INT64)
    places = h.clamp(b, h.reduce(b, "Sum", passed, 1), 0, grown - 1)
    return h.reshape(b, x, _regroup(b, b.Shape(x), places, grown))


def split_shape_at(b: Builder, sizes: Tensor, axis: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """Three dimensions: the volume before `axis`, its own, the volume after. And a mask of it.

    `sizes` has `rank` elements; the second result has as many flags.
    """
    place = h.clamp(b, h.from_front(b, h.as_size(b, axis), rank), 0, rank - 1)
    sides = h.clamp(b, h.iota(b, rank) - place, -1, 1)
    return _regroup(b, sizes, sides + 1, 3), b.Equal(sides, 0)


def scatter_to_axes(b: Builder, values: Tensor, axes: Tensor, rank: int, default: int) -> Tensor:
    """One of `values` for each axis that `axes` names, and `default` for the others."""
    hits = _match_axes(b, axes, rank)
    last = h.reduce(b, "Max", hits * np.arange(1, count_axes(axes) + 1), 1)
    return b.Gather(b.Concat([default], b.cast(values, types.INT64), axis=0), last)


def has_runtime_axes(index: int) -> Callable[[Node], bool]:
    """A rewrite's condition: that this input has axes which are known only at run time."""

    def test(node: Node) -> bool:
        axes = node.input(index)
        return axes is not None and axes.origin is not Origin.CONSTANT and axes.shape != (0,)

    return test
