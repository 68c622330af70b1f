"""Non-maximum suppression with static shapes and no plugin.

A block of the best candidates is settled by Cluster-NMS (Zheng et al., arXiv 2005.03572): with
`A[i, j]` at 1 where i is the better box and overlaps j, repeat `keep = Relu(valid - keep @ A)`.
`A` is strictly triangular, so wherever two rounds agree on the first n boxes, these are what greedy
NMS keeps. The exact form takes block after block in a Loop. The static form takes one.
"""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onnxdoctor.errors import require
from onnxdoctor.ir import types
from onnxdoctor.ir.builder import Builder, Operand, Results
from onnxdoctor.ir.graph import Tensor
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.control_flow.loop import list_variables
from onnxdoctor.transforms.long_top_k import Best, select_best

FLOAT, INT64 = types.FLOAT, types.INT64
STATIC_ROUNDS = 16
_LOOP_ROUNDS = 8
_BLOCK = 1024
_MIN_BLOCK = 64
# TensorRT-RTX inlines a MatMul of up to 6 columns, and never finishes building a chain of them.
_MIN_LENGTH = 16
_CANDIDATES_PER_ROW = 8
_ASSUMED_BOXES = 2**13  # where their number is dynamic
_MAX_PAIRS = 2**24  # in the blocks of one image


@dataclass(frozen=True)
class Candidates:
    """What competes for the rows of each group: an image, or one class of an image."""

    boxes: Tensor  # FLOAT [images, boxes or classes * boxes, 4], the lower corner first
    scores: Tensor  # FLOAT [groups, classes, boxes], -inf where there is no candidate
    iou_threshold: Operand
    per_class: Operand = None  # the most boxes to keep of each class, as one INT64
    groups_per_image: int | Tensor = 1


class Kept(NamedTuple):
    indices: Tensor  # [groups, rows] of `class * boxes + box`, best first; valid in the padding too
    counts: Tensor  # [groups, 1]
    exceeded: Tensor | None = None  # one BOOL, of the static form: its result may be wrong
    bound: str = ""  # of the static form, in words


class _Block(NamedTuple):
    """Each tensor is [groups, size]."""

    indices: Tensor
    corners: list[Tensor]
    classes: Tensor | None


def to_corners(b: Builder, boxes: Tensor, by_centre: bool = False) -> Tensor:
    """FLOAT, with the lower corner first."""
    boxes = b.cast(boxes, FLOAT)
    one, other = h.take(b, boxes, -1, 0, 2), h.take(b, boxes, -1, 2, 4)
    pair = (
        (one - other / 2, one + other / 2) if by_centre else (b.Min(one, other), b.Max(one, other))
    )
    return b.Concat(*pair, axis=h.get_rank(boxes) - 1)


