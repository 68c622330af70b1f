"""Seeds random operators, so that two models generate the same numbers."""

from onnx import ModelProto, NodeProto, helper

from onnxdoctor.ir.op_traits import RANDOM
from onnxdoctor.ir.proto import copy, get_label, keep, walk_subgraphs


def have_same_random_nodes(one: ModelProto, other: ModelProto) -> bool:
    """If so, seeding the models makes them comparable."""
    ours, theirs = (
        [
            (get_label(node), node.op_type, list(node.attribute))
            for node in _list_random_nodes(model)
        ]
        for model in (one, other)
    )
    return bool(ours) and ours == theirs


def seed_random_nodes(model: ModelProto) -> ModelProto:
    """Each run advances the generators, so two sessions must get their feeds in the same order."""
    result = copy(model)
    for number, node in enumerate(_list_random_nodes(result)):
        others = [attribute for attribute in node.attribute if attribute.name != "seed"]
        keep(node.attribute, [*others, helper.make_attribute("seed", float(number))])
    return result


def turn_off_dropout(model: ModelProto) -> ModelProto:
    result = copy(model)
    for node in walk_subgraphs(result.graph.node):
        if node.op_type == "Dropout":
            del node.input[2:]  # training_mode
    return result


def _list_random_nodes(model: ModelProto) -> list[NodeProto]:
    return sorted(
        (node for node in walk_subgraphs(model.graph.node) if node.op_type in RANDOM), key=get_label
    )
