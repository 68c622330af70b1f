"""NonZero, Compress and Unique, whose output shapes depend on data."""

import numpy as np

from onnxdoctor.core.rule import Fix, first_fix
from onnxdoctor.ir import types
from onnxdoctor.ir.facts import Array, Origin
from onnxdoctor.transforms import constant_folding, data_dependent_shapes, masking
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, CannotFix, Node, Results, Tensor, require
from onnxdoctor.transforms.replacement import Decomposition, plan_replacement
from onnxdoctor.transforms.rewrite import ConversionTarget, planner


@planner("NonZero")
def plan_non_zero(node: Node, target: ConversionTarget) -> Fix:
    require(h.get_rank(node.inputs[0]), "runtimes disagree on the NonZero of a scalar")
    if node.inputs[0].origin is Origin.CONSTANT:
        return plan_replacement(node, _fold_non_zero, "fold a NonZero of constants")
    try:
        return masking.plan_dense_mask(node)
    except CannotFix:
        summary = "replace NonZero with CumSum, ScatterND and Slice"
    return _plan_selection(node, target, _decompose_non_zero, summary, data_dependent_shapes.NOTICE)


def _plan_selection(
    node: Node, target: ConversionTarget, decompose: Decomposition, summary: str, notice: str = ""
) -> Fix:
    """Padding may cost far more than one data-dependent shape, so it is for where none can be."""
    from onnxdoctor.transforms import bounded_shapes

    def plan_alone() -> Fix:
        data_dependent_shapes.require_data_sizes(node, target.releases)
        return plan_replacement(node, decompose, summary, notice=notice)

    return first_fix(plan_alone, lambda: bounded_shapes.plan_bounded_shapes(node, target.releases))


def _fold_non_zero(b: Builder, node: Node) -> Results:
    return b.constant(np.array(np.nonzero(_read_mask(b, node.inputs[0]))), types.INT64)


def _read_mask(b: Builder, mask: Tensor) -> Array:
    """A dry run needs no true values, and a mask may be as large as any weight."""
    constant_folding.require_constant(mask)
    return np.ones([1] * h.get_rank(mask)) if b.is_trial else constant_folding.evaluate(mask)


def _decompose_non_zero(b: Builder, node: Node) -> Results:
    """Each hit goes to the slot that its running count names, and each miss to a spare one."""
    x = node.inputs[0]
    sizes = h.get_sizes(b, x)
    total = h.product(b, sizes)
    hit = b.Reshape(b.cast(x, types.BOOL), [-1])
    running = b.CumSum(b.Concat([0], b.cast(hit, types.INT64), axis=0), 0)
    slots = b.Where(hit, h.take(b, running, 0, 1) - 1, total)
    empty = h.full(b, [total + 1], 0, types.INT64)
    places = b.ScatterND(empty, h.trailing(b, slots, 1), h.iota(b, total))
    count = data_dependent_shapes.keep_off_host(b, b.Gather(running, total))
    return h.take(b, masking.emit_coordinates(b, places, sizes), 1, 0, count)


@planner("Compress")
def plan_compress(node: Node, target: ConversionTarget) -> Fix:
    summary = "replace Compress with NonZero and Gather"
    if node.inputs[1].origin is Origin.CONSTANT:
        return plan_replacement(node, _decompose_compress, summary)
    return _plan_selection(node, target, _decompose_compress, summary)


def _find_true(b: Builder, mask: Tensor) -> Tensor:
    return h.squeeze(b, b.NonZero(mask), 0)


def _decompose_compress(b: Builder, node: Node) -> Results:
    x, condition = node.inputs
    if "axis" not in node.attrs:
        x = b.Reshape(x, [-1])
    axis = h.get_axis(x, node.attrs.get("axis", 0))
    size = b.size(x, axis)
    if condition.origin is Origin.CONSTANT and (length := h.get_static_value(size)) is not None:
        return b.Gather(x, np.flatnonzero(_read_mask(b, condition)[:length]), axis=axis)
    if condition.shape != (x.shape or ())[axis : axis + 1]:
        condition = h.take(b, condition, 0, 0, size)
    return b.Gather(x, _find_true(b, condition), axis=axis)


@planner("Unique")
def plan_unique(node: Node, target: ConversionTarget) -> Fix:
    data_dependent_shapes.require_data_sizes(node, target.releases)
    return plan_replacement(node, _decompose_unique, "replace Unique with pairwise comparisons")


def _decompose_unique(b: Builder, node: Node) -> Results:
    """Equal items share a place in a table, whose filled places are then the result in order."""
    x = node.inputs[0]
    require(x.dtype != types.STRING, "the input is STRING, which TensorRT lacks")
    if "axis" not in node.attrs:
        x = b.Reshape(x, [-1])
    axis = h.get_axis(x, node.attrs.get("axis", 0))
    count = b.size(x, axis)
    items = b.Flatten(h.move_axis(b, x, axis, 0), axis=1)
    if x.dtype in (types.BOOL, types.INT8, types.UINT8, types.FLOAT16, types.BFLOAT16):
        items = b.cast(items, types.FLOAT)
    mine, others = h.unsqueeze(b, items, 1), h.unsqueeze(b, items, 0)
    above, below = others < mine, others > mine
    h.announce_growth(b, above, "a table of all pairs of items")
    width = b.size(items, 1)
    above_from, below_from = (_find_first_true(b, each, width) for each in (above, below))
    equal = b.Equal(above_from, below_from)
    first = _find_first_true(b, equal, count)
    is_sorted = node.attrs.get("sorted", 1)
    place = _count_true(b, above_from < below_from) if is_sorted else first
    table = b.ScatterND(h.full(b, [count], -1, types.INT64), h.trailing(b, place, 1), first)
    indices = b.Gather(table, _find_true(b, table > -1))
    # A CumSum over the table would do, but came out as zeros in a TensorRT-RTX 1.4 engine.
    is_first = b.Equal(first, h.iota(b, count))
    inverse = _count_true(b, is_first & (place < h.trailing(b, place, 1)))
    counts = b.Gather(_count_true(b, equal), indices)
    return b.Gather(x, indices, axis=axis), indices, inverse, counts


def _find_first_true(b: Builder, mask: Tensor, size: Tensor) -> Tensor:
    """Along the last axis; `size` where there is none. ArgMax breaks ties as it likes."""
    return h.reduce(b, "Min", b.Where(mask, h.iota(b, size), size), -1)


def _count_true(b: Builder, mask: Tensor) -> Tensor:
    return h.reduce(b, "Sum", b.cast(mask, types.INT64), -1)
