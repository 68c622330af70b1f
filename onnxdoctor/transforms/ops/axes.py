"""Operators whose axes are known only at run time."""

from collections.abc import Callable

from onnxdoctor.ir import types
from onnxdoctor.ir.builder import Builder, Results
from onnxdoctor.ir.facts import Origin
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.op_traits import REDUCTIONS
from onnxdoctor.transforms import runtime_axes
from onnxdoctor.transforms.helpers import END, at_least, rank_of, reduce, take
from onnxdoctor.transforms.rewrite import rewrite
from onnxdoctor.transforms.runtime_axes import NOTICE, count_of, spread


def _varies(index: int) -> Callable[[Node], bool]:
    def test(node: Node) -> bool:
        axes = node.input(index)
        return axes is not None and axes.origin is not Origin.CONSTANT and axes.shape != (0,)

    return test


def _has_empty_axes(node: Node) -> bool:
    axes = node.input(1)
    return axes is not None and axes.shape == (0,) and not node.attrs.get("noop_with_empty_axes")


@rewrite(*REDUCTIONS, when=_has_empty_axes)
def reduce_every_axis(b: Builder, node: Node) -> Results:
    """Drop an empty list of axes, which stands for all."""
    return b.op(node.op, node.inputs[0], **node.attrs)


@rewrite(*REDUCTIONS, when=_varies(1), notice=NOTICE)
def reduce_chosen_axes(b: Builder, node: Node) -> Results:
    """Reduce along each axis in turn, and keep the results that the axes ask for."""
    x, axes = node.inputs
    flags = runtime_axes.chosen(b, axes, rank_of(x))
    if count_of(axes) == x.rank:
        return b.op(node.op, x, keepdims=node.attrs.get("keepdims"))

    def total(op: str, values: Tensor) -> Tensor:
        for axis in range(rank_of(x)):
            size, flag = b.size(values, axis), b.Gather(flags, [axis])
            both = b.Concat(values, reduce(b, op, values, axis, keep=True), axis=axis)
            values = take(b, both, axis, flag * size, size + flag)
        return values

    match node.op.removeprefix("Reduce"):
        case "L1":
            y = total("Sum", b.Abs(x))
        case "L2":
            wide = x if x.dtype == types.DOUBLE else b.cast(x, types.FLOAT)
            y = b.cast(b.Sqrt(total("Sum", wide * wide)), x.dtype)
        case "LogSum":
            y = b.Log(total("Sum", x))
        case "SumSquare":
            y = total("Sum", x * x)
        case "Mean" if x.dtype not in types.FLOATS:  # one rounding, not one for each axis
            count = reduce(b, "Prod", flags * b.Shape(x) + (1 - flags), 0)
            y = total("Sum", x) / b.cast(at_least(b, count, 1), x.dtype)
        case op:
            y = total(op, x)
    return y if node.attrs.get("keepdims", 1) else runtime_axes.without_axes(b, y, axes)


@rewrite("Squeeze", when=_varies(1), notice=NOTICE)
def squeeze_by_reshape(b: Builder, node: Node) -> Results:
    """Write Squeeze as a Reshape to a computed shape."""
    return runtime_axes.without_axes(b, *node.inputs)


@rewrite("Unsqueeze", when=_varies(1), notice=NOTICE)
def unsqueeze_by_reshape(b: Builder, node: Node) -> Results:
    """Write Unsqueeze as a Reshape to a computed shape."""
    return runtime_axes.with_axes(b, *node.inputs)


@rewrite("Slice", when=_varies(3), notice=NOTICE)
def slice_every_axis(b: Builder, node: Node) -> Results:
    """Slice every axis, with computed bounds."""
    x, starts, ends, axes = node.inputs[:4]
    rank, steps = rank_of(x), node.input(4)
    starts, ends = spread(b, starts, axes, rank, 0), spread(b, ends, axes, rank, END)
    return b.Slice(x, starts, ends, list(range(rank)), steps and spread(b, steps, axes, rank, 1))


@rewrite("Pad", when=_varies(3), notice=NOTICE)
def pad_every_axis(b: Builder, node: Node) -> Results:
    """Pad every axis, by computed amounts."""
    x, pads, _, axes = node.inputs
    count = count_of(axes)
    sides = (take(b, pads, 0, start, start + count) for start in (0, count))
    pads = b.sizes(*(spread(b, side, axes, rank_of(x), 0) for side in sides))
    return b.Pad(x, pads, node.input(2), **node.attrs)
