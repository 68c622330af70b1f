"""Activation functions."""

import math

from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, Node, Results, rewrite


@rewrite("Mish")
def decompose_mish(b: Builder, node: Node) -> Results:
    """Replace Mish with Softplus and Tanh."""
    x = node.inputs[0]
    return x * b.Tanh(b.Softplus(x))


@rewrite("Softplus")
def decompose_softplus(b: Builder, node: Node) -> Results:
    """Replace Softplus with Exp and Log."""
    x = h.in_float(b, node.inputs[0])  # not ONNX's function body, whose Exp overflows
    return b.cast(b.Relu(x) + b.Log(1 + b.Exp(-b.Abs(x))), node.inputs[0].dtype)


@rewrite("HardSwish")
def decompose_hard_swish(b: Builder, node: Node) -> Results:
    """Replace HardSwish with HardSigmoid."""
    x = node.inputs[0]
    return x * b.HardSigmoid(x, alpha=1 / 6, beta=0.5)


@rewrite("com.microsoft.QuickGelu")
def decompose_quick_gelu(b: Builder, node: Node) -> Results:
    """Replace QuickGelu with Sigmoid."""
    x = node.inputs[0]
    return x * b.Sigmoid(x * node.attrs.get("alpha", 1.702))


@rewrite("Gelu")
def decompose_gelu(b: Builder, node: Node) -> Results:
    """Replace Gelu with Erf or Tanh."""
    x = node.inputs[0]
    if node.attrs.get("approximate") == "tanh":
        # As x * (1 + c * x * x), since the cube overflows FLOAT16 early.
        return x * 0.5 * (1 + b.Tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x)))
    return x * (b.Erf(x / math.sqrt(2)) + 1) * 0.5


@rewrite("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def decompose_contrib_gelu(b: Builder, node: Node) -> Results:
    """Replace onnxruntime's forms of Gelu with Erf or Tanh."""
    x = node.inputs[0] + bias if (bias := node.input(1)) else node.inputs[0]
    if node.op != "FastGelu":
        return x * 0.5 * (b.Erf(x * math.sqrt(0.5)) + 1.0)
    # Far out, Tanh is flat, and the cube would overflow FLOAT16.
    near = b.Clip(x, -10.0, 10.0)
    return x * 0.5 * (b.Tanh(near * (near * near * 0.044715 + 1.0) * math.sqrt(2 / math.pi)) + 1.0)


@rewrite("Celu")
def decompose_celu(b: Builder, node: Node) -> Results:
    """Replace Celu with Exp."""
    x, alpha = h.in_float(b, node.inputs[0]), node.attrs.get("alpha", 1.0)
    return b.cast(b.Relu(x) + b.Min(alpha * (b.Exp(x / alpha) - 1), 0), node.inputs[0].dtype)


@rewrite("Shrink")
def decompose_shrink(b: Builder, node: Node) -> Results:
    """Replace Shrink with comparisons."""
    x = h.in_float(b, node.inputs[0])
    bias, limit = node.attrs.get("bias", 0.0), node.attrs.get("lambd", 0.5)
    y = b.Where(x < -limit, x + bias, b.Where(x > limit, x - bias, 0))
    return b.cast(y, node.inputs[0].dtype)
