"""Whether TensorRT's builder can tell which branch an If takes."""

import enum

from onnxdoctor.analysis.describe import list_source_nodes
from onnxdoctor.core.profile import BOUNDS
from onnxdoctor.ir import types
from onnxdoctor.rule_api import Context, Node, Origin


class Decision(enum.Enum):
    AT_BUILD_TIME = enum.auto()
    AT_RUN_TIME = enum.auto()
    DEPENDS_ON_PROFILE = enum.auto()


def predict_decision(node: Node, context: Context) -> Decision:
    """The builder folds integer arithmetic on constants and on the profile's dimensions."""
    condition = node.inputs[0]
    if condition.origin is Origin.DATA:
        return Decision.AT_RUN_TIME
    steps = list_source_nodes(condition)
    uses_floats = any(t.dtype in types.FLOATS for step in steps for t in step.inputs)
    # No value is folded through another If, unless the parser already chose its branch.
    passes_an_if = any(step.kind == "If" and not step.inputs[0].is_stored for step in steps)
    if uses_floats or passes_an_if:
        return Decision.AT_RUN_TIME
    if condition.origin is Origin.CONSTANT:
        return Decision.AT_BUILD_TIME
    outcomes = [context.at(bound)[condition].value for bound in BOUNDS]
    known = {bool(outcome.all()) for outcome in outcomes if outcome is not None}
    if len(known) > 1 or any(_may_be_equal(n, context) for n in steps if n.kind == "Equal"):
        return Decision.AT_RUN_TIME
    if any(outcome is None for outcome in outcomes):
        return Decision.DEPENDS_ON_PROFILE
    return Decision.AT_BUILD_TIME


def _may_be_equal(equal: Node, context: Context) -> bool:
    """Whether its operands swap order within the profile, and so may meet between the bounds."""
    gaps = []
    for bound in ("min", "max"):
        left, right = (context.at(bound)[tensor].value for tensor in equal.inputs)
        if left is None or right is None or (left.size, right.size) != (1, 1):
            return False
        gaps.append(int(left.item()) - int(right.item()))
    return gaps[0] * gaps[1] < 0
