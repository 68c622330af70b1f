from collections.abc import Iterator

from onnxdoctor.rule_api import Context, Fix, Node, Problem, Rule, Tensor
from onnxdoctor.targets import RTX

# Operator: the numbers of inputs at which its importer takes the last one to be there.
COUNTS_INPUTS = {
    "Clip": (2,),
    "Conv": (3,),
    "Dropout": (3,),
    "Gemm": (3,),
    "RotaryEmbedding": (4,),
    "Slice": (5,),
    "Split": (2,),
    "Squeeze": (2,),
    "Trilu": (2,),
}
COUNTS_OUTPUTS = ("Dropout", "Split", "TopK")


class TrailingOmission(Rule):
    """A node spells out an omitted last input or output as the empty name.

    ONNX allows both ways to leave one out: a shorter list, or an empty name. For several operators
    TensorRT's parser only counts the list, and fails with a bare "Invalid Node".
    """

    name = "trailing-omission"
    releases = RTX
    operators = tuple({*COUNTS_INPUTS, *COUNTS_OUTPUTS})
    cure = "Leave the empty name out of the node's list."
    messages = (r"Node has more output tensors than TRT expected",)

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        count = len(node.inputs)
        if count in COUNTS_INPUTS.get(node.op, ()) and not node.input(count - 1):
            yield Problem(node, f"{node.op}'s last input is an empty name")
        elif node.op in COUNTS_OUTPUTS and not all(tensor.name for tensor in node.outputs):
            yield Problem(node, f"one of {node.op}'s outputs is an empty name")

    def fix(self, problem: Problem, context: Context) -> Fix:
        return Fix("drop or name the empty inputs and outputs", lambda: _tidy(problem.node))


def _tidy(node: Node) -> None:
    while node.inputs and not node.inputs[-1].name:
        node.inputs.pop()
    for index, tensor in enumerate(node.outputs):
        if not tensor.name:
            name = node.graph.model.unique_name(f"{node.name or node.op}/unused")
            node.outputs[index] = Tensor(name, node.graph)
