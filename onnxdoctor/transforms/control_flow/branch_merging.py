"""Fixes for an If whose branches return different shapes and whose condition varies."""

from contextlib import suppress

from onnxdoctor.analysis.reshapes import is_only_reshaped
from onnxdoctor.core.rule import Fix
from onnxdoctor.errors import CannotFix, require
from onnxdoctor.ir import edit
from onnxdoctor.ir.builder import Builder
from onnxdoctor.ir.facts import Fact
from onnxdoctor.ir.graph import Graph, Node, Tensor
from onnxdoctor.ir.limits import require_depth
from onnxdoctor.ir.op_traits import RESHAPES
from onnxdoctor.ir.schema import get_argument
from onnxdoctor.ir.traversal import (
    find_nearest,
    find_upstream,
    list_consumers,
    list_producers,
    list_reads,
    walk_nodes,
)
from onnxdoctor.transforms.control_flow.branch_inlining import find_taken_branch, inline_branch
from onnxdoctor.transforms.control_flow.branch_outcomes import (
    MAX_AFFECTED_NODES,
    Differ,
    find_failures,
    infer_outcomes,
)
from onnxdoctor.transforms.replacement import replace_node

MAX_COPIED_IFS = 3  # that need a merge of their own, each of which doubles the copies again


def plan_sole_branch(node: Node) -> Fix | None:
    """Where the model fails on every input that takes one branch, keep the other."""
    if find_taken_branch(node) or len(node.bodies) != 2:
        return None
    outcomes = find_failures(node)
    viable = [body for body, faults in zip(node.bodies, outcomes.faults, strict=True) if not faults]
    if not viable or not outcomes.fail_strictly:
        return None
    summary = "inline the only If branch whose output shapes the following nodes accept"
    return Fix(summary, lambda: _keep_only(node, viable[0]), whole_graph=True)


def plan_if_removal(node: Node) -> Fix | None:
    """Where both branches only reshape one tensor, and the result is reshaped again."""
    sources = []
    for tensor, *results in zip(node.outputs, *(b.outputs for b in node.bodies), strict=False):
        source, other = map(_skip_reshapes, results)
        if source is not other:
            return None
        axes = zip(*(each.shape or () for each in (source, *results)), strict=False)
        agree = [len(set(sizes)) == 1 for sizes in axes]
        if not is_only_reshaped(tensor, kept_axes=[*agree, False].index(False)):
            return None
        sources.append(source)
    summary = "remove an If that only reshapes a tensor which is then reshaped again"
    return Fix(summary, lambda: replace_node(node, lambda b, _: sources), whole_graph=True)


def plan_branch_merge(node: Node, differ: Differ) -> Fix:
    """Raises CannotFix where the difference reaches an output of the If's graph."""

    def may_differ(one: Fact, other: Fact) -> bool:
        return (one is not other and None in (one.shape, other.shape)) or differ(one, other)

    outcomes = infer_outcomes(node, may_differ)
    affected = [t for t, facts in outcomes.facts.items() if t.name and may_differ(*facts)]
    if returned := next((tensor for tensor in affected if tensor.is_output), None):
        raise CannotFix(
            f"the shapes differ and the difference reaches the output '{returned.name}'"
        )
    too_many = f"both branches would need over {MAX_AFFECTED_NODES} more nodes"
    require(not outcomes.unvisited, too_many)
    moved = _find_affected_nodes(node, affected)
    copied = walk_nodes(moved)
    require(len(copied) <= MAX_AFFECTED_NODES, too_many)
    uneven = {t.producer for t in affected if t.producer in moved and t.producer.kind == "If"}
    require(
        len(uneven) <= MAX_COPIED_IFS,
        f"the shapes agree only after {len(uneven)} more Ifs, and each would double the nodes",
    )
    require_depth(1 + max((body.depth for each in copied for body in each.bodies), default=0))
    summary = "copy the nodes after an If into both branches, up to where their shapes agree"
    return Fix(summary, lambda: _move_into_branches(node, moved), whole_graph=True)


def _skip_reshapes(result: Tensor) -> Tensor:
    """What a branch's output is a reshaped copy of, up to the first tensor from outside."""
    branch = result.graph
    while result.graph is branch and (node := result.producer) and node.kind in RESHAPES:
        result = node.inputs[0]
    return result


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


def _find_affected_nodes(node: Node, affected: list[Tensor]) -> list[Node]:
    """Those that touch an affected tensor, and the ones between the If and them, in order."""
    ends = [*affected, *(t for each in list_consumers(node, affected) for t in each.outputs)]
    earlier = {node, *find_nearest(node, list_producers, 64)}  # any will do; they save a long walk
    moved = {node: None}
    for each in find_upstream(ends, lambda t: t.graph is not node.graph or t.producer in earlier):
        if any(tensor.producer in moved for tensor in list_reads(each)):
            moved[each] = None
    return list(moved)[1:]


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
