"""A network in the making. Each tensor's shape is known at the profile's three bounds."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, TypeVar

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.graphs.draft import NotApplicable

T = TypeVar("T")
Size = int | tuple[int, ...]  # static, or at min, opt and max
# [B, T, C]; [B, C]; [B, H, W, C]; [B, C, H, W]; [B, C, L]
Layout = Literal["tokens", "vectors", "pixels", "image", "signal"]

# They keep the reference quick.
_MAX_ELEMENTS = 1_300_000
_MAX_MULTIPLICATIONS = 8e8


def at(size: Size, bound: int) -> int:
    return size if isinstance(size, int) else size[bound]


def compute(function: Callable[..., int], *sizes: Size) -> Size:
    results = tuple(function(*(at(size, bound) for size in sizes)) for bound in range(3))
    return results[0] if len(set(results)) == 1 else results


def product(*sizes: Size) -> Size:
    return compute(lambda *numbers: math.prod(numbers), *sizes)


def need(condition: object) -> None:
    if not condition:
        raise NotApplicable


def static(size: Size) -> int:
    if not isinstance(size, int):
        raise NotApplicable
    return size


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple[Size, ...]
    layout: Layout = "tokens"

    @property
    def is_channels_first(self) -> bool:
        return self.layout in ("image", "signal")

    @property
    def channels(self) -> int:
        return static(self.shape[1 if self.is_channels_first else -1])

    def viewed(self, layout: Layout) -> "Value":
        return replace(self, layout=layout)


class Net:
    """`net.Relu(x)` adds a node. A float operand has the network's type, and a list is INT64."""

    def __init__(self, rng: random.Random, dtype: type, opset: int) -> None:
        self.rng, self.dtype, self.opset = rng, np.dtype(dtype), opset
        self.code = helper.np_dtype_to_tensor_dtype(self.dtype)
        self.numbers = np.random.default_rng(rng.getrandbits(32))
        self.reads_shapes = self.chance(0.3)  # as exporters do, where a 0 or a -1 would serve
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[tuple[str, np.ndarray]] = []
        self.inputs: list[tuple[Value, np.dtype]] = []
        self.outputs: list[Value] = []  # besides the last
        self.results: list[Value] = []  # of each motif so far, for skip connections
        self.motifs: list[str] = []
        self.grids: dict[Size, tuple[Size, Size]] = {}  # what a number of tokens was flattened from
        self._count = 0

    def chance(self, probability: float = 0.5) -> bool:
        return self.rng.random() < probability

    def pick(self, *choices: T) -> T:
        return self.rng.choice(choices)

    def save(self) -> Callable[[], None]:
        """A function that takes back all that is added from now on."""
        lists: list[list[Any]] = [self.nodes, self.weights, self.inputs, self.outputs]
        lengths = [(each, len(each)) for each in (*lists, self.results, self.motifs)]

        def restore() -> None:
            for each, length in lengths:
                del each[length:]

        return restore

    def _name(self, stem: str) -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def input(self, *shape: Size, layout: Layout = "tokens", dtype: Any = None) -> Value:
        need(at(product(*shape), 2) <= _MAX_ELEMENTS)
        value = Value(self._name("x"), shape, layout)
        self.inputs.append((value, np.dtype(dtype or self.dtype)))
        return value

    def constant(self, array: Any, dtype: Any = None) -> Value:
        array = np.asarray(array, dtype or self.dtype)
        self.weights.append((name := self._name("c"), array))
        return Value(name, array.shape)

    def weight(self, *shape: int, spread: float = 0.2, mean: float = 0.0) -> Value:
        need(math.prod(shape) <= _MAX_ELEMENTS)
        # Uniform numbers are the quickest to draw, and keep a gain away from zero.
        uniform = self.numbers.random(shape, np.float32) - 0.5
        return self.constant(uniform * (spread * 12**0.5) + mean)

    def per_channel(self, x: Value, mean: float = 0.0) -> Value:
        ones = [1] * (len(x.shape) - 2 if x.is_channels_first else 0)
        return self.weight(x.channels, *ones, mean=mean)

    def _operand(self, given: Any) -> Value:
        if isinstance(given, Value):
            return given
        if given is None:
            return Value("", ())
        return self.constant(given, None if isinstance(given, float) else np.int64)

    def node(
        self, op: str, *given: Any, shape: Sequence[Size] | None = None, **attrs: Any
    ) -> Value:
        """Without `shape`, the operands broadcast."""
        operands = [self._operand(each) for each in given]
        if shape is None:
            rank = max(len(each.shape) for each in operands)
            padded = [(1,) * (rank - len(each.shape)) + each.shape for each in operands]
            shape = [next((n for n in axis if n != 1), 1) for axis in zip(*padded, strict=True)]
        need(all(at(size, 0) > 0 for size in shape) and at(product(*shape), 2) <= _MAX_ELEMENTS)
        name = self._name(op.lower())
        self.nodes.append(helper.make_node(op, [v.name for v in operands], [name], name, **attrs))
        return Value(name, tuple(shape), operands[0].layout)

    def __getattr__(self, op: str) -> Callable[..., Value]:
        if not op[0].isupper():
            raise AttributeError(op)
        return partial(self.node, op)

    def limit_work(self, y: Value, depth: Size) -> Value:
        need(at(product(*y.shape, depth), 2) <= _MAX_MULTIPLICATIONS)
        return y

    def matmul(self, a: Value, b: Value) -> Value:
        return self.limit_work(self.MatMul(a, b, shape=(*a.shape[:-1], b.shape[-1])), a.shape[-1])

    def transpose(self, x: Value, *perm: int) -> Value:
        return self.Transpose(x, perm=perm, shape=[x.shape[axis] for axis in perm])

    def sizes(self, shape: Sequence[Size]) -> Value:
        """As a tensor. Each dynamic size is read from a tensor that has it."""
        if all(isinstance(size, int) for size in shape):
            return self._operand(list(shape))
        known = [*(value for value, _ in self.inputs), *self.results]
        parts: list[Any] = []
        for size in shape:
            if isinstance(size, int):
                parts.append([size])
                continue
            sources = [(v, v.shape.index(size)) for v in known if size in v.shape]
            need(sources)
            source, axis = sources[0]
            parts.append(self.Shape(source, start=axis, end=axis + 1, shape=[1]))
        return self.Concat(*parts, axis=0, shape=[len(shape)])

    def reshape(self, x: Value, *shape: Size) -> Value:
        target = list(shape)
        dynamic = [axis for axis, size in enumerate(shape) if not isinstance(size, int)]
        kept = [axis for axis in dynamic if x.shape[axis : axis + 1] == shape[axis : axis + 1]]
        moved = [axis for axis in dynamic if axis not in kept]
        if not self.reads_shapes:
            for axis in kept:
                target[axis] = -1 if len(dynamic) == 1 and self.chance() else 0
        if len(moved) == 1:
            target[moved[0]] = -1
        return self.Reshape(x, self.sizes(target), shape=shape)

    def reduce(self, op: str, x: Value, axes: Sequence[int], keep: bool = True) -> Value:
        gone = [axis % len(x.shape) for axis in axes]
        shape = [1 if i in gone else n for i, n in enumerate(x.shape) if keep or i not in gone]
        if self.opset >= 18 or op == "ReduceSum":
            return self.node(op, x, list(axes), keepdims=int(keep), shape=shape)
        return self.node(op, x, axes=axes, keepdims=int(keep), shape=shape)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        shape = list(parts[0].shape)
        shape[axis] = compute(lambda *sizes: sum(sizes), *(part.shape[axis] for part in parts))
        return self.Concat(*parts, axis=axis, shape=shape)

    def slice(self, x: Value, axis: int, start: int, end: int = 2**62, step: int = 1) -> Value:
        shape = list(x.shape)
        shape[axis] = compute(lambda size: len(range(size)[start:end:step]), shape[axis])
        return self.Slice(x, [start], [end], [axis], [step], shape=shape)

    def index(self, x: Value, axis: int, index: int) -> Value:
        return self.Gather(x, index, axis=axis, shape=x.shape[:axis] + x.shape[axis + 1 :])

    def split(self, x: Value, axis: int, count: int) -> list[Value]:
        """With Split or with Slices."""
        size, rest = divmod(static(x.shape[axis]), count)
        need(not rest)
        if self.chance(0.3):
            return [self.slice(x, axis, size * i, size * (i + 1)) for i in range(count)]
        shape = list(x.shape)
        shape[axis] = size
        first = self.Split(x, [size] * count, axis=axis, shape=shape)
        others = [replace(first, name=f"{first.name}_{i}") for i in range(1, count)]
        self.nodes[-1].output.extend(each.name for each in others)
        return [first, *others]

    def to_model(self, last: Value) -> onnx.ModelProto:
        symbols: dict[Size, str] = {}
        inputs = [
            helper.make_tensor_value_info(
                value.name,
                helper.np_dtype_to_tensor_dtype(dtype),
                [
                    size if isinstance(size, int) else symbols.setdefault(size, f"d{len(symbols)}")
                    for size in value.shape
                ],
            )
            for value, dtype in self.inputs
        ]
        outputs = [
            self.declare(value) for value in {v.name: v for v in (last, *self.outputs)}.values()
        ]
        weights = [numpy_helper.from_array(array, name) for name, array in self.weights]
        graph = helper.make_graph(self.nodes, "fusion", inputs, outputs, weights)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def declare(self, value: Value) -> onnx.ValueInfoProto:
        shape = [size if isinstance(size, int) else None for size in value.shape]
        return helper.make_tensor_value_info(value.name, self.code, shape)
