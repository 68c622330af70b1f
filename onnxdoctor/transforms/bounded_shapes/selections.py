"""Operators that select by value: NonZero, Compress, TopK, ArgMax and ArgMin."""

from onnxdoctor.errors import CannotFix, require
from onnxdoctor.ir import types
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.traversal import skip_copies
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.bounded_shapes.arithmetic import drop_axes
from onnxdoctor.transforms.bounded_shapes.axes import Axis, Product
from onnxdoctor.transforms.bounded_shapes.padder import Padded, Padder, pads, with_axes
from onnxdoctor.transforms.masking import emit_coordinates


def _select(p: Padder, parent: Axis, x: Tensor) -> Axis:
    source = skip_copies(x, ("Cast", "Identity"))
    source = source if source.dtype == types.BOOL else x
    flat = p.axes.once(("flat", source), lambda: p.b.Reshape(p.b.cast(source, types.BOOL), [-1]))
    return p.axes.select(parent, flat)


@pads("NonZero")
def pad_non_zero(p: Padder, node: Node) -> Padded:
    b, x = p.b, p.read(node.inputs[0])
    require(x.rank, "runtimes disagree on the NonZero of a scalar")
    axes = p.list_axes(x)
    flat = p.axes.multiply(axes)
    if x.rank == 1:
        indices = h.unsqueeze(b, flat.to_indices(flat.positions), 0)
    else:
        positions = emit_coordinates(b, flat.positions, [axis.length for axis in axes])
        rows = (axis.to_indices(b.Gather(positions, [n])) for n, axis in enumerate(axes))
        indices = b.Concat(*rows, axis=0)
    return Padded(indices, {1: _select(p, flat, x.tensor)})


@pads("Compress")
def pad_compress(p: Padder, node: Node) -> Padded:
    x, condition = map(p.read, node.inputs)
    if "axis" not in node.attrs:
        x = with_axes(p.b.Reshape(x.tensor, [-1]), [p.axes.multiply(p.list_axes(x))])
    number, axis = h.get_axis(x.tensor, node.attrs.get("axis", 0)), p.axis(condition, 0)
    chosen = condition.tensor
    if (own := p.axis(x, number)) is not axis:  # either may be the longer
        chosen &= axis.to_indices(axis.positions) < own.count
    x = p.move(x, number, axis)
    return Padded(x.tensor, x.axes | {number: _select(p, axis, chosen)})


def _hide_padding(p: Padder, x: Padded, number: int, largest: object) -> Tensor:
    worst = h.lowest if largest else h.highest
    return p.fill(x, worst(x.tensor.dtype), [number])


@pads("TopK")
def pad_top_k(p: Padder, node: Node) -> list[Padded]:
    b, x, (k,) = p.b, p.read(node.inputs[0]), p.read_extents(node, 1)
    number, largest = h.get_axis(x.tensor, node.attrs.get("axis", -1)), node.attrs.get("largest", 1)
    axis, scores = p.axis(x, number), _hide_padding(p, x, number, largest)
    result, length = p.axes.whole(k.value), h.get_static_value(axis.length)
    if k.holds_data:
        bound = p.intervals.find_bound(k.value)
        limits = length, h.get_static_value(bound) if bound else None
        most = min(filter(None, limits), default=None)
        if most is None:
            raise CannotFix("neither K nor the axis' length has a constant bound")
        result = p.axes.prefix(b.constant([most]), k.value)
        if length is None:  # it may be shorter than the bound
            sizes = [most if n == number else a.length for n, a in enumerate(p.list_axes(x))]
            worst = (h.lowest if largest else h.highest)(scores.dtype)
            scores = b.Concat(scores, h.full(b, sizes, worst, scores.dtype), axis=number)
    values, positions = p.repeat(node, scores, result.length)
    if k.holds_data and length is None:
        positions = h.at_most(b, positions, axis.length - 1)
    axes = x.axes | {number: result}
    return [with_axes(values, axes), with_axes(axis.to_indices(positions), axes)]


@pads("ArgMax", "ArgMin")
def pad_arg_max(p: Padder, node: Node) -> Padded:
    x = p.read(node.inputs[0])
    number = h.get_axis(x.tensor, node.attrs.get("axis", 0))
    b, axis, keeps = p.b, p.axis(x, number), node.attrs.get("keepdims", 1)
    scores = _hide_padding(p, x, number, node.op == "ArgMax")
    if isinstance(axis, Product) and not node.attrs.get("select_last_index"):
        # Such an axis is long, as an image's pixels are, and there ArgMax is far slower than this.
        best = h.reduce(b, node.op.removeprefix("Arg"), scores, number, keep=True)
        own = h.trailing(b, axis.positions, x.rank - 1 - number)
        found = b.Where(b.Equal(scores, best), own, axis.length - 1)
        positions = h.reduce(b, "Min", b.cast(found, types.INT32), number, keep=keeps)
    else:
        positions = p.repeat(node, scores)[0]
    return Padded(axis.to_indices(b.cast(positions, types.INT64)), drop_axes(x, [number], keeps))
