"""A model in two parts, neither of which repeats the other's work."""

from collections.abc import Mapping, Sequence

from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, helper

from onnxdoctor.ir.op_traits import RANDOM
from onnxdoctor.ir.proto import (
    drop_unused,
    extract,
    find_downstream,
    find_upstream,
    keep,
    list_input_names,
    list_reads,
    walk_subgraphs,
)


def find_crossing(graph: GraphProto, cuts: Sequence[str]) -> list[str]:
    """What else the rest needs of the nodes before `cuts`. Each part makes its own constants."""
    first = [graph.node[index] for index in find_upstream(graph, cuts)]
    given = set(list_input_names(graph))
    sources = [
        node
        for node in first
        if given.intersection(list_reads(node))
        or set(cuts).intersection(node.output)
        or any(inner.op_type in RANDOM for inner in walk_subgraphs([node]))
    ]
    made = {name for node in first for name in node.output} & find_downstream(graph, sources)
    # A feature map need not cross for the sake of its shape.
    hidden = made.difference(cuts)
    sizes = (node for node in graph.node if node.op_type in ("Shape", "Size") and not node.domain)
    made.update(name for node in sizes if hidden.intersection(node.input) for name in node.output)
    outputs = [value.name for value in graph.output]
    rest = (graph.node[index] for index in find_upstream(graph, outputs, made))
    needed = dict.fromkeys([*(name for node in rest for name in list_reads(node)), *outputs])
    return [name for name in needed if name in made and name not in cuts]


def make_first_part(model: ModelProto, outputs: Sequence[ValueInfoProto]) -> ModelProto:
    return drop_unused(extract(model, outputs))


def make_remainder(
    model: ModelProto, given: Sequence[ValueInfoProto], constants: Mapping[str, TensorProto]
) -> ModelProto:
    """The outputs that are not among the `given` ones of the first part."""
    names = {value.name for value in given}
    inputs = [ValueInfoProto(name=value.name, type=value.type) for value in given]
    inputs += [ValueInfoProto(name=name) for name in constants]
    part = extract(model, [v for v in model.graph.output if v.name not in names], inputs)
    graph = part.graph
    own = (
        value for value in graph.input if value.name not in names and value.name not in constants
    )
    keep(graph.input, [*inputs[: len(given)], *own])
    for name, value in constants.items():
        graph.node.insert(0, helper.make_node("Constant", [], [name], value=value))
    return drop_unused(part)
