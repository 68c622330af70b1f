"""Whether TensorRT's builder can tell which branch an If takes."""

import enum

from onnxdoctor.analysis.describe import computation
from onnxdoctor.core.profile import BOUNDS
from onnxdoctor.ir import types
from onnxdoctor.rule_api import Context, Node, Origin, Tensor


class Decision(enum.Enum):
    AT_BUILD_TIME = enum.auto()
    AT_RUN_TIME = enum.auto()
    UP_TO_THE_PROFILE = enum.auto()


def decision(node: Node, context: Context) -> Decision:
    """It folds integer arithmetic on constants and on the sizes that a profile allows."""
    condition = node.inputs[0]
    steps = computation(condition)
    uses_floats = any(t.dtype in types.FLOATS for step in steps for t in step.inputs)
    # No value is folded through another If, unless the parser already chose its branch.
    passes_an_if = any(step.kind == "If" and not step.inputs[0].is_stored for step in steps)
    if condition.origin is Origin.DATA or uses_floats or passes_an_if:
        return Decision.AT_RUN_TIME
    if condition.origin is Origin.CONSTANT:
        return Decision.AT_BUILD_TIME
    outcomes = [context.at(bound)[condition].value for bound in BOUNDS]
    known = {bool(outcome.all()) for outcome in outcomes if outcome is not None}
    if len(known) > 1 or any(_crosses(step, context) for step in steps if step.kind == "Equal"):
        return Decision.AT_RUN_TIME
    if any(outcome is None for outcome in outcomes):
        return Decision.UP_TO_THE_PROFILE
    return Decision.AT_BUILD_TIME


def _crosses(equal: Node, context: Context) -> bool:
    """Whether its operands swap order within the profile, and so may meet between the bounds."""

    def gap(low: bool) -> int:
        left, right = (_number(t, context, low) for t in equal.inputs)
        return 0 if left is None or right is None else left - right

    return gap(low=True) * gap(low=False) < 0


def _number(tensor: Tensor, context: Context, low: bool) -> int | None:
    value = context.at("min" if low else "max")[tensor].value
    return int(value.item()) if value is not None and value.size == 1 else None
