from collections.abc import Iterator

from onnxdoctor.rule_api import Context, Node, Problem, RewritingRule, Severity
from onnxdoctor.rules.operators._base import reaches_builder
from onnxdoctor.targets import ALL, releases

LARGEST_K = 3840
# These come with a TopkLastDim plugin, which may or may not lift the limit.
UNCONFIRMED = releases("11.0-")


class TopKLimit(RewritingRule):
    """A TopK keeps more than 3840 elements.

    That is the limit of TensorRT's TopK layer (ITopKLayer in NvInfer.h). Detectors meet it when
    they keep thousands of candidates before non-maximum suppression.
    """

    name = "topk-limit"
    operators = ("TopK",)
    cure = f"Export with K at most {LARGEST_K}."
    messages = (r"K exceeds the maximum value allowed", r"addTopK.*kMAX_TOPK_K")

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        fewest, most = (_k(node, context, bound) for bound in (False, True))
        if most is None or most <= LARGEST_K or not reaches_builder(node, context):
            return
        if fewest is not None and fewest <= LARGEST_K:
            message = (
                f"TopK's K reaches {most} in the profile, and fails at run time past {LARGEST_K}"
            )
            yield Problem(node, message, severity=Severity.WARNING)
            return
        message = f"TopK has K={most}, and the limit is {LARGEST_K}"
        yield Problem(node, message, releases=ALL - UNCONFIRMED)
        yield Problem(node, message, releases=UNCONFIRMED, severity=Severity.WARNING)


def _k(node: Node, context: Context, at_largest: bool) -> int | None:
    tensor = node.input(1)
    if tensor is None:
        return node.attrs.get("k")
    fact = tensor.fact
    if fact.value is None:
        fact = context.at("max" if at_largest else "min")[tensor]
    return None if fact.value is None or fact.value.size != 1 else int(fact.value.item())
