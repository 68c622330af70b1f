"""A quantized weight in tiles that take little memory, each with its scales and zero points."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from onnxdoctor.errors import require
from onnxdoctor.io import arrays
from onnxdoctor.ir.facts import Array
from onnxdoctor.ir.graph import Tensor
from onnxdoctor.transforms.constant_folding import evaluate
from onnxdoctor.transforms.quantization.schemes import Scheme

Sizes = tuple[int, ...]  # of the axes before the quantized one, of that, and of those after it
Tile = tuple[range, ...]  # along the same three. Its elements are adjacent in the file


def require_fitting_parameters(weight: Tensor, scheme: Scheme) -> None:
    """The scale and the zero point have one value in all, for each index, or for each block."""
    require(weight.static_shape, "the weight's shape is unknown")
    shape = list(weight.static_shape or ())
    axis = scheme.axis % len(shape)
    shape[axis] = -(-shape[axis] // (scheme.block or 1))
    needed = tuple(shape) if scheme.block else (shape[axis],)
    for tensor in filter(None, (scheme.scale, scheme.zero)):
        own = tensor.static_shape
        is_fitting = own is not None and (own == needed or math.prod(own) == 1)
        require(is_fitting, f"the shape of '{tensor.name}' does not fit the weight's")


def read_tiles(weight: Tensor, scheme: Scheme) -> Iterator[tuple[Array, ...]]:
    """Values, scales and zero points that broadcast together, in FLOAT."""
    sizes = _merge_axes(weight.static_shape or (), scheme.axis)
    readers = [_open(weight, sizes, 1)]
    readers += [_open_parameter(each, sizes, scheme) for each in (scheme.scale, scheme.zero)]
    return (tuple(read(tile) for read in readers) for tile in _list_tiles(sizes, scheme))


def _merge_axes(shape: Sizes, axis: int) -> Sizes:
    axis %= len(shape) or 1
    return tuple(map(math.prod, (shape[:axis], shape[axis : axis + 1], shape[axis + 1 :])))


def _list_tiles(sizes: Sizes, scheme: Scheme) -> Iterator[Tile]:
    """In an order in which those that have the same scales follow one another."""
    spans = []
    for axis, size in enumerate(sizes):
        step = max(arrays.CHUNK_ELEMENTS // (math.prod(sizes[axis + 1 :]) or 1), 1)
        spans.append([range(start, min(start + step, size)) for start in range(0, size, step)])
    if scheme.block:
        return ((a, b, c) for a, c, b in itertools.product(spans[0], spans[2], spans[1]))
    return ((a, b, c) for b, a, c in itertools.product(spans[1], spans[0], spans[2]))


def _open_parameter(tensor: Tensor | None, sizes: Sizes, scheme: Scheme) -> Callable[[Tile], Array]:
    if tensor is None:
        return lambda tile: np.zeros((), np.float32)
    if math.prod(tensor.static_shape or ()) == 1:
        value = evaluate(tensor).astype(np.float32).reshape(())
        return lambda tile: value
    blocks = -(-sizes[1] // (scheme.block or 1))
    own = (sizes[0], blocks, sizes[2]) if scheme.block else (1, blocks, 1)
    return _open(tensor, own, scheme.block or 1)


def _open(tensor: Tensor, sizes: Sizes, block: int) -> Callable[[Tile], Array]:
    """A reader of what `tensor` has for a tile. An axis of size 1 serves every tile."""
    computed = None if tensor.is_stored else evaluate(tensor).ravel()

    @functools.lru_cache(maxsize=1)  # one tile after another has the same scales
    def read_span(start: int, stop: int) -> Array:
        if computed is not None:
            return computed[start:stop].astype(np.float32)
        assert tensor.graph is not None and tensor.stored is not None
        return tensor.graph.model.file.read_elements(tensor.stored, start, stop).astype(np.float32)

    def read(tile: Tile) -> Array:
        before, along, after = (s if n > 1 else range(1) for s, n in zip(tile, sizes, strict=True))
        blocks = range(along[0] // block, along[-1] // block + 1)
        shape = len(before), len(blocks), len(after)
        start = (before[0] * sizes[1] + blocks[0]) * sizes[2] + after[0]
        values = read_span(start, start + math.prod(shape)).reshape(shape)
        if len(blocks) in (1, len(along)):
            return values
        return values.take(np.arange(along.start, along.stop) // block - blocks[0], 1)

    return read
