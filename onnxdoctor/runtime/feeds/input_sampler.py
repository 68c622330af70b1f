"""Samples values for one model input, from its type, its name and the nodes that use it."""

import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike
from onnx import TensorProto

from onnxdoctor.ir.op_traits import COMPARISONS
from onnxdoctor.runtime.arrays import cast, get_value_range, is_float
from onnxdoctor.runtime.feeds.input_specs import InputSpec
from onnxdoctor.runtime.feeds.operator_samplers import SAMPLERS, SHAPE_SAMPLERS, SampleContext
from onnxdoctor.runtime.feeds.use_index import Use, UseIndex

_UNSIGNED = {TensorProto.UINT8, TensorProto.UINT16, TensorProto.UINT32, TensorProto.UINT64}
_MAX_DISTINCT = 1009
_WORDS = np.array(["monday", "Tuesday", "a b", "", "7", "cat"], dtype=object)
_LENGTH = re.compile(r"(?<![a-z])(seq|src|tgt)?len(gth)?s?(?![a-z])")
_POSITIVE = re.compile(r"scale|temperature|sigma|ratio|speed|(?<![a-z])(var|std)")


class InputSampler:
    """Choice 0 is the likeliest to be valid."""

    def __init__(self, spec: InputSpec, index: UseIndex) -> None:
        self.spec = spec
        self._name = str(spec.name).lower()
        uses = list(index.list_uses(spec.name))
        self._sampled_uses = [use for use in uses if use.operand in SAMPLERS]
        self._thresholds = list(_list_thresholds(uses, index))
        casts = [use.attribute("to") for use in uses if use.node.op_type == "Cast"]
        self._unsigned = bool(_UNSIGNED.intersection(casts))
        self.decides_shape = any(use.operand in SHAPE_SAMPLERS for use in self._sampled_uses)

    def count_settings(self, ctx: SampleContext) -> int:
        """How many of the first choices are settings that each deserve a feed of their own."""
        return min(len(self._list_likely(ctx)), 4) if ctx.count <= 8 else 1

    def list_choices(self, ctx: SampleContext) -> list[ArrayLike]:
        if ctx.dtype.kind == "O":
            return [ctx.rng.choice(_WORDS, ctx.shape), np.array("7", dtype=object)]
        plain: list[ArrayLike] = [1, 0, 2, np.arange(ctx.count), ctx.length]
        if is_float(ctx.dtype):
            plain = [ctx.rng.uniform(0.1, 1, ctx.shape), 1]
        # Data that is compared with a constant, such as a special token, may have to hit it.
        limits = [constant.item() for _, constant in self._thresholds if constant.size == 1]
        if near := [limit + step for limit in limits if abs(limit) < 2**31 for step in (0, 1, -1)]:
            plain.append(ctx.rng.choice(near, min(ctx.count, _MAX_DISTINCT)))
        return [*self._list_likely(ctx), *([1, 0] if ctx.dtype == bool else plain)]

    def sample(self, ctx: SampleContext, choice: int) -> np.ndarray:
        choices = self.list_choices(ctx)
        values = choices[choice % len(choices)]
        dims = self.spec.dims
        free_length = dims is None or (len(dims) == 1 and isinstance(dims[0], str))
        shape = (len(values),) if isinstance(values, list) and free_length else ctx.shape
        array = np.resize(np.asarray(values), shape)
        if ctx.dtype.kind not in "Obc" and not is_float(ctx.dtype):
            low, high = get_value_range(ctx.dtype)
            array = np.clip(array.astype(np.int64), max(low, -(2**62)), min(high, 2**62))
        return cast(np.asarray(array), ctx.dtype)

    def _list_likely(self, ctx: SampleContext) -> list[ArrayLike]:
        if ctx.dtype.kind == "O":
            return []
        return self._sample_by_name(ctx) or self._sample_by_use(ctx) or [self._sample_by_type(ctx)]

    def _sample_by_name(self, ctx: SampleContext) -> list[ArrayLike]:
        integral = not is_float(ctx.dtype)
        if integral and ctx.dtype != bool and len(ctx.shape) <= 2 and _LENGTH.search(self._name):
            own = [use for use in self._sampled_uses if use.whole and use.node.op_type != "Range"]
            if not own or any(use.node.op_type == "Div" for use in own):
                return [ctx.sample_lengths(ctx.length)]
        if "mask" in self._name and (integral or len(ctx.shape) == 2) and ctx.count > 1:
            return [ctx.sample_mask()]
        return []

    def _sample_by_use(self, ctx: SampleContext) -> list[ArrayLike]:
        proposals = filter(None, (_sample_for_use(ctx, use) for use in self._sampled_uses))
        narrowest = min(proposals, key=lambda values: _measure_magnitude(values[0]), default=[])
        if ctx.count != 1:
            return narrowest
        if ctx.dtype == bool:
            return narrowest or [1, 0]
        return [*self._sample_around_thresholds(ctx), *narrowest]

    def _sample_around_thresholds(self, ctx: SampleContext) -> list[ArrayLike]:
        """Values on each side of what the input is compared with, so that each branch is taken."""
        values: list[float] = []
        for kind, constant in self._thresholds:
            if constant.size > 1:  # A bound on a table, such as the frequencies to keep.
                upper = bool(re.search("max|high|end|stop", self._name))
                return [float(np.quantile(constant, 0.9 if upper else 0.1))]
            values.append(limit := float(constant.item()))
            if kind != "Equal":
                values += [limit + 1, limit - 1]
        if values and all(kind == "Equal" for kind, _ in self._thresholds):
            # Half of a sample rate is the likeliest other one.
            values.append(min(values) // 2 if min(values) > 1 else max(values) + 1)
        return list(dict.fromkeys(values))

    def _sample_by_type(self, ctx: SampleContext) -> ArrayLike:
        rng, shape, variant = ctx.rng, ctx.shape, ctx.seed % 3
        if ctx.dtype == bool:
            return rng.random(shape) < 0.5
        low, high = get_value_range(ctx.dtype) if ctx.dtype.kind != "c" else (-1, 1)
        signed = low < 0 and not self._unsigned
        if is_float(ctx.dtype) or ctx.dtype.kind == "c":
            if _POSITIVE.search(self._name) and len(shape) <= 1:
                return rng.uniform(0.5, 1.5, shape)
            spread = (0, 1) if variant == 1 else (-4, 4)
            values = rng.uniform(*spread, shape) if variant else rng.standard_normal(shape)
            return values if signed else np.abs(values) + (0 if low <= 0 else 0.5)
        if high <= 255:  # Pixels, or quantized values.
            return rng.integers(int(low), int(high) + 1, shape)
        if variant and ctx.count > 1:
            return rng.integers(-9 if signed and variant == 2 else 0, 10, shape)
        return rng.integers(1, 6, shape)


def _sample_for_use(ctx: SampleContext, use: Use) -> list[ArrayLike]:
    if use.whole or use.operand not in SHAPE_SAMPLERS:
        return SAMPLERS[use.operand](ctx, use)
    # The input is only part of a shape, such as one dimension.
    return [2, 4, 1] if ctx.count <= 8 and not is_float(ctx.dtype) else []


def _measure_magnitude(values: ArrayLike) -> float:
    """An input with several uses must suit the narrowest, such as the smallest table."""
    array = np.asarray(values, dtype=np.float64)
    return float(np.abs(array).max(initial=0))


def _list_thresholds(uses: list[Use], index: UseIndex) -> Iterator[tuple[str, np.ndarray]]:
    for use in uses:
        if use.node.op_type in COMPARISONS and len(use.node.input) == 2:
            other = index.constant(use.node.input[1 - use.slot])
            if other is not None and other.size and other.dtype.kind in "iuf":
                yield use.node.op_type, other