def suppress_exactly(b: Builder, given: Candidates, rows: int | Tensor) -> Kept:
    """Each iteration settles a block, against itself and against what was kept before."""
    wanted = max(_CANDIDATES_PER_ROW * (h.get_static_value(rows) or 0), _MIN_BLOCK * 4)
    scores, size = _flatten_scores(b, given, _choose_block(given, min(wanted, _BLOCK)))
    groups, length = h.get_sizes(b, scores)
    slots = h.iota(b, rows)

    def iterate(b: Builder, _: Tensor, __: Tensor, *state: Tensor) -> Results:
        seen, kept, count = state
        left = b.Where(h.take(b, seen, 1, 0, length) > 0, -np.inf, scores)
        best, indices = _select(b, given, left, size)
        block, earlier = (_read(b, given, each) for each in (indices, h.take(b, kept, 1, 0, rows)))
        is_filled = h.unsqueeze(b, b.cast(slots < count, FLOAT), 1)
        valid = b.cast(h.unsqueeze(b, best > -np.inf, 1), FLOAT)
        valid = b.Relu(valid - is_filled @ _find_overlaps(b, given, earlier, block))
        keep, is_settled = _settle(b, given, block, valid, _LOOP_ROUNDS)
        if given.per_class is not None:
            before = is_filled @ b.cast(_share_class(b, earlier, block), FLOAT)
            keep = _limit_classes(b, given, block, keep, before)
        keep = h.squeeze(b, keep, 1) * b.cast(is_settled, FLOAT)
        places = count + b.cast(keep @ b.cast(_order(b, size), FLOAT), INT64)
        places = b.Where((keep > 0) & (places < rows), places, h.iota(b, size) + rows)
        kept = b.ScatterElements(kept, places, indices, axis=1)
        count = h.at_most(b, count + b.cast(h.reduce(b, "Sum", keep, 1, keep=True), INT64), rows)
        indices = b.Where(best > -np.inf, indices, length)
        seen = b.ScatterElements(seen, indices, b.cast(is_settled, FLOAT), axis=1)
        has_more = ~h.take(b, is_settled, 1, size - 1)
        if h.get_static_value(length) != size:
            has_more |= h.take(b, best, 1, size - 1) > -np.inf
        again = b.ReduceMax(b.cast(has_more & (count < rows), FLOAT), keepdims=0) > 0
        # TensorRT-RTX fails at random, or crashes, where a Loop carries a scatter's own output.
        return again, b.Relu(seen), h.at_least(b, kept, 0), count

    # Spare places at the ends take what a scatter must not write.
    state = [h.full(b, [groups, n], 0, INT64) for n in (rows + size, 1)]
    state.insert(0, h.full(b, [groups, length + 1], 0, FLOAT))
    inputs = [h.squeeze(b, length, 0), b.constant(True), *state]
    body = b.subgraph(iterate, list_variables(inputs))
    _, kept, count = b.multi_op("Loop", *inputs, body=body, outputs=3)
    return Kept(_keep_in_range(b, given, h.take(b, kept, 1, 0, rows)), count)


def suppress_statically(b: Builder, given: Candidates, rows: int) -> Kept:
    """Gives at most `rows` rows, and fewer if the block is smaller."""
    size = _choose_block(given, max(_BLOCK, _CANDIDATES_PER_ROW * rows))
    scores, size = _flatten_scores(b, given, size)
    is_whole = h.get_static_value(b.size(scores, 1)) == size
    best, indices = _select(b, given, scores, size)
    block, valid = _read(b, given, indices), b.cast(h.unsqueeze(b, best > -np.inf, 1), FLOAT)
    keep, is_settled = _settle(b, given, block, valid, STATIC_ROUNDS)
    if given.per_class is not None:
        keep = _limit_classes(b, given, block, keep, 0)
    keep = h.squeeze(b, keep, 1)
    keys = keep * np.arange(size, 0, -1)
    places = b.multi_op("TopK", keys, [min(rows, size)], axis=1, outputs=2)[1]
    count = h.at_most(b, h.reduce(b, "Sum", keep, 1, keep=True), min(rows, size))
    is_short = h.reduce(b, "Sum", keep * b.cast(is_settled, FLOAT), 1, keep=True) < rows
    is_open = ~h.take(b, is_settled, 1, size - 1)
    if not is_whole:
        is_open |= h.take(b, best, 1, size - 1) > -np.inf
    exceeded = b.Reshape(b.ReduceMax(b.cast(is_short & is_open, FLOAT)), [1]) > 0
    bound = f"{STATIC_ROUNDS} rounds of suppression"
    bound += "" if is_whole else f" among the best {size} candidates"
    indices = _keep_in_range(b, given, h.gather_by_row(b, indices, places))
    return Kept(indices, b.cast(count, INT64), exceeded, bound)


