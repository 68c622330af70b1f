"""Interval arithmetic: bounds on a tensor's values that are known before the engine runs."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from onnxdoctor.analysis.shape_tensors import SIZE_TYPES
from onnxdoctor.ir import dims, types
from onnxdoctor.ir.builder import Builder
from onnxdoctor.ir.facts import Origin
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.op_traits import DATA_MOVEMENT
from onnxdoctor.ir.shape_inference.values import keeps_value

# A tensor is a FLOAT scalar that is computed from the inputs' shapes.
Limit = float | Tensor

_MAX_DEPTH = 200
_SAME_INTERVAL = DATA_MOVEMENT | {"ReduceMax", "ReduceMean", "ReduceMin"}


class Interval(NamedTuple):
    low: Limit = -math.inf
    high: Limit = math.inf


class Intervals:
    def __init__(self, b: Builder) -> None:
        self._b = b
        self.declared: dict[Tensor, Interval] = {}  # these hold data
        self._found: dict[Tensor, Interval] = {}
        self._holds_data: dict[Tensor, bool] = {}

    def declare(self, tensor: Tensor, most: Tensor) -> None:
        """It holds data from 0 to `most`, which holds none."""
        self.declared[tensor] = Interval(0.0, self.find(most).high)

    def holds_data(self, tensor: Tensor) -> bool:
        """Unlike its origin, this is false for any tensor's shape, and for a shape input."""
        if tensor in self.declared:
            return True
        if tensor not in self._holds_data:
            self._holds_data[tensor] = self._comes_from_data(tensor)
        return self._holds_data[tensor]

    def _comes_from_data(self, tensor: Tensor) -> bool:
        node = tensor.producer
        if tensor.origin is not Origin.DATA or not tensor.name:
            return False
        if not keeps_value(tensor.dtype, tensor.shape):
            return True
        if node is None:
            return tensor.dtype not in SIZE_TYPES or tensor not in self._b.model.inputs
        if node.kind in ("Shape", "Size"):
            return False
        return bool(node.bodies) or not node.inputs or any(map(self.holds_data, node.inputs))

    def find(self, tensor: Tensor, depth: int = _MAX_DEPTH) -> Interval:
        if tensor in self.declared:
            return self.declared[tensor]
        if tensor not in self._found:
            self._found[tensor] = self._derive(tensor, depth - 1) if depth else Interval()
        return self._found[tensor]

    def is_non_negative(self, tensor: Tensor) -> bool:
        known = tensor.fact.elements or [None]
        if all(each is not None and dims.is_non_negative(each) for each in known):
            return True
        low = self.find(tensor).low
        return isinstance(low, float) and low >= 0

    def find_bound(self, size: Tensor) -> Tensor | None:
        """The most that an integer can be, as a dimension of at least 1."""
        b, high = self._b, self.find(size).high
        if isinstance(high, Tensor):
            return b.Reshape(b.cast(b.Max(b.Ceil(high), 1), types.INT64), [1])
        return b.constant([max(math.ceil(high), 1)]) if high < 2**31 else None

    def _derive(self, tensor: Tensor, depth: int) -> Interval:
        b, node = self._b, tensor.producer
        if tensor.fact.value is not None:
            value = tensor.fact.value.astype(float)
            return Interval(float(value.min(initial=math.inf)), float(value.max(initial=-math.inf)))
        if not self.holds_data(tensor):
            floats = b.cast(tensor, types.FLOAT)
            if not tensor.rank:
                return Interval(floats, floats)
            return Interval(b.ReduceMin(floats, keepdims=0), b.ReduceMax(floats, keepdims=0))
        if tensor.dtype == types.BOOL:
            return Interval(0.0, 1.0)
        if node is None or node.domain:
            return Interval()
        return self._apply(node, lambda index: self.find(node.inputs[index], depth))

    def _apply(self, node: Node, of: Callable[[int], Interval]) -> Interval:
        every = range(len(node.inputs))
        joined = node.inputs[0].producer if node.inputs else None
        match node.op:
            case "ReduceMax" | "ReduceMin" if (
                joined and joined.op == "Concat" and node.outputs[0].static_shape in ((), (1,))
            ):  # how PyTorch writes min(a, b)
                parts = (self.find(part) for part in joined.inputs)
                return self._choose(node.op.removeprefix("Reduce"), parts)
            case op if op in _SAME_INTERVAL:
                return of(0)
            case "Cast" if node.inputs[0].dtype in types.INTEGERS | {types.BOOL, node.attrs["to"]}:
                return of(0)
            case "Cast" if node.attrs["to"] in (types.FLOAT, types.DOUBLE):
                return of(0)
            case "Cast" | "Ceil" | "Floor" | "Round":  # 2, since a GPU rounds in its own way
                return self._add(of(0), Interval(-2.0, 2.0))
            case "Concat":
                return self._join(map(of, every))
            case "Where":
                return self._join([of(1), of(2)])
            case "Max" | "Min":
                return self._choose(node.op, map(of, every))
            case "Relu":
                return self._choose("Max", [of(0), Interval(0.0, 0.0)])
            case "Clip":
                found = self._choose("Max", [of(0), of(1)]) if node.input(1) else of(0)
                return self._choose("Min", [found, of(2)]) if node.input(2) else found
            case "Sigmoid" | "Softmax":
                return Interval(0.0, 1.0)
            case "Add":
                return self._add(of(0), of(1))
            case "Sub":
                return self._add(of(0), Interval(-of(1).high, -of(1).low))
            case "Mul":
                return self._multiply(of(0), of(1))
            case "Div" if isinstance(low := of(1).low, float) and low > 0:
                # Zero is included, since integers are truncated towards it.
                return self._multiply(of(0), Interval(0.0, 1 / low))
            case "ReduceSum" if (shape := node.inputs[0].static_shape) is not None:
                return self._multiply(of(0), Interval(0.0, float(math.prod(shape))))
        return Interval()

    def _add(self, one: Interval, other: Interval) -> Interval:
        def add(x: Limit, y: Limit) -> Limit:
            return next((each for each in (x, y) if _is_infinite(each)), None) or x + y

        return Interval(*map(add, one, other))

    def _multiply(self, one: Interval, other: Interval) -> Interval:
        if any(map(_is_infinite, (*one, *other))):
            return Interval()
        corners = (x * y for x in one for y in other)
        return self._join(Interval(corner, corner) for corner in corners)

    def _join(self, parts: Iterable[Interval]) -> Interval:
        lows, highs = zip(*parts, strict=True)
        return Interval(self._fold("Min", lows), self._fold("Max", highs))

    def _choose(self, op: str, parts: Iterable[Interval]) -> Interval:
        """Any operand bounds a minimum from above. A number is preferred, as TopK's K needs one."""
        lows, highs = zip(*parts, strict=True)
        side = highs if op == "Min" else lows
        numbers = [each for each in side if isinstance(each, float) and math.isfinite(each)]
        if op == "Min":
            return Interval(self._fold(op, lows), self._fold(op, numbers or highs))
        return Interval(self._fold(op, numbers or lows), self._fold(op, highs))

    def _fold(self, op: str, limits: Iterable[Limit]) -> Limit:
        limits = list(dict.fromkeys(limits))
        neutral, pick = (math.inf, min) if op == "Min" else (-math.inf, max)
        number = pick([neutral, *(each for each in limits if isinstance(each, float))])
        tensors = [each for each in limits if isinstance(each, Tensor)]
        if not tensors or number == -neutral:
            return number
        numbers = [] if number == neutral else [self._b.constant(np.float32(number))]
        return functools.reduce(functools.partial(self._b.op, op), [*tensors, *numbers])


def _is_infinite(limit: Limit) -> bool:
    return isinstance(limit, float) and not abs(limit) < 2**62
