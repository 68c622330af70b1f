"""Gathers on padded tensors, with the short cuts that keep a detector's tail cheap."""

from typing import NamedTuple

import numpy as np

from onnxdoctor.ir import types
from onnxdoctor.ir.builder import Builder
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.op_traits import DATA_MOVEMENT, RESHAPES
from onnxdoctor.ir.schema import NotConstant, get_argument
from onnxdoctor.ir.shape_inference.values import MOVES
from onnxdoctor.ir.traversal import skip_copies
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.bounded_shapes.axes import Axes, Axis, identify


class Resized(NamedTuple):
    """`rows @ source @ columns`. Its bound is huge, so it is cropped before it is computed."""

    rows: Tensor
    source: Tensor
    columns: Tensor


class Gatherer:
    def __init__(self, axes: Axes) -> None:
        self._axes, self._b = axes, axes.b
        self._resized: dict[Tensor, Resized] = {}

    def find_positions(self, indices: Tensor, axis: Axis) -> Tensor:
        """Where these indices point. Those in padding point somewhere on the axis too."""
        b = self._b
        if known := self._recall_positions(indices, axis):
            return b.cast(known, types.INT64)
        if not self._axes.intervals.is_non_negative(indices):
            indices = h.from_front(b, indices, axis.count)
        return axis.to_positions(b.cast(indices, types.INT64))

    def gather(self, x: Tensor, number: int, axis: Axis, positions: Tensor) -> Tensor:
        """Along the axis of that number."""
        b, length = self._b, identify(axis.length)
        if positions.rank == 1 and self._find_iota(positions) == length:
            return x
        if x.rank == 1 and self._find_iota(x) == length:
            return b.cast(positions, x.dtype)
        from_end = h.get_rank(x) - number
        if positions.rank == 1 and from_end <= 2 and (found := self._find_resized(x)):
            if from_end == 2:
                return self.resize(found._replace(rows=b.Gather(found.rows, positions)))
            return self.resize(found._replace(columns=b.Gather(found.columns, positions, axis=1)))
        return b.Gather(x, positions, axis=number)

    def resize(self, factors: Resized) -> Tensor:
        result = factors.rows @ (factors.source @ factors.columns)
        self._resized[result] = factors
        return result

    def is_own_position(self, positions: Tensor, number: int, axis: Axis) -> bool:
        """Whether each element holds its own position along that axis."""
        line = skip_copies(positions, ("Cast", "Expand", "Identity"))
        shape = line.shape or ()
        is_along = line.rank == positions.rank and set(shape[:number] + shape[number + 1 :]) <= {1}
        return is_along and self._find_iota(line) == identify(axis.length)

    def _find_iota(self, x: Tensor) -> object:
        """The length, if `x` holds 0, 1, 2... along its one axis that is not of size 1."""
        while x not in self._axes.iotas:
            node, is_line = x.producer, sum(size != 1 for size in x.shape or ()) <= 1
            if not node or node.kind not in RESHAPES | {"Cast", "Transpose"}:
                return None
            if not is_line or x.dtype not in (types.INT32, types.INT64):
                return None
            x = node.inputs[0]
        return self._axes.iotas[x]

    def _recall_positions(self, indices: Tensor, axis: Axis) -> Tensor | None:
        """If the indices were made from positions on this axis, and only moved since."""
        b, node = self._b, indices.producer
        if known := self._axes.origins.get((indices, axis)):
            return known
        if node is None or node.domain or indices.dtype not in (types.INT32, types.INT64):
            return None
        if part := _find_concatenated_part(node, indices):
            inner = self._recall_positions(part, axis)
            is_squeezed = inner and inner.rank != indices.rank
            return (
                h.squeeze(b, inner, node.attrs.get("axis", 0)) if inner and is_squeezed else inner
            )
        if node.op not in DATA_MOVEMENT | {"Cast"}:
            return None
        if (inner := self._recall_positions(node.inputs[0], axis)) is None:
            return None
        if inner is node.inputs[0]:
            return indices
        return h.repeat_op(b, node, inner, *node.inputs[1:])[node.outputs.index(indices)]

    def _find_resized(self, x: Tensor) -> Resized | None:
        b, node = self._b, x.producer
        if not self._resized or x in self._resized:
            return self._resized.get(x)
        if node is None or node.domain or (x.rank or 0) < 2:
            return None
        if node.op == "Concat":
            return self._find_padded_with_zeros(node)
        given = node.inputs[0]
        is_leading = node.op == "Gather" and node.attrs["axis"] < (given.rank or 0) - 2
        is_copy = node.op == "Identity" or (node.op == "Cast" and given.dtype == x.dtype)
        keeps_last = node.op in RESHAPES and (given.shape or ())[-2:] == (x.shape or ())[-2:]
        found = self._find_resized(given) if is_leading or is_copy or keeps_last else None
        if found is None or is_copy:
            return found
        if is_leading:
            return found._replace(source=h.repeat_op(b, node, found.source, node.inputs[1])[0])
        if not all(isinstance(size, int) for size in (x.shape or ())[:-2]):
            return None
        sizes = [*h.get_sizes(b, x)[:-2], *h.get_sizes(b, found.source)[-2:]]
        return found._replace(source=h.reshape(b, found.source, *sizes))

    def _find_padded_with_zeros(self, node: Node) -> Resized | None:
        b, side = self._b, node.attrs["axis"] - h.get_rank(node.outputs[0]) + 2
        others = [x for x in node.inputs if not _is_zeros(x)]
        if side < 0 or len(others) != 1 or not (found := self._find_resized(others[0])):
            return None
        matrix = found.columns if side else found.rows
        parts = [matrix if x is others[0] else _make_zeros(b, x, matrix, side) for x in node.inputs]
        joined = b.Concat(*parts, axis=side)
        return found._replace(columns=joined) if side else found._replace(rows=joined)


