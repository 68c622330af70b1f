"""onnxruntime's weight-only block quantization: MatMulNBits, MatMulBnb4, GatherBlockQuantized."""

import numpy as np

from onnxdoctor.ir import types
from onnxdoctor.ir.facts import Array
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, CannotFix, Node, Results, Tensor, require, rewrite

_ROUNDS_TO_INT8 = 4  # the accuracy_level at which onnxruntime quantizes the activations too
_WIDER_NOTICE = "weights may be stored wider than they were: INT4 needs opset 21 and no zero points"
# What each of the 16 codes of bitsandbytes stands for, by quant_type: its FP4, and NormalFloat4.
_FP4 = np.array([0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4])
_NF4 = """-1 -0.69619280 -0.52507305 -0.39491749 -0.28444138 -0.18477343 -0.09105004 0
    0.07958030 0.16093020 0.24611230 0.33791524 0.44070983 0.56261700 0.72295684 1"""
_CODES = {0: np.concatenate([_FP4, -_FP4]), 1: np.array(_NF4.split(), float)}


@rewrite("com.microsoft.MatMulNBits", notice=_WIDER_NOTICE)
def decompose_matmul_nbits(b: Builder, node: Node) -> Results:
    """Replace MatMulNBits with DequantizeLinear and MatMul."""
    x, packed, scales = node.inputs[:3]
    depth, width, block = (node.attrs[name] for name in ("K", "N", "block_size"))
    bits, zero = node.attrs.get("bits", 4), node.input(3)
    require(not node.input(4), "the weights are reordered by g_idx")
    require(bits in (2, 4, 8) and not node.attrs.get("weight_prepacked"), "the packing is unknown")
    _require_initializers(packed, scales, zero)
    if node.attrs.get("accuracy_level") == _ROUNDS_TO_INT8:
        b.loss = "activations are no longer rounded to 8 bits, as accuracy_level=4 allows"
    if b.is_trial:
        return x
    quantized = _unpack(_get_value(packed).reshape(width, -1), bits).reshape(width, -1, block)
    steps = quantized - _read_zero_points(zero, bits, quantized.shape[:2])
    factors = _get_value(scales).reshape(quantized.shape[:2])
    if _can_use_int4(b, steps, factors, depth):
        steps, factors = _make_scales_positive(steps, factors)
        weights = b.DequantizeLinear(
            b.constant(steps.reshape(width, depth).T, types.INT4),
            b.constant(factors.T),
            axis=0,
            block_size=block,
        )
    else:
        weights = b.Transpose(_build_matrix(b, steps, factors, depth), perm=[1, 0])
    y = x @ b.cast(weights, x.dtype)
    return y + bias if (bias := node.input(5)) else y


@rewrite("com.microsoft.MatMulBnb4", notice="4-bit weights become floats, and take more memory")
def decompose_matmul_bnb4(b: Builder, node: Node) -> Results:
    """Replace MatMulBnb4 with MatMul."""
    x, packed, scales = node.inputs
    depth, width, block = (node.attrs[name] for name in ("K", "N", "block_size"))
    require(node.attrs.get("transB", 1), "transB=0, the backward pass, is not supported")
    _require_initializers(packed, scales)
    if b.is_trial:
        return x
    pairs = _unpack(_get_value(packed).reshape(-1, 1), 4)[:, ::-1]  # the high half comes first
    values = _CODES[node.attrs["quant_type"]].astype(np.float32)[pairs.ravel()[: depth * width]]
    values *= np.repeat(_get_value(scales), block)[: values.size]
    return x @ b.constant(values.reshape(width, depth).T, x.dtype)


