"""The memory that a run needs, estimated from shapes before anything is allocated."""

import contextlib
import copy
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto

from onnxdoctor.analysis.activations import estimate_peak
from onnxdoctor.io import ModelFile
from onnxdoctor.ir import dims, types
from onnxdoctor.ir.graph import Model, Tensor
from onnxdoctor.ir.importer import import_model
from onnxdoctor.ir.shape_inference import infer_at_shapes
from onnxdoctor.runtime.arrays import BYTES_TO_COMPARE, Feed, get_shapes

_MAX_SHAPE_TENSOR_SIZE = 64


class Need(NamedTuple):
    """In bytes."""

    to_run: int
    to_compare: int  # More, to bring the outputs back and compare them.


class Footprint:
    """A tensor whose shape depends on data counts for nothing; `limit_allocations` is for those."""

    def __init__(self, file: ModelFile, model: ModelProto) -> None:
        variant = copy.copy(file)
        variant.proto = model
        self._needs: dict[object, Need] = {}
        self._model: Model | None = None
        with contextlib.suppress(Exception):  # Of a malformed model, onnxruntime is the judge.
            self._model = import_model(variant)

    def estimate(self, feed: Feed) -> Need:
        """Reads only the shapes of the feed, and the values of what may be shapes."""
        sizes = self._find_sizes(feed)
        if (key := tuple(sizes.items())) not in self._needs:
            self._needs[key] = Need(0, 0)
            with contextlib.suppress(Exception):
                self._needs[key] = self._estimate_at(sizes)
        to_run, to_compare = self._needs[key]
        to_send = 2 * sum(getattr(value, "nbytes", 0) for value in feed.values())
        return Need(to_run + to_send, to_compare)

    def _find_sizes(self, feed: Feed) -> dict[str, tuple[int, ...]]:
        """In the form of a profile."""
        sizes, shapes = {}, get_shapes(feed)
        for tensor in self._model.inputs if self._model else ():
            if (shape := shapes.get(tensor.name)) is None:
                continue
            is_small = len(shape) <= 1 and math.prod(shape) <= _MAX_SHAPE_TENSOR_SIZE
            if not dims.is_static(tensor.shape):
                sizes[tensor.name] = shape
            elif is_small and feed[tensor.name].dtype in (np.int32, np.int64):
                sizes[tensor.name] = tuple(map(int, feed[tensor.name].flat))
        return sizes

    def _estimate_at(self, sizes: Mapping[str, tuple[int, ...]]) -> Need:
        assert self._model
        facts, graph = infer_at_shapes(self._model, sizes), self._model.graph

        def count(tensor: Tensor) -> int:
            shape: Any = facts[tensor].shape
            return max(math.prod(shape), 0) if dims.is_static(shape) else 0

        def bytes_of(tensor: Tensor) -> int:
            dtype = facts[tensor].dtype
            return count(tensor) * (types.to_numpy(dtype).itemsize if dtype else 1)

        # Kernels need room of their own, and onnxruntime runs the nodes in another order.
        to_run = 3 * estimate_peak(graph, bytes_of) // 2
        largest = max(map(count, graph.outputs), default=0)
        return Need(to_run, 2 * sum(map(bytes_of, graph.outputs)) + BYTES_TO_COMPARE * largest)
