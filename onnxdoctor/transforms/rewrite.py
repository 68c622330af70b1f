"""The registry of rewrites, and the selector that picks one for a node.

A rewrite replaces a node with other operators. The modules of `ops` register them, and are loaded
when the first one is needed. An operator's rewrites are tried by priority, lowest number first:

     1-9   those that opset lowering prefers, most of them for its use alone
    10-49  one special form of the operator; these often keep the operator, and its fast layer
    50     the default: a decomposition of the whole operator
    51-89  fallbacks
    90     ONNX's function body

Two rewrites of one operator can't have the same priority. An exact fix beats any lossy one.
A plugin's rewrite is registered under `ANY_DOMAIN + name`, since TensorRT ignores the domain.
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from typing import NamedTuple

from onnxdoctor.core.context import Context
from onnxdoctor.core.rule import Fix, Problem, Rule, first_fix
from onnxdoctor.errors import CannotFix
from onnxdoctor.ir.builder import Builder
from onnxdoctor.ir.facts import Origin
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.plugins import ANY_DOMAIN
from onnxdoctor.ir.traversal import find_upstream, walk_nodes
from onnxdoctor.targets import Releases, describe, releases_with_operator, releases_with_plugin
from onnxdoctor.transforms.replacement import (
    Decomposition,
    ResultCheck,
    plan_replacement,
)

ANY_OPERATOR = "*"
DEFAULT_PRIORITY = 50


class ConversionTarget(NamedTuple):
    """What the result of a rewrite must be legal for."""

    releases: Releases
    check: ResultCheck | None = None
    opset: int = 0  # the one to lower to; 0 except in opset lowering


Planner = Callable[[Node, ConversionTarget], Fix]
Condition = Callable[[Node, ConversionTarget], object]


class Rewrite(NamedTuple):
    name: str
    priority: int
    when: Condition
    plan: Planner


_REGISTRY: dict[str, list[Rewrite]] = {}


def rewrite(
    *kinds: str,
    priority: int = DEFAULT_PRIORITY,
    when: Callable[[Node], object] = lambda node: True,
    loss: str = "",
    notice: str = "",
    lowering_only: bool = False,
) -> Callable[[Decomposition], Decomposition]:
    """Register `decompose(b, node)`. Its docstring's first line is the summary that users read.

    `when` says which nodes it is meant for; for others it is skipped silently. One that emits its
    own operator needs a `when` that is false for what it emits, or it would be applied for ever.
    For a node that it is meant for but can't handle, it raises CannotFix with the user's reason.
    """

    def decorate(decompose: Decomposition) -> Decomposition:
        def matches(node: Node, target: ConversionTarget) -> object:
            return not (loss if target.opset else lowering_only) and when(node)

        def plan(node: Node, target: ConversionTarget) -> Fix:
            line = (decompose.__doc__ or "").partition("\n")[0].rstrip(".")
            summary = line[:1].lower() + line[1:]
            return plan_replacement(node, decompose, summary, loss, notice, target.check)

        _register(kinds, Rewrite(decompose.__name__, priority, matches, plan))
        return decompose

    return decorate


def planner(
    *kinds: str,
    priority: int = DEFAULT_PRIORITY,
    when: Condition = lambda node, target: True,
    lowering_only: bool = False,
) -> Callable[[Planner], Planner]:
    """Register `plan(node, target)`, for a fix that reaches past the node or depends on the target.

    Opset lowering replaces one node at a time, so it uses only those that are `lowering_only`.
    """

    def matches(node: Node, target: ConversionTarget) -> object:
        return lowering_only == bool(target.opset) and when(node, target)

    def decorate(plan: Planner) -> Planner:
        _register(kinds, Rewrite(plan.__name__, priority, matches, plan))
        return plan

    return decorate


def _register(kinds: tuple[str, ...], new: Rewrite) -> None:
    for kind in kinds:
        for other in _REGISTRY if kind.startswith(ANY_OPERATOR) else _list_keys(kind):
            is_rival = other in _list_keys(kind) or kind in _list_keys(other)
            for old in _REGISTRY.get(other, ()) if is_rival else ():
                if old.priority == new.priority:
                    raise ValueError(
                        f"{old.name} ({other}) and {new.name} ({kind}) "
                        f"both have priority {new.priority}"
                    )
        _REGISTRY.setdefault(kind, []).append(new)


def _list_keys(kind: str) -> frozenset[str]:
    """Those under which the rewrites of this operator can be."""
    return frozenset({kind, ANY_DOMAIN + kind.rpartition(".")[2], ANY_OPERATOR})


@functools.cache
def _load_ops() -> None:
    ops = importlib.import_module("onnxdoctor.transforms.ops")
    for module in pkgutil.walk_packages(ops.__path__, f"{ops.__name__}."):
        importlib.import_module(module.name)


def list_rewrites(kind: str) -> list[Rewrite]:
    """An operator's rewrites, in the order in which they are tried."""
    _load_ops()
    found = [each for key in _list_keys(kind) for each in _REGISTRY.get(key, ())]
    return sorted(found, key=lambda each: each.priority)


def plan_rewrite(node: Node, target: ConversionTarget) -> Fix:
    """The first rewrite that works. Raises CannotFix, with a reason from each that was tried."""
    return first_fix(*_bind_matching(node, target).values())


def select_rewrite(node: Node, targets: Releases) -> Fix:
    """The first rewrite whose result the targets can run. Raises CannotFix."""
    return first_fix(*list_plans(node, targets).values())


def list_plans(node: Node, targets: Releases) -> dict[str, Callable[[], Fix]]:
    """What `select_rewrite` chooses from, by name."""
    check = functools.partial(_require_operators, node, targets)
    return _bind_matching(node, ConversionTarget(targets, check))


def _bind_matching(node: Node, target: ConversionTarget) -> dict[str, Callable[[], Fix]]:
    matching = (each for each in list_rewrites(node.kind) if each.when(node, target))
    return {each.name: functools.partial(each.plan, node, target) for each in matching}


def _require_operators(node: Node, targets: Releases, b: Builder, results: list[Tensor]) -> None:
    """Each operator that a rewrite brings in must be one that the targets have, or can replace.

    To stay cheap, this tries one node of each operator, and looks one rewrite ahead.
    """
    made = set(b.nodes)
    needed = find_upstream(results, lambda t: t.producer not in made or t.origin is Origin.CONSTANT)
    seen = {inner.op for inner in walk_nodes([node])[1:]}  # an If's branches are only moved
    for added in walk_nodes(needed):
        lacking = targets - releases_with_operator(added.op) - releases_with_plugin(added.op)
        if lacking and added.op not in seen:
            seen.add(added.op)
            serial = b.model._serial
            try:
                plan_rewrite(added, ConversionTarget(targets))
            except CannotFix as error:
                reason = f"the rewrite needs {added.op}, which TensorRT {describe(lacking)} lacks"
                raise CannotFix(f"{reason}: {error}" if str(error) else reason) from error
            finally:
                b.model._serial = serial  # looking ahead must not renumber the model's new names


class RewritingRule(Rule):
    """A rule whose fix is the first rewrite that works for the node."""

    def fix(self, problem: Problem, context: Context) -> Fix:
        return select_rewrite(problem.node, context.targets)
