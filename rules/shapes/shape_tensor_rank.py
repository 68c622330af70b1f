from collections.abc import Iterator

from onnxdoctor.ir.op_traits import RESHAPES
from onnxdoctor.rule_api import (
    Builder,
    CannotFix,
    Context,
    Fix,
    Node,
    Origin,
    Problem,
    Results,
    Rule,
    plan_replacement,
    require,
)
from onnxdoctor.rules.shapes._base import sized_by_data
from onnxdoctor.targets import releases
from onnxdoctor.transforms import helpers
from onnxdoctor.transforms.constant_folding import constant_fix

_MOVES = RESHAPES | {"Gather", "Slice", "Transpose"}


class ShapeTensorRank(Rule):
    """Sizes pass through a matrix on their way to a node that takes them.

    Up to 8.4, whatever a shape is computed from must be a scalar or a vector. PyTorch exports every
    F.pad with a Reshape of the amounts to [-1, 2], to put them in ONNX's order. We know this limit
    from users' reports on 8.2 and 8.4 (NVIDIA/TensorRT issues 2088 and 2487), not from a build.
    """

    name = "shape-tensor-rank"
    releases = releases("7.0-8.4")
    cure = "Fold the constants, or pad with torch.cat in the source model."
    messages = (r"applied to shape tensor must have 0 or 1 reshape dimensions",)

    def check(self, context: Context) -> Iterator[Problem]:
        seen = set()
        for reader, sources in context.shared(sized_by_data).items():
            for node in () if sources.computed else sources.path:
                if node.kind != "Reshape" or node in seen:
                    continue
                seen.add(node)
                if node.inputs[0].rank in (0, 1) and (node.outputs[0].rank or 0) > 1:
                    message = f"it makes {node.outputs[0]} of sizes that {reader} takes"
                    yield Problem(node, message)

    def fix(self, problem: Problem, context: Context) -> Fix:
        first = problem.node
        if first.outputs[0].origin is Origin.CONSTANT:
            chain = _chain(first) or [first]
            return constant_fix(chain[-1].outputs[0])
        chain, vector = _chain(first), first.inputs[0]
        require(chain, "the matrix is computed with, not only reordered; give --shape")

        def formula(b: Builder, last: Node) -> Results:
            """Send the elements' numbers the same way, and see where they arrive."""
            twins = {vector: helpers.iota(b, helpers.static_size(vector, 0))}
            b.repeat(chain, twins)
            order = twins[last.outputs[0]].value
            if order is None:
                raise CannotFix("the order of its elements is computed at run time; give --shape")
            return b.cast(b.Gather(vector, order.astype("int64")), last.outputs[0].dtype)

        return plan_replacement(chain[-1], formula, "reorder sizes with one Gather")


def _chain(first: Node) -> list[Node]:
    """The nodes that only move the matrix's elements, up to one that gives a vector; or none."""
    chain = [first]
    while ((tensor := chain[-1].outputs[0]).rank or 0) > 1:
        readers = tensor.consumers
        if len(readers) != 1 or readers[0].kind not in _MOVES or tensor in readers[0].inputs[1:]:
            return []
        chain.append(readers[0])
    return chain
