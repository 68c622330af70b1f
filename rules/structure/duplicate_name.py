from collections.abc import Iterator

from onnxdoctor.rule_api import Context, Effect, Fix, Problem, Rule, Severity, require
from onnxdoctor.rules.structure._base import ONNX_SPECIFICATION
from onnxdoctor.targets import cite


class DuplicateName(Rule):
    """Two nodes write the same tensor, or have the same name.

    TensorRT rejects a tensor that is written twice. It accepts nodes that share a name, but
    onnxruntime does not, so that is a warning.

    Fix safety: exact. `fix` renames nodes, but can't tell which of two tensors was meant.
    """

    name = "duplicate-name"
    evidence = cite(source="10.10 toposort", measured="rtx")
    cure = "Give each node and each tensor a name of its own."
    messages = (r"Output name is not unique", r"has duplicate tensor name")

    def check(self, context: Context) -> Iterator[Problem]:
        named = set()
        for node in context.nodes():
            for tensor in node.outputs:
                if len(tensor.inputs) > 1 and tensor.inputs[-1] is node:
                    message = f"Tensor '{tensor.name}' is also written by {tensor.producer}"
                    yield Problem(node, f"{message}, but may have only one producer")
            if node.kind == "Constant":  # onnxruntime makes it an initializer, and drops its name
                continue
            if node.name and (node.graph, node.name) in named:
                message = f"More than one node is named '{node.name}', which onnxruntime rejects"
                yield Problem(
                    node,
                    message,
                    severity=Severity.WARNING,
                    effect=Effect.OTHER,
                    evidence=ONNX_SPECIFICATION,
                )
            named.add((node.graph, node.name))

    def fix(self, problem: Problem, context: Context) -> Fix:
        require(problem.severity is Severity.WARNING, "the intended producer is unknown")
        return Fix("give nodes unique names", lambda: None, whole_graph=True)  # cleanup does it
