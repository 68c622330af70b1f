"""NonMaxSuppression."""

import numpy as np

from onnxdoctor.core.rule import Fix
from onnxdoctor.ir import types
from onnxdoctor.transforms import data_dependent_shapes
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.control_flow.loop import list_variables
from onnxdoctor.transforms.ops import Builder, Node, Results, Tensor
from onnxdoctor.transforms.replacement import plan_replacement
from onnxdoctor.transforms.rewrite import ConversionTarget, planner


@planner("NonMaxSuppression")
def plan_nms(node: Node, target: ConversionTarget) -> Fix:
    data_dependent_shapes.require_data_sizes(node, target.releases)
    notice = "the Loop runs one iteration for each box that is kept per class"
    summary = "replace NonMaxSuppression with a Loop"
    return plan_replacement(node, _decompose_nms, summary, notice=notice)


def _decompose_nms(b: Builder, node: Node) -> Results:
    """In each iteration, every class of every image keeps its best box and drops the overlaps."""
    boxes, scores = node.inputs[:2]
    max_boxes, overlap_limit, score_limit = (
        None if given is None else b.Reshape(given, [1]) for given in map(node.input, (2, 3, 4))
    )
    sizes = h.get_sizes(b, scores)
    numbers = h.iota(b, sizes[2])
    low, high = _find_corners(b, boxes, node.attrs.get("center_point_box", 0))
    area = _compute_area(b, high - low)

    def iterate(b: Builder, number: Tensor, _: Tensor, alive: Tensor, kept: Tensor) -> Results:
        best = h.reduce(b, "Max", b.Where(alive, scores, -np.inf), 2, keep=True)
        is_best = alive & b.Equal(scores, best)
        choice = h.reduce(b, "Min", b.Where(is_best, numbers, sizes[2]), 2, keep=True)
        chosen = b.Equal(numbers, choice)
        best_low, best_high = (
            h.reduce(b, "Sum", b.Where(h.trailing(b, chosen, 1), corner, 0), 2, keep=True)
            for corner in (low, high)
        )
        shared = _compute_area(b, b.Relu(b.Min(high, best_high) - b.Max(low, best_low)))
        union = area + _compute_area(b, best_high - best_low) - shared
        overlaps = (shared > 0) & (shared / union > (overlap_limit or 0))
        alive = alive & ~(chosen | overlaps)
        again = b.ReduceMax(b.cast(alive, types.INT32), keepdims=0) > 0
        return again, alive, b.Where(b.Equal(numbers, number) & (choice < sizes[2]), choice, kept)

    nothing = h.full(b, sizes, -1, types.INT64)
    alive = nothing < 0 if score_limit is None else scores > score_limit
    trip_count = h.squeeze(b, h.at_most(b, max_boxes or b.constant([0]), sizes[2]), 0)
    given = [trip_count, b.constant(True), alive, nothing]
    kept = b.multi_op("Loop", *given, body=b.subgraph(iterate, list_variables(given)), outputs=2)[1]
    slots = b.Transpose(b.NonZero(kept > -1), perm=[1, 0])
    return b.Concat(h.take(b, slots, 1, 0, 2), h.trailing(b, b.GatherND(kept, slots), 1), axis=1)


def _find_corners(b: Builder, boxes: Tensor, by_centre: int) -> tuple[Tensor, Tensor]:
    """Each as [image, 1, box, 2]."""
    boxes = h.unsqueeze(b, boxes, 1)
    one, other = h.take(b, boxes, 3, 0, 2), h.take(b, boxes, 3, 2, 4)
    if by_centre:
        return one - other / 2, one + other / 2
    return b.Min(one, other), b.Max(one, other)


def _compute_area(b: Builder, sides: Tensor) -> Tensor:
    return b.Gather(sides, 0, axis=3) * b.Gather(sides, 1, axis=3)
