"""onnxruntime's own quantized operators: its QOperator format, and dynamic quantization."""

from onnxdoctor.errors import require
from onnxdoctor.ir import types
from onnxdoctor.ir.builder import Builder, Results
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.transforms.helpers import axis_of, move_axis, trailing
from onnxdoctor.transforms.ops.quantized import dequantize, dynamically_quantized, quantize
from onnxdoctor.transforms.quantization.emulation import SPEED_LOST, steps_of
from onnxdoctor.transforms.rewrite import rewrite

_LSTM_INPUTS = 8


def _real(b: Builder, node: Node, index: int, axis: int = 1) -> Tensor:
    """The values of an input that its scale and its zero point follow."""
    return dequantize(b, node.inputs[index], node.inputs[index + 1], node.input(index + 2), axis)


def _levels(b: Builder, node: Node, y: Tensor, index: int) -> Tensor:
    """The result, quantized by the scale at `index` and the zero point after it."""
    return quantize(b, y, node.inputs[index], node.input(index + 1), node.outputs[0].dtype)


@rewrite("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
def binary(b: Builder, node: Node) -> Results:
    """Write quantized operators as DQ, a float operator and Q."""
    y = b.op(node.op.removeprefix("QLinear"), _real(b, node, 0), _real(b, node, 3))
    return _levels(b, node, y, 6)


@rewrite(
    "com.microsoft.QLinearAveragePool",
    "com.microsoft.QLinearGlobalAveragePool",
    "com.microsoft.QLinearLeakyRelu",
    "com.microsoft.QLinearSigmoid",
)
def unary(b: Builder, node: Node) -> Results:
    """Write quantized operators as DQ, a float operator and Q."""
    x, attrs = _real(b, node, 0), dict(node.attrs)
    channels = -1 if attrs.pop("channels_last", 0) else 0
    x = move_axis(b, x, channels, 1) if channels else x
    y = b.op(node.op.removeprefix("QLinear"), x, **attrs)
    return _levels(b, node, move_axis(b, y, 1, channels) if channels else y, 3)


@rewrite("com.microsoft.QLinearSoftmax")
def softmax(b: Builder, node: Node) -> Results:
    """Write quantized operators as DQ, a float operator and Q."""
    x = _real(b, node, 0)
    axis = axis_of(x, node.attrs.get("axis", -1))
    if node.attrs.get("opset", 13) < 13:  # over all the axes from that one on
        y = b.Reshape(b.Softmax(b.Flatten(x, axis=axis), axis=1), b.Shape(x))
    else:
        y = move_axis(b, b.Softmax(move_axis(b, x, axis, -1), axis=-1), -1, axis)
    return _levels(b, node, y, 3)


@rewrite("com.microsoft.QLinearConcat")
def concat(b: Builder, node: Node) -> Results:
    """Write quantized operators as DQ, a float operator and Q."""
    pieces = [_real(b, node, index) for index in range(2, len(node.inputs), 3)]
    return _levels(b, node, b.Concat(*pieces, axis=node.attrs["axis"]), 0)


@rewrite("com.microsoft.QLinearWhere")
def where(b: Builder, node: Node) -> Results:
    """Write quantized operators as DQ, a float operator and Q."""
    return _levels(b, node, b.Where(node.inputs[0], _real(b, node, 1), _real(b, node, 4)), 7)


@rewrite("com.microsoft.QGemm")
def gemm(b: Builder, node: Node) -> Results:
    """Write quantized operators as DQ, a float operator and Q."""
    alpha = node.attrs.get("alpha", 1.0)
    weights = _real(b, node, 3, axis=0 if node.attrs.get("transB") else 1)
    bias = b.constant([0.0])  # Gemm needs one before opset 11
    if levels := node.input(6):
        bias = b.cast(levels, types.FLOAT) * (node.inputs[1] * node.inputs[4] * alpha)
    y = b.Gemm(_real(b, node, 0), weights, bias, **node.attrs)
    return _levels(b, node, y, 7) if node.input(7) else y


@rewrite("com.microsoft.DynamicQuantizeMatMul", notice=SPEED_LOST)
def dynamic_quantize_matmul(b: Builder, node: Node) -> Results:
    """Emulate dynamic quantization in FLOAT."""
    levels, scale, zero = dynamically_quantized(b, node.inputs[0])
    product = (levels - zero) @ steps_of(b, node.inputs[1], node.input(3))
    y = product * (scale * node.inputs[2])
    return y + bias if (bias := node.input(4)) else y


@rewrite("com.microsoft.MatMulIntegerToFloat", notice=SPEED_LOST)
def matmul_integer_to_float(b: Builder, node: Node) -> Results:
    """Emulate integer products in FLOAT."""
    x, weights, x_scale, weight_scale = node.inputs[:4]
    product = steps_of(b, x, node.input(4)) @ steps_of(b, weights, node.input(5))
    y = b.cast(product * b.cast(x_scale * weight_scale, types.FLOAT), x_scale.dtype)
    return y + bias if (bias := node.input(6)) else y


@rewrite(
    "com.microsoft.DynamicQuantizeLSTM",
    loss="the LSTM's inputs and states are no longer rounded to 8 bits",
    notice=SPEED_LOST,
)
def dynamic_quantize_lstm(b: Builder, node: Node) -> Results:
    """Write DynamicQuantizeLSTM as an LSTM with FLOAT weights."""
    require(len(node.inputs) == _LSTM_INPUTS + 4, "it lacks a scale or a zero point")
    operands = [node.input(index) for index in range(_LSTM_INPUTS)]
    for index, place in ((1, _LSTM_INPUTS), (2, _LSTM_INPUTS + 2)):
        # One for each direction, or for each direction and row.
        scale, zero = (trailing(b, x, 3 - (x.rank or 1)) for x in node.inputs[place : place + 2])
        operands[index] = steps_of(b, b.Transpose(node.inputs[index], perm=[0, 2, 1]), zero) * scale
    return b.multi_op("LSTM", *operands, outputs=len(node.outputs), **node.attrs)