def _choose_block(given: Candidates, wanted: int) -> int:
    groups = h.get_static_value(given.groups_per_image) or 1
    return min(wanted, h.MAX_K, max(math.isqrt(_MAX_PAIRS // groups), _MIN_BLOCK))


def _flatten_scores(b: Builder, given: Candidates, size: int) -> tuple[Tensor, int]:
    """TopK needs a constant K, so a dynamic axis gets a block's worth of padding."""
    require(b.model.opset >= 11, "the rewrite needs opset 11 or later")
    groups, classes, boxes = h.get_sizes(b, given.scores)
    scores = h.reshape(b, given.scores, groups, classes * boxes)
    length = h.get_static_value(classes * boxes) or 0
    if length >= _MIN_LENGTH:
        return scores, min(size, length)
    size, added = (_MIN_LENGTH, _MIN_LENGTH - length) if length else (size, size)
    return b.Concat(scores, h.full(b, [groups, added], -np.inf, FLOAT), axis=1), size


def _select(b: Builder, given: Candidates, scores: Tensor, size: int) -> Best:
    classes, boxes = map(h.get_static_value, h.get_sizes(b, given.scores)[1:])
    return select_best(b, [scores], size, (classes or 1) * (boxes or _ASSUMED_BOXES))[0]


def _keep_in_range(b: Builder, given: Candidates, indices: Tensor) -> Tensor:
    length = h.product(b, h.get_sizes(b, given.scores)[1:])
    is_padded = (h.get_static_value(length) or 0) < _MIN_LENGTH
    return b.Where(indices < length, indices, 0) if is_padded else indices


def _read(b: Builder, given: Candidates, indices: Tensor) -> _Block:
    groups, classes, boxes = h.get_sizes(b, given.scores)
    per_image = b.size(given.boxes, 1)
    divisor = h.at_least(b, per_image, 1)
    own = indices - indices / divisor * divisor
    first = h.trailing(b, h.iota(b, groups) / given.groups_per_image * per_image, 1)
    table = b.Reshape(given.boxes, [-1, 4])
    if not table.static_shape or not table.static_shape[0]:  # it may be empty
        table = b.Concat(table, np.zeros((1, 4)), axis=0)
    found = b.Gather(table, first + own)
    corners = [b.Gather(found, column, axis=2) for column in range(4)]
    has_classes = h.get_static_value(classes) != 1
    return _Block(indices, corners, indices / h.at_least(b, boxes, 1) if has_classes else None)


def _pair(b: Builder, one: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
    return h.unsqueeze(b, one, 2), h.unsqueeze(b, other, 1)


def _share_class(b: Builder, better: _Block, worse: _Block) -> Tensor:
    classes = (each.classes or each.indices * 0 for each in (better, worse))
    return b.Equal(*_pair(b, *classes))


def _find_overlaps(
    b: Builder, given: Candidates, better: _Block, worse: _Block, among: Tensor | None = None
) -> Tensor:
    """[groups, better, worse], 1 where the one suppresses the other."""
    pairs = [_pair(b, *each) for each in zip(better.corners, worse.corners, strict=True)]
    height, width = (b.Relu(b.Min(*pairs[side + 2]) - b.Max(*pairs[side])) for side in (0, 1))
    areas = ((c[2] - c[0]) * (c[3] - c[1]) for c in (better.corners, worse.corners))
    shared = height * width
    overlaps = (shared > 0) & (shared / (b.Add(*_pair(b, *areas)) - shared) > given.iou_threshold)
    conditions = [better.classes and _share_class(b, better, worse), among]
    return b.cast(functools.reduce(lambda x, y: x & y, filter(None, conditions), overlaps), FLOAT)


def _order(b: Builder, size: int) -> Tensor:
    """[size, size], true where the row comes before the column."""
    numbers = h.iota(b, size, types.INT32)
    return h.unsqueeze(b, numbers, 1) < h.unsqueeze(b, numbers, 0)


def _settle(
    b: Builder, given: Candidates, block: _Block, valid: Tensor, rounds: int
) -> tuple[Tensor, Tensor]:
    """What is kept, as [groups, 1, size], and which boxes that is final for, as [groups, size]."""
    size = h.get_static_size(block.indices, 1)
    overlaps = _find_overlaps(b, given, block, block, _order(b, size))
    before = keep = valid
    for _ in range(min(rounds, size)):
        before, keep = keep, b.Relu(valid - keep @ overlaps)
    numbers = h.iota(b, size, FLOAT)
    first_change = h.reduce(b, "Min", b.Where(b.Abs(keep - before) > 0, numbers, size), 2)
    return keep, ~(numbers > first_change)


def _limit_classes(
    b: Builder, given: Candidates, block: _Block, keep: Tensor, before: Operand
) -> Tensor:
    """A box past its class's limit suppresses only others that are past it too."""
    earlier = _share_class(b, block, block) & _order(b, h.get_static_size(block.indices, 1))
    place = b.cast(keep @ b.cast(earlier, FLOAT) + before, INT64)
    return keep * b.cast(place < given.per_class, FLOAT)
