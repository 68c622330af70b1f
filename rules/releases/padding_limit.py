from collections.abc import Iterator

from onnxdoctor.rule_api import Context, Node, Problem, RewritingRule
from onnxdoctor.targets import releases


class PaddingLimit(RewritingRule):
    """An old release pads with a 2-D layer, and this padding does not fit it.

    7.0 takes a Pad only in its form before opset 11, on the last two axes of a 4-D tensor. 7.1 and
    7.2 pad the last two axes, and 8.0 any two (7.0 Pad; 7.1 and 8.0 convertOnnxPadding). Up to 8.2,
    a 3-D ConvTranspose must have the same padding at both ends (7.1 ConvTranspose).
    """

    name = "padding-limit"
    releases = releases("7.0-8.2")
    operators = ("Pad", "ConvTranspose")
    cure = "Use TensorRT 8.4 or later, or pad with Concat in the source model."
    messages = (
        r"convertOnnxPadding\(",
        r"Attribute not found: pads",
        r"begPadding == endPadding",
        r"only supports padding on the outer two dimensions",
    )

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        if node.op == "Pad":
            yield from _pad(node)
        elif len(pads := node.attrs.get("pads", ())) == 6 and pads[:3] != pads[3:]:
            message = f"it is 3-D, and its pads {pads} differ at the two ends"
            yield Problem(node, message, releases=releases("7.1-8.2"))


def _pad(node: Node) -> Iterator[Problem]:
    given = node.input(1)
    if given:
        message = "its pads are an input (opset 11), and the parser crashes without the attribute"
        yield Problem(node, message, releases=releases("7.0"))
    pads = given.fact.elements if given else node.attrs.get("pads")
    if not pads or node.input(3):
        return
    rank = len(pads) // 2
    axes = [axis for axis in range(rank) if pads[axis] or pads[rank + axis]]
    if len(axes) > 2:
        yield Problem(node, f"it pads the axes {axes}, more than two", releases=releases("7.0-8.0"))
    elif axes and axes[0] < rank - 2:
        message = f"it pads the axes {axes}, and only the last two can be"
        yield Problem(node, message, releases=releases("7.0-7.2"))
    elif rank != 4 and not given:
        yield Problem(node, f"its input has rank {rank}, not 4", releases=releases("7.0"))
