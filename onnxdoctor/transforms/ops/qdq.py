"""QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear."""

import numpy as np

from onnxdoctor.errors import CannotFix, require
from onnxdoctor.ir import types
from onnxdoctor.ir.builder import Builder, Results
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.transforms.quantization import emulation
from onnxdoctor.transforms.quantization.emulation import SPEED_LOST
from onnxdoctor.transforms.quantization.schemes import DEQUANTIZERS, QUANTIZERS, Scheme
from onnxdoctor.transforms.rewrite import rewrite
from onnxdoctor.transforms.type_legalization.conversions import nearest

_LOST_INT8 = "per-channel quantization is computed in float, so its INT8 speed is lost"


def _along_axis(b: Builder, node: Node, index: int) -> Tensor:
    """A scale or zero point in FLOAT, shaped to broadcast against the data."""
    require(not node.attrs.get("block_size"), "it is quantized in blocks")
    tensor, rank = node.input(index), node.inputs[0].rank
    if tensor is None:
        return b.constant(0.0)
    if tensor.rank == 0:
        return b.cast(tensor, types.FLOAT)
    if rank is None or tensor.rank is None:
        raise CannotFix("the rank of its input is unknown")
    trailing = max(rank - 1 - node.attrs.get("axis", 1) % max(rank, 1), 0)
    return b.Reshape(b.cast(tensor, types.FLOAT), [-1] + [1] * trailing if rank else [])


@rewrite("DequantizeLinear", priority=2, lowering_only=True)
def _dequantize_in_float(b: Builder, node: Node) -> Results:
    """Dequantize in FLOAT."""
    b.notice = _LOST_INT8 if node.inputs[1].static_shape != () else ""
    x = b.cast(node.inputs[0], types.FLOAT)
    y = (x - _along_axis(b, node, 2)) * _along_axis(b, node, 1)
    return b.cast(y, node.outputs[0].dtype or types.FLOAT)


def _quantizes_float(node: Node) -> bool:
    x, scale = node.inputs[:2]
    return node.outputs[0].dtype in types.INTEGERS and x.dtype == scale.dtype == types.FLOAT


@rewrite("QuantizeLinear", priority=2, when=_quantizes_float, lowering_only=True)
def _quantize_in_float(b: Builder, node: Node) -> Results:
    """Quantize in FLOAT."""
    x, dtype = node.inputs[0], node.outputs[0].dtype
    b.notice = _LOST_INT8 if node.inputs[1].static_shape != () else ""
    if node.inputs[1].static_shape == () and not node.input(2):
        return b.QuantizeLinear(x, node.inputs[1], b.constant(0, dtype))
    limits = np.iinfo(types.to_numpy(dtype))
    steps = b.Round(x / _along_axis(b, node, 1)) + _along_axis(b, node, 2)
    return b.cast(b.Clip(steps, float(limits.min), float(limits.max)), dtype)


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
