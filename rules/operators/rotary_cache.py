from collections.abc import Iterator

from onnxdoctor.ir.dims import Size
from onnxdoctor.rule_api import Context, Node, Problem, RewritingRule, Severity
from onnxdoctor.targets import RTX, evidence_for, releases_with


class RotaryCache(RewritingRule):
    """A RotaryEmbedding's cos and sin caches differ from its input in batch size or length.

    Without position ids, the parser compares these dimensions before it knows the profile, so a
    dynamic dimension and a static one count as different. PyTorch exports Llama with one cache for
    a dynamic batch, which onnxruntime too rejects at any batch size but 1.

    Fix safety: `fix` writes RotaryEmbedding with slices and products, which is exact. They
    broadcast a cache of size 1, as PyTorch does. For the sizes at which the original does not run,
    give `verify` outputs that were saved in PyTorch.
    """

    name = "rotary-cache"
    releases = releases_with("rotary-needs-cache-of-its-shape")
    evidence = evidence_for("rotary-needs-cache-of-its-shape")
    operators = ("RotaryEmbedding",)
    cure = "Expand the cos and sin caches to the input's batch size, or export below opset 23."
    messages = (r"Cache has (batch size|sequence length) .* but must have the same",)

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        x, cache = node.input(0), node.input(1)
        if node.input(3) or not (x and x.shape and cache and cache.shape):
            return
        if x.rank not in (3, 4) or cache.rank != 3:
            return
        # A dimension that we merely failed to infer may be static for TensorRT.
        input_dims = {size for tensor in context.model.inputs for size in tensor.shape or ()}
        for what, ours, theirs in (
            ("batch size", x.shape[0], cache.shape[0]),
            ("length", x.shape[-2], cache.shape[1]),
        ):
            dynamic = [size for size in (ours, theirs) if isinstance(size, Size)]
            if ours != theirs and len(dynamic) < 2:
                both = f"'{cache.name}' has {theirs} and '{x.name}' has {ours}"
                severity = None if input_dims.issuperset(dynamic) else Severity.WARNING
                message = f"{node.op} needs one {what}, but {both}"
                # No source says when mainline TensorRT compares a dynamic dimension.
                yield Problem(node, message, releases=RTX if dynamic else None, severity=severity)
                return
