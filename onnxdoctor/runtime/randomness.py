"""Operators whose results are random, and making two models draw the same numbers."""

from onnx import ModelProto, NodeProto, helper

from onnxdoctor.ir.op_traits import RANDOM
from onnxdoctor.ir.proto import copy, keep, label, nested


def draw_alike(one: ModelProto, other: ModelProto) -> bool:
    """Whether the models have the same random nodes, so that seeding them makes them comparable."""
    ours, theirs = (
        [(label(node), node.op_type, list(node.attribute)) for node in _random_nodes(model)]
        for model in (one, other)
    )
    return bool(ours) and ours == theirs


def seeded(model: ModelProto) -> ModelProto:
    """Each run moves the generators on, so two sessions must get their feeds in the same order."""
    result = copy(model)
    for number, node in enumerate(_random_nodes(result)):
        others = [attribute for attribute in node.attribute if attribute.name != "seed"]
        keep(node.attribute, [*others, helper.make_attribute("seed", float(number))])
    return result


def _random_nodes(model: ModelProto) -> list[NodeProto]:
    return sorted((node for node in nested(model.graph.node) if node.op_type in RANDOM), key=label)
