"""Lowering a model's opset, node by node.

A node that uses something which the lower opset lacks (differences.py) is first replaced by a
formula, still at the model's own opset, and so are that formula's nodes in turn. What is left
differs only in how it is written (respelling.py).
"""

from collections.abc import Iterator

from onnxdoctor.core.rule import Fix
from onnxdoctor.errors import CannotFix, require
from onnxdoctor.ir.builder import Builder
from onnxdoctor.ir.graph import Model, Node
from onnxdoctor.targets import NEWEST_OPSET
from onnxdoctor.transforms.constant_folding import fold_nodes
from onnxdoctor.transforms.function_bodies import function_body, has_function_body
from onnxdoctor.transforms.opset.adapters import respell, respelling_notice
from onnxdoctor.transforms.opset.formulas import formulas_for
from onnxdoctor.transforms.opset.legality import difference
from onnxdoctor.transforms.replacement import Decomposition
from onnxdoctor.transforms.rewrite import rewrites_for

LOWEST_OPSET = 11

# Formulas nest two or three deep. Deeper, one is going round in a circle.
_DEEPEST = 6


def lowering(model: Model, opset: int) -> Fix:
    """Raises CannotFix with the first node that has no form at `opset`; nothing changes then."""
    require(opset >= LOWEST_OPSET, f"onnxdoctor lowers to opset {LOWEST_OPSET} at the least")
    require(
        model.opset <= NEWEST_OPSET,
        f"onnxdoctor knows opsets up to {NEWEST_OPSET}, so it can't lower opset {model.opset}",
    )
    require(not model.functions, "a local function stands in for a plugin, and has its own opset")
    notices: set[str] = set()
    for node in list(model.graph.walk()):
        try:
            notices |= _choose(node, opset)[1]
        except CannotFix as obstacle:
            raise CannotFix(f"{node} has no form at opset {opset}: {obstacle}") from obstacle
    return Fix(
        f"lower the opset from {model.opset} to {opset}",
        lambda: _lower(model, opset),
        notice="; ".join(sorted(notices - {""})),
        whole_graph=True,
    )


def lower_opset(model: Model, opset: int) -> None:
    """All or nothing. A model at that opset or below stays as it is."""
    if model.opset > opset:
        lowering(model, opset).apply()


def _lower(model: Model, opset: int) -> None:
    pending = list(model.graph.walk())[::-1]
    while pending:
        node = pending.pop()
        if not node.removed and (formula := _choose(node, opset)[0]):
            with Builder(node.graph, node.name or node.op) as b:
                b.replace(node, formula(b, node))
            fold_nodes(b.nodes)
            pending += list(_added(b))[::-1]
    for node in list(model.graph.walk()):
        respell(node, opset)
    model.opsets[""] = opset


def _choose(node: Node, opset: int, depth: int = 0) -> tuple[Decomposition | None, set[str]]:
    """The formula that the node needs, if any, and what the user must hear of it."""
    reason = difference(node, opset)
    if not reason:
        return None, {respelling_notice(node, opset)}
    obstacle = ""
    for formula, notice in _candidates(node, opset) if depth < _DEEPEST else ():
        notices = {notice}
        try:
            with Builder(node.graph, node.name or node.op) as trial:
                trial.matched(node, formula(trial, node))
                for added in list(_added(trial)):
                    notices |= _choose(added, opset, depth + 1)[1]
                trial.discard()
        except CannotFix as error:
            obstacle = obstacle or str(error)
        else:
            return formula, notices
    detail = f", and in writing it another way, {obstacle}" if obstacle and not depth else ""
    raise CannotFix(reason + detail)


def _candidates(node: Node, opset: int) -> Iterator[tuple[Decomposition, str]]:
    yield from formulas_for(node, opset)
    yield from ((each.formula, each.notice) for each in rewrites_for(node) if not each.loss)
    if has_function_body(node):
        yield function_body, ""


def _added(b: Builder) -> Iterator[Node]:
    for node in b.nodes:
        if not node.removed:
            yield node
            for body in node.bodies:
                yield from body.walk()
