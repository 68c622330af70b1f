"""An operator's schema as plain Python, for passes that ask about every node.

Each read of an `OpSchema` field copies it out of C++, which would cost more than the pass itself.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from onnx import defs

from onnxdoctor.ir import attributes, types
from onnxdoctor.ir.graph import Tensor
from onnxdoctor.ir.schema import schema


class Formal(NamedTuple):
    variable: str  # parameters with the same one have the same type
    types: frozenset[str]  # as ONNX writes them: "tensor(float)"
    variadic: bool

    def takes(self, dtype: int) -> bool:
        return f"tensor({types.type_name(dtype).lower()})" in self.types


@dataclass(frozen=True)
class Signature:
    since: int
    inputs: tuple[Formal, ...]
    outputs: tuple[Formal, ...]
    most_inputs: int
    most_outputs: int
    defaults: Mapping[str, Any]  # of every attribute; None where it has none


@functools.cache
def signature(op: str, opset: int) -> Signature | None:
    """Of one of ONNX's own operators. None where the opset lacks it or has withdrawn it."""
    definition = schema(op, opset)
    if definition is None or definition.deprecated:
        return None
    defaults = {
        name: attributes.decode(declared.default_value) if declared.default_value.name else None
        for name, declared in definition.attributes.items()
    }
    return Signature(
        definition.since_version,
        tuple(map(_formal, definition.inputs)),
        tuple(map(_formal, definition.outputs)),
        definition.max_input,
        definition.max_output,
        defaults,
    )


def paired(tensors: Sequence[Tensor], formals: Sequence[Formal]) -> Iterator[tuple[Tensor, Formal]]:
    """Each tensor with its parameter, as far as there are parameters."""
    if formals and formals[-1].variadic:
        formals = [*formals, *[formals[-1]] * len(tensors)]
    return zip(tensors, formals, strict=False)


def _formal(parameter: defs.OpSchema.FormalParameter) -> Formal:
    variadic = parameter.option == defs.OpSchema.FormalParameterOption.Variadic
    return Formal(parameter.type_str, frozenset(parameter.types), variadic)
