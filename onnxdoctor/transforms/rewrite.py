"""Operators written with other operators. Any rule that flags a node can offer these as its fix.

Each module in this package registers its formulas with `@rewrite`, and is found by itself.
"""

import contextlib
import functools
import importlib
import pkgutil
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from onnxdoctor.core.context import Context
from onnxdoctor.core.rule import Fix, Problem, Rule
from onnxdoctor.errors import CannotFix
from onnxdoctor.ir.graph import Node
from onnxdoctor.targets import Releases
from onnxdoctor.transforms import ops
from onnxdoctor.transforms.function_bodies import function_body, has_function_body
from onnxdoctor.transforms.replacement import Decomposition, plan_replacement

Planner = Callable[[Node, Releases], Fix]


@dataclass(frozen=True)
class Rewrite:
    formula: Decomposition
    when: Callable[[Node], object]
    loss: str
    notice: str

    @property
    def summary(self) -> str:
        line = (self.formula.__doc__ or "").strip().partition("\n")[0].rstrip(".")
        return line[:1].lower() + line[1:]


class NeedsOpset(CannotFix):
    """The formula serves only at an older opset. The fix is then to lower the model first."""

    def __init__(self, opset: int) -> None:
        super().__init__(f"its rewrite needs opset {opset} or below")
        self.opset = opset


def _any_node(node: Node) -> bool:
    return True


_BY_KIND: dict[str, list[Rewrite]] = defaultdict(list)
_PLANNERS: dict[str, list[Planner]] = defaultdict(list)
_LAST_RESORT = Rewrite(function_body, has_function_body, "", "")


def rewrite(
    *kinds: str,
    when: Callable[[Node], object] = _any_node,
    loss: str = "",
    notice: str = "",
) -> Callable[[Decomposition], Decomposition]:
    """Register `formula(b, node)`. Its docstring's first line tells the user what was done.

    `when` says which nodes it is meant for. A formula that emits its own operator needs one that
    is false for what it emits, or it would be applied for ever. For a node that it is meant for
    but can't serve, the formula raises CannotFix with the reason.
    """

    def register(formula: Decomposition) -> Decomposition:
        for kind in kinds:
            _BY_KIND[kind].append(Rewrite(formula, when, loss, notice))
        return formula

    return register


def planner(*kinds: str) -> Callable[[Planner], Planner]:
    """Register `plan(node, targets)`, for a cure that reaches past the node or turns on the target.

    It gives a Fix or raises CannotFix, and is asked before any formula.
    """

    def register(plan: Planner) -> Planner:
        for kind in kinds:
            _PLANNERS[kind].append(plan)
        return plan

    return register


def rewrites_for(node: Node) -> Iterator[Rewrite]:
    """Those meant for `node`, for a caller that has to choose among them itself."""
    _load_modules()
    for each in sorted(_BY_KIND.get(node.kind, ()), key=lambda each: each.when is _any_node):
        with contextlib.suppress(CannotFix):
            if each.when(node):
                yield each


def select_rewrite(node: Node, targets: Releases) -> Fix:
    """The first rewrite that serves `node`. Raises CannotFix.

    Exact ones come before lossy ones. Among those, one for a special form comes before one for the
    whole operator, and ONNX's own definition of the operator comes last.
    """
    _load_modules()
    ours = sorted(_BY_KIND.get(node.kind, ()), key=lambda each: each.when is _any_node)
    obstacle = CannotFix()
    for plan in _PLANNERS.get(node.kind, ()):
        try:
            return plan(node, targets)
        except CannotFix as error:
            obstacle = obstacle if str(obstacle) else error
    for each in sorted([*ours, _LAST_RESORT], key=lambda each: bool(each.loss)):
        try:
            if each.when(node):
                return _planned(each, node)
        except CannotFix as error:
            obstacle = obstacle if str(obstacle) else error
    raise obstacle


def _planned(chosen: Rewrite, node: Node) -> Fix:
    try:
        return plan_replacement(node, chosen.formula, chosen.summary, chosen.loss, chosen.notice)
    except NeedsOpset as need:
        from onnxdoctor.transforms.opset import lowering  # which is built on the rewrites

        return lowering(node.graph.model, need.opset)


class RewritingRule(Rule):
    """A rule whose cure is whichever rewrite serves the node."""

    def fix(self, problem: Problem, context: Context) -> Fix:
        return select_rewrite(problem.node, context.targets)


@functools.cache
def _load_modules() -> None:
    for module in pkgutil.walk_packages(ops.__path__, f"{ops.__name__}."):
        importlib.import_module(module.name)
