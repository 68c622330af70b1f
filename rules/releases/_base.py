"""Opset lowering as the fix of several rules."""

from onnxdoctor.rule_api import CannotFix, Context, Fix
from onnxdoctor.targets import MAINLINE, max_opset
from onnxdoctor.transforms.opset import lowering


def lowering_for_targets(context: Context) -> Fix:
    """To the newest opset that every target documents. Planned once, however many nodes ask."""
    outcome = context.shared(_planned)
    if isinstance(outcome, CannotFix):
        raise CannotFix(str(outcome))
    return outcome


def _planned(context: Context) -> Fix | CannotFix:
    opset = min(map(max_opset, context.targets & MAINLINE), default=context.model.opset)
    if opset >= context.model.opset:
        return CannotFix()
    try:
        return lowering(context.model, opset)
    except CannotFix as obstacle:
        return obstacle
