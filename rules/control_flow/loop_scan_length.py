from collections.abc import Iterator

from onnxdoctor.rule_api import (
    CannotFix,
    Context,
    Effect,
    Fix,
    Origin,
    Problem,
    Severity,
    Tensor,
    first_fix,
    require,
)
from onnxdoctor.rules.control_flow._base import LoopRule, is_needed
from onnxdoctor.targets import MAINLINE, RTX, releases
from onnxdoctor.transforms.control_flow.loop import Loop
from onnxdoctor.transforms.control_flow.trip_count import (
    base_and_offset,
    counting_fix,
    measuring_fix,
)
from onnxdoctor.transforms.data_dependent_shapes import require_data_sizes

_TAKE_ENDLESS_COUNT = releases("7.0-8.4")
_DOCUMENT_STATIC_LENGTH = releases("10.10-")


class LoopScanLength(LoopRule):
    """A Loop stacks a value from each turn, and TensorRT can't tell how many turns there are.

    A scan output is as long as the trip count, even if the condition stops the Loop sooner. With no
    trip count, TensorRT-RTX refuses the model, and mainline parsers silently make the length 1024.

    `fix` works out the trip count where the condition compares a counter with a limit, as in
    tf2onnx's while loops. Otherwise it has the engine count the turns.
    """

    name = "loop-scan-length"
    cure = "Export it as a for loop, or write into a state of fixed size and return the count too."
    messages = (
        r"TensorRT cannot infer the .*(scan|[Ll]oop)",
        r"\[LoopOutput\]_output has axis 0 with inherently negative length",
    )

    def check_loop(self, loop: Loop, context: Context) -> Iterator[Problem]:
        if not loop.stacks:
            return
        node = loop.node
        needed = [stack.result for stack in loop.stacks if is_needed(stack.result, context)]
        what = f"its scan output '{(needed or [loop.stacks[0].result])[0].name}'"
        if loop.count is None:
            refusing = RTX | _TAKE_ENDLESS_COUNT if needed and node.input(0) else RTX
            yield Problem(node, f"it has no trip count to size {what}", releases=refusing)
            if needed:
                message = f"it has no trip count, so {what} is always 1024 long"
                yield Problem(node, message, releases=MAINLINE - refusing, effect=Effect.WRONG)
        elif loop.may_stop_early or loop.may_not_start:
            if not all(_is_trimmed(result, loop) for result in needed):
                message = f"if it stops early, {what} is still as long as the trip count"
                yield Problem(node, message, severity=Severity.WARNING, effect=Effect.WRONG)
        elif needed and loop.count.origin is not Origin.CONSTANT:
            yield Problem(
                node,
                f"the length of {what} is dynamic, which the parser's operator table forbids; "
                "TensorRT-RTX builds it",
                releases=_DOCUMENT_STATIC_LENGTH,
                severity=Severity.WARNING,
                cure="Build it to be sure. If that fails, fix the length with --shape or --value.",
            )

    def fix(self, problem: Problem, context: Context) -> Fix:
        if problem.releases == _DOCUMENT_STATIC_LENGTH:
            raise CannotFix
        loop = Loop(problem.node)

        def dropping() -> Fix:
            require(not any(is_needed(stack.result, context) for stack in loop.stacks), "")
            summary = "drop a Loop's unused scan outputs"
            return Fix(summary, lambda: loop.set_parts(loop.states, []))

        def measuring() -> Fix:
            require(loop.count or loop.may_stop_early, "")
            require_data_sizes(loop.node, context.targets)
            return measuring_fix(loop)

        return first_fix(dropping, lambda: counting_fix(loop), measuring)


def _is_trimmed(result: Tensor, loop: Loop) -> bool:
    """Whether it is only ever cut to a length that the Loop itself gives."""
    return not result.is_output and all(
        node.kind == "Slice"
        and len(node.inputs) > 2
        and base_and_offset(node.inputs[2])[0].producer is loop.node
        for node in result.consumers
    )
