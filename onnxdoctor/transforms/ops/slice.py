"""Slice and Split."""

import numpy as np

from onnxdoctor.ir import types
from onnxdoctor.ir.shape_inference.shapes import TO_THE_END
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, Node, Results, require, rewrite
from onnxdoctor.transforms.ops._runtime_axes import AXES_NOTICE, has_runtime_axes, scatter_to_axes


@rewrite("Slice", priority=10, when=has_runtime_axes(3), notice=AXES_NOTICE)
def slice_every_axis(b: Builder, node: Node) -> Results:
    """Replace Slice's run-time axes with computed starts and ends for every axis."""
    x, starts, ends, axes = node.inputs[:4]
    rank, steps = h.get_rank(x), node.input(4)
    starts = scatter_to_axes(b, starts, axes, rank, 0)
    ends = scatter_to_axes(b, ends, axes, rank, TO_THE_END)
    steps = steps and scatter_to_axes(b, steps, axes, rank, 1)
    return b.Slice(x, starts, ends, list(range(rank)), steps)


def _is_implicit_or_int32(node: Node) -> bool:
    if node.opset < 10 or len(node.inputs) < 3:
        return False
    return node.inputs[1].dtype == types.INT32 or node.input(3) is None


@rewrite("Slice", priority=20, when=_is_implicit_or_int32)
def normalize_slice(b: Builder, node: Node) -> Results:
    """Give Slice explicit axes, and INT64 starts and ends."""
    starts, ends, axes, steps = (
        tensor and b.cast(tensor, types.INT64) for tensor in map(node.input, range(1, 5))
    )
    if axes is None:
        count = node.inputs[1].static_shape
        require(bool(count), "the number of sliced axes is unknown")
        axes = b.constant(list(range(*count or ())))
    return b.Slice(node.inputs[0], starts, ends, axes, steps)


def _has_implicit_or_runtime_split(node: Node) -> bool:
    sizes = node.input(1)
    return sizes.value is None if sizes else "num_outputs" in node.attrs


# Before priority 9, so that opset lowering does not widen the type first.
@rewrite("Split", priority=5, when=_has_implicit_or_runtime_split)
def split_by_slices(b: Builder, node: Node) -> Results:
    """Give Split explicit sizes, or replace it with Slice."""
    x, axis, count = node.inputs[0], node.attrs.get("axis", 0), len(node.outputs)
    if sizes := node.input(1):
        parts = [b.Gather(sizes, [index]) for index in range(count)]
    elif x.shape and isinstance(total := x.shape[axis], int):
        part = -(-total // count)
        known = np.diff(np.minimum(np.arange(count + 1) * part, total))
        return b.multi_op("Split", x, known, axis=axis, outputs=count)
    else:
        parts = [(b.size(x, axis) + (count - 1)) / count] * count
    results, start = [], b.constant([0])
    for size in parts:
        end = start + size
        results.append(b.Slice(x, start, end, [axis]))
        start = end
    return results
