"""Resize and Upsample, one axis at a time.

ONNX gives the coordinates as real numbers, so which pixel is nearest at a tie depends on the
runtime's arithmetic. This is onnxruntime's, step for step.
"""

import functools
import operator
from collections.abc import Iterator
from typing import NamedTuple

from onnxdoctor.ir import types
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, CannotFix, Node, Results, Tensor, require, rewrite
from onnxdoctor.transforms.ops._sampling import (
    Taps,
    find_cubic_taps,
    find_linear_taps,
    weigh,
    weigh_cubic,
    weigh_linear,
)

FLOAT, INT64 = types.FLOAT, types.INT64
_TIE = 1e-6  # onnxruntime takes a coordinate this near to a half for a tie


class _ResizedAxis(NamedTuple):
    """Each tensor has one element."""

    number: int
    old: Tensor
    new: Tensor
    scale: Tensor
    region: tuple[Tensor, Tensor] | None
    reach: Tensor  # an integer that is at least 1 / scale
    steps: Tensor | None = None  # the output's elements to compute, as FLOAT; else all


def _has_axes(node: Node) -> bool:
    stretches = node.attrs.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    return "axes" in node.attrs and stretches


@rewrite("Resize", priority=10, when=_has_axes)
def expand_axes(b: Builder, node: Node) -> Results:
    """Replace Resize's axes with scales or sizes for every axis."""
    x, axes = node.inputs[0], node.attrs["axes"]
    crops = node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    require(not crops, "tf_crop_and_resize is combined with axes")
    attrs = node.attrs | {"axes": None}
    order = h.locate_axes(x, axes)
    picks = [len(axes) + axis if place is None else place for axis, place in enumerate(order)]
    if (sizes := node.input(3)) and sizes.shape != (0,):
        sizes = b.Gather(b.Concat(sizes, b.Shape(x), axis=0), picks)
        return b.Resize(x, None, None, sizes, **attrs)
    scales = b.Gather(b.Concat(node.inputs[2], [1.0] * len(order), axis=0), picks)
    return b.Resize(x, None, scales, **attrs)


@rewrite("Resize", "Upsample")
def resize_by_gathers(b: Builder, node: Node) -> Results:
    """Replace Resize with Gather and interpolation."""
    x, mode = node.inputs[0], node.attrs.get("mode", "nearest").removeprefix("bi")
    require(mode in ("nearest", "linear", "cubic"), f"mode '{mode}' is unknown")
    y, outside = x if mode == "nearest" else h.in_float(b, x), []
    for axis in _list_resized_axes(b, node):
        at, later = _find_coordinates(b, node, axis), h.get_rank(x) - axis.number - 1
        last = b.cast(axis.old - 1, FLOAT)
        if mode == "nearest":
            places = b.cast(h.clamp(b, _round_coordinates(b, node, at, axis), 0, last), INT64)
            y = b.Gather(y, places, axis=axis.number)
        else:
            positions, weights = _find_taps(b, node, at, axis)
            read = b.Gather(y, b.cast(h.clamp(b, positions, 0, last), INT64), axis=axis.number)
            h.announce_growth(b, read, "the neighbours of each element along one axis")
            terms = weigh(b, read, h.trailing(b, b.cast(weights, y.dtype), later))
            y = h.reduce(b, "Sum", terms, axis.number + 1)
        if axis.region:
            outside.append(h.trailing(b, (at < 0) | (at > last), later))
    for each in outside:
        y = b.Where(each, node.attrs.get("extrapolation_value", 0.0), y)
    if y.dtype != x.dtype and x.dtype not in types.FLOATS:
        if node.attrs.get("antialias"):
            raise CannotFix("runtimes disagree on the rounding of an antialiased integer image")
        h.note_integers_in_float(b, node)
    return b.cast(y, x.dtype)


def emit_resize_matrix(b: Builder, node: Node, old: Tensor, new: Tensor, steps: Tensor) -> Tensor:
    """[steps, old]: the share of each input element in these output elements, along one axis."""
    is_cropped = node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    require(not is_cropped and not node.attrs.get("antialias"), "it crops, or has antialias")
    (scale,) = _resolve_sizes(b, node, [old], [h.at_least(b, new, 1)])[1]
    axis = _ResizedAxis(0, old, new, scale, None, old, steps)
    at, pixels = _find_coordinates(b, node, axis), h.iota(b, old, FLOAT)
    if node.attrs.get("mode", "nearest") == "nearest":
        nearest = h.trailing(b, _round_coordinates(b, node, at, axis), 1)
        taps = Taps(nearest, b.constant([[1.0]]))
    else:
        taps = _find_taps(b, node, at, axis)
    places = h.trailing(b, h.clamp(b, taps.positions, 0, b.cast(old - 1, FLOAT)), 1)
    return h.reduce(
        b, "Sum", b.Where(b.Equal(places, pixels), h.trailing(b, taps.weights, 1), 0), 1
    )


