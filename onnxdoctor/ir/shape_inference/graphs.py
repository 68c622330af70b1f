"""Shape inference over whole graphs, and through the subgraphs of If, Loop and Scan."""

from collections.abc import Sequence
from dataclasses import replace

from onnx import TensorProto

from onnxdoctor.ir import dims, types
from onnxdoctor.ir.dims import Dim, Shape
from onnxdoctor.ir.facts import Fact, Origin, type_to_fact
from onnxdoctor.ir.graph import Graph, Model, Node, Tensor
from onnxdoctor.ir.shape_inference.loop_conditions import may_not_start, may_stop_early
from onnxdoctor.ir.shape_inference.operators import infer_operator, read_declared_facts
from onnxdoctor.ir.shape_inference.values import keeps_value

_MAX_WIDENINGS = 3
# Each pass over a loop body infers the loops inside it again, so deeper ones get a single pass.
_MAX_WIDENED_DEPTH = 4


def infer(model: Model) -> None:
    model.analyses.clear()
    infer_graph(model.graph, [infer_input(tensor) for tensor in model.inputs])


def infer_stored(stored: TensorProto, model: Model) -> Fact:
    # A few constants, and the shapes of a few weights, recur all through a model.
    dtype, shape = stored.data_type, tuple(stored.dims[:])
    keeps = keeps_value(dtype, shape)
    key = dtype, shape, keeps and (stored.raw_data or (stored.SerializeToString(),))
    if (fact := model.inferred.get(key)) is None:
        value = model.file.array(stored) if keeps else None
        fact = model.inferred[key] = Fact(dtype, shape, Origin.CONSTANT, value)
    return fact


def infer_node(node: Node) -> None:
    """Set the facts of one node's outputs from those of its inputs."""
    if node.outputs and (stored := node.outputs[0].stored) is not None:
        facts = [infer_stored(stored, node.graph.model)]
    elif node.attrs and node.bodies:
        facts = _infer_control_flow(node)
    else:
        facts = infer_operator(node)
    for index, tensor in enumerate(node.outputs):
        if tensor.name:
            tensor.fact = facts[index] if index < len(facts) else Fact()


def infer_graph(graph: Graph, inputs: Sequence[Fact]) -> list[Fact]:
    for tensor, fact in zip(graph.inputs, inputs, strict=True):
        tensor.fact = fact
    for tensor in graph.initializers:
        if tensor.origin is not Origin.CONSTANT and tensor.stored is not None:
            tensor.fact = infer_stored(tensor.stored, graph.model)
    for node in graph.nodes:
        if not node.removed:
            infer_node(node)
    return [tensor.fact for tensor in graph.outputs]


def infer_input(tensor: Tensor) -> Fact:
    if tensor.declared is None:
        return tensor.fact
    names = [dim.dim_param for dim in tensor.declared.type.tensor_type.shape.dim]

    def symbol(name: str) -> Dim:
        # Exporters write "?" or "None" for any dynamic axis, and onnxruntime lets those differ.
        meant = name and "?" not in name and name not in ("None", "-1") and names.count(name) == 1
        return dims.make_named(name) if meant else dims.make_unknown()

    return type_to_fact(tensor.declared.type, symbol)


def _infer_control_flow(node: Node) -> list[Fact]:
    infer_outputs = {"If": _infer_if, "Loop": _infer_loop, "Scan": _infer_scan}.get(node.kind)
    if infer_outputs and (facts := infer_outputs(node)) is not None:
        return facts
    for body in node.bodies:
        infer_graph(body, [infer_input(tensor) for tensor in body.inputs])
    return read_declared_facts(node)


def _merge(one: Fact, other: Fact, from_data: bool) -> Fact:
    """What holds for a tensor that is one of two."""
    shape: Shape | None = None
    if one.shape is not None and other.shape is not None and len(one.shape) == len(other.shape):
        shape = tuple(
            a
            if a == b
            else dims.make_unknown(from_data or dims.depends_on_data(a) or dims.depends_on_data(b))
            for a, b in zip(one.shape, other.shape, strict=True)
        )
    return Fact(one.dtype or other.dtype, shape, container=one.container)


def merge_facts(one: Fact, other: Fact, condition: Origin) -> Fact:
    """What holds for the output of an If whose branches give these."""
    fact = _merge(one, other, condition is Origin.DATA)
    return replace(fact, origin=max(one.origin, other.origin, condition))


