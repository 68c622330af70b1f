from collections.abc import Iterator
from dataclasses import replace

from onnxdoctor.rule_api import Context, Fix, Node, Problem, Rule, Severity
from onnxdoctor.rules.control_flow._base import is_needed
from onnxdoctor.rules.control_flow._branch_shapes import (
    AxisKind,
    compare_results,
    describe_results,
    rate_choice,
)
from onnxdoctor.targets import RTX, cite
from onnxdoctor.transforms.control_flow.if_operands import plan_output_removal


class IfUnusedOutput(Rule):
    """Nothing reads an output of an If whose branches give it different shapes.

    The builder of TensorRT-RTX fails at an assertion that names no node, while it removes what is
    unused. A merged decoder that is cut down to its logits has such outputs.

    Fix safety: exact. `fix` takes the unused outputs out of the If and its branches.
    """

    name = "if-unused-output"
    releases = RTX
    operators = ("If",)
    evidence = cite(measured="rtx")
    cure = "Remove the output from the If and from both branches."
    messages = (r"shapeContext\.isProxy\(\*xs\)",)

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        unused = [not is_needed(tensor, context) for tensor in node.outputs]
        if node.graph.owner or not any(unused) or not (severity := rate_choice(node, context)):
            return
        found = {index: axes for index, axes in compare_results(node, context) if unused[index]}
        if not found:
            return
        certain = [index for index, axes in found.items() if AxisKind.DIFFERENT in axes]
        results = describe_results(node, (certain or [*found])[0])
        message = f"If branches return different shapes {results}, which nothing reads"
        if not certain or severity is Severity.WARNING:
            severity = Severity.WARNING
            message += "; it builds only if the profile makes the shapes equal, or picks the branch"
        yield Problem(node, message, severity=severity, detail=unused)

    def fix(self, problem: Problem, context: Context) -> Fix:
        kept = [index for index, is_unused in enumerate(problem.detail) if not is_unused]
        return replace(plan_output_removal(problem.node, kept), whole_graph=True)
