"""Hoists nodes out of an If branch, so that they run whichever branch is taken."""

from onnxdoctor.analysis.describe import list_source_nodes
from onnxdoctor.core.rule import Fix
from onnxdoctor.errors import CannotFix, require
from onnxdoctor.ir import edit, types
from onnxdoctor.ir.builder import Builder
from onnxdoctor.ir.facts import Origin
from onnxdoctor.ir.graph import Node
from onnxdoctor.ir.op_traits import RECURRENT
from onnxdoctor.ir.traversal import find_upstream
from onnxdoctor.transforms.control_flow.branch_merging import plan_sole_branch

_INDEXING = ("Gather", "Scatter", "OneHot", "Loop", "Scan", "Compress", "ReverseSequence")
_SEQUENCE_LENGTHS = 4


def takes_any_data(node: Node) -> bool:
    """Whether it can't fail on the values that a condition may have been guarding it from."""
    if node.op in RECURRENT:
        return node.input(_SEQUENCE_LENGTHS) is None
    varies = any(tensor.origin is Origin.DATA for tensor in node.inputs[1:] if tensor.name)
    divides = node.op in ("Div", "Mod") and node.inputs[0].dtype in types.INTEGERS
    if varies and (divides or node.op.startswith(_INDEXING)):
        return False
    return all(takes_any_data(inner) for body in node.bodies for inner in body.nodes)


def plan_hoisting(node: Node) -> Fix:
    """Move a node, with what it needs of its branch, in front of the If."""
    branch, owner = node.graph, node.graph.owner
    if owner is None or owner.kind != "If":
        raise CannotFix("the node is inside a Loop or Scan body")
    reads = [
        owner.inputs[0],
        *(t for step in list_source_nodes(owner.inputs[0]) for t in step.inputs),
    ]
    if any(tensor.origin is Origin.SHAPE for tensor in reads):
        raise CannotFix(f"the condition of {owner} may guard the node against invalid shapes")
    moved = [*find_upstream(node.inputs, stop=lambda tensor: tensor.graph is not branch), node]
    for each in moved:
        if each.kind == "If" and (first := plan_sole_branch(each)):
            return first
        require(takes_any_data(each), f"{each} may fail if it runs when its branch is not taken")

    def hoist() -> None:
        with Builder(branch, owner.label) as b:
            branch.outputs = [b.Identity(t) if t.producer in moved else t for t in branch.outputs]
        edit.hoist(branch, owner.graph, moved)

    notice = "the node now runs whichever branch is taken, so the input shapes must suit both"
    return Fix("move a node out of its If branch", hoist, notice=notice, whole_graph=True)
