"""Sequence and Optional operators, replaced by the tensors that they hold."""

from collections.abc import Callable

from onnxdoctor.core.rule import Fix
from onnxdoctor.ir import types
from onnxdoctor.ir.graph import Graph
from onnxdoctor.ir.op_traits import RANDOM
from onnxdoctor.ir.schema import get_argument
from onnxdoctor.ir.shape_inference.loop_conditions import get_only_value
from onnxdoctor.ir.traversal import skip_copies
from onnxdoctor.targets import Releases
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.control_flow.loop import Loop
from onnxdoctor.transforms.control_flow.scan_outputs import join_iterations, plan_scan_output
from onnxdoctor.transforms.control_flow.unrolling import MAX_NODES, plan_unrolling
from onnxdoctor.transforms.ops import Builder, CannotFix, Node, Results, Tensor, require
from onnxdoctor.transforms.replacement import plan_replacement, replace_node
from onnxdoctor.transforms.rewrite import ConversionTarget, planner

_PRODUCERS = (
    *("Optional", "SequenceConstruct", "SequenceEmpty", "SequenceErase"),
    *("SequenceInsert", "SequenceMap", "SplitToSequence"),
)
_CONSUMERS = (
    *("ConcatFromSequence", "OptionalGetElement", "OptionalHasElement"),
    *("SequenceAt", "SequenceLength"),
)
_EDITS = ("Identity", "Optional", "OptionalGetElement", "SequenceErase", "SequenceInsert")


@planner(*_PRODUCERS, *_CONSUMERS)
def plan_containers(node: Node, target: ConversionTarget) -> Fix:
    """Once nothing reads a container, the nodes that make it go by themselves."""
    related = _find_related(node)
    loops = [loop for each in related if each.kind == "Loop" and (loop := Loop.of(each))]
    if loops:
        return _plan_loop(max(loops, key=lambda loop: len(loop.node.ancestors)), target.releases)
    consumers = [each for each in related if each.kind in _CONSUMERS and not _makes_container(each)]
    conditionals = [each for each in related if each.kind == "If"]
    summary = "replace sequences and optionals with the tensors that they hold"
    for consumer in consumers:
        plan_replacement(consumer, _read, summary)

    def apply() -> None:
        for consumer in consumers:
            replace_node(consumer, _read)
        for conditional in conditionals:
            _drop_container_outputs(conditional)

    return Fix(summary, apply, whole_graph=bool(conditionals))


def _is_container(tensor: Tensor) -> bool:
    is_made = tensor.producer is not None and tensor.producer.kind in _PRODUCERS
    return is_made or tensor.fact.kind in ("optional", "sequence")


def _makes_container(node: Node) -> bool:
    return any(map(_is_container, node.outputs))


def _find_related(node: Node) -> list[Node]:
    """Every node that the same containers pass through."""
    found = {node: None}
    pending = [node]
    for each in pending:
        for tensor in filter(_is_container, h.list_tensors(each)):
            neighbours = [*tensor.inputs, *tensor.consumers]
            if tensor.graph and (tensor.is_output or tensor.producer is None):
                if tensor.graph.owner is None:
                    raise CannotFix(
                        f"the {tensor.fact} '{tensor.name}' is an input or output of the model; "
                        "export it as one tensor, or as several"
                    )
                neighbours.append(tensor.graph.owner)
            pending += [other for other in dict.fromkeys(neighbours) if other not in found]
            found |= dict.fromkeys(neighbours)
    return pending


def _plan_loop(loop: Loop, targets: Releases) -> Fix:
    for state in loop.states:
        if _is_container(state.variable):
            try:
                return plan_scan_output(loop, state, targets)
            except CannotFix:
                break
    return plan_unrolling(loop)


def _drop_container_outputs(conditional: Node) -> None:
    kept = [index for index, t in enumerate(conditional.outputs) if not _is_container(t)]
    outputs = [conditional.outputs[index] for index in kept]
    conditional.outputs.clear()
    conditional.outputs.extend(outputs)
    for body in conditional.bodies:
        body.outputs = [body.outputs[index] for index in kept]


def _read(b: Builder, node: Node) -> Results:
    source = node.input(0)
    if source is None:
        require(node.kind == "OptionalHasElement", f"{node} has no input")
        return b.constant(False)
    if node.kind == "OptionalHasElement":
        return _read_has_element(b, source)[0]
    if node.kind == "OptionalGetElement":
        return _list_items(b, source)[0]
    if (producer := skip_copies(source).producer) and _splits_into_ones(producer):
        return _read_split(b, node, producer)
    items = _list_items(b, source)
    if node.kind == "SequenceLength":
        return b.constant(len(items))
    require(items, f"{node} reads an empty sequence")
    if node.kind == "ConcatFromSequence":
        axis = node.attrs["axis"]
        if node.attrs.get("new_axis"):
            items = [b.Unsqueeze(item, [axis]) for item in items]
        return b.Concat(*items, axis=axis)
    if get_only_value(node.inputs[1]) is not None:
        return items[_read_position(node.inputs[1], len(items))]
    is_even = all(item.shape == items[0].shape is not None for item in items)
    require(is_even, "the position is computed at run time, and the items differ in shape")
    stack = b.Concat(*(h.unsqueeze(b, item, 0) for item in items), axis=0)
    return b.Gather(stack, b.Reshape(node.inputs[1], []))


