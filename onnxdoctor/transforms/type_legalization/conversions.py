"""Cast emulation: the value that a Cast would give, in the storage type."""

from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np

from onnxdoctor.errors import CannotFix, require
from onnxdoctor.ir import types
from onnxdoctor.ir.builder import Builder, Operand
from onnxdoctor.ir.graph import Tensor
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.type_legalization import unsigned
from onnxdoctor.transforms.type_legalization.ranges import INTEGRAL_TYPES

E8M0 = types.BY_NAME.get("FLOAT8E8M0")


def get_storage_type(dtype: int) -> int:
    if dtype in (types.INT64, types.UINT32, types.UINT64):
        return types.INT64
    if dtype in INTEGRAL_TYPES:
        return types.INT32
    if dtype in types.FLOATS | types.SMALL_FLOATS:
        return types.FLOAT
    raise CannotFix(f"no TensorRT type can represent {types.format_type(dtype)}")


def emulate_cast(b: Builder, x: Tensor, dtype: int, attrs: Mapping[str, Any]) -> Tensor:
    """`Cast(x, to=dtype, **attrs)`, in the storage type of `dtype`."""
    if dtype in types.FLOATS:
        return b.cast(x, types.FLOAT)
    if dtype == E8M0:
        return _round_to_power_of_two(b, b.cast(x, types.FLOAT), attrs)
    if dtype in types.SMALL_FLOATS:
        return round_to_small_float(b, b.cast(x, types.FLOAT), dtype, attrs.get("saturate", 1))
    if dtype == types.UINT64 and x.dtype in types.FLOATS:
        return unsigned.from_float(b, x)
    if dtype == types.UINT64:
        return b.cast(x, get_storage_type(dtype))
    if dtype in types.SMALL_INTEGERS and x.dtype in types.FLOATS:
        x = h.round_away(b, b.cast(x, types.FLOAT))  # ONNX leaves it open; onnxruntime rounds
    wide = types.INT64 if x.dtype == types.INT64 else get_storage_type(dtype)
    return b.cast(wrap_around(b, b.cast(x, wide), dtype), get_storage_type(dtype))


def wrap_around(b: Builder, x: Tensor, dtype: int) -> Tensor:
    """An integer with the bits dropped that `dtype` has no room for."""
    if dtype in (x.dtype, types.UINT64):
        return x
    low, high = types.get_limits(dtype)
    if not low:
        return _floor_mod(b, x, high + 1)
    return _floor_mod(b, x - low, high - low + 1) + low


def _floor_mod(b: Builder, x: Tensor, positive: Operand) -> Tensor:
    if b.model.opset >= 10:
        return b.Mod(x, positive)
    raised = x - x / positive * positive + positive  # integers can't be compared before opset 9
    return b.Sub(raised, raised / positive * positive)


def round_to_even(b: Builder, x: Tensor) -> Tensor:
    """Round, with ties to even, also at the opsets before that operator."""
    return b.Round(x) if b.model.opset >= 11 else h.round_by_floor(b, x)


def round_to_small_float(b: Builder, x: Tensor, dtype: int, saturate: int) -> Tensor:
    """A FLOAT tensor rounded to the values of an 8-, 6- or 4-bit float."""
    info = ml_dtypes.finfo(types.to_numpy(dtype))
    largest = float(info.max)
    overflow = np.float32(np.inf).astype(types.to_numpy(dtype)).astype(np.float32)
    saturates = saturate or np.isfinite(overflow)
    bound = largest if saturates else 2 * largest
    limited = b.Clip(x, -bound, bound)
    step = _estimate_binade(b, limited, info.minexp, info.maxexp) * 2.0**-info.nmant
    rounded = b.Round(limited / step) * step
    if not saturates:
        rounded = b.Where(b.Abs(rounded) > largest, rounded * overflow, rounded)
    return b.Where(b.IsNaN(x), x, rounded)


def _estimate_binade(b: Builder, x: Tensor, lowest: int, highest: int) -> Tensor:
    """The power of two at or below |x|. Within a rounding error of one, it may be the next."""
    exponent = b.Floor(b.Log(b.Abs(x)) * (1 / np.log(2)))
    index = b.Clip(b.Where(b.IsNaN(x), 0.0, exponent), lowest, highest) - lowest
    # A table, since Pow is not exact on a GPU.
    powers = np.exp2(np.arange(lowest, highest + 1)).astype(np.float32)
    return b.Gather(powers, b.cast(index, types.INT32))


def compute_binade(b: Builder, size: Tensor, lowest: int, highest: int) -> Tensor:
    """The power of two at or below a non-negative FLOAT, with its exponent kept within bounds."""
    guess = _estimate_binade(b, size, lowest, highest)
    power = b.Where(guess > size, guess / 2, b.Where(guess * 2 > size, guess, guess * 2))
    return b.Clip(power, 2.0**lowest, 2.0**highest)


def _round_to_power_of_two(b: Builder, x: Tensor, attrs: Mapping[str, Any]) -> Tensor:
    require(attrs.get("saturate", 1), "a Cast to FLOAT8E8M0 can be emulated only with saturate=1")
    below = compute_binade(b, b.Relu(x), -127, 127)
    mode = attrs.get("round_mode", "up")
    if mode != "down":
        goes_up = x > below if mode == "up" else x >= below * 1.5
        below = b.Where(goes_up & (below < 2.0**127), below * 2, below)
    return b.Where(b.IsNaN(x), x, below)
