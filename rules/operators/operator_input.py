from onnxdoctor.ir.schema import get_named_input, get_signature
from onnxdoctor.rule_api import Node
from onnxdoctor.rules.operators._base import TableRule
from onnxdoctor.targets.constraints import InputConstraint


class OperatorInput(TableRule[InputConstraint]):
    """An operator has an optional input that TensorRT does not support, or omits one it needs.

    The parser rejects the node. A release that is older than the input may instead ignore it, and
    silently compute something else.

    Fix safety: `fix` rewrites the node in a form that needs no such input, which is exact.
    """

    name = "operator-input"
    cure = "Export the operator in a form without that input, or with it where it is missing."
    messages = (
        r"Setting past_(key|value) for the Attention node",
        r"doesn't support sequence_lens",
        r"requires 3 inputs for the .*(Quantize|Dequantize)Linear operator",
        r"Peephole connections not supported",
    )
    kind = InputConstraint

    def find_violation(self, node: Node, row: InputConstraint) -> str | None:
        if (get_named_input(node, row.input) is not None) != row.present:
            return None
        if row.present:
            outcome = (
                "is ignored, so the results are wrong"
                if row.effect == "wrong"
                else "is not supported"
            )
            return f"{node.op}'s input {row.input} {outcome}"
        if (found := get_signature(node)) and found.find_input(row.input) is not None:
            outcome = "gives wrong results" if row.effect == "wrong" else "is not supported"
            return f"{node.op} without its optional input {row.input} {outcome}"
        return None
