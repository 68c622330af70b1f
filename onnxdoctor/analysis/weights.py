"""Looks through a constant of any size while holding only a chunk of it."""

from collections.abc import Iterator

import numpy as np

from onnxdoctor.ir.facts import Array
from onnxdoctor.ir.graph import Tensor


def read_chunks(tensor: Tensor) -> Iterator[Array]:
    """The elements of `tensor.value` in order, as vectors. Nothing where the value is unknown."""
    if tensor.fact.value is not None:
        yield tensor.fact.value.ravel()
    elif tensor.stored is not None and tensor.graph is not None:
        yield from tensor.graph.model.file.chunks(tensor.stored)


def read_extremes(tensor: Tensor) -> Array:
    """A few of an integer tensor's values, among which are the least and the greatest."""
    if tensor.fact.value is not None:
        return tensor.fact.value
    return np.array([(chunk.min(), chunk.max()) for chunk in read_chunks(tensor)])


def find_nonzero(tensor: Tensor) -> float | None:
    """The first value that is known not to be 0."""
    chunks = (chunk.astype(np.float32) for chunk in read_chunks(tensor))
    return next((float(chunk[chunk != 0][0]) for chunk in chunks if chunk.any()), None)
