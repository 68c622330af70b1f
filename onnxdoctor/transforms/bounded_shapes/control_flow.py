"""If and Loop. Both branches of an If run, and a Loop's iterations run as one batch."""

import contextlib
import math
from collections.abc import Iterator, Sequence

from onnxdoctor.errors import CannotFix, require
from onnxdoctor.ir import types
from onnxdoctor.ir.facts import Fact
from onnxdoctor.ir.graph import Graph, Node, Tensor
from onnxdoctor.ir.shape_inference.loop_conditions import split_offset
from onnxdoctor.ir.traversal import find_upstream, list_reads, skip_copies, sort_nodes
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.bounded_shapes.axes import Axis
from onnxdoctor.transforms.bounded_shapes.extents import list_extents, to_axis
from onnxdoctor.transforms.bounded_shapes.layout import reshape
from onnxdoctor.transforms.bounded_shapes.padder import Padded, Padder, pads, with_axes
from onnxdoctor.transforms.control_flow.loop import Loop, State
from onnxdoctor.transforms.control_flow.trip_count import compute_static_trip_count, emit_trip_count
from onnxdoctor.transforms.vectorization import Batched, spread, vectorize

_MAX_UNROLLED = 16
_MAX_BATCH_ELEMENTS = 2**27  # in one tensor; more iterations than that are batched in parts
_ASSUMED_SIZE = 1024  # of a dynamic dimension, for that limit


def _visit_body(p: Padder, body: Graph) -> list[Padded]:
    for weight in body.initializers:
        p.values[weight] = Padded(p.b.copy_constant(weight), {})
    p.visit(sort_nodes(node for node in body.nodes if not node.removed))
    return [p.read(tensor) for tensor in body.outputs]


@contextlib.contextmanager
def _speculating(p: Padder, node: Node) -> Iterator[None]:
    before, p.is_speculating = p.is_speculating, True
    try:
        yield
    finally:
        p.is_speculating, p.b.prefix = before, node.name or node.op


@pads("If")
def pad_if(p: Padder, node: Node) -> list[Padded]:
    branches = node.attrs["then_branch"], node.attrs["else_branch"]
    condition = p.move(x, 0, p.axes.whole(1)) if (x := p.read(node.inputs[0])).axes else x
    if (known := condition.tensor.fact.elements) in ([True], [False]):
        return _visit_body(p, branches[known == [False]])
    taken = p.b.Reshape(condition.tensor, [])
    conditions, results = (taken, ~taken), []
    for branch, is_taken in zip(branches, conditions, strict=True):
        first = len(p.suppressions)
        with _speculating(p, node):
            results.append(_visit_body(p, branch))
        p.suppressions[first:] = [
            kept._replace(exceeded=kept.exceeded and kept.exceeded & is_taken)
            for kept in p.suppressions[first:]
        ]
    return [_choose(p, conditions, pair) for pair in zip(*results, strict=True)]


def _choose(p: Padder, conditions: Sequence[Tensor], pair: Sequence[Padded]) -> Padded:
    """The first where its condition holds, else the second."""
    b, (one, other) = p.b, pair
    require(one.rank == other.rank, "its branches differ in rank")
    for x, absent, is_taken in ((one, other, conditions[0]), (other, one, conditions[1])):
        ours, theirs = p.list_axes(x), p.list_axes(absent)
        differing = [n for n in range(x.rank) if ours[n] is not theirs[n]]
        if len(differing) == 1 and theirs[differing[0]] is p.axes.whole(0):  # an empty result
            number = differing[0]
            return Padded(x.tensor, x.axes | {number: p.axes.select(ours[number], is_taken)})
    for number, axes in enumerate(zip(p.list_axes(one), p.list_axes(other), strict=True)):
        if axes[0] is not axes[1]:
            length = h.at_least(b, h.at_least(b, axes[0].length, axes[1].length), 1)
            target = p.axes.prefix(length, b.Where(conditions[0], axes[0].count, axes[1].count))
            one, other = (_lengthen(p, x, number, target) for x in (one, other))
    return Padded(h.choose(b, conditions[0], one.tensor, other.tensor), one.axes)


def _lengthen(p: Padder, x: Padded, number: int, target: Axis) -> Padded:
    if p.axis(x, number) is not p.axes.whole(0):
        return p.move(x, number, target)
    axes = [target if n == number else axis for n, axis in enumerate(p.list_axes(x))]
    return with_axes(h.full(p.b, [axis.length for axis in axes], 0, x.tensor.dtype), axes)


@pads("Loop")
def pad_loop(p: Padder, node: Node) -> list[Padded | None]:
    loop = Loop.of(node)
    if loop is None:
        raise CannotFix("it is malformed")
    try:
        count = compute_static_trip_count(loop)
    except CannotFix:
        return _batch_iterations(p, loop)
    return _unroll(p, loop, count) if 0 < count <= _MAX_UNROLLED else _batch_iterations(p, loop)


def _bind_iteration(p: Padder, loop: Loop, number: Tensor) -> None:
    for variable, value in zip(loop.body.inputs, (number, p.b.constant(True)), strict=False):
        p.values[variable] = Padded(h.unsqueeze(p.b, value, 0) if variable.rank else value, {})


def _unroll(p: Padder, loop: Loop, count: int) -> list[Padded | None]:
    states = [p.read(state.initial) for state in loop.states]
    stacks = [list[Padded]() for _ in loop.stacks]
    for number in range(count):
        _bind_iteration(p, loop, p.b.constant(number))
        p.values.update(zip((state.variable for state in loop.states), states, strict=True))
        outputs = _visit_body(p, loop.body)[1:]
        states = outputs[: len(states)]
        for items, x in zip(stacks, outputs[len(states) :], strict=True):
            items.append(reshape(p, x.tensor, [p.axes.whole(1), *p.list_axes(x)]))
    return [*states, *(p.concatenate(items, 0) for items in stacks)]


