"""Inlines the branch that an If always takes."""

from onnxdoctor.core.rule import Fix
from onnxdoctor.ir import edit
from onnxdoctor.ir.builder import Builder
from onnxdoctor.ir.graph import Graph, Model, Node


def find_taken_branch(node: Node) -> Graph | None:
    """The branch that runs whatever the inputs, if `node` is an If that has one."""
    live = [body for body in node.bodies if not body.never_taken]
    return live[0] if node.kind == "If" and len(live) == 1 and len(node.bodies) == 2 else None


def plan_inlining(node: Node, branch: Graph) -> Fix:
    return Fix("inline the branch that an If always takes", lambda: inline_branch(node, branch))


def inline_branch(node: Node, branch: Graph) -> None:
    results = list(branch.outputs)
    branch.outputs = []
    with Builder(node.graph, node.label) as b:
        edit.hoist(branch, node.graph)
        b.replace(node, results)


def inline_all_decided(model: Model) -> None:
    while inline_decided_branches(model):
        edit.clean_up(model)


def inline_decided_branches(model: Model) -> bool:
    changed = False
    for node in list(model.graph.walk()):
        if not node.removed and (branch := find_taken_branch(node)):
            inline_branch(node, branch)
            changed = True
    return changed
