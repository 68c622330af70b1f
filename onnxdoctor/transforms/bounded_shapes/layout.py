"""Operators that read, make or change shapes."""

import itertools
from collections.abc import Sequence

import numpy as np

from onnxdoctor.errors import require
from onnxdoctor.ir import types
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.schema import get_argument
from onnxdoctor.ir.shape_inference.shapes import TO_THE_END
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.bounded_shapes.arithmetic import broadcast, drop_axes
from onnxdoctor.transforms.bounded_shapes.axes import Axis, Product, WindowAxis, identify
from onnxdoctor.transforms.bounded_shapes.extents import Extent, to_axis
from onnxdoctor.transforms.bounded_shapes.padder import Padded, Padder, pads, with_axes


@pads("Shape", "Size")
def pad_shape(p: Padder, node: Node) -> Padded:
    counts = [axis.count for axis in p.list_axes(p.read(node.inputs[0]))]
    if node.op == "Size":
        return Padded(p.axes.scalar(h.product(p.b, counts)), {})
    return Padded(p.b.sizes(*counts[node.attrs.get("start", 0) : node.attrs.get("end")]), {})


@pads("Transpose")
def pad_transpose(p: Padder, node: Node) -> Padded:
    x = p.read(node.inputs[0])
    order = list(node.attrs.get("perm", reversed(range(x.rank))))
    return Padded(h.transpose(p.b, x.tensor, order), {order.index(n): x.axes[n] for n in x.axes})


@pads("Unsqueeze")
def pad_unsqueeze(p: Padder, node: Node) -> Padded:
    x, given = p.read(node.inputs[0]), np.ravel(get_argument(node, "axes")).tolist()
    added = {axis % (x.rank + len(given)) for axis in given}
    kept = [number for number in range(x.rank + len(added)) if number not in added]
    return Padded(h.unsqueeze(p.b, x.tensor, *added), {kept[n]: x.axes[n] for n in x.axes})


@pads("Squeeze")
def pad_squeeze(p: Padder, node: Node) -> Padded:
    x, given = p.read(node.inputs[0]), get_argument(node, "axes")
    require(given, "without axes, its rank is data-dependent")
    numbers = [h.get_axis(x.tensor, axis) for axis in np.ravel(given).tolist()]
    for number in numbers:
        x = p.move(x, number, p.axes.whole(1)) if number in x.axes else x
    return Padded(h.squeeze(p.b, x.tensor, *numbers), drop_axes(x, numbers, False))


def reshape(p: Padder, x: Tensor, axes: Sequence[Axis]) -> Padded:
    return with_axes(h.reshape(p.b, x, *(axis.length for axis in axes)), axes)


@pads("Flatten")
def pad_flatten(p: Padder, node: Node) -> Padded:
    x, split = p.read(node.inputs[0]), node.attrs.get("axis", 1)
    axes = p.list_axes(x)
    return reshape(p, x.tensor, [p.axes.multiply(axes[:split]), p.axes.multiply(axes[split:])])


@pads("Reshape")
def pad_reshape(p: Padder, node: Node) -> Padded:
    """Axes that both shapes have are taken off each end. What is left is merged, or split."""
    x, wanted = p.read(node.inputs[0]), p.read_extents(node, 1)
    given = p.list_axes(x)
    for number, extent in enumerate(wanted):
        if extent.number == 0 and not node.attrs.get("allowzero"):
            wanted[number] = Extent(given[number].count, given[number].is_padded)
    factors = [factor for axis in given for factor in _list_factors(axis)]
    factors = [factor for factor in factors if factor is not p.axes.whole(1)]
    front, back = list[Axis](), list[Axis]()
    while wanted and (axis := _take_off(p, factors, wanted[-1], -1)):
        back.insert(0, axis)
        wanted.pop()
    while wanted and (axis := _take_off(p, factors, wanted[0], 0)):
        front.append(axis)
        wanted.pop(0)
    merged = p.axes.multiply(factors)
    if len(wanted) == 1 and (wanted[0].holds_data or wanted[0].number == -1):
        return reshape(p, x.tensor, [*front, merged, *back])
    if not wanted and not factors:
        return reshape(p, x.tensor, [*front, *back])
    middle = _resolve_sizes(p, wanted, merged)
    flat = reshape(p, x.tensor, [*front, merged, *back])
    flat = p.move(flat, len(front), p.axes.multiply(middle))
    return reshape(p, flat.tensor, [*front, *middle, *back])


def _list_factors(axis: Axis) -> list[Axis]:
    if isinstance(axis, Product):
        return [*_list_factors(axis.outer), *_list_factors(axis.inner)]
    return [axis]


