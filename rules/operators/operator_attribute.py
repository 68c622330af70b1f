from typing import Any

from onnxdoctor.ir.op_traits import OUTPUT_TYPE_ATTRIBUTES
from onnxdoctor.ir.schema import get_signature
from onnxdoctor.ir.types import format_type
from onnxdoctor.rule_api import Node
from onnxdoctor.rules.operators._base import TableRule, list_values
from onnxdoctor.targets.constraints import AttributeConstraint
from onnxdoctor.text import join_words


class OperatorAttribute(TableRule[AttributeConstraint]):
    """An operator has an attribute, or a value of one, that TensorRT does not support.

    The parser rejects most of these. Some releases never read an attribute that is newer than they
    are, and silently compute something else.

    Fix safety: `fix` rewrites the node with supported operators. That is exact, with two exceptions
    that need `--unsafe`: removing a training-mode Dropout that can't be kept, and a very large
    scatter-add, where an infinite or NaN update spreads.
    """

    name = "operator-attribute"
    cure = "Export the operator with a supported value, or decompose it into other operators."
    messages = (
        r"UNSUPPORTED_NODE_ATTR",
        r"does not support dilations other than 1",
        r"Antialiasing is not supported",
        r"is not supported in TensorRT Attention",
        r"does not support (training_mode|the Dropout operator in training mode)",
        r"Only L1 and L2 normalization",
        r"Coupled input/forget is unsupported",
        r"does not support the sparse_value",
        r"Unknown activation type",
        r"ILRNLayer::set",
        r"Output must be float32-type",
        r"Unsupported data type in random",
        r"transformationMode [=!]= ",
        r"with reduction is not supported|Unsupported reduction type",
        r"Only linear mode is supported",
        r"Pads attribute should not be specified with SAME",
        r"dilations\[i\] == 1",
        r"!trainingMode\[0\]",
        r'reduction == "none"',
        r"keep_aspect_ratio_policy ==",
        r"only supports constant 0 padding",
        r"does not support cubic interpolation",
        r"only supports floor nearest_mode|nearest_mode == ",
        r"attribute mode can only be nearest",
        r"does not support the select_last_index attribute",
    )
    kind = AttributeConstraint

    def find_violation(self, node: Node, row: AttributeConstraint) -> str | None:
        outcome = "is not supported"
        if row.effect == "wrong":
            outcome = "gives wrong results" if row.certain else "may give wrong results"
        if row.present is False:
            found = get_signature(node)
            is_missing = found and row.name in found.defaults and row.name not in node.attrs
            return f"{node.op} without the attribute {row.name} {outcome}" if is_missing else None
        if row.present:
            is_given = row.name in node.attrs
            return f"{node.op} with the attribute {row.name} {outcome}" if is_given else None
        values = list_values(node, row.name)
        if all(_is_allowed(value, row) for value in values):
            return None
        shown = _format_value(row.name, values[0] if len(values) == 1 else values)
        message = f"{node.op} with {row.name}={shown} {outcome}"
        if row.allowed is not None:
            allowed = [_format_value(row.name, value) for value in row.allowed]
            return f"{message} (supported: {join_words(allowed, len(allowed), 'or')})"
        if row.least is not None and row.most is not None:
            return f"{message} (supported: {row.least:.2g} to {row.most:.2g})"
        return message


def _is_allowed(value: Any, row: AttributeConstraint) -> bool:
    is_number = isinstance(value, int | float)
    return (
        (row.allowed is None or value in row.allowed)
        and value not in row.refused
        and not (is_number and row.least is not None and value < row.least)
        and not (is_number and row.most is not None and value > row.most)
    )


def _format_value(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return str(int(value))
    if name in OUTPUT_TYPE_ATTRIBUTES and isinstance(value, int):
        return format_type(value)
    return f"{value:g}" if isinstance(value, float) else str(value)