@rewrite("com.microsoft.GatherBlockQuantized", notice=_WIDER_NOTICE)
def decompose_gather_block_quantized(b: Builder, node: Node) -> Results:
    """Replace GatherBlockQuantized with DequantizeLinear and Gather."""
    table, indices, scales = node.inputs[:3]
    zero, block = node.input(3), node.attrs.get("block_size", 128)
    is_by_rows = table.rank == 2 and node.attrs.get("quantize_axis", 1) in (1, -1)
    require(is_by_rows, "the data is not 2-D with quantize_axis=1")
    _require_initializers(table, scales, zero)
    if b.is_trial:
        return scales
    bits = node.attrs.get("bits", 4) if table.dtype == types.UINT8 else 0
    quantized = _unpack(_get_value(table), bits)
    rows, depth = quantized.shape
    quantized = np.pad(quantized, [(0, 0), (0, -depth % block)]).reshape(rows, -1, block)
    steps = quantized - _read_zero_points(zero, bits, quantized.shape[:2])
    matrix = b.cast(_build_matrix(b, steps, _get_value(scales), depth), scales.dtype)
    return b.Gather(matrix, indices, axis=node.attrs.get("gather_axis", 0))


def _require_initializers(*tensors: Tensor | None) -> None:
    for tensor in filter(None, tensors):
        require(tensor.is_stored, f"'{tensor.name}' is not an initializer")


def _get_value(weight: Tensor) -> Array:
    if (value := weight.value) is None:
        raise CannotFix(f"'{weight.name}' is not an initializer")
    return value


def _unpack(packed: Array, bits: int) -> Array:
    """The rows of a matrix of bytes, lowest bits first. With 0 bits, it is not packed."""
    if not bits:
        return packed.astype(np.int16)
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    values: Array = (packed[..., None] >> shifts) & (2**bits - 1)
    return values.reshape(len(packed), -1).astype(np.int16)


def _read_zero_points(zero: Tensor | None, bits: int, shape: tuple[int, ...]) -> Array:
    """One for each block."""
    if zero is None:
        return np.array(2 ** (bits - 1) if bits else 0, np.int16)
    value = _get_value(zero).reshape(shape[0], -1)
    if zero.dtype in types.FLOATS:
        return value.astype(np.float32)[..., None]
    return _unpack(value, bits)[:, : shape[1], None]


def _make_scales_positive(steps: Array, factors: Array) -> tuple[Array, Array]:
    """TensorRT takes no others, and onnxruntime's quantizer writes them for half of the blocks."""
    signs = np.sign(factors.astype(np.float32)).astype(np.int16)
    return steps * signs[..., None], np.where(signs == 0, 1, abs(factors)).astype(factors.dtype)


def _fits(steps: Array, dtype: int) -> bool:
    low, high = types.get_limits(dtype)
    is_inside = low <= steps.min(initial=0) <= steps.max(initial=0) <= high
    return steps.dtype.kind == "i" and bool(is_inside)


def _can_use_int4(b: Builder, steps: Array, factors: Array, depth: int) -> bool:
    is_blocked = depth == steps[0].size and steps.shape[1] > 1 and len(steps) % 2 == 0
    is_known = b.model.opset >= 21 and is_blocked
    return is_known and _fits(_make_scales_positive(steps, factors)[0], types.INT4)


def _build_matrix(b: Builder, steps: Array, factors: Array, depth: int) -> Tensor:
    """From [rows, blocks, block size]. With a block to a row, a per-axis DQ keeps it in INT8."""
    signed, positive = _make_scales_positive(steps, factors)
    if b.model.opset < 13 or not _fits(signed, types.INT8):
        values = (steps * factors.astype(np.float32)[..., None]).astype(factors.dtype)
        return b.constant(values.reshape(len(steps), -1)[:, :depth])
    blocks = b.DequantizeLinear(
        b.constant(signed.reshape(positive.size, -1), types.INT8),
        b.constant(positive.ravel(), types.FLOAT),
        b.constant(np.zeros(positive.size, np.int8)),
        axis=0,
    )
    matrix = b.Reshape(blocks, [len(steps), -1])
    return matrix if depth == steps[0].size else h.take(b, matrix, 1, 0, depth)
