"""UINT64 arithmetic on INT64 tensors that hold the same bits."""

from onnxdoctor.ir import types
from onnxdoctor.ir.builder import Builder
from onnxdoctor.ir.graph import Tensor

LOWEST = -(2**63)


def clear_sign_bit(b: Builder, x: Tensor, top: int = 2**63) -> Tensor:
    """`x + top`, for a negative x. Not `x - -top`: on a GPU, that leaves the bit set."""
    return b.Sub(top - 1, b.Abs(x + 1))


def flip_sign_bit(b: Builder, x: Tensor) -> Tensor:
    """Flip the top bit, so that signed comparisons order the values. It is its own inverse."""
    return b.Where(x < 0, clear_sign_bit(b, x), x + LOWEST)


def halve(b: Builder, x: Tensor) -> Tensor:
    return b.Where(x < 0, clear_sign_bit(b, x) / 2 + 2**62, x / 2)


def divide(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """Half of x is in range for a signed division, which leaves the result at most one short."""
    estimate = halve(b, x) / y * 2 * b.cast(y > 0, types.INT64)
    is_short = ~(flip_sign_bit(b, x - estimate * y) < flip_sign_bit(b, y))
    return estimate + b.cast(is_short, types.INT64)


def to_float(b: Builder, x: Tensor, dtype: int) -> Tensor:
    wide = types.DOUBLE if dtype == types.DOUBLE else types.FLOAT
    return b.cast(b.Where(x < 0, b.cast(halve(b, x), wide) * 2, b.cast(x, wide)), dtype)


def from_float(b: Builder, x: Tensor) -> Tensor:
    x = x if x.dtype == types.DOUBLE else b.cast(x, types.FLOAT)
    return b.cast(b.Where(x < 2.0**63, x, x - 2.0**64), types.INT64)
