"""Every exact change that could be made at a node, for `fix` to try where no rule says which.

An alternative asks only whether it applies. Whether it helps is for a build or a run to tell.
"""

from collections.abc import Callable
from functools import partial

from onnxdoctor.core.context import Context
from onnxdoctor.core.rule import Fix
from onnxdoctor.ir.graph import Node
from onnxdoctor.transforms.alternatives import barriers, control_flow, element_types, operators
from onnxdoctor.transforms.alternatives.registry import ALTERNATIVES
from onnxdoctor.transforms.rewrite import list_plans

__all__ = ["barriers", "control_flow", "element_types", "list_alternatives", "operators"]


def list_alternatives(node: Node, context: Context) -> dict[str, Callable[[], Fix]]:
    """By a name that is the same at every node. Each plans a fix, or raises CannotFix."""
    own = {
        plan.__name__: partial(plan, node, context)
        for kinds, plan in ALTERNATIVES
        if not kinds or node.kind in kinds
    }
    return list_plans(node, context.targets) | own
