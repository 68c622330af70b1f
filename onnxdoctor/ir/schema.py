"""ONNX's operator schemas, and a node's inputs and attributes by their names in the schema."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from onnx import defs, helper

from onnxdoctor.errors import CannotFix
from onnxdoctor.ir import types
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.op_traits import REDUCTIONS

T = TypeVar("T")

# Operator: (the opset from which they are inputs, the names of its second and later inputs).
MOVED_TO_INPUTS: dict[str, tuple[int, tuple[str, ...]]] = {
    **dict.fromkeys(REDUCTIONS, (18, ("axes",))),
    "Clip": (11, ("min", "max")),
    "Dropout": (12, ("ratio",)),
    "Pad": (11, ("pads", "value")),
    "ReduceSum": (13, ("axes",)),
    "Reshape": (5, ("shape",)),
    "Slice": (10, ("starts", "ends", "axes", "steps")),
    "Split": (13, ("split",)),
    "Squeeze": (13, ("axes",)),
    "TopK": (10, ("k",)),
    "Unsqueeze": (13, ("axes",)),
    "Upsample": (9, ("scales",)),
}


class NotConstant(CannotFix):
    """An argument is given, but its value is known only at run time."""


class FormalParameter(NamedTuple):
    name: str
    type_str: str  # parameters with the same one have the same type
    types: frozenset[str]  # as ONNX writes them: "tensor(float)"

    def takes(self, dtype: int) -> bool:
        return f"tensor({types.format_type(dtype).lower()})" in self.types


class Signature(NamedTuple):
    """An OpSchema as plain Python: each read of the original copies it out of C++."""

    since: int
    deprecated: bool
    inputs: tuple[FormalParameter, ...]
    outputs: tuple[FormalParameter, ...]
    max_inputs: int
    max_outputs: int
    defaults: Mapping[str, Any]  # of every attribute; None where it has none

    def input(self, index: int) -> FormalParameter:
        """A variadic last parameter stands for all later inputs."""
        return self.inputs[min(index, len(self.inputs) - 1)]

    def output(self, index: int) -> FormalParameter:
        return self.outputs[min(index, len(self.outputs) - 1)]

    def pair_inputs(self, given: Sequence[T]) -> Iterator[tuple[T, FormalParameter]]:
        """Each input with its parameter, as far as the operator takes inputs."""
        return ((each, self.input(i)) for i, each in enumerate(given[: self.max_inputs]))

    def pair_outputs(self, given: Sequence[T]) -> Iterator[tuple[T, FormalParameter]]:
        return ((each, self.output(i)) for i, each in enumerate(given[: self.max_outputs]))

    def find_input(self, name: str) -> int | None:
        return next((i for i, formal in enumerate(self.inputs) if formal.name == name), None)


def normalize_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


@functools.cache
def find_schema(op: str, opset: int, domain: str = "") -> defs.OpSchema | None:
    try:
        return defs.get_schema(op, max(min(opset, 2**31 - 1), 0), domain)
    except defs.SchemaError:
        return None


def get_schema(node: Node) -> defs.OpSchema | None:
    return find_schema(node.op, node.opset, node.domain)


@functools.cache
def find_signature(op: str, opset: int, domain: str = "") -> Signature | None:
    if (found := find_schema(op, opset, domain)) is None:
        return None
    inputs, outputs = (
        tuple(FormalParameter(each.name, each.type_str, frozenset(each.types)) for each in side)
        for side in (found.inputs, found.outputs)
    )
    defaults = {name: _read_default(each) for name, each in found.attributes.items()}
    limits = found.max_input, found.max_output
    return Signature(found.since_version, found.deprecated, inputs, outputs, *limits, defaults)


def get_signature(node: Node) -> Signature | None:
    return find_signature(node.op, node.opset, node.domain)


def takes_type(node: Node, index: int, dtype: int) -> bool:
    """Whether ONNX allows `dtype` for one input of a node."""
    found = get_signature(node)
    return found is not None and found.input(index).takes(dtype)


def get_named_input(node: Node, name: str | None) -> Tensor | None:
    """The input that ONNX calls `name` at this opset, or the first one for None."""
    if name is None:
        return node.input(0)
    found = get_signature(node)
    index = found.find_input(name) if found else None
    return None if index is None else node.input(index)


def get_argument(node: Node, name: str, default: Any = None) -> Any:
    """An attribute or a constant input as plain Python, in whichever form the opset has it.

    Where the node has neither: `default`, else the schema's default, else None. Raises NotConstant
    for an input whose value is unknown.
    """
    if name in node.attrs:
        return node.attrs[name]
    moved = MOVED_TO_INPUTS.get(node.op, (0, ()))[1]
    tensor = node.input(moved.index(name) + 1) if name in moved else get_named_input(node, name)
    if tensor is None:
        found = get_signature(node)
        return found.defaults.get(name) if default is None and found else default
    if (value := tensor.value) is None:
        raise NotConstant(f"the input '{name}' of {node.op} is computed at run time")
    return value.tolist()


def may_train(dropout: Node) -> bool:
    """Whether a Dropout's training_mode can be true."""
    mode = dropout.input(2)
    return mode is not None and mode.fact.elements != [False]


def _read_default(attribute: defs.OpSchema.Attribute) -> Any:
    if not attribute.default_value.name:
        return None
    value = helper.get_attribute_value(attribute.default_value)
    if isinstance(value, list):
        return [each.decode() if isinstance(each, bytes) else each for each in value]
    return value.decode() if isinstance(value, bytes) else value
