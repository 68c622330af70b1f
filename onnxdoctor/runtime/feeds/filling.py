"""The values to try for one input, from its type, its name and what the model does with it."""

import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike
from onnx import TensorProto

from onnxdoctor.ir.op_traits import COMPARISONS
from onnxdoctor.runtime.arrays import cast, is_float, limits
from onnxdoctor.runtime.feeds.draws import Draw
from onnxdoctor.runtime.feeds.inputs import Input
from onnxdoctor.runtime.feeds.roles import ROLES, lengths, mask
from onnxdoctor.runtime.feeds.shaping import SHAPING
from onnxdoctor.runtime.feeds.uses import Use, Wiring

_UNSIGNED = {TensorProto.UINT8, TensorProto.UINT16, TensorProto.UINT32, TensorProto.UINT64}
_WORDS = np.array(["monday", "Tuesday", "a b", "", "7", "cat"], dtype=object)
_LENGTH = re.compile(r"(?<![a-z])(seq|src|tgt)?len(gth)?s?(?![a-z])")
_POSITIVE = re.compile(r"scale|temperature|sigma|ratio|speed|(?<![a-z])(var|std)")


class Filler:
    """Fills one input. Choice 0 is the likeliest to be valid."""

    def __init__(self, spec: Input, wiring: Wiring) -> None:
        self.spec = spec
        self._wiring = wiring
        self._name = str(spec.name).lower()
        uses = list(wiring.uses(spec.name))
        self._roles = [use for use in uses if (use.node.op_type, use.slot) in ROLES]
        self._thresholds = list(self._compared_with(uses))
        casts = [use.attribute("to") for use in uses if use.node.op_type == "Cast"]
        self._unsigned = bool(_UNSIGNED.intersection(casts))
        self.decides_shape = any((use.node.op_type, use.slot) in SHAPING for use in self._roles)

    def settings(self, draw: Draw) -> int:
        """How many of the first choices are settings that each deserve a feed of their own."""
        return min(len(self._fitting(draw)), 4) if draw.count <= 8 else 1

    def choices(self, draw: Draw) -> list[ArrayLike]:
        if draw.dtype.kind == "O":
            return [draw.rng.choice(_WORDS, draw.shape), np.array("7", dtype=object)]
        plain: list[ArrayLike] = [1, 0, 2, np.arange(draw.count), draw.length]
        if is_float(draw.dtype):
            plain = [draw.rng.uniform(0.1, 1, draw.shape), 1]
        return [*self._fitting(draw), *([1, 0] if draw.dtype == bool else plain)]

    def fill(self, draw: Draw, choice: int) -> np.ndarray:
        choices = self.choices(draw)
        values = choices[choice % len(choices)]
        dims = self.spec.dims
        free_length = dims is None or (len(dims) == 1 and isinstance(dims[0], str))
        shape = (len(values),) if isinstance(values, list) and free_length else draw.shape
        array = np.resize(np.asarray(values), shape)
        if draw.dtype.kind not in "Obc" and not is_float(draw.dtype):
            low, high = limits(draw.dtype)
            array = np.clip(array.astype(np.int64), max(low, -(2**62)), min(high, 2**62))
        return cast(np.asarray(array), draw.dtype)

    def _fitting(self, draw: Draw) -> list[ArrayLike]:
        if draw.dtype.kind == "O":
            return []
        return self._by_name(draw) or self._by_role(draw) or [self._by_type(draw)]

    def _by_name(self, draw: Draw) -> list[ArrayLike]:
        whole = not is_float(draw.dtype)
        if whole and draw.dtype != bool and len(draw.shape) <= 2 and _LENGTH.search(self._name):
            own = [use for use in self._roles if use.whole and use.node.op_type != "Range"]
            if not own or any(use.node.op_type == "Div" for use in own):
                return [lengths(draw, draw.length)]
        if "mask" in self._name and (whole or len(draw.shape) == 2) and draw.count > 1:
            return [mask(draw)]
        return []

    def _by_role(self, draw: Draw) -> list[ArrayLike]:
        proposals = filter(None, (_proposal(draw, use) for use in self._roles))
        narrowest = min(proposals, key=lambda values: _reach(values[0]), default=[])
        if draw.count != 1:
            return narrowest
        if draw.dtype == bool:
            return narrowest or [1, 0]
        return [*self._around_thresholds(draw), *narrowest]

    def _around_thresholds(self, draw: Draw) -> list[ArrayLike]:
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

    def _compared_with(self, uses: list[Use]) -> Iterator[tuple[str, np.ndarray]]:
        for use in uses:
            if use.node.op_type in COMPARISONS and len(use.node.input) == 2:
                other = self._wiring.constant(use.node.input[1 - use.slot])
                if other is not None and other.size and other.dtype.kind in "iuf":
                    yield use.node.op_type, other

    def _by_type(self, draw: Draw) -> ArrayLike:
        rng, shape, turn = draw.rng, draw.shape, draw.seed % 3
        if draw.dtype == bool:
            return rng.random(shape) < 0.5
        low, high = limits(draw.dtype) if draw.dtype.kind != "c" else (-1, 1)
        signed = low < 0 and not self._unsigned
        if is_float(draw.dtype) or draw.dtype.kind == "c":
            if _POSITIVE.search(self._name) and len(shape) <= 1:
                return rng.uniform(0.5, 1.5, shape)
            spread = (0, 1) if turn == 1 else (-4, 4)
            values = rng.uniform(*spread, shape) if turn else rng.standard_normal(shape)
            return values if signed else np.abs(values) + (0 if low <= 0 else 0.5)
        if high <= 255:  # Pixels, or quantized values.
            return rng.integers(int(low), int(high) + 1, shape)
        if turn and draw.count > 1:
            return rng.integers(-9 if signed and turn == 2 else 0, 10, shape)
        return rng.integers(1, 6, shape)


def _proposal(draw: Draw, use: Use) -> list[ArrayLike]:
    place = use.node.op_type, use.slot
    if use.whole or place not in SHAPING:
        return ROLES[place](draw, use)
    # The input is only part of a shape, such as one of its sizes.
    return [2, 4, 1] if draw.count <= 8 and not is_float(draw.dtype) else []


def _reach(values: ArrayLike) -> float:
    """An input with several roles must keep to the narrowest, such as the smallest table."""
    array = np.asarray(values, dtype=np.float64)
    return float(np.abs(array).max(initial=0))
