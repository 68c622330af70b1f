"""Bitwise operators and BitShift, as arithmetic. TensorRT has none of them."""

import numpy as np

from onnxdoctor.ir import types
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, Node, Results, Tensor, require, rewrite
from onnxdoctor.transforms.type_legalization import unsigned
from onnxdoctor.transforms.type_legalization.conversions import get_storage_type
from onnxdoctor.transforms.type_legalization.ranges import infer_range

_DIGIT = 16  # four bits at a time go through a table of 256 entries


def _get_width(dtype: int) -> int:
    require(dtype in types.INTEGERS, "the input type is unknown")
    return 8 * types.to_numpy(dtype).itemsize


def _widen_inputs(b: Builder, node: Node) -> list[Tensor]:
    """The inputs in a signed type that TensorRT has. The Cast back drops what does not fit."""
    _get_width(node.inputs[0].dtype)
    return [b.cast(tensor, get_storage_type(node.inputs[0].dtype)) for tensor in node.inputs]


@rewrite("BitwiseNot")
def decompose_bitwise_not(b: Builder, node: Node) -> Results:
    """Replace BitwiseNot with Sub."""
    dtype = node.inputs[0].dtype
    (x,) = _widen_inputs(b, node)
    ones = types.get_limits(dtype)[1] if dtype in types.UNSIGNED - {types.UINT64} else -1
    return b.cast(b.Sub(ones, x), dtype)


@rewrite("BitwiseAnd", "BitwiseOr", "BitwiseXor")
def decompose_bitwise(b: Builder, node: Node) -> Results:
    """Replace bitwise operators with arithmetic."""
    dtype = node.inputs[0].dtype
    x, y = _widen_inputs(b, node)
    both = _compute_and(b, x, y, dtype)
    if node.op != "BitwiseAnd":
        both = (x - both) + (y if node.op == "BitwiseOr" else y - both)
    return b.cast(both, dtype)


def _compute_and(b: Builder, x: Tensor, y: Tensor, dtype: int) -> Tensor:
    for data, mask in ((x, y), (y, x)):
        if (run := _find_run_of_ones(mask, data)) is not None:
            low, high = run
            return b.Mod(data, high) - b.Mod(data, low) if low > 1 else b.Mod(data, high)
    top = 2 ** (_get_width(dtype) - 1)
    ranges = [infer_range(tensor) or (-top, top) for tensor in (x, y)]
    # A number that is not negative has no bits in common with another above its own highest.
    bounds = [int(high) for low, high in ranges if low >= 0]
    bits = min(bounds, default=top - 1).bit_length()
    first, second = (
        b.Where(tensor < 0, unsigned.clear_sign_bit(b, tensor, top), tensor) if low < 0 else tensor
        for tensor, (low, _) in zip((x, y), ranges, strict=True)
    )
    digits = np.arange(_DIGIT)
    table = b.constant((digits[:, None] & digits).ravel(), x.dtype)
    total = b.Gather(table, b.Mod(first, _DIGIT) * _DIGIT + b.Mod(second, _DIGIT))
    for place in (_DIGIT**index for index in range(1, -(-bits // 4))):
        pair = b.Mod(first / place, _DIGIT) * _DIGIT + b.Mod(second / place, _DIGIT)
        total = total + b.Gather(table, pair) * place
    return total if bounds else b.Where((x < 0) & (y < 0), total + (-top), total)


def _find_run_of_ones(mask: Tensor, data: Tensor) -> tuple[int, int] | None:
    """For a constant mask such as 0b0111000, the two powers of two whose difference it is."""
    value = mask.fact.value
    if value is None or value.size != 1 or value.ndim > (data.rank or 0) or value.item() <= 0:
        return None
    low = value.item() & -value.item()
    high = value.item() + low
    is_run = not high & (high - 1) and high <= types.get_limits(data.dtype)[1]
    return (low, high) if is_run else None


@rewrite("BitShift")
def decompose_bit_shift(b: Builder, node: Node) -> Results:
    """Replace BitShift with Mul or Div."""
    dtype = node.inputs[0].dtype
    x, count = _widen_inputs(b, node)
    bits = _get_width(dtype)
    # ONNX treats a negative count as one past the width.
    count = b.Where(count < 0, bits, h.clamp(b, count, 0, bits))
    if node.attrs.get("direction") == "LEFT":
        powers = np.array([1 << place for place in range(bits)] + [0], np.uint64)
        return b.cast(x * b.Gather(b.constant(powers, x.dtype), count), dtype)
    if dtype == types.UINT64:
        shifted = _shift_right(b, unsigned.halve(b, x), count - 1)
        return b.cast(b.Where(count > 0, shifted, x), dtype)
    if dtype in types.UNSIGNED:
        return b.cast(_shift_right(b, x, count), dtype)
    # Ones come in from the left of a negative number, as zeros do in its complement.
    shifted = _shift_right(b, b.Where(x < 0, -1 - x, x), count)
    return b.cast(b.Where(x < 0, -1 - shifted, shifted), dtype)


def _shift_right(b: Builder, x: Tensor, count: Tensor) -> Tensor:
    """For x that is not negative."""
    highest = _get_width(x.dtype) - 2
    powers = b.constant([1 << place for place in range(highest + 1)], x.dtype)
    shifted = x / b.Gather(powers, h.clamp(b, count, 0, highest))
    return shifted * b.cast(count < highest + 1, x.dtype)
