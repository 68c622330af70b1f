from collections.abc import Iterator

from onnxdoctor.rule_api import Context, Fix, Node, Problem, Rule
from onnxdoctor.rules.operators._base import name_omitted_outputs
from onnxdoctor.targets import RTX

# Operator: the number of inputs at which its importer assumes that the last one is given.
COUNTS_INPUTS = {
    **dict.fromkeys(("Clip", "Split", "Squeeze", "Trilu"), 2),
    **dict.fromkeys(("Conv", "Dropout", "Gemm"), 3),
    "RotaryEmbedding": 4,
    "Slice": 5,
}
COUNTS_OUTPUTS = ("Dropout", "Split", "TopK")


class TrailingOmission(Rule):
    """A node lists an omitted last input, or an omitted output, as the empty name.

    ONNX allows two ways to omit one: a shorter list, or an empty name. For several operators
    TensorRT's parser only counts the list, and fails with a bare "Invalid Node".

    Fix safety: `fix` drops the empty inputs and names the empty outputs, which is exact.
    """

    name = "trailing-omission"
    releases = RTX
    operators = tuple({*COUNTS_INPUTS, *COUNTS_OUTPUTS})
    cure = "Leave the empty name out of the node's list."
    messages = (r"Node has more output tensors than TRT expected",)

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        count = len(node.inputs)
        if count == COUNTS_INPUTS.get(node.op) and not node.input(count - 1):
            yield Problem(node, f"{node.op} fails to parse when its last input is an empty name")
        elif node.op in COUNTS_OUTPUTS and not all(tensor.name for tensor in node.outputs):
            yield Problem(node, f"{node.op} fails to parse when an output is an empty name")

    def fix(self, problem: Problem, context: Context) -> Fix:
        return Fix(
            "drop or name the empty inputs and outputs", lambda: _remove_empty_names(problem.node)
        )


def _remove_empty_names(node: Node) -> None:
    while node.inputs and not node.inputs[-1].name:
        node.inputs.pop()
    name_omitted_outputs(node)
