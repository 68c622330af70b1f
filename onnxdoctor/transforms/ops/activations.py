"""Activation functions, from their definitions."""

import math

from onnxdoctor.ir.builder import Builder, Results
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.schema import argument
from onnxdoctor.transforms.helpers import axis_of, in_float, rank_of, reduce, squeeze
from onnxdoctor.transforms.rewrite import rewrite


@rewrite("Mish")
def mish(b: Builder, node: Node) -> Results:
    """Write Mish with Softplus and Tanh."""
    x = node.inputs[0]
    return x * b.Tanh(b.Softplus(x))


@rewrite("HardSwish")
def hard_swish(b: Builder, node: Node) -> Results:
    """Write HardSwish with HardSigmoid."""
    x = node.inputs[0]
    return x * b.HardSigmoid(x, alpha=1 / 6, beta=0.5)


@rewrite("com.microsoft.QuickGelu")
def quick_gelu(b: Builder, node: Node) -> Results:
    """Write QuickGelu with Sigmoid."""
    x = node.inputs[0]
    return x * b.Sigmoid(x * node.attrs.get("alpha", 1.702))


@rewrite("Gelu")
def gelu(b: Builder, node: Node) -> Results:
    """Write Gelu with Erf or Tanh."""
    x = node.inputs[0]
    if node.attrs.get("approximate") == "tanh":
        # As x * (1 + c * x * x), since the cube overflows FLOAT16 early.
        return x * 0.5 * (1 + b.Tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x)))
    return x * (b.Erf(x / math.sqrt(2)) + 1) * 0.5


@rewrite("Celu")
def celu(b: Builder, node: Node) -> Results:
    """Write Celu with Exp."""
    x, alpha = in_float(b, node.inputs[0]), node.attrs.get("alpha", 1.0)
    return b.cast(b.Relu(x) + b.Min(alpha * (b.Exp(x / alpha) - 1), 0), node.inputs[0].dtype)


@rewrite("Shrink")
def shrink(b: Builder, node: Node) -> Results:
    """Write Shrink with comparisons."""
    x = in_float(b, node.inputs[0])
    bias, limit = node.attrs.get("bias", 0.0), node.attrs.get("lambd", 0.5)
    y = b.Where(x < -limit, x + bias, b.Where(x > limit, x - bias, 0))
    return b.cast(y, node.inputs[0].dtype)


def _shift(b: Builder, x: Tensor, axes: list[int]) -> Tensor:
    """The largest element, which is taken out so that Exp can't overflow; 0 if it is infinite."""
    peak = reduce(b, "Max", x, *axes, keep=True)
    return b.Where(b.Abs(peak) < math.inf, peak, 0)


@rewrite("LogSoftmax")
def stable_log_softmax(b: Builder, node: Node) -> Results:
    """Subtract the logarithm of the sum, so that a tiny probability isn't rounded to zero first."""
    x = in_float(b, node.inputs[0])
    axis = axis_of(x, node.attrs.get("axis", -1 if node.opset >= 13 else 1))
    axes = [axis] if node.opset >= 13 else list(range(axis, rank_of(x)))
    x = x - reduce(b, "Max", x, *axes, keep=True)
    return b.cast(x - b.Log(reduce(b, "Sum", b.Exp(x), *axes, keep=True)), node.inputs[0].dtype)


def _has_fixed_axes(node: Node) -> bool:
    axes = node.input(1)
    return bool(node.inputs[0].rank) and (axes is None or axes.value is not None)


@rewrite("ReduceLogSumExp", when=_has_fixed_axes)
def stable_log_sum_exp(b: Builder, node: Node) -> Results:
    """Take the largest element out first, so that Exp can't overflow."""
    x = in_float(b, node.inputs[0])
    every = [] if node.attrs.get("noop_with_empty_axes") else list(range(rank_of(x)))
    axes = argument(node, "axes") or every
    if not axes:
        return node.inputs[0]
    shift = _shift(b, x, axes)
    y = b.Log(reduce(b, "Sum", b.Exp(x - shift), *axes, keep=True)) + shift
    return b.cast(
        y if node.attrs.get("keepdims", 1) else squeeze(b, y, *axes), node.inputs[0].dtype
    )
