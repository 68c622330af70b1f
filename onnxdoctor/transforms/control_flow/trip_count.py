"""How many turns a Loop takes, worked out before it runs."""

import functools
from collections.abc import Iterator

from onnxdoctor.core.rule import Fix
from onnxdoctor.errors import CannotFix, require
from onnxdoctor.ir import edit, types
from onnxdoctor.ir.builder import Builder
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.op_traits import RANDOM, RESHAPES
from onnxdoctor.ir.traversal import reads, skip_copies
from onnxdoctor.transforms import helpers as f
from onnxdoctor.transforms.constant_folding import fold_nodes
from onnxdoctor.transforms.control_flow.loop import Loop, only_value, variables
from onnxdoctor.transforms.data_dependent_shapes import NOTICE

_COPIES = RESHAPES - {"Flatten"} | {"Cast"}
# Whether the smaller side comes first, and whether the sides may be equal.
_ORDERS = {
    "Less": (True, False),
    "LessOrEqual": (True, True),
    "Greater": (False, False),
    "GreaterOrEqual": (False, True),
}
_NOT_A_COUNT = "its condition is not a comparison of a counter with a limit"


class Progress:
    """How the integers of a Loop's body change from turn to turn."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        steady = {s.variable for s in loop.states if skip_copies(s.next) is s.variable}
        self._varying = set(loop.body.inputs) - steady
        for node in loop.body.nodes:
            if node.op in RANDOM or not self._varying.isdisjoint(reads(node)):
                self._varying.update(t for t in node.outputs if t.fact.value is None)
        self._steps = {loop.body.inputs[0]: 1}
        for state in loop.states:
            base, step = base_and_offset(state.next)
            if base is state.variable and base.dtype in types.INTEGERS:
                self._steps[base] = step

    def step(self, tensor: Tensor) -> int | None:
        """What each turn adds; None where that is not always the same."""
        if tensor not in self._varying:
            return 0
        tensor, node = (base := base_and_offset(tensor)[0]), base.producer
        if node is None or tensor.dtype not in types.INTEGERS or len(node.inputs) != 2:
            return self._steps.get(tensor)
        left, right = map(self.step, node.inputs)
        if left is None or right is None:
            return None
        if node.kind in ("Add", "Sub"):
            return left + right if node.kind == "Add" else left - right
        factors = [value for value in map(only_value, node.inputs) if value is not None]
        return factors[0] * (left + right) if node.kind == "Mul" and factors else None

    def at_first_turn(self, b: Builder, tensor: Tensor) -> Tensor:
        """Computed outside the Loop."""
        loop = self.loop
        nodes = loop.computing([tensor])
        read = {tensor, *(t for node in nodes for t in reads(node))}
        twins = {state.variable: state.initial for state in loop.states}
        twins |= {t: b.stored_twin(t) for t in loop.body.initializers if t in read}
        twins |= loop.bind_iteration(b, 0)
        b.repeat(nodes, twins)
        return twins.get(tensor, tensor)


def base_and_offset(tensor: Tensor) -> tuple[Tensor, int]:
    """A whole number as another plus a constant."""
    offset = 0
    while (node := tensor.producer) and not node.graph.model.cycle:
        constants = [only_value(each) for each in node.inputs]
        if node.kind in _COPIES and node.inputs[0].dtype in types.INTEGERS:
            if tensor.dtype not in (types.INT32, types.INT64, types.FLOAT, types.DOUBLE):
                break
            tensor = node.inputs[0]
        elif node.kind not in ("Add", "Sub") or tensor.dtype not in types.INTEGERS:
            break
        elif constants[1] is not None:
            tensor, offset = node.inputs[0], offset + constants[1] * (-1) ** (node.kind == "Sub")
        elif constants[0] is not None and node.kind == "Add":
            tensor, offset = node.inputs[1], offset + constants[0]
        else:
            break
    return tensor, offset


def turns(b: Builder, loop: Loop) -> Tensor:
    """As an INT64 scalar. Raises CannotFix where only running the Loop tells."""
    limits = [f.at_least(b, _scalar(b, loop.count), 0)] if loop.count else []
    if loop.may_stop_early:
        limits += _limits(b, Progress(loop), loop.body.outputs[0])
    require(limits, "it has neither a trip count nor a condition that ends it")
    count = functools.reduce(lambda one, other: f.at_most(b, one, other), limits)
    return count * _scalar(b, loop.condition) if loop.condition and loop.may_not_start else count


def static_turns(loop: Loop) -> int:
    """Raises CannotFix."""
    if loop.is_scan:
        axes = loop.node.attrs.get("scan_input_axes", [0])
        return f.static_size(loop.node.inputs[-1], axes[-1])
    if (count := _tried_turns(loop)) is None:
        raise CannotFix("its trip count varies; fix it with --shape or --value")
    return count


def counting_fix(loop: Loop) -> Fix:
    """Makes it a plain `for` loop. Raises CannotFix."""
    _tried_turns(loop)

    def apply() -> None:
        with Builder(loop.node.graph, loop.node.label) as b:
            edit.set_input(loop.node, 0, turns(b, loop))
        fold_nodes(b.nodes)
        loop.set_condition(always=True)

    return Fix("derive a Loop's trip count from its condition", apply)


def measuring_fix(loop: Loop) -> Fix:
    """Gives scan outputs their true length where only running the Loop tells it."""
    if loop.count is not None:
        summary = "cut a Loop's scan outputs to the turns that it took"
        return Fix(summary, lambda: _trim(loop), notice=NOTICE, whole_graph=True)
    random = [node for node in loop.body.walk() if node.op in RANDOM]
    require(not random, "it has no trip count, and can't be run twice since it draws at random")
    return Fix(
        "run a Loop once to count its turns, and again for its scan outputs",
        lambda: _rehearse(loop),
        notice=f"what the condition needs is computed twice; {NOTICE}",
        whole_graph=True,
    )


def _tried_turns(loop: Loop) -> int | None:
    with Builder(loop.node.graph, loop.node.label) as trial:
        count = only_value(turns(trial, loop))
        trial.discard()
    return count


def _scalar(b: Builder, x: Tensor) -> Tensor:
    return b.cast(x if x.rank == 0 else b.Reshape(x, []), types.INT64)


def _limits(b: Builder, progress: Progress, again: Tensor) -> Iterator[Tensor]:
    """The turns after which each part of the condition would end the Loop."""
    is_negated = False
    while (node := again.producer) and node.inputs and node.inputs[0].dtype == types.BOOL:
        if node.kind not in _COPIES and node.kind != "Not":
            break
        again, is_negated = node.inputs[0], is_negated != (node.kind == "Not")
    if (again is progress.loop.body.inputs[1] or only_value(again)) and not is_negated:
        return
    if node is not None and node.kind == "And" and not is_negated:
        for part in node.inputs:
            yield from _limits(b, progress, part)
    elif node is not None and node.kind in _ORDERS:
        yield _comparison_limit(b, progress, node, is_negated)
    else:
        raise CannotFix(_NOT_A_COUNT)


def _comparison_limit(b: Builder, progress: Progress, node: Node, is_negated: bool) -> Tensor:
    in_order, may_be_equal = (flag != is_negated for flag in _ORDERS[node.kind])
    sides = node.inputs if in_order else node.inputs[::-1]
    rising, falling = map(progress.step, sides)
    if rising is None or falling is None or rising <= falling or not all(map(_is_whole, sides)):
        raise CannotFix(_NOT_A_COUNT)
    low, high = (_scalar(b, progress.at_first_turn(b, side)) for side in sides)
    rate = rising - falling
    gap = f.at_least(b, high - low + may_be_equal + (rate - 1), 0)
    return (gap if rate == 1 else gap / rate) + 1


def _is_whole(tensor: Tensor) -> bool:
    """Old exporters cast integers to FLOAT to compare them."""
    value = only_value(tensor)
    is_whole_constant = value is not None and float(value).is_integer() and abs(value) < 2**62
    return base_and_offset(tensor)[0].dtype in types.INTEGERS or is_whole_constant


def _trim(loop: Loop) -> None:
    taken = loop.add_counter().result
    loop = Loop(loop.node)
    with Builder(loop.node.graph, loop.node.label) as b:
        length = f.unsqueeze(b, taken, 0)
        for stack in loop.stacks:
            if stack.result.is_used:
                padded = loop.new_tensor("padded", b.graph, stack.result.fact)
                loop.node.outputs[loop.node.outputs.index(stack.result)] = padded
                Node(b.graph, "Identity", [f.take(b, padded, 0, 0, length)], [stack.result], {})


def _rehearse(loop: Loop) -> None:
    states = loop.states_behind(loop.body.outputs[:1])
    wanted = [loop.body.outputs[0], *(state.next for state in states)]

    def turn(b: Builder, _: Tensor, going: Tensor, number: Tensor, *values: Tensor) -> list[Tensor]:
        twins = dict(zip((state.variable for state in states), values, strict=True))
        twins |= {t: b.stored_twin(t) for t in loop.body.initializers}
        for variable, value in zip(loop.body.inputs, (number, going), strict=False):
            twins[variable] = f.unsqueeze(b, value, 0) if variable.rank else value
        b.repeat(loop.computing(wanted), twins)
        again, *following = (twins.get(tensor, tensor) for tensor in wanted)
        return [again if again.rank == 0 else b.Reshape(again, []), number + 1, *following]

    with Builder(loop.node.graph, loop.node.label) as b:
        start = b.Reshape(loop.condition, []) if loop.condition else b.constant(True)
        given = [start, b.constant(0), *(state.initial for state in states)]
        body = b.subgraph(turn, variables([given[1], *given]))
        count = b.multi_op("Loop", None, *given, body=body, outputs=len(given) - 1)[0]
    fold_nodes(b.nodes)
    edit.set_input(loop.node, 0, count)
    loop.set_condition(always=True)