def _infer_if(node: Node) -> list[Fact] | None:
    branches = [node.attrs.get("then_branch"), node.attrs.get("else_branch")]
    condition = node.input(0)
    if condition is None or not all(isinstance(b, Graph) and not b.inputs for b in branches):
        return None
    then_branch, else_branch = node.attrs["then_branch"], node.attrs["else_branch"]
    value = condition.fact.value
    taken = bool(value.item()) if value is not None and value.size == 1 else None
    then_branch.never_taken, else_branch.never_taken = taken is False, taken is True
    facts = []
    for one, other in zip(infer_graph(then_branch, []), infer_graph(else_branch, []), strict=False):
        if taken is None:
            facts.append(merge_facts(one, other, condition.origin))
        else:
            fact = one if taken else other
            facts.append(replace(fact, origin=max(fact.origin, condition.origin)))
    return facts


def _infer_body(
    body: Graph, before: list[Fact], states: list[Fact], after: list[Fact]
) -> tuple[list[Fact], list[Fact]]:
    """Widen the state variables until an iteration keeps their shapes. Also returns the outputs."""
    states = [Fact(state.dtype, state.shape, container=state.container) for state in states]
    if body.owner and sum(n.op != "If" for n in body.owner.ancestors) >= _MAX_WIDENED_DEPTH:
        states = [Fact(state.dtype, container=state.container) for state in states]
    widened: set[Dim] = set()
    first = 1 if before else 0  # a Loop's body returns its condition first
    for attempt in range(_MAX_WIDENINGS + 1):
        outputs = infer_graph(body, [*before, *states, *after])
        changed = False
        for index, (state, result) in enumerate(zip(states, outputs[first:], strict=False)):
            if state.shape is None or state.shape == result.shape:
                continue
            if result.shape is not None and len(result.shape) == len(state.shape):
                pairs = zip(state.shape, result.shape, strict=True)
                if all(a == b or a in widened for a, b in pairs):
                    continue
            last_chance = attempt == _MAX_WIDENINGS - 1
            states[index] = Fact(state.dtype) if last_chance else _merge(state, result, True)
            widened |= set(states[index].shape or ()) - set(state.shape)
            changed = True
        if not changed:
            break
    return states, outputs


def _insert_axis(fact: Fact, axis: int, length: Dim) -> Fact:
    if fact.shape is None:
        return Fact(fact.dtype)
    axis %= len(fact.shape) + 1
    return Fact(fact.dtype, (*fact.shape[:axis], length, *fact.shape[axis:]))


def _infer_loop(node: Node) -> list[Fact] | None:
    body = node.attrs.get("body")
    carried = [tensor.fact for tensor in node.inputs[2:]]
    count = len(carried) + 2
    if not isinstance(body, Graph) or not count == len(body.inputs) <= len(body.outputs) + 1:
        return None
    counters = [
        Fact(dtype, infer_input(tensor).shape or ())
        for tensor, dtype in zip(body.inputs, (types.INT64, types.BOOL), strict=False)
    ]
    states, outputs = _infer_body(body, counters, carried, [])
    trip_count = _infer_trip_count(node)
    return states + [_insert_axis(fact, 0, trip_count) for fact in outputs[1 + len(states) :]]


def _infer_trip_count(node: Node) -> Dim:
    count = node.input(0)
    if count is None or may_not_start(node) or may_stop_early(node):
        return dims.make_unknown(from_data=True)
    known = (count.fact.elements or [None])[0]
    if known is None:
        return dims.make_unknown(count.origin is Origin.DATA)
    return max(known, 0) if isinstance(known, int) else known


def _infer_scan(node: Node) -> list[Fact] | None:
    body, scanned = node.attrs.get("body"), node.attrs.get("num_scan_inputs")
    if node.opset < 9 or not isinstance(body, Graph) or len(body.inputs) != len(node.inputs):
        return None
    if not isinstance(scanned, int) or not 0 < scanned <= len(node.inputs):
        return None
    given_axes = [node.attrs.get(name, []) for name in ("scan_input_axes", "scan_output_axes")]
    if not all(isinstance(axes, list) and set(map(type, axes)) <= {int} for axes in given_axes):
        return None
    length: Dim = dims.make_unknown()
    slices = []
    axes = [*given_axes[0], *[0] * scanned]
    for tensor, axis in zip(node.inputs[-scanned:], axes, strict=False):
        shape = list(tensor.shape or ())
        if shape:
            length = shape.pop(axis % len(shape))
        slices.append(Fact(tensor.dtype, tuple(shape) if tensor.shape else None))
    states, outputs = _infer_body(body, [], [t.fact for t in node.inputs[:-scanned]], slices)
    axes = [*given_axes[1], *[0] * len(outputs)]
    scan_outputs = zip(outputs[len(states) :], axes, strict=False)
    return states + [_insert_axis(fact, axis, length) for fact, axis in scan_outputs]
