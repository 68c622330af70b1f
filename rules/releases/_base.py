"""Opset lowering as the fix of several rules."""

from onnxdoctor.rule_api import CannotFix, Context, Fix
from onnxdoctor.targets import MAINLINE, get_max_opset


def plan_target_opset(context: Context) -> Fix:
    """Lower to the newest opset that every target documents. Planned once for all nodes."""
    outcome = context.shared(_try_lowering)
    if isinstance(outcome, CannotFix):
        raise CannotFix(str(outcome))
    return outcome


def _try_lowering(context: Context) -> Fix | CannotFix:
    from onnxdoctor.transforms.opset import plan_lowering

    opset = min(map(get_max_opset, context.targets & MAINLINE), default=context.model.opset)
    if opset >= context.model.opset:
        return CannotFix("every target documents the model's opset already")
    try:
        return plan_lowering(context.model, opset)
    except CannotFix as error:
        return error