def _is_zeros(x: Tensor) -> bool:
    node = skip_copies(x, ("Cast", "Identity")).producer
    return node is not None and node.op == "Expand" and node.inputs[0].fact.elements == [0]


def _make_zeros(b: Builder, zeros: Tensor, matrix: Tensor, side: int) -> Tensor:
    """As many rows or columns of `matrix` as `zeros` has. Its Shape would keep it in the graph."""
    expand = skip_copies(zeros, ("Cast", "Identity")).producer
    assert expand is not None
    sizes = h.get_sizes(b, matrix)
    sizes[side] = b.Gather(expand.inputs[1], [h.get_rank(zeros) - 2 + side])
    return h.full(b, sizes, 0, matrix.dtype)


def _find_concatenated_part(node: Node, output: Tensor) -> Tensor | None:
    """The input of a Concat that a Gather, Slice or Split takes out again, such as NMS's boxes."""
    concat = skip_copies(node.inputs[0]).producer if node.inputs else None
    if node.op not in ("Gather", "Slice", "Split") or concat is None or concat.kind != "Concat":
        return None
    shape, axis = concat.outputs[0].shape or (), concat.attrs["axis"]
    if not shape or shape[axis] != len(concat.inputs):
        return None
    try:
        along = get_argument(node, "axes") if node.op == "Slice" else [node.attrs.get("axis", 0)]
        if [each % len(shape) for each in along or [0]] != [axis % len(shape)]:
            return None
        line = [-1 if i == axis % len(shape) else 1 for i in range(len(shape))]
        moved = MOVES[node.op](node, np.arange(len(concat.inputs)).reshape(line))
    except NotConstant:
        return None
    taken = moved[node.outputs.index(output)] if node.op == "Split" else moved
    part = concat.inputs[taken.item()] if taken.size == 1 and taken.ndim <= len(shape) else None
    return part if part and (part.shape or ())[axis] == 1 else None
