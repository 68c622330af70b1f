"""Fixes for an If whose branches return different shapes and whose condition varies."""

from collections.abc import Callable
from contextlib import suppress

from onnxdoctor.core.rule import Fix
from onnxdoctor.errors import CannotFix
from onnxdoctor.ir import edit
from onnxdoctor.ir.builder import Builder
from onnxdoctor.ir.facts import Fact
from onnxdoctor.ir.graph import Graph, Node, Tensor
from onnxdoctor.ir.schema import get_argument
from onnxdoctor.ir.shape_inference.specialize import infer_assuming
from onnxdoctor.ir.traversal import find_downstream, list_reads
from onnxdoctor.transforms.control_flow.branch_inlining import find_taken_branch, inline_branch
from onnxdoctor.transforms.replacement import replace_node

Differ = Callable[[Fact, Fact], bool]

MAX_COPIED_NODES = 500

# Every runtime rejects these when ONNX's inference does. For other operators some are laxer.
STRICT = frozenset({"Concat", "Conv", "GRU", "Gemm", "LSTM", "RNN", "Squeeze", "Transpose"})


def plan_sole_branch(node: Node) -> Fix | None:
    """Where the model fails on every input that takes one branch, keep the other."""
    if find_taken_branch(node) or len(node.bodies) != 2:
        return None
    outcomes = {branch: infer_assuming(node, branch).certain for branch in node.bodies}
    viable = [branch for branch, faults in outcomes.items() if not faults]
    if not viable or not any(n.kind in STRICT for faults in outcomes.values() for n in faults):
        return None
    summary = "inline the only If branch whose output shapes the following nodes accept"
    return Fix(summary, lambda: _keep_only(node, viable[0]), whole_graph=True)


def plan_branch_merge(node: Node, differ: Differ) -> Fix:
    """Raises CannotFix where the difference reaches an output of the If's graph."""
    one, other = (infer_assuming(node, branch) for branch in node.bodies)

    def is_affected(tensor: Tensor) -> bool:
        first, second = one[tensor], other[tensor]
        is_unknown = first is not second and None in (first.shape, second.shape)
        return is_unknown or differ(first, second)

    later = find_downstream(node)
    affected = {t for each in (node, *later) for t in each.outputs if t.name and is_affected(t)}
    for tensor in node.graph.outputs:
        if tensor in affected:
            raise CannotFix(
                f"the shapes differ and the difference reaches the output '{tensor.name}'"
            )
    moved = _find_affected_nodes(later, affected)
    if sum(1 + sum(len(list(b.walk())) for b in each.bodies) for each in moved) > MAX_COPIED_NODES:
        raise CannotFix(f"both branches would need over {MAX_COPIED_NODES} more nodes")
    summary = "copy the nodes after an If into both branches, up to where their shapes agree"
    return Fix(summary, lambda: _move_into_branches(node, moved), whole_graph=True)


def _keep_only(node: Node, branch: Graph) -> None:
    # TensorRT checks every branch of an outer If at every shape of the profile, even where only
    # another branch is meant for that shape. So a Squeeze that this If guarded must not fail there.
    if node.graph.owner is not None:
        for inner in list(branch.nodes):
            if inner.kind == "Squeeze" and inner.inputs[0].static_shape is None:
                with suppress(CannotFix):
                    replace_node(inner, _gather_first_elements)
    inline_branch(node, branch)


def _gather_first_elements(b: Builder, squeeze: Node) -> Tensor:
    x, axes = squeeze.inputs[0], get_argument(squeeze, "axes")
    if not axes or not x.rank:
        raise CannotFix("the axes of Squeeze are unknown")
    for axis in sorted((axis % x.rank for axis in axes), reverse=True):
        x = b.Gather(x, 0, axis=axis)
    return x


def _find_affected_nodes(later: list[Node], affected: set[Tensor]) -> list[Node]:
    """Those of `later` that touch an affected tensor, and the ones that they depend on."""
    needed: set[Tensor] = set()
    moved = []
    for node in reversed(later):
        touched = [*list_reads(node), *node.outputs]
        if not affected.isdisjoint(touched) or not needed.isdisjoint(node.outputs):
            moved.append(node)
            needed.update(list_reads(node))
    return moved[::-1]


def _move_into_branches(node: Node, moved: list[Node]) -> None:
    inside = {node, *moved}
    results = [
        tensor
        for each in (node, *moved)
        for tensor in each.outputs
        if tensor.is_output or any(inside.isdisjoint([c, *c.ancestors]) for c in tensor.consumers)
    ]
    for branch in node.bodies:
        copies = dict(zip(node.outputs, branch.outputs, strict=False))
        with Builder(branch, node.label) as b:
            b.repeat(moved, copies)
            branch.outputs = [b.Identity(copies[tensor]) for tensor in results]
    for each in moved:
        edit.remove(each)
    node.outputs = results
