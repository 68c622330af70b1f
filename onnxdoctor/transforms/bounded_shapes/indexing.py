"""Gathers and scatters. An index in the padding is first made harmless."""

from collections.abc import Sequence

from onnxdoctor.errors import require
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.bounded_shapes.axes import Axis
from onnxdoctor.transforms.bounded_shapes.padder import Padded, Padder, pads, with_axes


@pads("Gather")
def pad_gather(p: Padder, node: Node) -> Padded:
    x, indices = map(p.read, node.inputs)
    return _gather(p, x, h.get_axis(x.tensor, node.attrs.get("axis", 0)), indices)


def _gather(p: Padder, x: Padded, number: int, indices: Padded) -> Padded:
    if number not in x.axes and indices.tensor.fact.value is not None:
        y = p.b.Gather(x.tensor, indices.tensor, axis=number)
    else:
        axis = p.axis(x, number)
        positions = p.gatherer.find_positions(indices.tensor, axis)
        y = p.gatherer.gather(x.tensor, number, axis, positions)
    axes = {n + (indices.rank - 1) * (n > number): x.axes[n] for n in x.axes if n != number}
    return Padded(y, axes | {number + n: axis for n, axis in indices.axes.items()})


def _list_columns(p: Padder, points: Padded) -> list[Padded]:
    """The coordinates of GatherND or ScatterND, one axis at a time."""
    b, last = p.b, points.rank - 1
    require(last not in points.axes, "the length of its coordinates is data-dependent")
    count = h.get_static_size(points.tensor, -1)
    if count == 1:
        return [Padded(h.squeeze(b, points.tensor, -1), points.axes)]
    return [Padded(b.Gather(points.tensor, i, axis=last), points.axes) for i in range(count)]


def _flatten_positions(positions: Sequence[Tensor], axes: Sequence[Axis]) -> Tensor:
    flat = positions[0]
    for each, axis in zip(positions[1:], axes[1:], strict=True):
        flat = flat * axis.axes.scalar(axis.length) + each
    return flat


@pads("GatherND")
def pad_gather_nd(p: Padder, node: Node) -> Padded:
    b, (x, points), shared = p.b, map(p.read, node.inputs), node.attrs.get("batch_dims", 0)
    for number in range(shared):
        x, points = p.align([(x, number), (points, number)])
    columns = _list_columns(p, points)
    if not shared and len(columns) == 1:
        return _gather(p, x, 0, columns[0])
    axes, depth = p.list_axes(x), shared + len(columns)
    positions = [h.trailing(b, axes[n].positions, points.rank - 2 - n) for n in range(shared)]
    pairs = zip(columns, axes[shared:], strict=False)
    positions += [p.gatherer.find_positions(column.tensor, axis) for column, axis in pairs]
    table = h.reshape(
        b,
        x.tensor,
        h.product(b, (a.length for a in axes[:depth])),
        *(a.length for a in axes[depth:]),
    )
    y = b.Gather(table, _flatten_positions(positions, axes[:depth]))
    return with_axes(y, [*p.list_axes(points)[:-1], *axes[depth:]])


@pads("GatherElements")
def pad_gather_elements(p: Padder, node: Node) -> Padded:
    x, indices = map(p.read, node.inputs)
    number = h.get_axis(x.tensor, node.attrs.get("axis", 0))
    for other in sorted({*x.axes, *indices.axes} - {number}):
        x = p.move(x, other, p.axis(indices, other))
    positions = p.gatherer.find_positions(indices.tensor, p.axis(x, number))
    return Padded(p.repeat(node, x.tensor, positions)[0], indices.axes)


@pads("Scatter", "ScatterElements")
def pad_scatter_elements(p: Padder, node: Node) -> Padded:
    b, (x, indices, updates) = p.b, map(p.read, node.inputs)
    number = h.get_axis(x.tensor, node.attrs.get("axis", 0))
    for each in sorted({*indices.axes, *updates.axes}):
        indices, updates = p.align([(indices, each), (updates, each)])
    others = {*x.axes, *indices.axes} - {number}
    is_alike = all(p.axis(x, other) is p.axis(indices, other) for other in others)
    require(is_alike, "its inputs are padded in different ways")
    axis = p.axis(x, number)
    positions = p.gatherer.find_positions(indices.tensor, axis)
    mask = p.mask(indices, [number])
    is_plain = (
        node.attrs.get("reduction", "none") == "none" and x.tensor.shape == updates.tensor.shape
    )
    if is_plain and mask and p.gatherer.is_own_position(positions, number, axis):
        return Padded(h.choose(b, mask, updates.tensor, x.tensor), x.axes)
    return Padded(
        _scatter(p, node, x.tensor, number, axis.length, mask, positions, updates), x.axes
    )


@pads("ScatterND")
def pad_scatter_nd(p: Padder, node: Node) -> Padded:
    b, (x, points, updates) = p.b, map(p.read, node.inputs)
    lead, depth = points.rank - 1, h.get_static_size(points.tensor, -1)
    for number in range(lead):
        points, updates = p.align([(points, number), (updates, number)])
    axes = p.list_axes(x)
    for number, axis in enumerate(axes[depth:], lead):
        updates = (
            p.move(updates, number, axis) if axis.is_padded or number in updates.axes else updates
        )
    columns = _list_columns(p, points)
    pairs = zip(columns, axes, strict=False)
    positions = [p.gatherer.find_positions(column.tensor, axis) for column, axis in pairs]
    flat, mask = _flatten_positions(positions, axes[:depth]), p.mask(columns[0])
    is_plain = node.attrs.get("reduction", "none") == "none" and depth == lead == 1
    if is_plain and mask and p.gatherer.is_own_position(flat, 0, axes[0]):
        return Padded(
            h.choose(b, h.trailing(b, mask, x.rank - 1), updates.tensor, x.tensor), x.axes
        )
    length = h.product(b, (axis.length for axis in axes[:depth]))
    table = h.reshape(b, x.tensor, length, *(axis.length for axis in axes[depth:]))
    y = _scatter(
        p, node, table, 0, length, mask and h.trailing(b, mask, 1), h.trailing(b, flat, 1), updates
    )
    return Padded(h.reshape(b, y, *(axis.length for axis in axes)), x.axes)


def _scatter(
    p: Padder,
    node: Node,
    x: Tensor,
    number: int,
    length: Tensor,
    mask: Tensor | None,
    positions: Tensor,
    updates: Padded,
) -> Tensor:
    """The padding is written to a spare position."""
    b = p.b
    if mask is None:
        return p.repeat(node, x, positions, updates.tensor)[0]
    longer = b.Concat(x, h.take(b, x, number, 0, 1), axis=number)
    y = p.repeat(node, longer, b.Where(mask, positions, length), p.fill(updates, 0))[0]
    return h.take(b, y, number, 0, length)


@pads("OneHot")
def pad_one_hot(p: Padder, node: Node) -> Padded:
    x, (depth, values) = p.read(node.inputs[0]), p.read_plain(node, 1)
    require(not p.intervals.holds_data(depth), "its depth is data-dependent")
    added = node.attrs.get("axis", -1) % (x.rank + 1)
    y = p.repeat(node, p.fill(x, 0), depth, values)[0]
    return Padded(y, {number + (number >= added): axis for number, axis in x.axes.items()})