def _find_append(loop: Loop, state: State) -> Node | None:
    """The Concat, where the body only appends to this state."""
    copies = ("Cast", "Identity")
    node = skip_copies(state.next, copies).producer
    if node is None or node.kind != "Concat" or len(node.inputs) != 2:
        return None
    is_append = skip_copies(node.inputs[0], copies) is state.variable
    return node if is_append and node.outputs[0].dtype == state.initial.dtype else None


def _batch_iterations(p: Padder, loop: Loop) -> list[Padded | None]:
    b, node = p.b, loop.node
    iterations = _find_iterations(p, loop)
    appends = {state: append for state in loop.states if (append := _find_append(loop, state))}
    items = [*(append.inputs[1] for append in appends.values()), *(s.item for s in loop.stacks)]
    # One iteration is emitted for this stand-in, and then repeated along a new axis.
    position = loop.new_tensor("position", b.graph, Fact(types.INT64, ()))
    p.intervals.declare(position, iterations.length)
    number = iterations.to_indices(position)
    _bind_iteration(p, loop, number)
    for state in loop.find_needed_states(items):
        p.values[state.variable] = _find_state(p, state, number)
    first = len(p.suppressions)
    with _speculating(p, node):
        for weight in loop.body.initializers:
            p.values[weight] = Padded(b.copy_constant(weight), {})
        p.visit(loop.find_nodes(items))
    values = [p.read(item) for item in items]
    for index, (state, append) in enumerate(appends.items()):
        initial, along = p.read(state.initial), h.get_axis(append.inputs[1], append.attrs["axis"])
        for other in values[index].axes.keys() - {along}:
            values[index] = p.move(values[index], other, p.axis(initial, other))
    require(not any(x.axes for x in values), "what an iteration gives has a data-dependent shape")
    flags = [kept.exceeded for kept in p.suppressions[first:] if kept.exceeded]
    stacks = _repeat(p, position, iterations, [*(x.tensor for x in values), *flags])
    if flags:
        _merge_flags(p, first, iterations, stacks[len(values) :])
    results = [with_axes(x, [iterations]) for x in stacks[: len(values)]]
    appended = dict(zip(appends, results, strict=False))
    finals = [
        _append(p, state, appends[state], appended[state])
        if state in appends
        else _find_state(p, state, p.axes.scalar(iterations.count))
        if state.result.is_used
        else None
        for state in loop.states
    ]
    return [*finals, *results[len(appends) :]]


def _find_iterations(p: Padder, loop: Loop) -> Axis:
    if loop.count is None or loop.may_stop_early or loop.may_not_start:
        count = emit_trip_count(p.b, loop)
        reads = (t for node in find_upstream([count]) for t in list_reads(node))
        require(not any(t in p.values for t in reads), "its condition depends on selected data")
    else:
        count = p.read(loop.count).tensor
    return to_axis(p.axes, list_extents(p.axes, count)[0])


def _find_state(p: Padder, state: State, number: Tensor) -> Padded:
    """Its value at the start of that iteration, where it is constant or a counter."""
    initial, (base, step) = p.read(state.initial), split_offset(state.next)
    if skip_copies(state.next) is state.variable:
        return initial
    is_counter = base is state.variable and base.dtype in types.INTEGERS
    require(
        is_counter, f"each iteration depends on the one before, through '{state.variable.name}'"
    )
    return Padded(initial.tensor + p.b.cast(number, base.dtype) * step, initial.axes)


def _repeat(p: Padder, position: Tensor, iterations: Axis, results: list[Tensor]) -> list[Tensor]:
    b, nodes, varying = p.b, [], {position}
    for node in find_upstream(results):
        if not varying.isdisjoint(list_reads(node)):
            require(not node.bodies, "its NMS would be a Loop in a Loop; give --static-outputs N")
            nodes.append(node)
            varying.update(node.outputs)
    largest = max(map(_estimate_volume, varying))
    length, step = h.get_static_value(iterations.length), max(_MAX_BATCH_ELEMENTS // largest, 1)
    parts = [(iterations.positions, iterations.length)]
    if length and length > step:
        spans = (range(start, min(start + step, length)) for start in range(0, length, step))
        parts = [(b.constant([*span]), b.constant([len(span)])) for span in spans]
    stacks = []
    for positions, count in parts:
        found = vectorize(b, nodes, {position: positions}, count)
        stacks.append([spread(b, found.get(x) or Batched(x, False), count) for x in results])
    return [b.Concat(*each, axis=0) if each[1:] else each[0] for each in zip(*stacks, strict=True)]


def _estimate_volume(x: Tensor) -> int:
    return (
        math.prod(size if isinstance(size, int) else _ASSUMED_SIZE for size in x.shape or ()) or 1
    )


def _merge_flags(p: Padder, first: int, iterations: Axis, flags: Sequence[Tensor]) -> None:
    b = p.b
    for index, flag in enumerate(flags, first):
        raised = p.fill(with_axes(b.cast(flag, types.FLOAT), [iterations]), 0)
        exceeded = h.reduce(b, "Max", raised, 0) > 0
        p.suppressions[index] = p.suppressions[index]._replace(exceeded=exceeded)


def _append(p: Padder, state: State, append: Node, stack: Padded) -> Padded:
    along = h.get_axis(append.inputs[1], append.attrs["axis"])
    iterations, *axes = p.list_axes(stack)
    axes[along] = p.axes.multiply([iterations, axes[along]])
    joined = reshape(p, h.move_axis(p.b, stack.tensor, 0, along), axes)
    return p.concatenate([p.read(state.initial), joined], along)
