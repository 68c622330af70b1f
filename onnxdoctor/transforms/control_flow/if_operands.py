"""Edits of an If's condition and outputs that leave what its branches compute as it is."""

from collections.abc import Sequence

from onnxdoctor.core.rule import Fix
from onnxdoctor.ir.builder import Builder
from onnxdoctor.ir.graph import Node


def plan_scalar_condition(node: Node) -> Fix:
    def apply() -> None:
        with Builder(node.graph, node.label) as b:
            node.inputs[0] = b.Reshape(node.inputs[0], [])

    return Fix("reshape the condition of an If to a scalar", apply)


def plan_output_removal(node: Node, kept: Sequence[int]) -> Fix:
    def apply() -> None:
        for body in node.bodies:
            body.outputs = [body.outputs[index] for index in kept]
        node.outputs = [node.outputs[index] for index in kept]

    return Fix("remove the unused outputs of an If", apply)
