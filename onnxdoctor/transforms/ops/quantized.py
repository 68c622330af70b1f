"""ONNX's quantized operators.

Those that carry scales become DQ, a float operator and Q, which TensorRT runs in INT8 where the
zero points allow it. Those on bare integers have no such form, and are computed in FLOAT.
"""

from collections.abc import Callable

import numpy as np

from onnxdoctor.errors import require
from onnxdoctor.ir import dims, types
from onnxdoctor.ir.builder import Builder, Results
from onnxdoctor.ir.dims import Dim
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.transforms.helpers import rank_of, trailing
from onnxdoctor.transforms.quantization import emulation
from onnxdoctor.transforms.quantization.emulation import SPEED_LOST, steps_of
from onnxdoctor.transforms.quantization.schemes import DEQUANTIZERS, QUANTIZERS, Scheme
from onnxdoctor.transforms.rewrite import rewrite
from onnxdoctor.transforms.type_legalization.conversions import nearest
from onnxdoctor.transforms.type_legalization.ranges import LARGEST_WHOLE_FLOAT

_WIDEST_STEP = 255  # between an 8-bit level and its zero point
_LONGEST_SUM = 2**14  # assumed where the length is dynamic; INT32 itself may overflow at 2^15


@rewrite(*QUANTIZERS, notice=SPEED_LOST)
def quantize_linear(b: Builder, node: Node) -> Results:
    """Emulate quantization in FLOAT."""
    return b.cast(emulation.levels_of(b, node), Scheme.of(node).dtype)


@rewrite(*DEQUANTIZERS, notice=SPEED_LOST)
def dequantize_linear(b: Builder, node: Node) -> Results:
    """Emulate quantization in FLOAT."""
    return emulation.values_of(b, node)


@rewrite("DynamicQuantizeLinear", notice=SPEED_LOST)
def dynamic_quantize_linear(b: Builder, node: Node) -> Results:
    """Emulate dynamic quantization in FLOAT."""
    levels, scale, zero = dynamically_quantized(b, node.inputs[0])
    return b.cast(levels, types.UINT8), scale, b.cast(zero, types.UINT8)


def dynamically_quantized(b: Builder, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The levels, the scale and the zero point, all in FLOAT."""
    low = b.Min(b.ReduceMin(x, keepdims=0), 0.0)
    high = b.Max(b.ReduceMax(x, keepdims=0), 0.0)
    scale = b.Where(high > low, (high - low) / 255.0, 1.0)
    zero = b.Clip(nearest(b, -low / scale), 0.0, 255.0)
    return b.Clip(nearest(b, x / scale) + zero, 0.0, 255.0), scale, zero


def dequantize(
    b: Builder, levels: Tensor, scale: Tensor, zero: Tensor | None, axis: int = 1
) -> Tensor:
    """A DQ node that gives FLOAT, or its arithmetic where the opset has no such node."""
    scheme = Scheme(levels.dtype, scale, zero, axis)
    if scheme.is_per_tensor:
        scale, zero = (_scalar(b, b.cast(scale, types.FLOAT)), zero and _scalar(b, zero))
        return b.DequantizeLinear(levels, scale, zero)
    if scale.rank == 1 and b.model.opset >= 13 and (zero is None or zero.shape == scale.shape):
        return b.DequantizeLinear(levels, b.cast(scale, types.FLOAT), zero, axis=axis)
    b.notice = SPEED_LOST
    if scale.rank == 1:
        return emulation.dequantized(b, levels, scheme)
    return steps_of(b, levels, zero) * b.cast(scale, types.FLOAT)


def quantize(b: Builder, x: Tensor, scale: Tensor, zero: Tensor | None, dtype: int) -> Tensor:
    require(Scheme(dtype, scale, zero).is_per_tensor, "its output must have one scale")
    zero = _scalar(b, zero) if zero else b.constant(0, dtype)
    return b.QuantizeLinear(x, _scalar(b, b.cast(scale, types.FLOAT)), zero)


def _scalar(b: Builder, x: Tensor) -> Tensor:
    return x if x.rank == 0 else b.Reshape(x, [])


@rewrite("QLinearMatMul")
def qlinear_matmul(b: Builder, node: Node) -> Results:
    """Write quantized operators as DQ, a float operator and Q."""
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero = node.inputs
    product = dequantize(b, x, x_scale, x_zero, -2) @ dequantize(b, w, w_scale, w_zero, -1)
    return quantize(b, product, scale, zero, zero.dtype)


@rewrite("QLinearConv", "com.microsoft.QLinearConv")
def qlinear_conv(b: Builder, node: Node) -> Results:
    """Write quantized operators as DQ, a float operator and Q."""
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero = node.inputs[:8]
    attrs = dict(node.attrs)
    require(not attrs.pop("channels_last", 0), "it has the layout of one CPU's optimized model")
    if bias := node.input(8):
        bias = b.cast(bias, types.FLOAT) * (x_scale * w_scale)
    kernel = dequantize(b, w, w_scale, w_zero, 0)
    result = b.Conv(dequantize(b, x, x_scale, x_zero), kernel, bias, **attrs)
    return quantize(b, result, scale, zero, zero.dtype)


@rewrite("MatMulInteger", notice=SPEED_LOST)
def matmul_integer(b: Builder, node: Node) -> Results:
    """Emulate integer products in FLOAT."""
    x, w = node.inputs[:2]
    x_zero = node.input(2)
    if x_zero and x_zero.rank == 1 and (x.rank or 0) > 1:  # one for each row
        x_zero = trailing(b, x_zero, 1)
    weights = steps_of(b, w, node.input(3))
    length = w.shape[max(len(w.shape) - 2, 0)] if w.shape else None
    return _whole_sums(b, node, steps_of(b, x, x_zero), lambda part: part @ weights, length)


@rewrite("ConvInteger", notice=SPEED_LOST)
def conv_integer(b: Builder, node: Node) -> Results:
    """Emulate integer products in FLOAT."""
    x, w = node.inputs[:2]
    w_zero = node.input(3)
    if w_zero and w_zero.rank == 1:  # one for each filter
        w_zero = trailing(b, w_zero, rank_of(w) - 1)
    kernel = steps_of(b, w, w_zero)

    def convolve(part: Tensor) -> Tensor:
        return nearest(b, b.Conv(part, kernel, **node.attrs))  # Winograd's kernels leave fractions

    length = dims.volume(w.shape[1:]) if w.shape else None
    return _whole_sums(b, node, steps_of(b, x, node.input(2)), convolve, length)


def _whole_sums(
    b: Builder, node: Node, x: Tensor, multiply: Callable[[Tensor], Tensor], length: Dim | None
) -> Tensor:
    """`multiply(x)` in INT32. Where FLOAT could lose low bits, x goes in a few bits at a time."""
    result = node.outputs[0]
    is_made_float = not result.is_output and all(
        reader.kind == "Cast" and reader.outputs[0].dtype in types.FLOATS
        for reader in result.consumers
    )
    terms = length if isinstance(length, int) else _LONGEST_SUM
    room = LARGEST_WHOLE_FLOAT // max(terms * _WIDEST_STEP, 1)
    if is_made_float or room >= _WIDEST_STEP:
        return b.cast(multiply(x), types.INT32)
    base = 2 ** max(int(np.log2(max(room, 1))), 1)
    total, place = b.constant(0, types.INT32), 1
    while place * base <= _WIDEST_STEP:
        higher = b.Floor(x / base)
        total = total + b.cast(multiply(x - higher * base), types.INT32) * place
        x, place = higher, place * base
    return total + b.cast(multiply(x), types.INT32) * place
