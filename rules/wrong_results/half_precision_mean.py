from collections.abc import Iterator

from onnxdoctor.ir import types
from onnxdoctor.rule_api import Context, Effect, Node, Problem, RewritingRule
from onnxdoctor.targets import releases_with


class HalfPrecisionMean(RewritingRule):
    """Mean of FLOAT16 or BFLOAT16 tensors gives zeros, or nonsense.

    The parser writes the factor 1/n as a FLOAT into a constant of the inputs' type, so half of its
    bits are read as the number (10.0 and 10.1 Mean; measured on TensorRT-RTX 1.4 and 1.7).
    ReduceMean is another operator, and is right.
    """

    name = "half-precision-mean"
    releases = releases_with("mean-wrong-16-bit-factor")
    effect = Effect.WRONG
    operators = ("Mean",)
    cure = "Export it as a sum and a division."

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        if node.inputs and (dtype := node.inputs[0].dtype) in (types.FLOAT16, types.BFLOAT16):
            yield Problem(node, f"Mean of {types.type_name(dtype)} is scaled by a garbled factor")
