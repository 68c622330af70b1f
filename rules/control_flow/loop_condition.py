from collections.abc import Iterator

from onnxdoctor.rule_api import Context, Effect, Fix, Problem, Severity
from onnxdoctor.rules.control_flow._base import LoopRule
from onnxdoctor.targets import ALL, releases
from onnxdoctor.transforms.control_flow.loop import Loop
from onnxdoctor.transforms.control_flow.trip_count import counting_fix

_NEVER_READ_IT = releases("7.0-7.2")


class LoopCondition(LoopRule):
    """The condition that a Loop's body returns is ignored, so the Loop does not stop for it.

    TensorRT 7 only ever tests the condition that the Loop starts with. Later releases ignore the
    body's where the Loop has none to start with, though onnxruntime obeys it. `fix` works out the
    trip count where the condition compares a counter with a limit, as in tf2onnx's while loops.
    """

    name = "loop-condition"
    effect = Effect.WRONG
    cure = "Export it as a for loop with a trip count, or use TensorRT 8.0 or later."

    def check_loop(self, loop: Loop, context: Context) -> Iterator[Problem]:
        if not loop.may_stop_early:
            return
        ignored = f"its body's condition '{loop.body.outputs[0].name}' is ignored"
        if loop.count is None:
            yield Problem(loop.node, f"{ignored}, so it never ends", releases=_NEVER_READ_IT)
            return
        yield Problem(
            loop.node,
            f"{ignored}, so it always runs to its trip count",
            releases=_NEVER_READ_IT if loop.condition else ALL,
            severity=Severity.WARNING,
        )

    def fix(self, problem: Problem, context: Context) -> Fix:
        loop = Loop(problem.node)
        if loop.condition is None and not context.targets & _NEVER_READ_IT:
            return Fix("start a Loop with a true condition", loop.set_condition)
        return counting_fix(loop)
