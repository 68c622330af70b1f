"""The elements of a shape tensor one by one, since only some of them may depend on data."""

from typing import NamedTuple

import numpy as np

from onnxdoctor.errors import CannotFix
from onnxdoctor.ir import types
from onnxdoctor.ir.facts import Array
from onnxdoctor.ir.graph import Tensor
from onnxdoctor.ir.op_traits import RESHAPES
from onnxdoctor.ir.schema import NotConstant
from onnxdoctor.ir.shape_inference.values import MOVES, keeps_value
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.bounded_shapes.axes import Axes, Axis, identify


class Extent(NamedTuple):
    value: Tensor  # as a dimension
    holds_data: bool

    @property
    def number(self) -> int | None:
        return h.get_static_value(self.value)


def list_extents(axes: Axes, tensor: Tensor) -> list[Extent]:
    if tensor.static_shape is None or not keeps_value(tensor.dtype, tensor.shape):
        raise CannotFix(f"the length of '{tensor.name}' is unknown")
    sources = _trace(axes, tensor).ravel()
    known = tensor.fact.elements or [None] * len(sources)
    extents = []
    for element, source in zip(known, sources, strict=True):
        if isinstance(element, int):
            extents.append(Extent(axes.b.constant([element]), False))
        elif axis := axes.by_count.get(element):
            extents.append(Extent(axis.count, True))
        else:
            extents.append(axes.once(source, lambda source=source: source.read(axes)))
    return extents


def to_axis(axes: Axes, extent: Extent) -> Axis:
    """An axis of that many elements."""
    if not extent.holds_data:
        return axes.whole(extent.value)
    if known := axes.by_count.get(identify(extent.value)):
        return known
    if (bound := axes.intervals.find_bound(extent.value)) is None:
        raise CannotFix(f"nothing bounds the size '{extent.value.name}'")
    return axes.prefix(bound, extent.value)


class _Source:
    """One element of a tensor. Not a tuple, which numpy would unpack."""

    def __init__(self, tensor: Tensor, index: int) -> None:
        self.key = tensor, index

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Source) and self.key == other.key

    def read(self, axes: Axes) -> Extent:
        b, (tensor, index) = axes.b, self.key
        flat = tensor if tensor.rank == 1 else b.Reshape(tensor, [-1])
        one = flat if flat.shape == (1,) else b.Gather(flat, [index])
        return Extent(b.cast(one, types.INT64), axes.intervals.holds_data(tensor))


def _trace(axes: Axes, tensor: Tensor) -> Array:
    """Where each element was computed, before it was only moved about."""
    node, shape = tensor.producer, tensor.static_shape or ()
    own: Array = np.empty(shape, object)
    own.flat[:] = [_Source(tensor, index) for index in range(own.size)]
    if node is None or node.domain or tensor in axes.intervals.declared:
        return own
    read = {"Concat": node.inputs, "Where": node.inputs[1:]}.get(node.op, node.inputs[:1])
    if not all(x.dtype in types.INTEGERS and keeps_value(x.dtype, x.shape) for x in read):
        return own
    if node.op in RESHAPES or node.op == "Cast":
        return _trace(axes, read[0]).reshape(shape)
    if node.op == "Where" and (condition := node.inputs[0].fact.elements):
        known = np.array(condition, object).reshape(node.inputs[0].static_shape or ())
        chosen = np.where(known.astype(bool), *(_trace(axes, x) for x in read))
        return np.where(np.equal(known, None), own, chosen)  # type: ignore[call-overload]
    if node.op not in MOVES or len(node.outputs) > 1 or node.op == "Split":
        return own
    try:
        moved = MOVES[node.op](node, *(_trace(axes, x) for x in read))
    except (NotConstant, LookupError, ValueError):
        return own
    return np.asarray(moved, object).reshape(shape)
