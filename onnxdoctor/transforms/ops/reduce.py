"""The Reduce operators."""

import math

from onnxdoctor.ir import types
from onnxdoctor.ir.op_traits import REDUCTIONS
from onnxdoctor.ir.schema import get_argument
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, Node, Results, Tensor, require, rewrite
from onnxdoctor.transforms.ops._runtime_axes import (
    AXES_NOTICE,
    count_axes,
    flag_axes,
    has_runtime_axes,
    squeeze_axes,
)


def reduces_nothing(node: Node) -> bool:
    axes = node.input(1)
    return bool(node.attrs.get("noop_with_empty_axes")) and (not axes or axes.shape == (0,))


@rewrite(*REDUCTIONS, priority=10, when=reduces_nothing)
def decompose_noop_reduction(b: Builder, node: Node) -> Results:
    """Replace a reduction over no axes with an element-wise operator."""
    x = node.inputs[0]
    match node.op:
        case "ReduceL1" | "ReduceL2":
            return b.Abs(x)
        case "ReduceSumSquare":
            return x * x
        case "ReduceLogSum":
            return b.Log(x)
    return x


def _has_constant_axes(node: Node) -> bool:
    axes = node.input(1)
    return bool(node.inputs[0].rank) and (axes is None or axes.value is not None)


@rewrite("ReduceLogSumExp", priority=15, when=_has_constant_axes)
def decompose_log_sum_exp(b: Builder, node: Node) -> Results:
    """Subtract the maximum before ReduceLogSumExp's Exp, so that it can't overflow."""
    x = h.in_float(b, node.inputs[0])
    every = [] if node.attrs.get("noop_with_empty_axes") else list(range(h.get_rank(x)))
    axes = get_argument(node, "axes") or every
    if not axes:
        return node.inputs[0]
    h.note_integers_in_float(b, node)
    shift = _find_shift(b, x, axes)
    y = b.Log(h.reduce(b, "Sum", b.Exp(x - shift), *axes, keep=True)) + shift
    y = y if node.attrs.get("keepdims", 1) else h.squeeze(b, y, *axes)
    return b.cast(y, node.inputs[0].dtype)


def _find_shift(b: Builder, x: Tensor, axes: list[int]) -> Tensor:
    """The largest element, which is taken out so that Exp can't overflow; 0 if it is infinite."""
    peak = h.reduce(b, "Max", x, *axes, keep=True)
    return b.Where(b.Abs(peak) < math.inf, peak, 0)


def _has_empty_axes(node: Node) -> bool:
    axes = node.input(1)
    return axes is not None and axes.shape == (0,) and not node.attrs.get("noop_with_empty_axes")


@rewrite(*REDUCTIONS, priority=20, when=_has_empty_axes)
def drop_empty_axes(b: Builder, node: Node) -> Results:
    """Remove the empty axes input, which means all axes."""
    return b.op(node.op, node.inputs[0], **node.attrs)


@rewrite(*REDUCTIONS, priority=30, when=has_runtime_axes(1), notice=AXES_NOTICE)
def reduce_runtime_axes(b: Builder, node: Node) -> Results:
    """Reduce along every axis, and select the results by the run-time axes."""
    x, axes = node.inputs
    flags = flag_axes(b, axes, h.get_rank(x))
    # With keepdims, an axis may be named twice.
    if count_axes(axes) == x.rank and (x.rank == 1 or not node.attrs.get("keepdims", 1)):
        return b.op(node.op, x, keepdims=node.attrs.get("keepdims"))

    def total(op: str, values: Tensor) -> Tensor:
        for axis in range(h.get_rank(x)):
            size, flag = b.size(values, axis), b.Gather(flags, [axis])
            both = b.Concat(values, h.reduce(b, op, values, axis, keep=True), axis=axis)
            values = h.take(b, both, axis, flag * size, size + flag)
        return values

    match node.op.removeprefix("Reduce"):
        case "L1":
            y = total("Sum", b.Abs(x))
        case "L2":
            h.note_integers_in_float(b, node)
            wide = h.in_float(b, x)
            y = b.cast(b.Sqrt(total("Sum", wide * wide)), x.dtype)
        case "LogSum":
            y = b.Log(total("Sum", x))
        case "LogSumExp":
            h.note_integers_in_float(b, node)
            y = b.cast(total("LogSumExp", h.in_float(b, x)), x.dtype)
        case "SumSquare":
            y = total("Sum", x * x)
        case "Mean" if x.dtype not in types.FLOATS:  # one rounding, not one for each axis
            count = h.reduce(b, "Prod", flags * b.Shape(x) + (1 - flags), 0)
            y = total("Sum", x) / b.cast(h.at_least(b, count, 1), x.dtype)
        case op:
            y = total(op, x)
    return y if node.attrs.get("keepdims", 1) else squeeze_axes(b, y, axes)


@rewrite(*REDUCTIONS, priority=40, when=h.has_rank(0))
def unsqueeze_scalar(b: Builder, node: Node) -> Results:
    """Unsqueeze the scalar input of a reduction to 1-D."""
    require(not node.attrs.get("noop_with_empty_axes"), "noop_with_empty_axes is set")
    return b.op(node.op, b.Unsqueeze(node.inputs[0], [0]), keepdims=0)
