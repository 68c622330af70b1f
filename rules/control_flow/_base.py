"""The base class of the rules for Loop and Scan."""

from collections.abc import Collection, Iterator
from typing import ClassVar

from onnxdoctor.rule_api import Context, Node, Problem, Rule, Tensor
from onnxdoctor.rules.operators._base import reaches_builder
from onnxdoctor.transforms.control_flow.loop import Loop


class LoopRule(Rule):
    """Skips malformed loops."""

    operators: ClassVar[Collection[str]] = ("Loop",)

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        if loop := Loop.of(node):
            yield from self.check_loop(loop, context)

    def check_loop(self, loop: Loop, context: Context) -> Iterator[Problem]:
        raise NotImplementedError


def is_needed(tensor: Tensor, context: Context) -> bool:
    return tensor.is_output or any(reaches_builder(node, context) for node in tensor.consumers)
