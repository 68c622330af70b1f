from collections.abc import Iterator

from onnxdoctor.ir import dims
from onnxdoctor.ir.shape_inference.specialize import SizedFacts
from onnxdoctor.rule_api import Context, Node, Problem, RewritingRule, Severity
from onnxdoctor.rules.operators._base import has_dynamic_inputs, is_dynamic, needs_kernel
from onnxdoctor.targets import RTX, releases_with


class StaticSize(RewritingRule):
    """An operator needs a dimension at build time, but that dimension is dynamic.

    The parser makes EyeLike a constant, so both its dimensions must be static. OneHot needs its
    depth, and Hardmax, which is built from OneHot, the length of its axis. For these two, a profile
    with a single value for that dimension is enough. ConvTranspose needs its input's channels
    static, whatever the profile.

    Fix safety: `fix` decomposes EyeLike, Hardmax and OneHot, which is exact.
    """

    name = "static-size"
    operators = ("ConvTranspose", "EyeLike", "Hardmax", "OneHot")
    cure = "Make that dimension static, at export or with `fix --shape`."
    messages = (
        r"Eyelike does not work for dynamically shaped tensors",
        r"Depth input of IOneHotLayer must be a build",
        r"solveReshapeWildCard",
        r"number of channels in `input` tensor must not be dynamic",
    )

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        x = node.input(0)
        if x is None or x.shape is None:
            return
        dynamic = [size for size in x.shape if not isinstance(size, int)]
        severity = None if has_dynamic_inputs(context) else Severity.WARNING
        if node.op == "ConvTranspose":
            if len(x.shape) > 1 and is_dynamic(x.shape[1], context):
                message = f"ConvTranspose needs a static number of channels, not {x}"
                yield Problem(node, message, releases=RTX)
        elif node.op == "EyeLike" and dynamic:
            message = f"EyeLike needs a static shape, not {x}"
            yield Problem(
                node,
                message,
                releases=releases_with("eye-like-needs-static-shape"),
                severity=severity,
            )
        elif node.op == "Hardmax" and node.opset < 13 and len(dynamic) > 1:
            message = f"Hardmax before opset 13 supports at most one dynamic dimension, not {x}"
            yield Problem(node, message, releases=RTX, severity=severity)
        elif node.op != "EyeLike" and needs_kernel(node, context):
            yield from _check_depth(node, context)


def _check_depth(node: Node, context: Context) -> Iterator[Problem]:
    lowest, highest = _find_depth(node, context.at("min")), _find_depth(node, context.at("max"))
    what = "depth" if node.op == "OneHot" else "axis length"
    if isinstance(lowest, int) and isinstance(highest, int) and lowest != highest:
        message = (
            f"{node.op}'s {what} must be fixed, but the profile takes it from {lowest} to {highest}"
        )
        yield Problem(node, message, releases=RTX)
    elif isinstance(highest, dims.Size):
        message = f"{node.op}'s {what} is dynamic, and builds only if the profile fixes it"
        yield Problem(node, message, releases=RTX, severity=Severity.WARNING)


def _find_depth(node: Node, facts: SizedFacts) -> dims.Dim | None:
    if node.op == "OneHot":
        depth = node.input(1)
        return (facts[depth].elements or [None])[0] if depth else None
    shape = facts[node.inputs[0]].shape or ()
    axis = node.attrs.get("axis", -1 if node.opset >= 13 else 1)
    if not -len(shape) <= axis < len(shape):
        return None
    return shape[axis] if node.opset >= 13 else dims.compute_volume(shape[axis:])
