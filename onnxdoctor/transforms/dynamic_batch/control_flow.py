"""How If, Loop and Scan carry the batch. All items must take the same path through them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Protocol

from onnxdoctor.ir import dims, edit
from onnxdoctor.ir.dims import Dim, Shape
from onnxdoctor.ir.graph import Graph, Node, Tensor
from onnxdoctor.ir.shape_inference import infer_node
from onnxdoctor.ir.traversal import list_reads
from onnxdoctor.transforms.control_flow.loop import Loop, State
from onnxdoctor.transforms.dynamic_batch.layout import (
    BatchFacts,
    Layout,
    refuse,
    refuse_across,
    refuse_pair,
)
from onnxdoctor.transforms.helpers import get_axis, get_rank


class GraphWalker(Protocol):
    @property
    def facts(self) -> BatchFacts: ...

    @property
    def old_shapes(self) -> Mapping[Tensor, Shape | None]: ...

    def walk(self, graph: Graph) -> None: ...

    def expand_to_batch(self, graph: Graph, x: Tensor, layout: Layout) -> Tensor: ...


def carry_if(walker: GraphWalker, node: Node) -> None:
    facts = walker.facts
    _require_one_path(facts, node, node.inputs[0])
    branches = [body for body in node.bodies if not body.never_taken]
    for body in branches:
        walker.walk(body)
    for body, other in zip(branches, reversed(branches), strict=True):
        for index, (x, like) in enumerate(zip(body.outputs, other.outputs, strict=True)):
            if facts.is_shared(x) and like in facts.layouts:
                body.outputs[index] = walker.expand_to_batch(body, x, facts.layouts[like])
    results = [[(x, x.shape) for x in body.outputs] for body in (branches[0], branches[-1])]
    infer_node(node)
    for y, (one, shape), (other, other_shape) in zip(node.outputs, *results, strict=False):
        _require_alike(facts, node, one, other)
        if shape == other_shape and shape is not None:
            y.fact = replace(y.fact, shape=shape)
        if y.name:
            _copy_varying(facts, one, y)


def carry_loop(walker: GraphWalker, loop: Loop) -> None:
    """By induction: each state must come out of the body as it went in."""
    facts, node = walker.facts, loop.node
    for x in () if loop.is_scan else node.inputs[:2]:
        _require_one_path(facts, node, x)
    along = _bind_scan_inputs(facts, loop) if loop.is_scan else None
    widened: set[Dim] = set()
    for state in loop.states:
        # Until the body is patched, inference sees the old batch size come back, and loses shapes.
        state.variable.fact = replace(state.variable.fact, shape=state.initial.shape)
        _copy_varying(facts, state.initial, state.variable)
        first, later = (walker.old_shapes.get(x, x.shape) for x in (state.initial, state.variable))
        _widen_shape(facts, state.variable, first, later, widened)
    walker.walk(loop.body)
    while [state for state in Loop(node).states if _widen(walker, node, state, widened)]:
        walker.walk(loop.body)
    if not loop.is_scan:
        _require_one_path(facts, node, loop.body.outputs[0])
    for state in loop.states:
        _require_alike(facts, node, state.variable, state.next)
    shapes = [state.variable.shape for state in loop.states]
    infer_node(node)
    for state, shape in zip(loop.states, shapes, strict=True):
        if state.result.name:
            if shape is not None and widened.isdisjoint(shape):
                state.result.fact = replace(state.result.fact, shape=shape)
            facts.copy(state.variable, state.result)
    _stack_outputs(facts, loop, along)


def _copy_varying(facts: BatchFacts, source: Tensor, target: Tensor) -> None:
    """For a target that may also be another tensor of that layout."""
    facts.copy(source, target)
    if target in facts.layouts:
        facts.set_layout(target, replace(facts.layouts[target], is_uniform=False))


def _widen(walker: GraphWalker, node: Node, state: State, widened: set[Dim]) -> bool:
    """Give up what was assumed of a state and did not hold. Whether there was any."""
    facts, variable = walker.facts, state.variable
    if variable in facts.empty and state.next not in facts.empty:
        _copy_varying(facts, state.next, variable)
        return True
    if facts.is_shared(variable) and state.next in facts.layouts:
        initial = walker.expand_to_batch(node.graph, state.initial, facts.layouts[state.next])
        if initial in facts.layouts:
            edit.set_input(node, node.attrs["body"].inputs.index(variable), initial)
            _copy_varying(facts, initial, variable)
            return True
    return _widen_shape(facts, variable, variable.shape, state.next.shape, widened)


def _widen_shape(
    facts: BatchFacts, variable: Tensor, one: Shape | None, other: Shape | None, widened: set[Dim]
) -> bool:
    """Forget the dimensions in which those shapes differ. Whether there were any."""
    old, layout = variable.shape, facts.layouts.get(variable)
    if old is None or one == other:
        return False
    shape = None
    if one is not None and other is not None and len(one) == len(other) == len(old):
        shape = list(old)
        for axis, size in enumerate(old):
            if one[axis] != other[axis] and size not in widened:
                is_batch = layout and axis == layout.axis
                shape[axis] = size if is_batch else dims.make_unknown()
        widened.update(set(shape) - set(old))
    variable.fact = replace(variable.fact, shape=None if shape is None else tuple(shape))
    return variable.shape != old


def _bind_scan_inputs(facts: BatchFacts, loop: Loop) -> Layout | None:
    """The batch's layout, if the Scan goes along it."""
    node = loop.node
    scanned = list(zip(node.inputs, loop.body.inputs, strict=True))[len(loop.states) :]
    axes = node.attrs.get("scan_input_axes", [0] * len(scanned))
    along = []
    for (x, item), given in zip(scanned, axes, strict=True):
        facts.forget(item)
        _require_plain(facts, node, x)
        if (layout := facts.layouts.get(x)) is None:
            continue
        if (axis := get_axis(x, given)) == layout.axis:
            along.append(x)
        else:
            facts.set_layout(item, layout.move(layout.axis - (axis < layout.axis)))
    if not along:
        return None
    directions = (node.attrs.get(f"scan_{side}_directions", ()) for side in ("input", "output"))
    if loop.states or len(along) < len(scanned) or any(map(any, directions)):
        refuse_across(node, along[0], facts.layouts[along[0]])
    facts.require_shared(node, list_reads(node)[len(node.inputs) :])
    return facts.match(node, along)