def _nonempty_input(node: Node, index: int) -> Tensor | None:
    tensor = node.input(index)
    return None if tensor is None or tensor.shape == (0,) else tensor


def _is_legacy(node: Node) -> bool:
    return node.op == "Upsample" or node.opset < 11


def _is_stretched(node: Node) -> bool:
    """Whether each scale is the ratio of the axis' own sizes."""
    policy = node.attrs.get("keep_aspect_ratio_policy", "stretch")
    return policy == "stretch" and _nonempty_input(node, 3) is not None


def _list_resized_axes(b: Builder, node: Node) -> Iterator[_ResizedAxis]:
    x = node.inputs[0]
    indices = [h.get_axis(x, axis) for axis in node.attrs.get("axes", range(h.get_rank(x)))]
    olds = [b.size(x, axis) for axis in indices]

    def items(tensor: Tensor, first: int = 0) -> list[Tensor]:
        return [h.take(b, tensor, 0, first + i, first + i + 1) for i in range(len(indices))]

    crops = node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    regions: list[tuple[Tensor, Tensor] | None] = [None] * len(indices)
    if crops:
        roi = _nonempty_input(node, 1) or b.constant([0.0] * len(olds) + [1.0] * len(olds))
        roi = b.cast(roi, FLOAT)
        regions = list(zip(items(roi), items(roi, len(indices)), strict=True))
    if sizes := _nonempty_input(node, 3):
        news, scales = _resolve_sizes(b, node, olds, items(sizes))
    else:
        scales = items(_get_scales(b, node))
        news = [_floor(b, b.cast(old, FLOAT) * s) for old, s in zip(olds, scales, strict=True)]
    if _is_stretched(node):  # in integers, which old releases need of what decides a shape
        reaches = [old / h.at_least(b, new, 1) + 2 for old, new in zip(olds, news, strict=True)]
    else:
        reaches = [_floor(b, b.Div(1, scale)) + 1 for scale in scales]
        scales = _reset_idle_scales(b, node, olds, news, scales)
    for axis in map(_ResizedAxis, indices, olds, news, scales, regions, reaches):
        if not _is_untouched(node, axis):
            yield axis


def _get_scales(b: Builder, node: Node) -> Tensor:
    if "scales" in node.attrs:
        return b.constant(node.attrs["scales"])
    scales = _nonempty_input(node, 1 if _is_legacy(node) else 2)
    if scales is None:
        raise CannotFix("Resize has neither scales nor sizes")
    return scales


def _floor(b: Builder, size: Tensor) -> Tensor:
    return b.cast(b.Floor(size), INT64)


def _resolve_sizes(
    b: Builder, node: Node, olds: list[Tensor], news: list[Tensor]
) -> tuple[list[Tensor], list[Tensor]]:
    scales = [
        h.exact_quotient(b, b.cast(new, FLOAT), b.cast(h.at_least(b, old, 1), FLOAT))
        for old, new in zip(olds, news, strict=True)
    ]
    policy = node.attrs.get("keep_aspect_ratio_policy", "stretch")
    if policy == "stretch":
        return news, scales
    scale = b.Min(*scales) if policy == "not_larger" else b.Max(*scales)
    return [_floor(b, scale * b.cast(old, FLOAT) + 0.5) for old in olds], [scale] * len(olds)


def _reset_idle_scales(
    b: Builder, node: Node, olds: list[Tensor], news: list[Tensor], scales: list[Tensor]
) -> list[Tensor]:
    """onnxruntime copies a tensor that keeps its shape, as 4x4 does at a scale of 1.2.

    With antialias, it copies each axis that keeps its size. ONNX's reference resamples both.
    """
    known = [scale.fact.value for scale in scales]
    is_kept = [
        b.Equal(old, new) if value is None or 0.5 <= value < 2 else b.constant([False])
        for old, new, value in zip(olds, news, known, strict=True)
    ]
    moving = [axis for axis, value in enumerate(known) if value is None or value != 1]
    scales = list(scales)
    for axis in moving:
        flags = [is_kept[each] for each in ([axis] if node.attrs.get("antialias") else moving)]
        if all(flag.fact.elements != [False] for flag in flags):
            scales[axis] = b.Where(functools.reduce(operator.and_, flags), 1, scales[axis])
    return scales


def _is_untouched(node: Node, axis: _ResizedAxis) -> bool:
    """Whether the axis is known to be copied, as `_find_coordinates` has it."""
    old, new = axis.old.fact.elements, axis.new.fact.elements
    same_size = old == new and old not in (None, [None])
    return axis.scale.fact.elements == [1] or (same_size and _is_stretched(node))


