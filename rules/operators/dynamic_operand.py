from collections.abc import Iterator

from onnxdoctor.rule_api import Context, Node, Problem, Rule, Severity
from onnxdoctor.targets import releases

_EVERY_AXIS, _SPATIAL_AXES = (slice(None), "shape"), (slice(2, None), "height and width")
# The releases, the axes that must be static, and what to call those.
_NEEDS = {
    "InstanceNormalization": ("7.0-7.1", *_EVERY_AXIS),
    "GatherElements": ("8.0", *_EVERY_AXIS),
    "GlobalAveragePool": ("7.0", *_SPATIAL_AXES),
    "GlobalMaxPool": ("7.0", *_SPATIAL_AXES),
    "AveragePool": ("7.0", *_SPATIAL_AXES),
    "MaxPool": ("7.0", *_SPATIAL_AXES),
    "Conv": ("7.0-7.2", slice(1, 2), "number of channels"),
}


class DynamicOperand(Rule):
    """An old release takes this operator only on a tensor whose sizes are static.

    That holds for InstanceNormalization up to 7.1, for GatherElements in 8.0, and in 7.0 for global
    pooling and for pooling with `ceil_mode` (the importers at 84b5be1, 1cf89dd and 8fea430). That
    7.x needs a Conv's channels static is known only from bug reports, so it is a warning.
    """

    name = "dynamic-operand"
    releases = releases("7.0-8.0")
    operators = tuple(_NEEDS)
    cure = "Make the model's inputs static, at export or with `fix --shape`, or upgrade TensorRT."
    messages = (
        r"InstanceNormalization does not support dynamic inputs",
        r"on an input with dynamic spatial dimensions|for an input with dynamic spatial dimensions",
        r"!isDynamic\(daDims\)",
        r"number of channels in input tensor to a convolution layer must not be dynamic",
    )

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        if node.op in ("AveragePool", "MaxPool") and not node.attrs.get("ceil_mode"):
            return
        # With static inputs, a size that our inference failed to find is static for TensorRT.
        if all(tensor.static_shape is not None for tensor in context.model.inputs):
            return
        affected, axes, what = _NEEDS[node.op]
        for x in node.inputs[: 2 if node.op == "GatherElements" else 1]:
            sizes = [size for size in (x.shape or ())[axes] if not isinstance(size, int)]
            if sizes:
                from_inputs = {size for t in context.model.inputs for size in t.shape or ()}
                certain = node.op != "Conv" and not from_inputs.isdisjoint(sizes)
                message = f"{node.op} needs a static {what}, not {x}"
                severity = None if certain else Severity.WARNING
                yield Problem(node, message, releases=releases(affected), severity=severity)
                return
