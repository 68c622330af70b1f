import math
from collections.abc import Iterator
from dataclasses import replace

from onnxdoctor.analysis.shape_tensors import SIZE_TYPES, Sources, size_inputs
from onnxdoctor.ir import edit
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
    Severity,
    Tensor,
    first_fix,
    plan_replacement,
    select_rewrite,
)
from onnxdoctor.rules.operators._base import reaches_builder
from onnxdoctor.rules.shapes._base import sized_by_data
from onnxdoctor.rules.shapes.data_dependent_shape import NEED_SIZES_BEFOREHAND
from onnxdoctor.targets import MAINLINE, RTX
from onnxdoctor.transforms import data_dependent_shapes
from onnxdoctor.transforms.constant_folding import constant_fix

_MOST_FOLLOWED = 64  # elements of a tensor whose values TensorRT follows


class ShapeTensor(Rule):
    """A shape is computed from something that TensorRT can't compute shapes from.

    It works out shapes before the engine runs, from weights, input sizes and the values of INT32
    and INT64 inputs. An input of another type is refused there: a speech model's speed, a float
    scale for Resize. TensorRT-RTX also refuses an integer that comes out of an If, and a Where
    of more than one dimension.

    For TensorRT-RTX, `fix` sends such an input through a CumSum that changes nothing, after which
    the size counts as one that depends on data.
    """

    name = "shape-tensor"
    cure = "Give the input a constant --value, or pass the size itself as an integer input."
    messages = (
        r"is (a )?shape tensor (and )?must have type Int32",
        r"!isInFlight\(p\.second\.symbolicRep\)",
        r"dispatchSymbolicExecute.*isDefined\(result\)",
        r"selectNode\.cpp::symbolicExecute",
        r"setShapeInterval was not called",
        r"cannot be used to compute a shape tensor",
        r"output can ?not be used as (a )?shape tensor",
        r"checkCalculationStatusSanity",
    )

    def check(self, context: Context) -> Iterator[Problem]:
        sized = context.shared(sized_by_data)
        live = {t for n, each in sized.items() if reaches_builder(n, context) for t in each.inputs}
        for node, sources in sized.items():
            subject = f"{node.op}'s shape is computed from"
            for tensor in sources.inputs:
                if tensor.dtype not in SIZE_TYPES:
                    message = f"{subject} the input {tensor}, which is not INT32 or INT64"
                    yield Problem(node, message, detail=tensor)
                elif tensor not in live and node.reachable:
                    message = f"{subject} the input {tensor}, but no output needs this {node.op}"
                    yield Problem(node, message, releases=RTX, cure="Remove the node.")
            for choice in () if sources.computed else filter(_is_wide_choice, sources.path):
                message = f"a shape is computed from this Where, of rank {choice.outputs[0].rank}"
                yield Problem(choice, message, releases=RTX, cure="Choose between vectors.")
            for tensor in sources.branch_results[:1]:
                message = f"{subject} '{tensor.name}', which an If chooses"
                cure = "Choose it with Where, or decide the If with --shape or --value."
                problem = Problem(node, message, releases=RTX, cure=cure, detail=tensor)
                yield problem
                yield replace(problem, releases=MAINLINE, severity=Severity.WARNING)

    def fix(self, problem: Problem, context: Context) -> Fix:
        node, source = problem.node, problem.detail
        if node.kind == "Where":
            return plan_replacement(node, _flat_choice, "choose sizes with a Where of vectors")
        if source is None:
            raise CannotFix
        computed = [tensor for tensor in size_inputs(node) if not tensor.is_stored]
        if computed and all(tensor.origin is Origin.CONSTANT for tensor in computed):
            return constant_fix(computed[0])

        def by_data() -> Fix:
            if not context.targets <= RTX:
                raise CannotFix(data_dependent_shapes.where_to_cut(node))
            if node.kind in NEED_SIZES_BEFOREHAND:
                return select_rewrite(node, context.targets)
            data_dependent_shapes.require_data_sizes(node, context.targets)
            sources = context.shared(sized_by_data)[node]
            return _hiding_fix(node, source, sources)

        if source.producer is None:
            return by_data()
        return first_fix(lambda: select_rewrite(source.producer, context.targets), by_data)


def _is_wide_choice(node: Node) -> bool:
    shape = node.outputs[0].static_shape if node.kind == "Where" else None
    return shape is not None and len(shape) > 1 and math.prod(shape) <= _MOST_FOLLOWED


def _flat_choice(b: Builder, node: Node) -> Results:
    shape = node.outputs[0].static_shape
    return b.Reshape(b.Where(*(b.Reshape(b.Expand(x, shape), [-1]) for x in node.inputs)), shape)


def _hiding_fix(node: Node, source: Tensor, sources: Sources) -> Fix:
    def hidden(b: Builder) -> Tensor:
        return data_dependent_shapes.off_host(b, source)

    assert source.graph is not None
    graph = source.graph
    with Builder(graph, source.name) as trial:
        hidden(trial)
        trial.discard()

    def apply() -> None:
        readers = [*sources.path, *[node] * (source in size_inputs(node))]
        with Builder(graph, source.name) as b:
            edit.redirect(source, hidden(b), among=readers)
        if data_dependent_shapes.is_unbounded_range(node):
            data_dependent_shapes.bound_range(node)

    summary = "have the engine compute a size as it runs, not beforehand"
    return Fix(summary, apply, notice=data_dependent_shapes.NOTICE, whole_graph=True)
