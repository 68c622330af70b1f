"""A network's inputs: their dynamic dimensions, and values for them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from benchmarks.zoo.usage import BOUNDS, Profile, make_profile

VOCABULARY = 512


class Axis(NamedTuple):
    name: str
    sizes: tuple[int, int, int]  # min, opt, max


# An exporter takes a size of 0 or 1 in its example for a constant, so no optimum is that small.
BATCH = Axis("batch", (1, 2, 4))
HEIGHT, WIDTH = Axis("height", (96, 128, 160)), Axis("width", (96, 160, 192))
SEQUENCE = Axis("sequence", (1, 16, 48))
TEXT = Axis("sequence", (4, 32, 96))
PAST = Axis("past", (0, 24, 64))
TOTAL = Axis("total", (1, 40, 112))  # PAST + SEQUENCE
SAMPLES = Axis("samples", (4000, 8000, 16000))


@dataclass(frozen=True)
class Input:
    dims: Sequence[int | Axis]
    kind: Literal["float", "ids", "mask", "positions", "zeros", "true"] = "float"

    def make(self, bound: str, rng: np.random.Generator) -> Any:
        index = BOUNDS.index(bound)
        shape = [dim.sizes[index] if isinstance(dim, Axis) else dim for dim in self.dims]
        if self.kind == "float":
            return (np.round(rng.normal(size=shape) * 16) / 16).astype(np.float32)  # compresses
        if self.kind == "ids":
            return rng.integers(4, VOCABULARY, shape)
        if self.kind == "positions":
            return np.broadcast_to(PAST.sizes[index] + np.arange(shape[-1]), shape).copy()
        if self.kind == "mask":
            mask = np.ones(shape, np.int64)
            mask[1:, shape[1] - shape[1] // 4 :] = 0
            return mask
        return np.ones(shape, bool) if self.kind == "true" else np.zeros(shape, np.int64)

    def name_axes(self) -> dict[int, str]:
        return {index: dim.name for index, dim in enumerate(self.dims) if isinstance(dim, Axis)}


Inputs = Mapping[str, Input]


def make_image(side: int | None = None) -> Input:
    """With no side, of any size."""
    return Input((BATCH, 3, side or HEIGHT, side or WIDTH))


def make_feed(inputs: Inputs, bound: str = "opt") -> dict[str, Any]:
    rng = np.random.default_rng(0)
    return {name: each.make(bound, rng) for name, each in inputs.items()}


def to_profile(inputs: Inputs) -> Profile:
    dynamic = {name: each.dims for name, each in inputs.items() if each.name_axes()}
    return make_profile(
        **{
            name: tuple(dim.sizes if isinstance(dim, Axis) else dim for dim in dims)
            for name, dims in dynamic.items()
        }
    )
