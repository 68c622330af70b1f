"""How TensorRT's NMS plugins decode boxes. The last axis holds the four numbers of each."""

import enum

from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, Tensor
from onnxdoctor.transforms.suppression import to_corners


class CodeType(enum.IntEnum):
    """TensorRT's CodeTypeSSD."""

    CORNER = 0
    CENTER_SIZE = 1
    CORNER_SIZE = 2
    TF_CENTER = 3


def decode_with_anchors(b: Builder, offsets: Tensor, anchors: Tensor, by_centre: bool) -> Tensor:
    """EfficientNMS_TRT's corners. Offsets to corners are put in order, as if they were a box."""
    if by_centre:
        return _move_and_scale(b, offsets, *_halve(b, anchors))
    return to_corners(b, offsets) + to_corners(b, anchors)


def decode_with_priors(
    b: Builder, offsets: Tensor, priors: Tensor, variances: Tensor | None, code: CodeType
) -> Tensor:
    """NMS_TRT's corners. The priors are corners too."""
    if code is CodeType.TF_CENTER:
        offsets = b.Gather(offsets, [1, 0, 3, 2], axis=h.get_rank(offsets) - 1)
    if variances is not None:
        offsets = offsets * variances
    if code is CodeType.CORNER:
        return priors + offsets
    low, high = _halve(b, priors)
    if code is CodeType.CORNER_SIZE:
        return priors + offsets * _join(b, high - low, high - low)
    return _move_and_scale(b, offsets, (low + high) / 2, high - low)


def _move_and_scale(b: Builder, offsets: Tensor, centre: Tensor, size: Tensor) -> Tensor:
    shift, growth = _halve(b, offsets)
    return to_corners(b, _join(b, shift * size + centre, b.Exp(growth) * size), by_centre=True)


def _halve(b: Builder, boxes: Tensor) -> tuple[Tensor, Tensor]:
    return h.take(b, boxes, -1, 0, 2), h.take(b, boxes, -1, 2, 4)


def _join(b: Builder, one: Tensor, other: Tensor) -> Tensor:
    return b.Concat(one, other, axis=h.get_rank(one) - 1)
