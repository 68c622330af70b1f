from onnxdoctor.ir.schema import get_signature
from onnxdoctor.rule_api import Context, Fix, Node, Problem
from onnxdoctor.rules.operators._base import TableRule
from onnxdoctor.targets.constraints import OutputConstraint
from onnxdoctor.text import join_words

# Their parser counts an omitted output too.
COUNTS_OMITTED = ("Attention",)


class OperatorOutput(TableRule[OutputConstraint]):
    """An operator lists an optional output that TensorRT can't produce.

    MaxPool's indices and the statistics of the normalizations are the usual ones. The parser
    rejects them even if nothing reads them.

    Fix safety: `fix` drops the outputs if they are unused, and else computes them with other
    operators. Both are exact.
    """

    name = "operator-output"
    cure = "Export the operator without its extra outputs."
    messages = (
        r"doesn't support mo[dr]e than \d outputs",
        r"does not support the indices output",
        r"only supports Attention nodes with one output",
        r"node\.output\(\)\.size\(\) == 1",
    )
    kind = OutputConstraint

    def find_violation(self, node: Node, row: OutputConstraint) -> str | None:
        extra = [index for index in range(row.most, len(node.outputs)) if node.output(index)]
        if not extra and node.op in COUNTS_OMITTED:
            extra = list(range(row.most, len(node.outputs)))
        if not extra:
            return None
        definition = get_signature(node)
        formals = [formal.name for formal in definition.outputs] if definition else []
        names = [formals[index] if index < len(formals) else f"#{index}" for index in extra]
        noun = "output" if len(names) == 1 else "outputs"
        return f"{node.op} does not support the {noun} {join_words(names)}"

    def fix(self, problem: Problem, context: Context) -> Fix:
        node, most = problem.node, problem.detail.most
        # A BatchNormalization with more outputs is in training mode, which changes the first too.
        if node.op == "BatchNormalization" or any(t.is_used for t in node.outputs[most:]):
            return super().fix(problem, context)

        def drop() -> None:
            while len(node.outputs) > most:
                node.outputs.pop()

        return Fix("drop unused optional outputs", drop)
