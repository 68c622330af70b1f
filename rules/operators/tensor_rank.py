from collections.abc import Iterator

from onnxdoctor.rule_api import Context, Fix, Node, Problem, Rule, Tensor, require
from onnxdoctor.transforms.shuffles import shuffle_in_steps

HIGHEST_RANK = 8


class TensorRank(Rule):
    """A tensor has more than eight dimensions.

    That is the most that TensorRT can describe, for inputs, weights and everything between.
    """

    name = "tensor-rank"
    cure = "Merge axes that stay together, or drop those of size 1, before exporting."
    messages = (
        r"Failed to convert ONNX dimensions to TensorRT dimensions",
        r"Dims::MAX_DIMS",
        r"exceed the maximum amount supported by TensorRT",
    )

    def check(self, context: Context) -> Iterator[Problem]:
        for graph in context.model.graphs():
            given = graph.initializers + (graph.inputs if graph.owner is None else [])
            if not graph.never_taken:
                yield from (
                    Problem(tensor, _message(tensor)) for tensor in given if _too_high(tensor)
                )
        for node in context.nodes():
            # Only where it first goes over: what follows is no further fault.
            for tensor in node.outputs:
                if _too_high(tensor) and not any(map(_too_high, node.inputs)):
                    yield Problem(node, _message(tensor))
                    break

    def fix(self, problem: Problem, context: Context) -> Fix:
        require(isinstance(problem.at, Node), "")
        return shuffle_in_steps(problem.node)


def _too_high(tensor: Tensor) -> bool:
    shape = tensor.fact.shape
    return shape is not None and len(shape) > HIGHEST_RANK


def _message(tensor: Tensor) -> str:
    return f"{tensor} has {tensor.rank} dimensions, and the limit is {HIGHEST_RANK}"
