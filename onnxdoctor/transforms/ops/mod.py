"""Mod, which TensorRT lacks for floats and, in old releases, altogether."""

import math

from onnxdoctor.ir import types
from onnxdoctor.transforms.ops import Builder, Node, Results, Tensor, require, rewrite
from onnxdoctor.transforms.type_legalization.conversions import get_storage_type

_SPLITTER = 2**12 + 1  # cuts FLOAT's 24 bits in two, so that products of the parts are exact


@rewrite("Mod")
def decompose_mod(b: Builder, node: Node) -> Results:
    """Replace Mod with Div."""
    dtype, truncates = node.inputs[0].dtype, node.attrs.get("fmod", 0)
    require(dtype, "the input type is unknown")
    working = dtype if dtype == types.UINT64 else get_storage_type(dtype)
    x, y = (b.cast(tensor, working) for tensor in node.inputs)
    if dtype in types.FLOATS:
        return b.cast(_compute_float_mod(b, x, y, truncates), dtype)
    rest = x - x / y * y
    if not truncates and dtype not in types.UNSIGNED:
        rest = b.Where(((rest < 0) & (y > 0)) | ((rest > 0) & (y < 0)), rest + y, rest)
    return b.cast(rest, dtype)


def _compute_float_mod(b: Builder, x: Tensor, y: Tensor, truncates: int) -> Tensor:
    size, period = b.Abs(x), b.Abs(y)
    if _is_power_of_two(y):
        rest = size - b.Floor(size / period) * period
    else:
        b.notice = "the remainder of floats is exact where the quotient is below 2^46"
        rest = _subtract_periods(b, _subtract_periods(b, size, period), period)
        rest = b.Where(rest < 0, rest + period, b.Where(rest < period, rest, rest - period))
        rest = b.Where(size < period, size, rest)
    if truncates:
        return b.Where(x < 0, -rest, rest)
    is_opposed = ((x < 0) & (y > 0)) | ((x > 0) & (y < 0))
    rest = b.Where(is_opposed & (rest > 0), period - rest, rest)
    return b.Where(y < 0, -rest, rest)


def _is_power_of_two(y: Tensor) -> bool:
    values = y.fact.elements
    return values is not None and all(abs(math.frexp(value)[0]) == 0.5 for value in values)  # type: ignore[arg-type]


def _subtract_periods(b: Builder, x: Tensor, period: Tensor) -> Tensor:
    """x less an integer number of periods, with no rounding error (Dekker's product).

    The naive way can be off by a whole period: it gives 0 for 1 mod 0.1, not 0.09999999.
    """
    count = b.Floor(x / period)
    (count_high, count_low), (high, low) = _split_mantissa(count), _split_mantissa(period)
    product = count * period
    error = count_high * high - product + count_high * low + count_low * high + count_low * low
    return x - product - error


def _split_mantissa(x: Tensor) -> tuple[Tensor, Tensor]:
    shifted = x * _SPLITTER
    high = shifted - (shifted - x)
    return high, x - high
