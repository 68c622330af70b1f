from collections.abc import Iterator

from onnx import defs

from onnxdoctor.rule_api import Context, Effect, Problem, RewritingRule, Severity
from onnxdoctor.targets import releases_with_operator

# onnxruntime's forerunners of ONNX operators, which mean the same.
_SAME_MEANING = frozenset(
    f"com.microsoft.{op}"
    for op in ("DequantizeLinear", "Gelu", "GridSample", "QuantizeLinear", "Range", "Trilu")
)
# These take other inputs than ONNX's operator of the name, so the parser stops at them.
_OTHER_INPUTS = frozenset({"com.microsoft.Attention", "com.microsoft.RotaryEmbedding"})


class ShadowedOperator(RewritingRule):
    """A custom operator has the name of one of ONNX's, and the parser takes it for that one.

    The parser looks at a node's operator name and not at its domain (7.2 parseGraph, 10.10
    parseNode), so no plugin is asked. From 10.15 on, the parser flag ENABLE_PLUGIN_OVERRIDE lets
    a plugin win.
    """

    name = "shadowed-operator"
    severity = Severity.WARNING
    effect = Effect.WRONG
    cure = "Unless ONNX's operator is what you want, give the operator and its plugin another name."

    def check(self, context: Context) -> Iterator[Problem]:
        for node in context.nodes():
            if not node.domain or node.kind in _SAME_MEANING or not defs.has(node.op):
                continue
            having = releases_with_operator(node.op)
            message = f"{node.kind} is read as ONNX's {node.op}, since the parser ignores domains"
            if node.kind in _OTHER_INPUTS:
                yield Problem(
                    node,
                    f"{message}, and that one takes other inputs",
                    releases=having,
                    severity=Severity.ERROR,
                    effect=Effect.REFUSED,
                    cure="Use the model as it was exported, before onnxruntime optimized it.",
                )
            else:
                yield Problem(node, message, releases=having)
