"""BitCast, as arithmetic on a float's sign, exponent and fraction."""

import ml_dtypes
import numpy as np

from onnxdoctor.ir import types
from onnxdoctor.transforms.ops import Builder, Node, Results, Tensor, require, rewrite
from onnxdoctor.transforms.type_legalization.conversions import compute_binade
from onnxdoctor.transforms.type_legalization.ranges import INTEGRAL_TYPES

_FLOATS = (types.FLOAT, types.FLOAT16, types.BFLOAT16)


@rewrite("BitCast")
def decompose_bit_cast(b: Builder, node: Node) -> Results:
    """Replace BitCast with arithmetic."""
    x, dtype = node.inputs[0], node.attrs["to"]
    for each in (x.dtype, dtype):
        require(
            each in INTEGRAL_TYPES - types.SMALL_INTEGERS or each in _FLOATS,
            f"the rewrite does not support {types.format_type(each)}",
        )
    if x.dtype == dtype:
        return x
    if x.dtype in _FLOATS:
        b.notice = "every NaN gets the same bits"
        x = _encode_float(b, x)
    return b.cast(_decode_float(b, b.cast(x, types.INT32), dtype) if dtype in _FLOATS else x, dtype)


def _encode_float(b: Builder, x: Tensor) -> Tensor:
    """As a signed number of the float's width, in INT32."""
    info = ml_dtypes.finfo(types.to_numpy(x.dtype))
    unit, infinite = 2**info.nmant, (2**info.nexp - 1) * 2**info.nmant
    x = b.cast(x, types.FLOAT)
    size = b.Clip(b.Abs(x), 0.0, float(info.max))
    power = compute_binade(b, b.Where(b.IsNaN(x), 1.0, size), info.minexp, info.maxexp - 1)
    exponent = b.cast(b.Round(b.Log(power) * (1 / np.log(2))) - info.minexp, types.INT32)
    # The leading 1 of a normal number adds the one by which its stored exponent is higher.
    bits = exponent * unit + b.cast(size / power * unit, types.INT32)
    bits = b.Where(b.IsNaN(x), infinite + unit // 2, b.Where(b.Abs(x) > size, infinite, bits))
    is_negative = (x < 0) | (1 / x < 0)  # the second is for -0
    return b.Where(is_negative, bits + -(2 ** (info.bits - 1)), bits)


def _decode_float(b: Builder, bits: Tensor, dtype: int) -> Tensor:
    info = ml_dtypes.finfo(types.to_numpy(dtype))
    unit, top = 2**info.nmant, 2 ** (info.bits - 1)
    is_negative = (bits < 0) | (bits > top - 1)
    fraction, exponent = b.Mod(bits, unit), b.Mod((bits - b.Mod(bits, unit)) / unit, 2**info.nexp)
    powers = np.exp2([info.minexp, *range(info.minexp, info.maxexp), np.inf]).astype(np.float32)
    mantissa = b.cast(fraction, types.FLOAT) / unit + b.cast(exponent > 0, types.FLOAT)
    size = mantissa * b.Gather(powers, exponent)
    size = b.Where(b.Equal(exponent, 2**info.nexp - 1) & (fraction > 0), np.nan, size)
    return size * (1 - 2 * b.cast(is_negative, types.FLOAT))
