from collections.abc import Iterator

from onnxdoctor.analysis.shape_tensors import size_inputs
from onnxdoctor.rule_api import Context, Node, Problem, Rule
from onnxdoctor.rules.shapes._base import input_sizes


class DynamicRank(Rule):
    """A node is given a shape whose length is itself dynamic.

    Every rank in an engine is fixed before any profile is read.
    """

    name = "dynamic-rank"
    operators = ("ConstantOfShape", "Expand", "Reshape")
    cure = "Fix the length of that shape at export, or with --shape."
    messages = (
        r"value should have been set by symbolic execution of producer",
        r"shape tensor must have build-time extent",
    )

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        for tensor in size_inputs(node):
            if tensor.rank == 1 and context.shared(input_sizes).issuperset(tensor.shape or ()):
                yield Problem(node, f"its rank is the length of {tensor}, which is dynamic")
