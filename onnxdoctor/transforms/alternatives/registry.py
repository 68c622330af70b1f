"""The alternatives that are not rewrites, which rules and opset lowering must not pick."""

from collections.abc import Callable

from onnxdoctor.core.context import Context
from onnxdoctor.core.rule import Fix
from onnxdoctor.ir.graph import Node

Alternative = Callable[[Node, Context], Fix]

ALTERNATIVES: list[tuple[tuple[str, ...], Alternative]] = []


def alternative(*kinds: str) -> Callable[[Alternative], Alternative]:
    """Register `plan(node, context)` for these operators or, with none, for all."""

    def decorate(plan: Alternative) -> Alternative:
        ALTERNATIVES.append((kinds, plan))
        return plan

    return decorate
