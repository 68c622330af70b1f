"""What is known of an input as it is filled, and the simplest ways to fill one."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from onnxdoctor.runtime.feeds.uses import Dims, Use, Wiring


@dataclass(frozen=True)
class Draw:
    """One input of one feed, about to be filled."""

    shape: tuple[int, ...]
    dtype: np.dtype
    rng: np.random.Generator
    seed: int
    axes: Mapping[str, int]
    length: int  # The longest dynamic axis of the feed, which a "length" input most likely means.
    wiring: Wiring

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    def given(self, use: Use, slot: int = 0) -> Dims:
        """The sizes of one of the node's inputs; empty where its rank is unknown."""
        return self.wiring.dims(use.node.input[slot], self.axes) or []

    def result(self, use: Use, slot: int = 0) -> Dims:
        return self.wiring.dims(use.node.output[slot], self.axes) or []

    def below(self, limit: int | None) -> np.ndarray:
        return self.rng.integers(0, limit or 1, self.shape)


# Each gives the values to try, the likeliest first. A list sets the length of a dynamic vector.
Role = Callable[[Draw, Use], list[ArrayLike]]


def size_of(dims: Dims, axis: int) -> int | None:
    return dims[axis] if -len(dims) <= axis < len(dims) else None


def known(dims: Dims, otherwise: int = 2) -> list[int]:
    return [otherwise if size is None else size for size in dims]


def between(low: float, high: float) -> Role:
    def role(draw: Draw, use: Use) -> list[ArrayLike]:
        if "int" in draw.dtype.name:
            least = math.ceil(low)
            return [draw.rng.integers(least, max(least, int(high)) + 1, draw.shape)]
        return [draw.rng.uniform(low, high, draw.shape)]

    return role


def one_of(*values: float) -> Role:
    return lambda draw, use: list(values)
