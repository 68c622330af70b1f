"""NonMaxSuppression."""

import functools

from onnxdoctor.core.rule import Fix, first_fix
from onnxdoctor.transforms import data_dependent_shapes
from onnxdoctor.transforms.ops import Node
from onnxdoctor.transforms.replacement import plan_replacement
from onnxdoctor.transforms.rewrite import ConversionTarget, planner


@planner("NonMaxSuppression")
def plan_nms(node: Node, target: ConversionTarget) -> Fix:
    from onnxdoctor.transforms import bounded_shapes

    def plan_alone() -> Fix:
        data_dependent_shapes.require_data_sizes(node, target.releases)
        decompose = functools.partial(bounded_shapes.decompose_selection, targets=target.releases)
        summary = "replace NonMaxSuppression with a Loop"
        return plan_replacement(node, decompose, summary, notice=data_dependent_shapes.NOTICE)

    return first_fix(lambda: bounded_shapes.plan_bounded_shapes(node, target.releases), plan_alone)
