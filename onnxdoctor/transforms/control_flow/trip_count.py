"""Derives the trip count of a Loop from its condition."""

import functools
from dataclasses import replace

from onnxdoctor.analysis.shape_tensors import SIZE_TYPES, trace_sources
from onnxdoctor.core.rule import Fix
from onnxdoctor.errors import CannotFix, require
from onnxdoctor.ir import edit, types
from onnxdoctor.ir.builder import Builder
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.op_traits import RANDOM
from onnxdoctor.ir.shape_inference.loop_conditions import (
    Inequality,
    get_only_value,
    list_inequalities,
    split_offset,
)
from onnxdoctor.ir.traversal import list_reads, skip_copies
from onnxdoctor.targets import Releases
from onnxdoctor.transforms import helpers as f
from onnxdoctor.transforms.constant_folding import fold_nodes
from onnxdoctor.transforms.control_flow.loop import Loop, list_variables
from onnxdoctor.transforms.data_dependent_shapes import NOTICE, require_data_sizes

_NOT_A_COUNT = "the Loop's condition is not a comparison of a counter with a limit"


class InductionVariables:
    """How the integers of a Loop's body change between iterations."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        steady = {s.variable for s in loop.states if skip_copies(s.next) is s.variable}
        self._varying = set(loop.body.inputs) - steady
        for node in loop.body.nodes:
            if node.op in RANDOM or not self._varying.isdisjoint(list_reads(node)):
                self._varying.update(t for t in node.outputs if t.fact.value is None)
        self._steps = {loop.body.inputs[0]: 1}
        for state in loop.states:
            base, step = split_offset(state.next)
            if base is state.variable and base.dtype in types.INTEGERS:
                self._steps[base] = step

    def find_step(self, tensor: Tensor) -> int | None:
        """What each iteration adds; None where that is not always the same."""
        if tensor not in self._varying:
            return 0
        tensor, node = (base := split_offset(tensor)[0]), base.producer
        if node is None or tensor.dtype not in types.INTEGERS or len(node.inputs) != 2:
            return self._steps.get(tensor)
        left, right = map(self.find_step, node.inputs)
        if left is None or right is None:
            return None
        if node.kind in ("Add", "Sub"):
            return left + right if node.kind == "Add" else left - right
        factors = [value for value in map(get_only_value, node.inputs) if value is not None]
        return factors[0] * (left + right) if node.kind == "Mul" and factors else None

    def emit_first_value(self, b: Builder, tensor: Tensor) -> Tensor:
        """Its value in the first iteration, computed outside the Loop."""
        loop = self.loop
        nodes = loop.find_nodes([tensor])
        read = {tensor, *(t for node in nodes for t in list_reads(node))}
        copies = {state.variable: state.initial for state in loop.states}
        copies |= {t: b.copy_constant(t) for t in loop.body.initializers if t in read}
        copies |= loop.bind_iteration(b, 0)
        b.repeat(nodes, copies)
        return copies.get(tensor, tensor)


def emit_trip_count(b: Builder, loop: Loop) -> Tensor:
    """As an INT64 scalar. Raises CannotFix where only running the Loop tells."""
    limits = [f.at_least(b, _to_int64_scalar(b, loop.count), 0)] if loop.count else []
    if loop.may_stop_early:
        induction, body = InductionVariables(loop), loop.body
        parts = list_inequalities(body.outputs[0], body.inputs[1])
        limits += [_emit_limit(b, induction, part) for part in parts]
    require(limits, "the Loop has neither a trip count nor a termination condition")
    count = functools.reduce(lambda one, other: f.at_most(b, one, other), limits)
    if loop.condition is None or not loop.may_not_start:
        return count
    # On TensorRT-RTX, a Where here crashes the build of an inner Loop, and a Cast of the condition
    # fails if that compares floats.
    starts = list(list_inequalities(loop.condition))
    if not all(starts):
        start = loop.condition if loop.condition.rank == 0 else b.Reshape(loop.condition, [])
        return b.Where(start, count, 0)
    for part in filter(None, starts):
        gap = _to_int64_scalar(b, part.high) - _to_int64_scalar(b, part.low)
        count *= f.at_most(b, f.at_least(b, gap + 1 if part.may_be_equal else gap, 0), 1)
    return count


def compute_static_trip_count(loop: Loop) -> int:
    if loop.is_scan:
        axes = loop.node.attrs.get("scan_input_axes", [0])
        return f.get_static_size(loop.node.inputs[-1], axes[-1])
    if (count := _try_trip_count(loop)) is None:
        raise CannotFix("the trip count is not constant; set it with --shape or --value")
    return count


def plan_trip_count(loop: Loop) -> Fix:
    """Makes it a plain `for` loop."""
    _try_trip_count(loop)

    def apply() -> None:
        with Builder(loop.node.graph, loop.node.label) as b:
            edit.set_input(loop.node, 0, emit_trip_count(b, loop))
        fold_nodes(b.nodes)
        loop.set_condition(always=True)

    return Fix("derive a Loop's trip count from its condition", apply)


def plan_scan_length(loop: Loop, targets: Releases) -> Fix:
    """The same, where the count sizes scan outputs, and so has to be a shape tensor."""
    given = trace_sources([loop.count] if loop.count else [], set())
    with Builder(loop.node.graph, loop.node.label) as b:
        sources = trace_sources([emit_trip_count(b, loop)], set())
        b.discard()
    inputs = [tensor for tensor in sources.inputs if tensor not in given.inputs]
    unusable = [*sources.computed, *sources.loop_variables, *sources.branch_results]
    fix = plan_trip_count(loop)
    if unusable or any(tensor.dtype not in SIZE_TYPES for tensor in inputs):
        require(loop.count is None, "")  # trimming is simpler, and more releases build it
        require_data_sizes(loop.node, targets)
        return replace(fix, notice=NOTICE, whole_graph=True)
    if not inputs:
        return fix
    cost = f"the input '{inputs[0].name}' becomes a shape tensor, whose values a profile must give"
    # With a trip count, the model builds as it is, and with no such entry in the profile.
    return replace(fix, loss=cost) if loop.count else replace(fix, notice=cost)


def plan_counting_loop(loop: Loop) -> Fix:
    """Gives scan outputs their true length where only running the Loop tells it."""
    if loop.count is not None:
        summary = "trim a Loop's scan outputs to the number of iterations run"
        return Fix(summary, lambda: _trim_scan_outputs(loop), notice=NOTICE, whole_graph=True)
    random = [node for node in loop.body.walk() if node.op in RANDOM]
    require(not random, "the Loop has no trip count, and its body contains a random operator")
    summary = "run a Loop once to count its iterations, and again for its scan outputs"
    notice = f"all that the condition depends on is computed twice; {NOTICE}"
    return Fix(summary, lambda: _add_counting_loop(loop), notice=notice, whole_graph=True)


def _try_trip_count(loop: Loop) -> int | None:
    with Builder(loop.node.graph, loop.node.label) as b:
        count = get_only_value(emit_trip_count(b, loop))
        b.discard()
    return count


def _to_int64_scalar(b: Builder, x: Tensor) -> Tensor:
    return b.cast(x if x.rank == 0 else b.Reshape(x, []), types.INT64)


def _emit_limit(b: Builder, induction: InductionVariables, part: Inequality | None) -> Tensor:
    """The iteration count after which this part of the condition would end the Loop."""
    if part is None:
        raise CannotFix(_NOT_A_COUNT)
    sides = part.low, part.high
    rising, falling = map(induction.find_step, sides)
    if rising is None or falling is None or rising <= falling:
        raise CannotFix(_NOT_A_COUNT)
    low, high = (_to_int64_scalar(b, induction.emit_first_value(b, side)) for side in sides)
    rate = rising - falling
    gap = f.at_least(b, high - low + (part.may_be_equal + rate - 1), 0)
    return (gap if rate == 1 else gap / rate) + 1


def _trim_scan_outputs(loop: Loop) -> None:
    taken = loop.add_counter().result
    loop = Loop(loop.node)
    with Builder(loop.node.graph, loop.node.label) as b:
        length = f.unsqueeze(b, taken, 0)
        for output in loop.stacks:
            if output.result.is_used:
                padded = loop.new_tensor("padded", b.graph, output.result.fact)
                loop.node.outputs[loop.node.outputs.index(output.result)] = padded
                Node(b.graph, "Identity", [b.Slice(padded, [0], length, [0])], [output.result], {})


def _add_counting_loop(loop: Loop) -> None:
    states = loop.find_needed_states(loop.body.outputs[:1])
    wanted = [loop.body.outputs[0], *(state.next for state in states)]

    def emit(b: Builder, _: Tensor, keep: Tensor, number: Tensor, *values: Tensor) -> list[Tensor]:
        copies = dict(zip((state.variable for state in states), values, strict=True))
        copies |= {t: b.copy_constant(t) for t in loop.body.initializers}
        for variable, value in zip(loop.body.inputs, (number, keep), strict=False):
            copies[variable] = f.unsqueeze(b, value, 0) if variable.rank else value
        b.repeat(loop.find_nodes(wanted), copies)
        again, *updated = (copies.get(tensor, tensor) for tensor in wanted)
        return [again if again.rank == 0 else b.Reshape(again, []), number + 1, *updated]

    with Builder(loop.node.graph, loop.node.label) as b:
        start = b.Reshape(loop.condition, []) if loop.condition else b.constant(True)
        given = [start, b.constant(0), *(state.initial for state in states)]
        body = b.subgraph(emit, list_variables([given[1], *given]))
        count = b.multi_op("Loop", None, *given, body=body, outputs=len(given) - 1)[0]
    fold_nodes(b.nodes)
    edit.set_input(loop.node, 0, count)
    loop.set_condition(always=True)
