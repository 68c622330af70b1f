"""What the rules on types have in common."""

from collections.abc import Iterator
from contextlib import suppress

from onnxdoctor.rule_api import (
    CannotFix,
    Context,
    Fix,
    Problem,
    Rule,
    Stage,
    Tensor,
    select_rewrite,
)
from onnxdoctor.transforms.type_legalization.regions import NeedsItsType, carrying_fix


class CarryingRule(Rule):
    """A rule whose problems have, for their detail, a tensor that must change its type."""

    stage = Stage.LEGALIZE_TYPES

    def fix(self, problem: Problem, context: Context) -> Fix:
        try:
            return carrying_fix(problem.detail, context)
        except NeedsItsType as obstacle:
            with suppress(CannotFix):
                return select_rewrite(obstacle.node, context.targets)
            raise


def ports(context: Context) -> Iterator[tuple[str, Tensor]]:
    """The model's inputs and outputs, each with its role."""
    model = context.model
    yield from (("input", tensor) for tensor in model.inputs)
    yield from (("output", tensor) for tensor in model.outputs if tensor not in model.inputs)


def weights(context: Context) -> list[Tensor]:
    """The initializers and Constant nodes that the parser reads."""
    graphs = dict.fromkeys([context.model.graph, *(node.graph for node in context.nodes())])
    found = [tensor for graph in graphs for tensor in graph.initializers]
    return found + [t for node in context.nodes("Constant") for t in node.outputs if t.is_stored]


def tensors_by_type(context: Context) -> dict[int, list[Tensor]]:
    """The inputs, the weights and the results of the parsed nodes, in that order."""
    found: dict[int, list[Tensor]] = {}
    results = (t for node in context.nodes() for t in node.outputs if t.stored is None)
    for tensor in (*context.model.inputs, *context.shared(weights), *results):
        found.setdefault(tensor.fact.dtype, []).append(tensor)
    return found
