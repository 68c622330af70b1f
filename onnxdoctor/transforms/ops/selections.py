"""Operators that pick some of their input's elements, so that their size depends on data."""

import numpy as np

from onnxdoctor.core.rule import Fix
from onnxdoctor.errors import CannotFix, require
from onnxdoctor.ir import types
from onnxdoctor.ir.builder import Builder, Results
from onnxdoctor.ir.facts import Origin
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.targets import Releases
from onnxdoctor.transforms import constant_folding, data_dependent_shapes, masking
from onnxdoctor.transforms import helpers as f
from onnxdoctor.transforms.control_flow.loop import variables
from onnxdoctor.transforms.replacement import plan_replacement
from onnxdoctor.transforms.rewrite import planner


@planner("NonZero")
def plan_non_zero(node: Node, targets: Releases) -> Fix:
    require(f.rank_of(node.inputs[0]), "runtimes disagree on the NonZero of a scalar")
    if node.inputs[0].origin is Origin.CONSTANT:
        return plan_replacement(node, _known_non_zero, "fold a NonZero of constants")
    try:
        return masking.dense_fix(node)
    except CannotFix:
        data_dependent_shapes.require_data_sizes(node, targets)
    summary = "write NonZero with CumSum, ScatterND and Slice"
    return plan_replacement(node, _non_zero, summary, notice=data_dependent_shapes.NOTICE)


@planner("Compress")
def plan_compress(node: Node, targets: Releases) -> Fix:
    if node.inputs[1].origin is not Origin.CONSTANT:
        data_dependent_shapes.require_data_sizes(node, targets)
    return plan_replacement(node, _compress, "write Compress with NonZero and Gather")


@planner("Unique")
def plan_unique(node: Node, targets: Releases) -> Fix:
    data_dependent_shapes.require_data_sizes(node, targets)
    return plan_replacement(node, _unique, "write Unique as a comparison of all pairs")


@planner("NonMaxSuppression")
def plan_suppression(node: Node, targets: Releases) -> Fix:
    data_dependent_shapes.require_data_sizes(node, targets)
    notice = "it takes a turn of a Loop for each box that it keeps of a class"
    return plan_replacement(node, _suppression, "write NonMaxSuppression as a Loop", notice=notice)


def _known_non_zero(b: Builder, node: Node) -> Results:
    return b.constant(np.array(np.nonzero(constant_folding.evaluate(node.inputs[0]))), types.INT64)


def _non_zero(b: Builder, node: Node) -> Results:
    """Each hit goes to the slot that its running count names, and each miss to a spare one."""
    x = node.inputs[0]
    sizes = f.sizes_of(b, x)
    total = f.product(b, sizes)
    hit = b.Reshape(b.cast(x, types.BOOL), [-1])
    running = b.CumSum(b.Concat([0], b.cast(hit, types.INT64), axis=0), 0)
    slots = b.Where(hit, f.take(b, running, 0, 1) - 1, total)
    places = b.ScatterND(
        f.full(b, [total + 1], 0, types.INT64), f.trailing(b, slots, 1), f.iota(b, total)
    )
    count = data_dependent_shapes.off_host(b, b.Gather(running, total))
    return f.take(b, masking.coordinates(b, places, sizes), 1, 0, count)


def _positions(b: Builder, mask: Tensor) -> Tensor:
    return f.squeeze(b, b.NonZero(mask), 0)


def _compress(b: Builder, node: Node) -> Results:
    x, condition = node.inputs
    if "axis" not in node.attrs:
        x = b.Reshape(x, [-1])
    axis = f.axis_of(x, node.attrs.get("axis", 0))
    size = b.size(x, axis)
    if condition.origin is Origin.CONSTANT and (length := f.known(size)) is not None:
        return b.Gather(x, np.flatnonzero(constant_folding.evaluate(condition)[:length]), axis=axis)
    if condition.shape != (x.shape or ())[axis : axis + 1]:
        condition = f.take(b, condition, 0, 0, size)
    return b.Gather(x, _positions(b, condition), axis=axis)


