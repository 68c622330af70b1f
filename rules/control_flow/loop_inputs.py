from collections.abc import Iterator

from onnxdoctor.ir import edit, types
from onnxdoctor.rule_api import Builder, Context, Effect, Fix, Problem, Severity, Tensor, require
from onnxdoctor.rules.control_flow._base import LoopRule
from onnxdoctor.targets import ALL, NONE, RTX, releases
from onnxdoctor.transforms import helpers
from onnxdoctor.transforms.constant_folding import constant_fix
from onnxdoctor.transforms.control_flow.loop import ENDLESS, Loop, only_value

_IGNORE_ENDLESS_COUNT = releases("8.5-, rtx")
_NUMBER_IS_COUNT = releases("7.0-7.1")


class LoopInputs(LoopRule):
    """A Loop has a trip count or a condition that the parser mishandles.

    The parser defines the body's iteration number only if there is a trip count, and its condition
    only if there is one to start with. From 8.5, a constant count of 2^31 - 1 or more counts as
    omitted; from 10.0, a computed one is cut to 32 bits. In 7.0 and 7.1 the iteration number is the
    trip count itself, in every turn. And TensorRT-RTX renames an input of the model that is itself
    the condition.
    """

    name = "loop-inputs"
    cure = "Give the Loop both inputs, or carry a counter among its states."
    messages = (r"is missing a trip limit", r"tensors\(\)\.count\(")

    def check_loop(self, loop: Loop, context: Context) -> Iterator[Problem]:
        node, (number, going) = loop.node, loop.body.inputs[:2]
        given = node.input(0)
        no_count = ALL if given is None else NONE
        if given is not None and loop.count is None:
            if given.is_stored:
                no_count = _IGNORE_ENDLESS_COUNT
            elif (only_value(given) or 0) > ENDLESS:
                yield Problem(
                    node,
                    f"its trip count {only_value(given)} is computed, and overflows 32 bits",
                    releases=releases("10.0-, rtx"),
                    effect=Effect.WRONG,
                    detail=given,
                )
        if loop.condition is None and going.consumers:
            message = f"it has no condition, but its body reads one, '{going.name}'"
            yield Problem(node, message, detail=going)
        elif loop.condition is None:
            message = "it has neither a trip count nor a condition"
            yield Problem(node, message, releases=no_count, detail=going)
        elif loop.condition in context.model.inputs and loop.condition.rank == 0:
            yield from _renaming(loop, loop.condition)
        if number.is_used:
            reading = f"its body reads the iteration number '{number.name}'"
            message = f"it has no trip count, but {reading}"
            yield Problem(node, message, releases=no_count, detail=number)
            yield Problem(
                node,
                f"{reading}, and gets the trip count in its place",
                releases=_NUMBER_IS_COUNT - no_count,
                effect=Effect.WRONG,
                detail=number,
            )

    def fix(self, problem: Problem, context: Context) -> Fix:
        loop = Loop(problem.node)
        if problem.detail is loop.body.inputs[0]:
            summary = "carry a Loop's iteration number as a state"
            return Fix(summary, lambda: _carry_number(loop))
        if problem.detail is loop.body.inputs[1]:
            require(loop.count or loop.may_stop_early, "nothing ends the Loop")
            return Fix("start a Loop with a true condition", loop.set_condition)
        if problem.detail is loop.condition:
            return Fix("copy an input that is a Loop's condition", lambda: _copy_condition(loop))
        return constant_fix(problem.detail)


def _renaming(loop: Loop, condition: Tensor) -> Iterator[Problem]:
    inner = loop.body.inputs[1].name
    if inner != condition.name:
        yield Problem(
            loop.node,
            f"its condition is the input '{condition.name}', which the engine calls '{inner}'",
            releases=RTX,
            severity=Severity.WARNING,
            effect=Effect.OTHER,
            cure="Bind the input under that name.",
            detail=condition,
        )


def _copy_condition(loop: Loop) -> None:
    with Builder(loop.node.graph, loop.node.label) as b:
        # Not Identity, which tidying would take out again.
        edit.set_input(loop.node, 1, b.Cast(loop.condition, to=types.BOOL))


def _carry_number(loop: Loop) -> None:
    number, counter = loop.body.inputs[0], loop.add_counter().variable
    with Builder(loop.body, loop.node.label) as b:
        carried = helpers.unsqueeze(b, counter, 0) if number.rank else counter
        edit.redirect(number, carried)
        loop.body.outputs = [b.Identity(carried) if t is number else t for t in loop.body.outputs]
