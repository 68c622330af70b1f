from collections.abc import Iterator

from onnxdoctor.rule_api import Context, Effect, Node, Problem, RewritingRule, Severity
from onnxdoctor.targets import MAINLINE, RTX, releases_with_operator


class IgnoredKeyLengths(RewritingRule):
    """Attention ignores `nonpad_kv_seqlen`, and so attends to the wrong keys.

    The input says how much of a padded KV cache is filled, and where the causal diagonal lies. The
    parser of TensorRT-RTX 1.4 and 1.7 connects it to nothing. The importer of other releases was
    not read, so there this is a warning.

    Fix safety: `fix` writes Attention with MatMul and Softmax, which is exact.
    """

    name = "ignored-key-lengths"
    releases = releases_with_operator("Attention")
    effect = Effect.WRONG
    operators = ("Attention",)
    cure = "Export the lengths as an attention mask."

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        if lengths := node.input(6):
            message = f"Attention ignores nonpad_kv_seqlen '{lengths.name}', and attends to padding"
            yield Problem(node, message, releases=RTX)
            yield Problem(node, message, releases=MAINLINE, severity=Severity.WARNING)