def _unique(b: Builder, node: Node) -> Results:
    """Equal items share a place in a table, whose filled places are then the result in order."""
    x = node.inputs[0]
    require(x.dtype != types.STRING, "TensorRT has no strings")
    if "axis" not in node.attrs:
        x = b.Reshape(x, [-1])
    axis = f.axis_of(x, node.attrs.get("axis", 0))
    count = b.size(x, axis)
    items = b.Flatten(f.move_axis(b, x, axis, 0), axis=1)
    if x.dtype in (types.BOOL, types.INT8, types.UINT8, types.FLOAT16, types.BFLOAT16):
        items = b.cast(items, types.FLOAT)
    mine, others = f.unsqueeze(b, items, 1), f.unsqueeze(b, items, 0)
    above, below = others < mine, others > mine
    f.announce_growth(b, above, "a table of all pairs of items")
    width = b.size(items, 1)
    above_from, below_from = (_first_true(b, each, width) for each in (above, below))
    equal = b.Equal(above_from, below_from)
    first = _first_true(b, equal, count)
    is_sorted = node.attrs.get("sorted", 1)
    place = _count_true(b, above_from < below_from) if is_sorted else first
    table = b.ScatterND(f.full(b, [count], -1, types.INT64), f.trailing(b, place, 1), first)
    indices = b.Gather(table, _positions(b, table > -1))
    # A CumSum over the table would do, but came out as zeros in a TensorRT-RTX 1.4 engine.
    is_first = b.Equal(first, f.iota(b, count))
    inverse = _count_true(b, is_first & (place < f.trailing(b, place, 1)))
    counts = b.Gather(_count_true(b, equal), indices)
    return b.Gather(x, indices, axis=axis), indices, inverse, counts


def _first_true(b: Builder, mask: Tensor, size: Tensor) -> Tensor:
    """Along the last axis; `size` where there is none. ArgMax breaks ties as it likes."""
    return f.reduce(b, "Min", b.Where(mask, f.iota(b, size), size), -1)


def _count_true(b: Builder, mask: Tensor) -> Tensor:
    return f.reduce(b, "Sum", b.cast(mask, types.INT64), -1)


def _suppression(b: Builder, node: Node) -> Results:
    """In each turn, every class of every image keeps its best box and drops those it overlaps."""
    boxes, scores = node.inputs[:2]
    most, overlap_limit, score_limit = (
        None if given is None else b.Reshape(given, [1]) for given in map(node.input, (2, 3, 4))
    )
    sizes = f.sizes_of(b, scores)
    numbers = f.iota(b, sizes[2])
    low, high = _corners(b, boxes, node.attrs.get("center_point_box", 0))
    area = _area(b, high - low)

    def turn(b: Builder, number: Tensor, _: Tensor, alive: Tensor, kept: Tensor) -> Results:
        best = f.reduce(b, "Max", b.Where(alive, scores, -np.inf), 2, keep=True)
        is_best = alive & b.Equal(scores, best)
        choice = f.reduce(b, "Min", b.Where(is_best, numbers, sizes[2]), 2, keep=True)
        chosen = b.Equal(numbers, choice)
        its_low, its_high = (
            f.reduce(b, "Sum", b.Where(f.trailing(b, chosen, 1), corner, 0), 2, keep=True)
            for corner in (low, high)
        )
        shared = _area(b, b.Relu(b.Min(high, its_high) - b.Max(low, its_low)))
        union = area + _area(b, its_high - its_low) - shared
        overlaps = (shared > 0) & (shared / union > (overlap_limit or 0))
        alive = alive & ~(chosen | overlaps)
        again = b.ReduceMax(b.cast(alive, types.INT32), keepdims=0) > 0
        return again, alive, b.Where(b.Equal(numbers, number) & (choice < sizes[2]), choice, kept)

    nothing = f.full(b, sizes, -1, types.INT64)
    alive = nothing < 0 if score_limit is None else scores > score_limit
    turns = f.squeeze(b, f.at_most(b, most or b.constant([0]), sizes[2]), 0)
    given = [turns, b.constant(True), alive, nothing]
    kept = b.multi_op("Loop", *given, body=b.subgraph(turn, variables(given)), outputs=2)[1]
    slots = b.Transpose(b.NonZero(kept > -1), perm=[1, 0])
    return b.Concat(f.take(b, slots, 1, 0, 2), f.trailing(b, b.GatherND(kept, slots), 1), axis=1)


def _corners(b: Builder, boxes: Tensor, by_centre: int) -> tuple[Tensor, Tensor]:
    """Each as [image, 1, box, 2]."""
    boxes = f.unsqueeze(b, boxes, 1)
    one, other = f.take(b, boxes, 3, 0, 2), f.take(b, boxes, 3, 2, 4)
    if by_centre:
        return one - other / 2, one + other / 2
    return b.Min(one, other), b.Max(one, other)


def _area(b: Builder, sides: Tensor) -> Tensor:
    return b.Gather(sides, 0, axis=3) * b.Gather(sides, 1, axis=3)
