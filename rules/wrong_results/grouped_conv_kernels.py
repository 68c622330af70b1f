from collections import defaultdict
from collections.abc import Iterator

from onnxdoctor.rule_api import (
    Builder,
    Context,
    Effect,
    Fix,
    Node,
    Problem,
    Results,
    Rule,
    Severity,
    Stage,
    plan_replacement,
    require,
)
from onnxdoctor.targets import MAINLINE, evidence_for, releases_with
from onnxdoctor.transforms import helpers as h


class GroupedConvKernels(Rule):
    """Two grouped Convs have the same dynamic shapes, but kernels of different sizes.

    EfficientNet has such depthwise Convs, 3x3 and 5x5. The engine is right for the first input
    shape that it runs, and wrong for every other. It is right for all if the runtime config's
    `dynamic_shapes_kernel_specialization_strategy` is NONE. Only TensorRT-RTX has that feature, and
    only 1.4 was run.

    Fix safety: `fix` pads the smaller kernel with zeros to the size of the larger. That is exact,
    and takes more arithmetic.
    """

    name = "grouped-conv-kernels"
    releases = releases_with("grouped-conv-kernels-mixed-up")
    lifted_on = MAINLINE  # which specializes no kernels at run time
    severity = Severity.WARNING
    effect = Effect.WRONG
    evidence = evidence_for("grouped-conv-kernels-mixed-up")
    stage = Stage.AFTER_REWRITES
    cure = "Build for one input shape, or set the kernel specialization strategy to NONE."

    def check(self, context: Context) -> Iterator[Problem]:
        alike = defaultdict(list)
        for node in context.nodes("Conv"):
            if node not in context.dead and (key := _describe_layer(node, context)):
                alike[key].append(node)
        for nodes in alike.values():
            largest = [max(sizes) for sizes in zip(*map(_get_kernel, nodes), strict=True)]
            for node in nodes:
                if (own := _get_kernel(node)) != largest:
                    other = next(each for each in nodes if _get_kernel(each) != own)
                    message = (
                        f"Conv with kernel_shape={own} has the shapes of {other} with "
                        f"{_get_kernel(other)}, so it may be wrong once the input shape changes"
                    )
                    yield Problem(node, message, detail=largest)

    def fix(self, problem: Problem, context: Context) -> Fix:
        node, kernel = problem.node, problem.detail
        added = [new - old for new, old in zip(kernel, _get_kernel(node), strict=True)]
        before = [each // 2 for each in added]
        after = [each - each // 2 for each in added]
        attrs = {"kernel_shape": kernel}
        if "SAME" in node.attrs.get("auto_pad", ""):
            require(before == after, "with auto_pad, the kernel can only grow by an even number")
        else:
            pads = h.read_per_axis(node, "pads", 2 * len(kernel), 0)
            steps = 2 * h.read_per_axis(node, "dilations", len(kernel))
            sides = zip(pads, before + after, steps, strict=True)
            attrs |= {"auto_pad": None, "pads": [pad + more * step for pad, more, step in sides]}
        require(node.opset >= 11, "the rewrite needs opset 11 or later")

        def decompose(b: Builder, node: Node) -> Results:
            x, weights, *bias = node.inputs
            padded = b.Pad(weights, [0, 0, *before, 0, 0, *after])
            return h.repeat_op(b, node, x, padded, *bias, **attrs)

        return plan_replacement(node, decompose, "pad a grouped Conv's kernel with zeros")


def _get_kernel(node: Node) -> list[int]:
    return list((node.inputs[1].static_shape or ())[2:])


def _describe_layer(node: Node, context: Context) -> tuple[object, ...] | None:
    """All but the kernel, for a grouped Conv whose input can change its shape."""
    x, y, group = node.inputs[0], node.outputs[0], node.attrs.get("group", 1)
    if group == 1 or node.fault or x.static_shape or not (count := len(_get_kernel(node))):
        return None
    least, most = context.at("min")[x], context.at("max")[x]
    if not most.shape or (
        least.shape == most.shape and all(isinstance(n, int) for n in most.shape)
    ):
        return None
    steps = (tuple(node.attrs.get(name) or [1] * count) for name in ("strides", "dilations"))
    return group, x.dtype, most.shape, context.at("max")[y].shape, *steps
