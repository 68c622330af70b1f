from collections.abc import Iterator

from onnxdoctor.ir.op_traits import ELEMENTWISE
from onnxdoctor.rule_api import Context, Effect, Fix, Node, Problem, Rule, Severity, require
from onnxdoctor.targets import releases
from onnxdoctor.transforms import helpers
from onnxdoctor.transforms.control_flow.loop import Loop

_AXES = ("scan_input_axes", "scan_output_axes")


class ScanForm(Rule):
    """A Scan has a negative axis, or uses what only opset 8's Scan has.

    The parser counts a negative axis back from 8, not from the tensor's rank. Of opset 8, it
    refuses `sequence_lens`, ignores `directions`, and hands the body the whole batch where ONNX
    hands it one item.
    """

    name = "scan-form"
    operators = ("Scan",)
    cure = "Export at opset 9 or later, with axes that count from the front."
    messages = (r"doesn't support sequence_lens input", r"ILoopOutputLayer has illegal `axis`")

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        if node.opset > 8:
            for name in _AXES:
                if Loop.of(node) and min(node.attrs.get(name) or [0]) < 0:
                    yield Problem(node, f"its {name} are {node.attrs[name]}, and can't be negative")
        elif node.input(0):
            yield Problem(node, "it has sequence_lens", releases=releases("7.1-, rtx"))
        elif any(node.attrs.get("directions", ())):
            yield Problem(node, "its directions are ignored", effect=Effect.WRONG)
        elif mixing := [n for body in node.bodies for n in body.nodes if not _is_elementwise(n)]:
            message = f"its body gets the batch axis too, which {mixing[0]} may not expect"
            yield Problem(node, message, severity=Severity.WARNING, effect=Effect.WRONG)

    def fix(self, problem: Problem, context: Context) -> Fix:
        node = problem.node
        require(node.opset > 8, "opset 8 lacks the operators to write it otherwise")
        loop = Loop(node)
        tensors = node.inputs[len(loop.states) :], [stack.result for stack in loop.stacks]
        resolved = {
            name: [helpers.axis_of(*pair) for pair in zip(scanned, node.attrs[name], strict=False)]
            for name, scanned in zip(_AXES, tensors, strict=True)
            if name in node.attrs
        }
        return Fix("count a Scan's axes from the front", lambda: node.attrs.update(resolved))


def _is_elementwise(node: Node) -> bool:
    return node.kind in ELEMENTWISE or node.kind == "Constant"
