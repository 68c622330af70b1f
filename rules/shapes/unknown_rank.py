from collections.abc import Iterator

from onnxdoctor.ir import dims, edit
from onnxdoctor.rule_api import Context, Effect, Fact, Fix, Problem, Rule, Severity, require


class UnknownRank(Rule):
    """An input declares no shape at all, and TensorRT takes it for a scalar.

    onnxruntime reads a missing shape as "any rank". The parser reads it as a list of no dimensions.
    """

    name = "unknown-rank"
    severity = Severity.WARNING
    effect = Effect.WRONG
    cure = "Declare its axes at export, or give `fix` its sizes with --shape or --opt-shape."

    def check(self, context: Context) -> Iterator[Problem]:
        for tensor in context.model.inputs:
            if tensor.shape is None and tensor.dtype:
                message = f"the input '{tensor.name}' has no shape, so the engine takes a scalar"
                known = context.profile.at("opt").get(tensor.name)
                yield Problem(tensor, message, severity=Severity.ERROR if known else None)

    def fix(self, problem: Problem, context: Context) -> Fix:
        tensor, sizes = problem.tensor, context.profile.at("opt")
        require(tensor.name in sizes, "its rank is unknown; give --shape or --opt-shape")
        fact = Fact(tensor.dtype, tuple(dims.fresh() for _ in sizes[tensor.name]))
        return Fix("declare an input's rank", lambda: edit.declare(tensor, fact))
