"""Quantization in FLOAT arithmetic: the same numbers, without the speed."""

from onnxdoctor.errors import require
from onnxdoctor.ir import types
from onnxdoctor.ir.builder import Builder
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.shape_inference import infer_node
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.quantization.schemes import Chain, Scheme
from onnxdoctor.transforms.replacement import replace_node
from onnxdoctor.transforms.type_legalization.conversions import round_to_even, round_to_small_float
from onnxdoctor.transforms.type_legalization.ranges import INTEGRAL_TYPES, fits

SPEED_LOST = "the speed of quantization is lost: these layers run in FLOAT, with FLOAT weights"


def cast_to_float(b: Builder, levels: Tensor) -> Tensor:
    """Levels in FLOAT: from before their Cast, where an emulated node made them."""
    maker = levels.producer
    if maker and maker.kind == "Cast" and levels.dtype in INTEGRAL_TYPES:
        source = maker.inputs[0]
        if source.dtype == types.FLOAT and fits(source, *types.limits(levels.dtype)):
            return source
    return b.cast(levels, types.FLOAT)


def _quantize(b: Builder, x: Tensor, scheme: Scheme, saturate: int = 1) -> Tensor:
    """The levels of `x`, in FLOAT."""
    require(scheme.dtype, "the type of its zero point is unknown")
    steps = b.cast(x, types.FLOAT) / _broadcast(b, scheme.scale, x, scheme)
    is_whole = scheme.dtype in INTEGRAL_TYPES
    steps = round_to_even(b, steps) if is_whole else steps
    if scheme.zero and not _is_zero(scheme.zero):
        steps = steps + _broadcast(b, scheme.zero, x, scheme)
    if is_whole:
        return b.Clip(steps, *map(float, types.limits(scheme.dtype)))
    return round_to_small_float(b, steps, scheme.dtype, saturate)


def dequantize(b: Builder, levels: Tensor, scheme: Scheme) -> Tensor:
    """In FLOAT."""
    steps = cast_to_float(b, levels)
    if scheme.zero and not _is_zero(scheme.zero):
        steps = steps - _broadcast(b, scheme.zero, levels, scheme)
    return steps * _broadcast(b, scheme.scale, levels, scheme)


def subtract_zero_point(b: Builder, levels: Tensor, zero: Tensor | None) -> Tensor:
    """Levels less a zero point that broadcasts against them, in FLOAT."""
    steps = cast_to_float(b, levels)
    return steps if zero is None or _is_zero(zero) else steps - cast_to_float(b, zero)


def _is_zero(tensor: Tensor) -> bool:
    value = tensor.fact.value
    return value is not None and not value.astype(float).any()


def _broadcast(b: Builder, parameter: Tensor, x: Tensor, scheme: Scheme) -> Tensor:
    """A scale or a zero point, in FLOAT and shaped to broadcast against `x`."""
    parameter = cast_to_float(b, parameter)
    if parameter.rank == 0:
        return parameter
    if set(parameter.shape or [0]) == {1}:
        return parameter if h.rank_of(parameter) <= (x.rank or 0) else b.Reshape(parameter, [])
    axis = h.axis_of(x, scheme.axis)
    if scheme.block:
        return b.Gather(parameter, h.iota(b, b.size(x, axis)) / scheme.block, axis=axis)
    require(parameter.rank == 1, "its scale must be a vector, unless block_size is set")
    return h.trailing(b, parameter, h.rank_of(x) - 1 - axis)


def emulate_quantize(b: Builder, node: Node) -> Tensor:
    """What a Q gives, in FLOAT."""
    return _quantize(b, node.inputs[0], Scheme.of(node), node.attrs.get("saturate", 1))


def values_of(b: Builder, node: Node) -> Tensor:
    """What a DQ gives."""
    dtype = node.outputs[0].dtype or node.inputs[1].dtype
    return b.cast(dequantize(b, node.inputs[0], Scheme.of(node)), dtype)


def emulate(chain: Chain) -> None:
    replace_node(chain.quantizer, emulate_quantize)
    for node in chain.moves:
        infer_node(node)
    for node in chain.dequantizers:
        replace_node(node, values_of)