def _take_off(p: Padder, factors: list[Axis], extent: Extent, end: int) -> Axis | None:
    """The axis of this extent, if the factors start or end with it. They then lose it."""
    size = extent.number
    if size is None:
        is_same = factors and identify(factors[end].count) == identify(extent.value)
        return factors.pop(end) if is_same else None
    left, taken = list(factors), 1
    while 0 < taken < size or taken % max(size, 1):
        length = h.get_static_value(left[end].length) if left and not left[end].is_padded else None
        if not length or taken > size:
            return None
        taken *= length
        left.pop(end)
    if size < 1:
        return None
    rest = [p.axes.whole(taken // size)] if taken > size else []
    factors[:] = [*left, *rest] if end else [*rest, *left]
    return p.axes.whole(size)


def _resolve_sizes(p: Padder, wanted: Sequence[Extent], merged: Axis) -> list[Axis]:
    """Axes of these extents, with -1 worked out."""
    b = p.b
    known = [None if extent.number == -1 else to_axis(p.axes, extent) for extent in wanted]
    others = p.axes.multiply([axis for axis in known if axis])
    count = merged.count / h.at_least(b, others.count, 1)
    if not merged.is_padded and not others.is_padded:
        return [axis or p.axes.whole(count) for axis in known]
    length = merged.length if others.is_padded else h.at_least(b, merged.length / others.length, 1)
    return [axis or p.axes.prefix(length, count) for axis in known]


@pads("Concat")
def pad_concat(p: Padder, node: Node) -> Padded:
    parts = [p.read(tensor) for tensor in node.inputs]
    return p.concatenate(parts, h.get_axis(parts[0].tensor, node.attrs["axis"]))


def _full(p: Padder, value: Tensor, axes: Sequence[Axis]) -> Padded:
    return with_axes(h.full(p.b, [axis.length for axis in axes], value, value.dtype), axes)


@pads("ConstantOfShape")
def pad_constant_of_shape(p: Padder, node: Node) -> Padded:
    given = node.attrs.get("value")
    value = np.float32(0) if given is None else node.graph.model.file.array(given).reshape(())
    return _full(
        p, p.b.constant(value), [to_axis(p.axes, each) for each in p.read_extents(node, 0)]
    )


@pads("Expand")
def pad_expand(p: Padder, node: Node) -> Padded:
    axes = [to_axis(p.axes, extent) for extent in p.read_extents(node, 1)]
    shaped = _full(p, p.b.constant(0), axes)
    (x, _), found = broadcast(p, [p.read(node.inputs[0]), shaped])
    lead = max(x.rank - len(axes), 0)
    sizes = (found.get(number, axis).length for number, axis in enumerate(axes, lead))
    return with_axes(p.b.Expand(x.tensor, p.b.sizes(*sizes)), found)


@pads("Tile")
def pad_tile(p: Padder, node: Node) -> Padded:
    x = p.read(node.inputs[0])
    repeats = [to_axis(p.axes, extent) for extent in p.read_extents(node, 1)]
    axes = [p.axes.multiply(pair) for pair in zip(repeats, p.list_axes(x), strict=True)]
    return with_axes(p.b.Tile(x.tensor, p.b.sizes(*(each.length for each in repeats))), axes)


@pads("Range")
def pad_range(p: Padder, node: Node) -> Padded:
    b, (start, limit, step) = p.b, p.read_plain(node)
    is_integer = start.dtype in types.INTEGERS
    require(is_integer and step.fact.elements == [1], "it does not count in steps of 1")
    if start.fact.elements == [0]:
        (extent,) = p.read_extents(node, 1)
    else:
        extent = Extent(h.as_size(b, limit - start), True)
    if not p.intervals.is_non_negative(extent.value):
        extent = Extent(h.at_least(b, extent.value, 0), True)
    axis = to_axis(p.axes, extent)
    indices = b.cast(axis.to_indices(axis.positions), start.dtype)
    return with_axes(indices if start.fact.elements == [0] else indices + start, [axis])


@pads("Pad")
def pad_pad(p: Padder, node: Node) -> Padded:
    b, x, given = p.b, p.read(node.inputs[0]), p.read_extents(node, 1)
    numbers = [h.get_axis(x.tensor, n) for n in get_argument(node, "axes") or range(x.rank)]
    half, rest = len(numbers), p.read_plain(node, 2)
    varying = {}
    for index, number in enumerate(numbers):
        pair = given[index], given[index + half]
        if any(e.holds_data or (number in x.axes and e.number != 0) for e in pair):
            varying[number] = pair
            given[index] = given[index + half] = Extent(b.constant([0]), False)
    if any(extent.number != 0 for extent in given):
        x = Padded(p.repeat(node, x.tensor, b.sizes(*(e.value for e in given)), *rest)[0], x.axes)
    value = b.Reshape(rest[0], []) if node.input(2) else b.constant(0, x.tensor.dtype)
    for number, pair in varying.items():
        require(node.attrs.get("mode", "constant") == "constant", "its mode is not constant")
        is_padding = all(p.intervals.is_non_negative(extent.value) for extent in pair)
        require(is_padding, "it may crop the data-dependent axis")
        axes = p.list_axes(x)
        before, after = (
            _full(p, value, [*axes[:number], to_axis(p.axes, extent), *axes[number + 1 :]])
            for extent in pair
        )
        x = p.concatenate([before, x, after], number)
    return x


@pads("Slice")
def pad_slice(p: Padder, node: Node) -> Padded:
    b, x = p.b, p.read(node.inputs[0])
    starts, ends = p.read_extents(node, 1), p.read_extents(node, 2)
    numbers = get_argument(node, "axes") or range(len(starts))
    steps = get_argument(node, "steps") or [1] * len(starts)
    for number, start, end, step in zip(numbers, starts, ends, steps, strict=True):
        number = h.get_axis(x.tensor, number)
        if (start.number, step) == (0, 1) and (end.number or 0) >= TO_THE_END:
            continue
        if number in x.axes or start.holds_data or end.holds_data:
            require(step == 1, "it has a step along the data-dependent axis")
            x = crop(p, x, number, start.value, end.value)
        else:
            x = Padded(b.Slice(x.tensor, start.value, end.value, [number], [step]), x.axes)
    return x


def crop(p: Padder, x: Padded, number: int, start: Tensor, end: Tensor) -> Padded:
    """`x[start:end]` along one axis."""
    b, axis, is_front = p.b, p.axis(x, number), h.get_static_value(start) == 0
    if is_front and identify(end) == identify(axis.count):
        return x
    bound = p.intervals.find_bound(end) if p.intervals.is_non_negative(end) else None
    length = axis.length if bound is None else _choose_shorter(p, axis.length, bound)

    def resolve(index: Tensor) -> Tensor:
        if (h.get_static_value(index) or 0) >= TO_THE_END:
            return axis.count
        if not p.intervals.is_non_negative(index):
            index = h.at_least(b, h.from_front(b, index, axis.count), 0)
        return h.at_most(b, index, axis.count)

    def make_target() -> Axis:
        if is_front:
            return p.axes.prefix(length, resolve(end))
        first = resolve(start)
        count = h.at_least(b, resolve(end) - first, 0)
        if isinstance(axis, WindowAxis) and axis.start:
            return WindowAxis(p.axes, axis.length, count, axis.start + first)
        return WindowAxis(p.axes, axis.length if axis.is_prefix else length, count, first)

    target: Axis = p.axes.once(("crop", axis, identify(start), identify(end)), make_target)
    if is_front:
        return p.move(x, number, target)
    if not axis.is_prefix and not isinstance(axis, WindowAxis):
        x = p.move(x, number, p.axes.prefix(length, h.at_most(b, axis.count, length)))
    return with_axes(x.tensor, x.axes | {number: target})


def _choose_shorter(p: Padder, length: Tensor, bound: Tensor) -> Tensor:
    """Either serves. A static one keeps the shapes static, and the bound is mostly far shorter."""
    ours, theirs = h.get_static_value(length), h.get_static_value(bound)
    if ours is None and theirs and theirs > h.MAX_K:
        return h.at_most(p.b, length, bound)
    return length if ours and (theirs is None or ours <= theirs) else bound


@pads("Split")
def pad_split(p: Padder, node: Node) -> list[Padded]:
    b, x = p.b, p.read(node.inputs[0])
    number = h.get_axis(x.tensor, node.attrs.get("axis", 0))
    if len(node.outputs) == 1:
        return [x]
    sizes = p.read_extents(node, 1) if node.input(1) else []
    if number not in x.axes and not any(extent.holds_data for extent in sizes):
        return [Padded(y, x.axes) for y in p.repeat(node, x.tensor, *p.read_plain(node, 1))]
    values = [e.value for e in sizes] or [b.constant([n]) for n in node.attrs.get("split", ())]
    require(values, "it splits the data-dependent axis evenly")
    ends = itertools.accumulate(values, b.Add, initial=b.constant([0]))
    return [crop(p, x, number, *pair) for pair in itertools.pairwise(ends)]
