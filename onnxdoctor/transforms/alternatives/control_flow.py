"""Alternatives for If, Loop and Scan, and for the nodes in their bodies."""

from functools import partial

from onnxdoctor.core.context import Context
from onnxdoctor.core.rule import Fix, first_fix
from onnxdoctor.errors import CannotFix, require
from onnxdoctor.ir.graph import Node
from onnxdoctor.transforms.alternatives.registry import alternative
from onnxdoctor.transforms.control_flow import branch_merging, sliding_slices, trip_count
from onnxdoctor.transforms.control_flow.branch_outcomes import shapes_differ
from onnxdoctor.transforms.control_flow.hoisting import plan_hoisting
from onnxdoctor.transforms.control_flow.if_operands import (
    plan_output_removal,
    plan_scalar_condition,
)
from onnxdoctor.transforms.control_flow.loop import Loop
from onnxdoctor.transforms.control_flow.scan_outputs import plan_scan_output
from onnxdoctor.transforms.control_flow.unrolling import plan_unrolling
from onnxdoctor.transforms.workarounds.speculation import plan_both_branches


@alternative()
def hoist(node: Node, context: Context) -> Fix:
    return plan_hoisting(node)


@alternative("If")
def remove_if(node: Node, context: Context) -> Fix:
    if fix := branch_merging.plan_sole_branch(node) or branch_merging.plan_if_removal(node):
        return fix
    raise CannotFix("both branches are needed")


@alternative("If")
def run_both_branches(node: Node, context: Context) -> Fix:
    return plan_both_branches(node)


@alternative("If")
def merge_branches(node: Node, context: Context) -> Fix:
    return branch_merging.plan_branch_merge(node, shapes_differ)


@alternative("If")
def make_condition_scalar(node: Node, context: Context) -> Fix:
    require(node.inputs[0].rank != 0, "the condition is a scalar")
    return plan_scalar_condition(node)


@alternative("If")
def drop_if_outputs(node: Node, context: Context) -> Fix:
    kept = [index for index, tensor in enumerate(node.outputs) if tensor.is_used]
    require(len(kept) < len(node.outputs), "every output is used")
    return plan_output_removal(node, kept)


def _get_loop(node: Node) -> Loop:
    if (loop := Loop.of(node)) is None:
        raise CannotFix("the loop is not valid ONNX")
    return loop


@alternative("Loop", "Scan")
def drop_loop_outputs(node: Node, context: Context) -> Fix:
    used = [tensor for tensor in node.outputs if tensor.is_used]
    require(len(used) < len(node.outputs), "every output is used")
    return Fix("remove the unused outputs of a loop", partial(_get_loop(node).drop_unused, used))


@alternative("Loop", "Scan")
def add_counter(node: Node, context: Context) -> Fix:
    loop = _get_loop(node)
    require(not loop.states, "the loop carries something")
    return Fix("give a loop a counter", loop.add_counter)


@alternative("Loop")
def set_condition(node: Node, context: Context) -> Fix:
    loop = _get_loop(node)
    require(loop.condition is None and (loop.count or loop.may_stop_early), "it has one")
    return Fix("give a Loop a true initial condition", loop.set_condition)


@alternative("Loop")
def derive_trip_count(node: Node, context: Context) -> Fix:
    loop = _get_loop(node)
    require(loop.may_stop_early or loop.may_not_start, "only its trip count ends it")
    return trip_count.plan_trip_count(loop)


@alternative("Loop")
def count_iterations_first(node: Node, context: Context) -> Fix:
    loop = _get_loop(node)
    require(loop.stacks and loop.may_stop_early, "the length of its scan outputs is known")
    return trip_count.plan_counting_loop(loop)


@alternative("Loop")
def append_by_scan_output(node: Node, context: Context) -> Fix:
    loop = _get_loop(node)
    return first_fix(*(partial(plan_scan_output, loop, s, context.targets) for s in loop.states))


@alternative("Loop", "Scan")
def unroll(node: Node, context: Context) -> Fix:
    return plan_unrolling(_get_loop(node))


@alternative("Slice")
def gather_window(node: Node, context: Context) -> Fix:
    require(sliding_slices.is_window(node), "it does not slide")
    return sliding_slices.plan_window_gather(node)
