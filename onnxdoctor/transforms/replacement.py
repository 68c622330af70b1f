"""Fixes that put a formula in place of one node."""

from collections.abc import Callable

from onnxdoctor.core.rule import Fix
from onnxdoctor.ir.builder import Builder, Results
from onnxdoctor.ir.graph import Node
from onnxdoctor.transforms.constant_folding import fold_nodes

Decomposition = Callable[[Builder, Node], Results]


def plan_replacement(
    node: Node, formula: Decomposition, summary: str, loss: str = "", notice: str = ""
) -> Fix:
    """Tries the formula, so that CannotFix comes now; the model changes only on `apply`."""
    with _builder(node) as trial:
        trial.is_trial = True
        trial.matched(node, formula(trial, node))
        trial.discard()
    loss, notice = loss or trial.loss, notice or trial.notice
    return Fix(summary, lambda: replace_node(node, formula), loss=loss, notice=notice)


def replace_node(node: Node, formula: Decomposition) -> None:
    """Whatever the formula computes from weights alone becomes a weight."""
    with _builder(node) as b:
        b.replace(node, formula(b, node))
    fold_nodes(b.nodes)


def _builder(node: Node) -> Builder:
    return Builder(node.graph, node.name or node.op)
