"""A graph or subgraph in the making, and the idioms that every block needs."""

import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from benchmarks.graphs.draft import NotApplicable

BOOL, FLOAT, INT32, INT64 = (
    TensorProto.BOOL,
    TensorProto.FLOAT,
    TensorProto.INT32,
    TensorProto.INT64,
)
END = 2**63 - 1
Dims = tuple[int | str, ...]


class Value(str):
    """The name of a FLOAT tensor between blocks. Its last axis is static."""

    dims: Dims

    def __new__(cls, name: str, dims: Sequence[int | str]) -> "Value":
        value = super().__new__(cls, name)
        value.dims = tuple(dims)
        return value

    def without(self, axis: int) -> Dims:
        return self.dims[:axis] + self.dims[axis + 1 :]


Block = Callable[["Scope", Value], str]  # gives a tensor of the shape that it gets
LAYERS: list[Block] = []
CONTROL_FLOW: list[Block] = []


def layer(block: Block) -> Block:
    LAYERS.append(block)
    return block


def control_flow(weight: int) -> Callable[[Block], Block]:
    def register(block: Block) -> Block:
        CONTROL_FLOW.extend([block] * weight)
        return block

    return register


@dataclass
class Scope:
    """`s.Name(...)` adds the ONNX operator Name. Lists are INT64, and Python's floats FLOAT."""

    rng: random.Random
    opset: int
    has_constant_nodes: bool  # as PyTorch writes them; tf2onnx writes initializers
    declares_shapes: bool  # of a subgraph's inputs and outputs
    is_plain: bool  # then it avoids what TensorRT is known to reject, so that many networks build
    model_inputs: list[ValueInfoProto] = field(default_factory=list)
    numbers: Iterator[int] = field(default_factory=itertools.count)
    depth: int = 0
    visible: list[Value] = field(default_factory=list)
    nodes: list[NodeProto] = field(default_factory=list)
    initializers: list[TensorProto] = field(default_factory=list)

    def __getattr__(self, operator: str) -> Callable[..., str]:
        if not operator[0].isupper():
            raise AttributeError(operator)
        return lambda *inputs, **attributes: self.add(operator, inputs, 1, **attributes)[0]

    def add(self, operator: str, inputs: Sequence[Any], count: int, **attributes: Any) -> list[str]:
        """`axes` becomes an input in the opsets that have it as one."""
        self.require(onnx.defs.has(operator, self.opset))
        known = onnx.defs.get_schema(operator, self.opset).attributes
        if "axes" in attributes and "axes" not in known:
            inputs = [*inputs, attributes.pop("axes")]
        self.require(attributes.keys() <= known.keys())
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        name = self.name(operator)
        outputs = [f"{name}_{index}" for index in range(count)]
        self.nodes.append(helper.make_node(operator, names, outputs, name, **attributes))
        return outputs

    def name(self, stem: str) -> str:
        return f"{stem}{next(self.numbers)}"

    def constant(self, value: Any) -> str:
        array = np.asarray(value)
        is_python = not isinstance(value, np.ndarray | np.generic)
        array = array.astype("f") if is_python and array.dtype.kind == "f" else array
        if self.has_constant_nodes:
            return self.Constant(value=numpy_helper.from_array(array))
        self.initializers.append(numpy_helper.from_array(array, self.name("weight")))
        return self.initializers[-1].name

    def weights(self, *shape: Any) -> str:
        numbers = np.random.default_rng(self.rng.getrandbits(32))
        return self.constant(numbers.normal(0, 0.4, shape).astype("f"))

    def model_input(self, dtype: int, dims: Dims = ()) -> str:
        self.model_inputs.append(helper.make_tensor_value_info(self.name("input"), dtype, dims))
        return self.model_inputs[-1].name

    def chance(self, probability: float = 0.5) -> bool:
        return self.rng.random() < probability

    def pick(self, *choices: Any) -> Any:
        return self.rng.choice(choices)

    def require(self, condition: object) -> None:
        if not condition:
            raise NotApplicable

    def pick_rejected(self, plain: Sequence[Any], rejected: Sequence[Any]) -> Any:
        return self.pick(*plain) if self.is_plain else self.pick(*plain, *rejected)

    def leading_axis(self, x: Value) -> int:
        """Any but the last."""
        self.require(len(x.dims) > 1)
        return self.rng.randrange(len(x.dims) - 1)

    def size(self, x: str, axis: int) -> str:
        """One dimension, as an INT64 scalar."""
        if self.opset >= 15 and self.chance(0.3):
            return self.Squeeze(self.Shape(x, start=axis, end=axis + 1), axes=[0])
        return self.Gather(self.Shape(x), axis, axis=0)

    def shape(self, *sizes: int | str) -> str:
        parts = [self.Unsqueeze(n, axes=[0]) if isinstance(n, str) else [n] for n in sizes]
        return self.Concat(*parts, axis=0)

    def zeros_like(self, x: Value) -> Value:
        if all(isinstance(size, int) for size in x.dims) and self.chance():
            return Value(self.constant(np.zeros(x.dims, "f")), x.dims)
        name = self.ConstantOfShape(self.Shape(x)) if self.chance() else self.Mul(x, 0.0)
        return Value(name, x.dims)

    def blocks(self, x: Value, most: int = 2) -> Value:
        """From one to `most` blocks in a row. Control flow nests, ever more rarely."""
        for _ in range(self.rng.randint(1, most)):
            nests = self.chance((0.45, 0.2, 0.05, 0)[self.depth])
            x = self.block(x, CONTROL_FLOW if nests else LAYERS)
        return x

    def block(self, x: Value, choices: Sequence[Block]) -> Value:
        while True:
            lists = self.nodes, self.initializers, self.model_inputs, self.visible
            lengths = [len(each) for each in lists]
            try:
                result = Value(self.rng.choice(choices)(self, x), x.dims)
            except NotApplicable:
                for each, length in zip(lists, lengths, strict=True):
                    del each[length:]
            else:
                self.visible.append(x)
                return result

    def subgraph(
        self,
        inputs: Sequence[tuple[int, Dims | None]],
        emit: Callable[..., Sequence[tuple[str, int]]],
    ) -> GraphProto:
        """`emit(scope, *inputs)` gives each output with its type. No dims make a sequence."""
        inner = replace(
            self, depth=self.depth + 1, visible=list(self.visible), nodes=[], initializers=[]
        )
        declared = [self._declare(self.name("in"), dtype, dims) for dtype, dims in inputs]
        pairs = zip(declared, inputs, strict=True)
        results = emit(inner, *(Value(each.name, dims or ()) for each, (_, dims) in pairs))
        outputs: list[ValueInfoProto] = []
        for name, dtype in results:
            own = {output for node in inner.nodes for output in node.output}
            if not self.has_constant_nodes and dtype:  # tf2onnx returns a state unchanged
                own.update(each.name for each in declared[2:])
            dims = name.dims if isinstance(name, Value) and name in own else None
            if name not in own or name in [each.name for each in outputs]:
                name = inner.Identity(name)
            if dims or not dtype:
                outputs.append(self._declare(name, dtype or FLOAT, dims))
            else:
                outputs.append(helper.make_tensor_value_info(name, dtype, None))
        name = self.name("body")
        return helper.make_graph(inner.nodes, name, declared, outputs, inner.initializers)

    def _declare(self, name: str, dtype: int, dims: Dims | None) -> ValueInfoProto:
        if dims is None:
            return helper.make_tensor_sequence_value_info(name, dtype, None)
        known = [d if isinstance(d, int) and self.declares_shapes else None for d in dims]
        return helper.make_tensor_value_info(name, dtype, known)
