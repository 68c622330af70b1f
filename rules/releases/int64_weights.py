from collections.abc import Iterator

from onnxdoctor.rule_api import CannotFix, Context, Effect, Fix, Problem, Rule, Severity, Stage
from onnxdoctor.rules.releases._int64 import Int64Usage
from onnxdoctor.targets import releases_without


class Int64Weights(Rule):
    """The release casts INT64 weights down to INT32, and here that does no harm.

    TensorRT warns of it for nearly every model, since ONNX wants shapes and axes in INT64. It
    warns again if it has to clamp a value, which is harmless too for the "to the end" bound of a
    Slice. `int64-overflow` names the weights where it is not. `fix` makes the cast wherever ONNX's
    types allow.
    """

    name = "int64-weights"
    releases = releases_without("int64")
    severity = Severity.NOTE
    effect = Effect.OTHER
    stage = Stage.NARROW_INT64
    cure = "Nothing needs doing: TensorRT's warning about INT64 weights can be ignored."

    def check(self, context: Context) -> Iterator[Problem]:
        clamped = context.shared(Int64Usage).clamped
        for tensor in context.shared(Int64Usage).constants:
            if tensor not in clamped:
                yield Problem(tensor, f"the INT64 weight '{tensor.name}' is cast down to INT32")
            elif clamped[tensor][1] is None:
                yield Problem(
                    tensor,
                    f"the INT64 weight '{tensor.name}' is clamped from {clamped[tensor][0]}, which "
                    'is harmless: it is only a bound, such as a Slice\'s "to the end"',
                )

    def fix(self, problem: Problem, context: Context) -> Fix:
        plan = context.shared(Int64Usage).narrowable
        fix = plan.fix() if plan.weights else None
        if fix is None:
            raise CannotFix("ONNX demands INT64 where it is used")
        return fix
