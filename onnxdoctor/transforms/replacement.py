"""Replacing one node with a decomposition."""

from collections.abc import Callable

from onnxdoctor.core.rule import Fix
from onnxdoctor.ir.builder import Builder, Results
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.transforms.constant_folding import fold_nodes

Decomposition = Callable[[Builder, Node], Results]
# Gets the builder of a dry run and the results that are used. Raises CannotFix to reject them.
ResultCheck = Callable[[Builder, list[Tensor]], None]


def plan_replacement(
    node: Node,
    decompose: Decomposition,
    summary: str,
    loss: str = "",
    notice: str = "",
    check: ResultCheck | None = None,
) -> Fix:
    """Makes a dry run, so that CannotFix comes now; the model changes only on `apply`."""
    with Builder(node.graph, node.name or node.op) as b:
        b.is_trial = True
        pairs = b.matched(node, decompose(b, node))
        b.loss, b.notice = loss or b.loss, notice or b.notice
        if check:
            check(b, [new for _, new in pairs])
        b.discard()
    return Fix(summary, lambda: replace_node(node, decompose), loss=b.loss, notice=b.notice)


def replace_node(node: Node, decompose: Decomposition) -> None:
    """Whatever the decomposition computes from constants alone is folded."""
    with Builder(node.graph, node.name or node.op) as b:
        b.replace(node, decompose(b, node))
    fold_nodes(b.nodes)
