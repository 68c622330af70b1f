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


class TypeRule(Rule):
    """Its fix legalizes the type of the tensor in `Problem.detail`."""

    stage = Stage.LEGALIZE_TYPES

    def fix(self, problem: Problem, context: Context) -> Fix:
        from onnxdoctor.transforms.type_legalization.regions import NeedsItsType, plan_storage_type

        try:
            return plan_storage_type(problem.detail, context)
        except NeedsItsType as error:
            with suppress(CannotFix):
                return select_rewrite(error.node, context.targets)
            raise


def list_io(context: Context) -> Iterator[tuple[str, Tensor]]:
    """The model's inputs and outputs, each with "Input" or "Output"."""
    model = context.model
    yield from (("Input", tensor) for tensor in model.inputs)
    yield from (("Output", tensor) for tensor in model.outputs if tensor not in model.inputs)


def group_by_type(context: Context) -> dict[int, list[Tensor]]:
    """Of the tensors that the parser reads."""
    graphs = dict.fromkeys([context.model.graph, *(node.graph for node in context.nodes())])
    initializers = (tensor for graph in graphs for tensor in graph.initializers)
    constants = (t for node in context.nodes("Constant") for t in node.outputs if t.is_stored)
    results = (t for node in context.nodes() for t in node.outputs if t.stored is None)
    found: dict[int, list[Tensor]] = {}
    for tensor in (*context.model.inputs, *initializers, *constants, *results):
        found.setdefault(tensor.fact.dtype, []).append(tensor)
    return found
