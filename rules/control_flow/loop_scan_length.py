from collections.abc import Iterator
from dataclasses import replace

from onnxdoctor.ir.shape_inference.loop_conditions import split_offset
from onnxdoctor.ir.traversal import list_consumers, walk_breadth_first
from onnxdoctor.rule_api import (
    Context,
    Effect,
    Fix,
    Node,
    Origin,
    Problem,
    Severity,
    Tensor,
    first_fix,
    require,
)
from onnxdoctor.rules.control_flow._base import LoopRule, is_needed
from onnxdoctor.rules.operators._base import report_limit
from onnxdoctor.targets import MAINLINE, evidence_for, releases_with, releases_without
from onnxdoctor.transforms.control_flow.loop import Loop
from onnxdoctor.transforms.control_flow.trip_count import plan_counting_loop, plan_scan_length
from onnxdoctor.transforms.data_dependent_shapes import require_data_sizes

_TAKE_HUGE_COUNT = releases_without("loop-ignores-huge-trip-count")
_REJECT = releases_with("loop-rejects-unknown-scan-length")
_DOCUMENT_STATIC_LENGTH = releases_with("loop-scan-length-documented-as-static")


class LoopScanLength(LoopRule):
    """A Loop has a scan output, but the number of iterations is not known in advance.

    A scan output is as long as the trip count, even if the condition ends the Loop early. With no
    trip count, recent parsers reject it, and older ones silently make the length 1024. A
    condition that only repeats the trip count, as in tf.map_fn, does no harm.

    Fix safety: exact. `fix` computes the trip count where the condition compares a counter with a
    limit, as in tf2onnx's while loops. Otherwise it moves a sum, mean, maximum or minimum over the
    iterations into the Loop, or has the engine count them. A Loop with a trip count builds as it
    is, so there the fix is lossy if the profile would need values for one more input, or if
    an If or a Loop follows the data-dependent length, which TensorRT-RTX sometimes can't build.
    Where a release documents only static lengths, a Loop over the batch becomes batched operators.
    """

    name = "loop-scan-length"
    is_local = True
    evidence = evidence_for("loop-default-scan-length", "loop-rejects-unknown-scan-length")
    cure = "Export it as a for loop, or fill a tensor of fixed shape and return the count too."
    messages = (
        r"TensorRT cannot infer the .*(scan|[Ll]oop)",
        r"\[LoopOutput\]_output has axis 0 with inherently negative length",
    )

    def check_loop(self, loop: Loop, context: Context) -> Iterator[Problem]:
        if not loop.stacks:
            return
        node = loop.node
        needed = [stack.result for stack in loop.stacks if is_needed(stack.result, context)]
        what = f"scan output '{(needed or [loop.stacks[0].result])[0].name}'"
        if loop.count is None:
            rejecting = _REJECT | _TAKE_HUGE_COUNT if needed and node.input(0) else _REJECT
            yield Problem(
                node,
                f"Loop has a {what} but no known trip count",
                releases=rejecting,
                lifted_on=releases_with("loop-default-scan-length"),
            )
            if needed:
                message = f"Loop has no trip count, so its {what} always has length 1024"
                yield Problem(node, message, releases=MAINLINE - rejecting, effect=Effect.WRONG)
        elif loop.may_stop_early or loop.may_not_start:
            if not all(_is_trimmed(result, loop) for result in needed):
                message = f"Loop's {what} is as long as the trip count even if the Loop stops early"
                yield Problem(node, message, severity=Severity.WARNING, effect=Effect.WRONG)
        elif needed and loop.count.origin is not Origin.CONSTANT:
            yield report_limit(
                "loop-scan-length-documented-as-static",
                node,
                f"Loop's {what} has a dynamic length, which the parser documents as unsupported",
                severity=Severity.WARNING,
                cure="Try it: TensorRT-RTX builds it. Else set the length with --shape or --value.",
            )

    def fix(self, problem: Problem, context: Context) -> Fix:
        if problem.releases == _DOCUMENT_STATIC_LENGTH:
            from onnxdoctor.transforms.bounded_shapes import plan_batched_loop

            return plan_batched_loop(problem.node)
        loop = Loop(problem.node)

        def plan_removal() -> Fix:
            require(not any(is_needed(stack.result, context) for stack in loop.stacks), "")
            return Fix("drop a Loop's unused scan outputs", lambda: loop.set_parts(loop.states, []))

        def plan_counting_run() -> Fix:
            require(loop.count or loop.may_stop_early, "")
            require_data_sizes(loop.node, context.targets)
            fix = plan_counting_loop(loop)
            # With a trip count the model builds as it is, which must not be put at risk unasked.
            if loop.count and (later := _find_later_control_flow(loop)):
                risk = f"TensorRT may fail to build or run {later} after a data-dependent shape"
                return replace(fix, loss=risk)
            return fix

        def plan_reductions() -> Fix:
            from onnxdoctor.transforms.control_flow.scan_reductions import plan_running_reductions

            return plan_running_reductions(loop)

        return first_fix(
            plan_removal,
            lambda: plan_scan_length(loop, context.targets),
            plan_reductions,
            plan_counting_run,
        )


def _find_later_control_flow(loop: Loop) -> Node | None:
    """The nearest If, Loop or Scan that depends on a scan output."""
    results = [stack.result for stack in loop.stacks]
    later = walk_breadth_first(
        loop.node, lambda node: list_consumers(node, results if node is loop.node else None)
    )
    return next((node for node in later if node.bodies and not node.is_decided), None)


def _is_trimmed(result: Tensor, loop: Loop) -> bool:
    """Whether every consumer slices it to a length that the Loop returns."""
    return not result.is_output and all(
        node.kind == "Slice"
        and len(node.inputs) > 2
        and split_offset(node.inputs[2])[0].producer is loop.node
        for node in result.consumers
    )
