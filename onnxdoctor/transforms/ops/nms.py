"""NonMaxSuppression, and TensorRT's NMS plugins."""

import functools

from onnxdoctor.core.rule import Fix, first_fix
from onnxdoctor.ir.plugins import ANY_DOMAIN
from onnxdoctor.targets import releases_with, releases_with_plugin
from onnxdoctor.transforms import data_dependent_shapes
from onnxdoctor.transforms.ops import Builder, Node, Results
from onnxdoctor.transforms.ops.nms_plugins import NMS_PLUGINS, emit_nms_plugin
from onnxdoctor.transforms.replacement import plan_replacement
from onnxdoctor.transforms.rewrite import ConversionTarget, planner
from onnxdoctor.transforms.suppression import suppress_exactly


@planner("NonMaxSuppression")
def plan_nms(node: Node, target: ConversionTarget) -> Fix:
    from onnxdoctor.transforms import bounded_shapes

    def plan_alone() -> Fix:
        data_dependent_shapes.require_data_sizes(node, target.releases)
        decompose = functools.partial(bounded_shapes.decompose_selection, targets=target.releases)
        summary = "replace NonMaxSuppression with a Loop"
        return plan_replacement(node, decompose, summary, notice=data_dependent_shapes.NOTICE)

    return first_fix(lambda: bounded_shapes.plan_bounded_shapes(node, target.releases), plan_alone)


def _lacks_plugin(node: Node, target: ConversionTarget) -> bool:
    """Where every target has it, only the node's version or namespace can be wrong."""
    having = releases_with_plugin(node.op) & releases_with("plugin-lookup")
    return not target.releases or not target.releases <= having


@planner(*(ANY_DOMAIN + name for name in NMS_PLUGINS), when=_lacks_plugin)
def plan_nms_plugin(node: Node, target: ConversionTarget) -> Fix:
    from onnxdoctor.transforms import bounded_shapes

    summary = f"replace {node.op} with ONNX operators and a Loop"
    fix = plan_replacement(node, _decompose_exactly, summary)
    if target.releases & data_dependent_shapes.WITHOUT_DATA_SIZES:
        return bounded_shapes.plan_bounded_shapes(node, target.releases)
    return fix


def _decompose_exactly(b: Builder, node: Node) -> Results:
    return emit_nms_plugin(b, node, node.inputs, functools.partial(suppress_exactly, b))
