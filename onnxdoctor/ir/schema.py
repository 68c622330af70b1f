"""ONNX's definitions of operators, and the arguments that moved from attributes to inputs."""

import functools
from typing import Any

from onnx import defs

from onnxdoctor.errors import CannotFix
from onnxdoctor.ir.graph import Node

REDUCTIONS = frozenset(
    f"Reduce{name}"
    for name in "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare".split()  # noqa: SIM905
)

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


@functools.cache
def schema(op: str, opset: int, domain: str = "") -> defs.OpSchema | None:
    try:
        return defs.get_schema(op, max(min(opset, 2**31 - 1), 0), domain)
    except defs.SchemaError:
        return None


def schema_of(node: Node) -> defs.OpSchema | None:
    return schema(node.op, node.opset, node.domain)


def argument(node: Node, name: str, default: Any = None) -> Any:
    """An attribute or a constant input as plain Python, in whichever form the opset has it.

    Raises NotConstant for an input whose value is unknown.
    """
    if name in node.attrs:
        return node.attrs[name]
    moved = MOVED_TO_INPUTS.get(node.op, (0, ()))[1]
    definition = schema_of(node)
    formal = [parameter.name for parameter in definition.inputs] if definition else []
    names = ["", *moved] if name in moved else formal
    tensor = node.input(names.index(name)) if name in names else None
    if tensor is None:
        return default
    if (value := tensor.value) is None:
        raise NotConstant(f"its input '{name}' is computed at run time")
    return value.tolist()
