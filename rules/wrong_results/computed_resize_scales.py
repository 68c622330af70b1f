import math
from collections.abc import Iterator

from onnxdoctor.ir.schema import named_input
from onnxdoctor.rule_api import (
    Context,
    Effect,
    Fix,
    Node,
    Origin,
    Problem,
    Rule,
    Severity,
    plan_replacement,
)
from onnxdoctor.targets import releases_with
from onnxdoctor.transforms.constant_folding import constant_fix
from onnxdoctor.transforms.ops.resizing import resize_by_gathers


class ComputedResizeScales(Rule):
    """A Resize with computed scales reads from the wrong places, unless the sizes come out whole.

    The parser turns scales that are not weights into an output size, and TensorRT then scales by
    the ratio of the sizes: halving 7 gives 3, and so a scale of 3/7 (8.4 and 10.1 Resize and
    Upsample; the same layers on TensorRT-RTX 1.4 and 1.7, and run on 1.4).
    """

    name = "computed-resize-scales"
    releases = releases_with("resize-computed-scales-become-sizes")
    effect = Effect.WRONG
    operators = ("Resize", "Upsample")
    cure = "Export it with constant scales, or with sizes."

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        scales = named_input(node, "scales")
        if scales is None or scales.is_stored or scales.shape == (0,) or node.input(3):
            return
        if node.attrs.get("coordinate_transformation_mode") == "align_corners":
            return
        if scales.fact.value is None:
            message = f"{node.op} is wrong where '{scales.name}' times a size is not whole"
            yield Problem(node, message, severity=Severity.WARNING)
            return
        factors, shape = scales.fact.value.ravel().tolist(), node.inputs[0].shape
        axes = node.attrs.get("axes", range(len(factors)))
        for axis, factor in zip(axes, factors, strict=False):
            size = shape[axis] if shape and -len(shape) <= axis < len(shape) else None
            is_static = isinstance(size, int)
            exact = (size if isinstance(size, int) else 1) * factor
            if math.isfinite(exact) and not math.isclose(exact, round(exact), rel_tol=1e-6):
                message = f"{node.op}'s computed scale {factor:g} gives way to a ratio of sizes"
                yield Problem(node, message, severity=None if is_static else Severity.WARNING)
                return

    def fix(self, problem: Problem, context: Context) -> Fix:
        scales = named_input(problem.node, "scales")
        if scales is not None and scales.origin is Origin.CONSTANT:
            return constant_fix(scales)
        return plan_replacement(
            problem.node, resize_by_gathers, "resize with gathers, by the scales"
        )
