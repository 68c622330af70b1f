from collections.abc import Iterator

from onnxdoctor.ir.dims import Size
from onnxdoctor.rule_api import Context, Node, Problem, RewritingRule, Severity
from onnxdoctor.targets import RTX


class RotaryCache(RewritingRule):
    """A RotaryEmbedding's cosines and sines have another batch or length than its input.

    Without position ids, the parser compares these sizes before it knows the profile, so a dynamic
    size and a static one count as different. PyTorch exports Llama with one cache for a dynamic
    batch. Measured on TensorRT-RTX.
    """

    name = "rotary-cache"
    releases = RTX
    operators = ("RotaryEmbedding",)
    cure = "Expand the cosines and sines to the input's batch, or export below opset 23."
    messages = (r"Cache has (batch size|sequence length) .* but must have the same",)

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        x, cache = node.input(0), node.input(1)
        if node.input(3) or not (x and x.shape and cache and cache.shape):
            return
        if x.rank not in (3, 4) or cache.rank != 3:
            return
        # A size that we merely failed to infer may be static for TensorRT.
        open_sizes = {size for tensor in context.model.inputs for size in tensor.shape or ()}
        for what, ours, theirs in (
            ("batch", x.shape[0], cache.shape[0]),
            ("length", x.shape[-2], cache.shape[1]),
        ):
            dynamic = [size for size in (ours, theirs) if isinstance(size, Size)]
            if ours != theirs and len(dynamic) < 2:
                yield Problem(
                    node,
                    f"'{cache.name}' has the {what} {theirs}, but '{x.name}' has {ours}",
                    severity=None if open_sizes.issuperset(dynamic) else Severity.WARNING,
                )
                return
