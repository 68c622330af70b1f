"""Curing an If whose branches give tensors of different shapes, without fixing its condition."""

from collections.abc import Callable
from contextlib import suppress

from onnxdoctor.core.rule import Fix
from onnxdoctor.errors import CannotFix
from onnxdoctor.ir import edit
from onnxdoctor.ir.builder import Builder
from onnxdoctor.ir.facts import Fact
from onnxdoctor.ir.graph import Graph, Node, Tensor
from onnxdoctor.ir.schema import argument
from onnxdoctor.ir.shape_inference.specialize import facts_assuming
from onnxdoctor.ir.traversal import downstream, reads
from onnxdoctor.transforms.control_flow.branch_inlining import inline_branch, taken_branch
from onnxdoctor.transforms.replacement import replace_node

Differ = Callable[[Fact, Fact], bool]

MOST_COPIED_NODES = 500

# Every runtime refuses these when ONNX's inference does. For other operators some are laxer.
STRICT = frozenset({"Concat", "Conv", "GRU", "Gemm", "LSTM", "RNN", "Squeeze", "Transpose"})


def sole_branch_fix(node: Node) -> Fix | None:
    """Where the model fails on every input that takes one branch, keep the other."""
    if taken_branch(node) or len(node.bodies) != 2:
        return None
    outcomes = {branch: facts_assuming(node, branch).certain for branch in node.bodies}
    viable = [branch for branch, faults in outcomes.items() if not faults]
    if not viable or not any(n.kind in STRICT for faults in outcomes.values() for n in faults):
        return None
    summary = "inline the only branch of an If whose result the next nodes can run with"
    return Fix(summary, lambda: _keep_only(node, viable[0]), whole_graph=True)


def merging_fix(node: Node, differ: Differ) -> Fix:
    """Raises CannotFix where the difference reaches an output of the If's graph."""
    one, other = (facts_assuming(node, branch) for branch in node.bodies)

    def is_unsettled(tensor: Tensor) -> bool:
        first, second = one[tensor], other[tensor]
        is_unknown = first is not second and None in (first.shape, second.shape)
        return is_unknown or differ(first, second)

    later = downstream(node)
    unsettled = {t for each in (node, *later) for t in each.outputs if t.name and is_unsettled(t)}
    for tensor in node.graph.outputs:
        if tensor in unsettled:
            raise CannotFix(f"the difference reaches the output '{tensor.name}'")
    moved = _span(later, unsettled)
    if sum(1 + sum(len(list(b.walk())) for b in each.bodies) for each in moved) > MOST_COPIED_NODES:
        raise CannotFix(f"the difference runs through more than {MOST_COPIED_NODES} nodes")
    return Fix(
        "copy the nodes that settle the shape into both branches of an If",
        lambda: _absorb(node, moved),
        whole_graph=True,
    )


def _keep_only(node: Node, branch: Graph) -> None:
    # TensorRT checks every branch of an outer If at every size of the profile, also where only
    # another branch is meant for that size. So a Squeeze that this If guarded must not fail there.
    if node.graph.owner is not None:
        for inner in list(branch.nodes):
            if inner.kind == "Squeeze" and inner.inputs[0].static_shape is None:
                with suppress(CannotFix):
                    replace_node(inner, _first_elements)
    inline_branch(node, branch)


def _first_elements(b: Builder, squeeze: Node) -> Tensor:
    x, axes = squeeze.inputs[0], argument(squeeze, "axes")
    if not axes or not x.rank:
        raise CannotFix("its axes are unknown")
    for axis in sorted((axis % x.rank for axis in axes), reverse=True):
        x = b.Gather(x, 0, axis=axis)
    return x


def _span(later: list[Node], unsettled: set[Tensor]) -> list[Node]:
    """Those of `later` that touch an unsettled tensor, and the ones that they depend on."""
    needed: set[Tensor] = set()
    moved = []
    for node in reversed(later):
        touched = [*reads(node), *node.outputs]
        if not unsettled.isdisjoint(touched) or not needed.isdisjoint(node.outputs):
            moved.append(node)
            needed.update(reads(node))
    return moved[::-1]


def _absorb(node: Node, moved: list[Node]) -> None:
    inside = {node, *moved}
    results = [
        tensor
        for each in (node, *moved)
        for tensor in each.outputs
        if tensor.is_output or any(inside.isdisjoint([c, *c.ancestors]) for c in tensor.consumers)
    ]
    for branch in node.bodies:
        twins = dict(zip(node.outputs, branch.outputs, strict=False))
        with Builder(branch, node.label) as b:
            b.repeat(moved, twins)
            branch.outputs = [b.Identity(twins[tensor]) for tensor in results]
    for each in moved:
        edit.remove(each)
    node.outputs = results