def _find_coordinates(b: Builder, node: Node, axis: _ResizedAxis) -> Tensor:
    """Where on the input's axis each element of the output lies.

    Unlike ONNX's reference, onnxruntime copies an axis of scale 1, whatever the mode and the
    region.
    """
    at, steps = _transform_coordinates(b, node, axis), axis.steps or h.iota(b, axis.new, FLOAT)
    return b.Where(b.Abs(axis.scale - 1) > 0, at, steps)


def _transform_coordinates(b: Builder, node: Node, axis: _ResizedAxis) -> Tensor:
    steps = axis.steps or h.iota(b, axis.new, FLOAT)
    old, new = b.cast(axis.old, FLOAT), b.cast(axis.new, FLOAT)
    default = "asymmetric" if _is_legacy(node) else "half_pixel"

    is_nearest = node.attrs.get("mode", "nearest") == "nearest"

    def over(x: Tensor, y: Tensor = axis.scale) -> Tensor:
        return h.exact_quotient(b, x, y) if is_nearest else x / y

    match node.attrs.get("coordinate_transformation_mode", default):
        case "asymmetric":
            return over(steps)
        case "half_pixel":
            return over(steps + 0.5) - 0.5
        case "half_pixel_symmetric":
            offset = old / 2 * (1 - over(new, axis.scale * old))
            if not is_nearest:
                return offset + over(steps + 0.5) - 0.5
            # onnxruntime adds these in DOUBLE, and so rounds only once. Both brackets are exact,
            # and of the rest, the sign is all that can tip that rounding.
            fours, coarse, fine, rest = h.split_quotient(b, steps + 0.5, axis.scale, 2**25)
            shift, tip = h.round_down(b, offset), b.Sign(rest) * 2**-27
            return (fours + coarse + shift - 0.5) + (fine + (offset - shift) + tip)
        case "pytorch_half_pixel":
            return b.Where(new > 1, over(steps + 0.5) - 0.5, 0)
        case "tf_half_pixel_for_nn":
            return over(steps + 0.5)
        case "align_corners":
            return over(steps * (old - 1), h.at_least(b, new - 1, 1))
        case "tf_crop_and_resize":
            assert axis.region
            start, end = axis.region
            # In any mode, since the last bit decides whether the edge is extrapolated.
            spans = steps * (end - start) * (old - 1), h.at_least(b, new - 1, 1)
            along = start * (old - 1) + h.exact_quotient(b, *spans)
            return b.Where(new > 1, along, 0.5 * (start + end) * (old - 1))
        case unknown:
            raise CannotFix(f"coordinate_transformation_mode '{unknown}' is unknown")


def _round_coordinates(b: Builder, node: Node, at: Tensor, axis: _ResizedAxis) -> Tensor:
    if _is_legacy(node):
        return b.Where(axis.scale < 1, b.Ceil(at), b.Floor(at))
    match node.attrs.get("nearest_mode", "round_prefer_floor"):
        case "floor":
            return b.Floor(at)
        case "ceil":
            return b.Ceil(at)
        case "round_prefer_ceil":
            return b.Floor(at) + b.cast(at - b.Floor(at) - 0.5 > -_TIE, FLOAT)
    return b.Floor(at) + b.cast(at - b.Floor(at) - 0.5 > _TIE, FLOAT)


def _find_taps(b: Builder, node: Node, at: Tensor, axis: _ResizedAxis) -> Taps:
    is_cubic, a = node.attrs.get("mode") == "cubic", node.attrs.get("cubic_coeff_a", -0.75)
    if node.attrs.get("antialias"):
        # The kernel widens by as much as the axis shrinks.
        radius, centres = axis.reach * (2 if is_cubic else 1), h.trailing(b, at, 1)
        positions = b.Floor(centres) + b.cast(h.iota(b, 2 * radius) + 1 - radius, FLOAT)
        distance = (positions - centres) * h.at_most(b, axis.scale, 1)
        weights = weigh_cubic(b, distance, a) if is_cubic else weigh_linear(b, distance)
    else:
        positions, weights = find_cubic_taps(b, at, a) if is_cubic else find_linear_taps(b, at)
    excludes = node.attrs.get("exclude_outside") and (is_cubic or node.attrs.get("antialias"))
    if excludes:
        weights = b.Where(h.within(positions, b.cast(axis.old, FLOAT)), weights, 0)
    if excludes or node.attrs.get("antialias"):
        total = h.reduce(b, "Sum", weights, 1, keep=True)
        weights = weights / b.Where(b.Equal(total, 0), 1, total)
    return Taps(positions, weights)
