"""From boxes and scores to a fixed number of detections: what TensorRT's NMS plugins share."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from onnxdoctor.ir.types import FLOAT, INT32, INT64
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, Tensor
from onnxdoctor.transforms.suppression import Candidates, Kept, to_corners

Suppress = Callable[[Candidates, int], Kept]


@dataclass(frozen=True)
class Selection:
    rows: int
    iou_threshold: float  # a greater overlap suppresses
    background: int = -1
    top_k: int = 0  # if not 0, only so many of each class are candidates
    is_class_agnostic: bool = False
    counts_pixels: bool = False  # so a box from 3 to 5 is 3 wide


@dataclass(frozen=True)
class Detections:
    """[images, rows], best first. What the rows from `count` on hold is arbitrary."""

    count: Tensor  # INT32 [images, 1]
    is_real: Tensor
    boxes: Tensor  # FLOAT [images, rows, 4]
    scores: Tensor  # FLOAT
    classes: Tensor  # INT64
    places: Tensor  # INT64: the number of each box among the candidates of its class


def detect(
    b: Builder, boxes: Tensor, scores: Tensor, passes: Tensor, how: Selection, suppress: Suppress
) -> Detections:
    """`boxes` are [images, boxes, 1 or classes, 4], with either corner first.

    `scores`, and whether each `passes` the threshold, are [images, boxes, classes].
    """
    if how.background >= 0:
        passes &= ~b.Equal(h.iota(b, b.size(scores, 2), INT32), how.background)
    scores = b.Transpose(b.Where(passes, scores, -np.inf), perm=[0, 2, 1])
    boxes = b.Transpose(boxes, perm=[0, 2, 1, 3])
    if not (known := h.get_static_value(b.size(scores, 2))):  # there may be too few, or none
        boxes = _append(b, boxes, 2, max(how.top_k, 1), 0)
        scores = _append(b, scores, 2, max(how.top_k, 1), -np.inf)
    images, sets, length, _ = h.get_sizes(b, boxes)
    boxes, classes = h.reshape(b, boxes, images, sets * length, 4), b.size(scores, 1)
    if how.top_k and (not known or how.top_k < known):
        scores, chosen = _select_best(b, scores, how.top_k)
        chosen += h.trailing(b, _wrap(h.iota(b, classes), sets) * length, 1)
        sets, length = classes, b.size(scores, 2)
        boxes = h.gather_by_row(b, boxes, h.reshape(b, chosen, images, classes * length))

    corners = to_corners(b, boxes)
    if how.counts_pixels:
        corners += np.array([0, 0, 1, 1])
    flat = h.reshape(b, scores, images, classes * length)
    rivals = h.unsqueeze(b, flat, 1) if how.is_class_agnostic else scores
    kept = suppress(Candidates(corners, rivals, how.iou_threshold), how.rows)

    indices = kept.indices
    if missing := how.rows - h.get_static_size(indices, 1):
        indices = _append(b, indices, 1, missing, 0)
    labels, count = indices / length, b.cast(kept.counts, INT32)
    places = indices - labels * length
    own = places if h.get_static_value(sets) == 1 else _wrap(indices, sets * length)
    found = h.gather_by_row(b, boxes, own), h.gather_by_row(b, flat, indices)
    return Detections(count, h.iota(b, how.rows, INT32) < count, *found, labels, places)


def fill_padding(b: Builder, found: Detections, x: Tensor, filler: int, dtype: int) -> Tensor:
    is_real = h.trailing(b, found.is_real, h.get_rank(x) - 2)
    return b.cast(b.Where(is_real, b.cast(x, FLOAT), filler), dtype)


def list_indices(b: Builder, found: Detections) -> Tensor:
    """INT32 [images * rows, 3] of image, class and box, with no gap between images.

    The last real row is repeated to the end. Without one, all is -1.
    """
    images, rows = h.get_sizes(b, found.classes)
    counts, numbers = b.Reshape(b.cast(found.count, FLOAT), [1, -1]), h.iota(b, images, FLOAT)

    def sum_counts(where: Tensor) -> Tensor:
        return h.reduce(b, "Sum", b.cast(where, FLOAT) * counts, 1)

    total, ends = h.reduce(b, "Sum", counts, 1), sum_counts(numbers <= h.trailing(b, numbers, 1))
    wanted = b.Min(h.iota(b, images * rows, FLOAT), total - 1)
    is_past = h.trailing(b, wanted, 1) >= ends
    image = b.cast(h.reduce(b, "Sum", b.cast(is_past, FLOAT), 1), INT64)
    source = image * rows + b.cast(b.Relu(wanted - sum_counts(is_past)), INT64)
    columns = [
        image,
        *(b.Gather(b.Reshape(x, [-1]), source) for x in (found.classes, found.places)),
    ]
    table = b.Concat(*(h.trailing(b, b.cast(each, INT32), 1) for each in columns), axis=1)
    return b.Where(h.trailing(b, total > 0, 1), table, -1)


def _select_best(b: Builder, scores: Tensor, count: int) -> list[Tensor]:
    """TopK along the last of three axes, for up to twice as many as one layer takes."""
    first = b.multi_op("TopK", scores, [min(count, h.MAX_K)], axis=2, outputs=2)
    if count <= h.MAX_K:
        return first
    worst, place = (h.take(b, each, 2, h.MAX_K - 1) for each in first)
    is_left = (scores < worst) | (b.Equal(scores, worst) & (h.iota(b, b.size(scores, 2)) > place))
    rest = b.Where(is_left, scores, -np.inf)
    second = b.multi_op("TopK", rest, [count - h.MAX_K], axis=2, outputs=2)
    return [b.Concat(*pair, axis=2) for pair in zip(first, second, strict=True)]


def _append(b: Builder, x: Tensor, axis: int, count: int, value: float) -> Tensor:
    sizes = [count if each == axis else size for each, size in enumerate(h.get_sizes(b, x))]
    return b.Concat(x, h.full(b, sizes, value, x.dtype), axis=axis)


def _wrap(indices: Tensor, length: Tensor) -> Tensor:
    """Old releases lack Mod."""
    wrapped: Tensor = indices - indices / length * length
    return wrapped