def _stack_outputs(facts: BatchFacts, loop: Loop, along: Layout | None) -> None:
    axes = loop.node.attrs.get("scan_output_axes", [0] * len(loop.stacks))
    for (item, y), given in zip(loop.stacks, axes, strict=True):
        if not y.name:
            continue
        _require_plain(facts, loop.node, item)
        axis = given if given >= 0 else given + get_rank(item) + 1
        if along:
            facts.set_layout(y, along.move(axis))
        elif layout := facts.layouts.get(item):
            if layout.count != facts.batch:
                refuse(loop.node, f"stacks '{item.name}', a selection from the whole batch")
            facts.set_layout(y, layout.move(layout.axis + (axis <= layout.axis)))


def _require_one_path(facts: BatchFacts, node: Node, x: Tensor) -> None:
    if not facts.is_shared(x):
        refuse(node, f"takes one path for all items, by '{x.name}', which depends on the batch")


def _require_plain(facts: BatchFacts, node: Node, x: Tensor) -> None:
    if x in facts.offsets or x in facts.from_size:
        refuse(node, f"passes on '{x.name}', which depends on the batch's size or order")


def _require_alike(facts: BatchFacts, node: Node, one: Tensor, other: Tensor) -> None:
    """What is known of `one` must hold of `other`."""
    if one is other:
        return
    is_emptier = one in facts.empty and other not in facts.empty
    if facts.layouts.get(one) != facts.layouts.get(other) or is_emptier:
        refuse_pair(node, one, other)
    if one in facts.from_size and other in facts.from_size:
        known = None not in facts.elements[one].ravel().tolist()
        if known and facts.elements[one].tolist() == facts.elements[other].tolist():
            return
    _require_plain(facts, node, one)
    _require_plain(facts, node, other)