def _read_has_element(b: Builder, optional: Tensor) -> list[Tensor]:
    producer = skip_copies(optional).producer
    if optional.fact.kind != "optional":
        return [b.constant(True)]
    if producer and producer.kind == "If":
        return _read_through_if(b, producer, optional, _read_has_element)
    if producer is None or producer.kind != "Optional":
        raise CannotFix(f"whether '{optional.name}' holds anything is known only at run time")
    return [b.constant(producer.input(0) is not None)]


def _splits_into_ones(node: Node) -> bool:
    return node.kind == "SplitToSequence" and node.input(1) is None


def _read_split(b: Builder, node: Node, split: Node) -> Results:
    """These need no fixed length."""
    x, keeps_axis = split.inputs[0], split.attrs.get("keepdims", 1)
    along = h.get_axis(x, split.attrs.get("axis", 0))
    if node.kind == "SequenceLength":
        return h.squeeze(b, b.size(x, along), 0)
    if node.kind == "SequenceAt":
        return b.Gather(x, b.Reshape(node.inputs[1], [1] if keeps_axis else []), axis=along)
    stack = h.unsqueeze(b, x, along + 1) if keeps_axis else x
    if node.attrs.get("new_axis"):
        return h.move_axis(b, stack, along, node.attrs["axis"])
    return join_iterations(b, stack, along, node.attrs["axis"] % (h.get_rank(stack) - 1))


def _list_items(b: Builder, container: Tensor) -> list[Tensor]:
    """Written without recursion along a chain of insertions, which can be thousands long."""
    edits = []
    while (producer := container.producer) and producer.kind in _EDITS:
        edits.append(producer)
        require(producer.input(0), f"{producer} gives an empty optional")
        container = producer.inputs[0]
    items = _list_initial_items(b, container) if _is_container(container) else [container]
    for edit in reversed(edits):
        if edit.kind == "SequenceInsert":
            at = edit.input(2)
            items.insert(_read_position(at, len(items), 1) if at else len(items), edit.inputs[1])
        elif edit.kind == "SequenceErase":
            require(items, f"{edit} erases from an empty sequence")
            at = edit.input(1)
            del items[_read_position(at, len(items)) if at else -1]
    return items


def _list_initial_items(b: Builder, sequence: Tensor) -> list[Tensor]:
    producer = sequence.producer
    kind = producer.kind if producer else ""
    if producer is None or kind not in (*_PRODUCERS, "If"):
        raise CannotFix(f"the length of '{sequence.name}' is known only at run time")
    if kind == "If":
        return _read_through_if(b, producer, sequence, _list_items)
    if kind == "SplitToSequence":
        return _list_split_items(b, producer)
    if kind == "SequenceMap":
        given = [_list_items(b, tensor) for tensor in producer.inputs]
        count, wanted = len(given[0]), producer.outputs.index(sequence)
        pairs = zip(producer.inputs, given, strict=True)
        columns = [items if _is_container(t) else items * count for t, items in pairs]
        require(all(len(column) == count for column in columns), "the sequences differ in length")
        return [b.copy(producer.attrs["body"], row)[wanted] for row in zip(*columns, strict=True)]
    return list(producer.inputs)


def _list_split_items(b: Builder, split: Node) -> list[Tensor]:
    x, given = split.inputs[0], split.input(1)
    axis = h.get_axis(x, split.attrs.get("axis", 0))
    if given is not None and given.rank == 1:
        count = h.get_static_size(given, 0)
        if not count:
            return []
        return b.multi_op("Split", x, b.cast(given, types.INT64), axis=axis, outputs=count)
    size, step = h.get_static_size(x, axis), get_argument(split, "split", 1)
    require(step > 0 and size // step <= MAX_NODES, f"the rewrite would need {size:,} nodes")
    if given is None and not split.attrs.get("keepdims", 1):
        return [b.Gather(x, index, axis=axis) for index in range(size)]
    return [h.take(b, x, axis, start, start + step) for start in range(0, size, step)]


def _read_position(tensor: Tensor, length: int, spare: int = 0) -> int:
    position = get_only_value(tensor)
    if position is None:
        raise CannotFix(f"the position '{tensor.name}' is computed at run time")
    require(-length <= position < length + spare, f"the position {position} is out of range")
    return position


def _read_through_if(
    b: Builder, conditional: Node, result: Tensor, read: Callable[[Builder, Tensor], list[Tensor]]
) -> list[Tensor]:
    """A second If, whose branches give what `read` finds in the container that they returned."""
    index = conditional.outputs.index(skip_copies(result))

    def branch(body: Graph) -> Graph:
        return b.subgraph(lambda inner: read(inner, inner.copy(body)[index]))

    random = [n for body in conditional.bodies for n in body.walk() if n.op in RANDOM]
    require(not random, f"{conditional} contains a random operator, so it can't run twice")
    branches = {name: branch(conditional.attrs[name]) for name in ("then_branch", "else_branch")}
    counts = {len(body.outputs) for body in branches.values()}
    require(len(counts) == 1, f"the branches of {conditional} give sequences of different lengths")
    count = counts.pop()
    return b.multi_op("If", conditional.inputs[0], outputs=count, **branches) if count else []
