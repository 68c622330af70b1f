from collections.abc import Iterator

from onnxdoctor.rule_api import Context, Effect, Fix, Problem, Rule, Severity, require


class DuplicateName(Rule):
    """Two nodes write the same tensor, or have the same name.

    TensorRT refuses a tensor that is written twice. It accepts nodes that share a name, but
    onnxruntime does not, so that is a warning.
    """

    name = "duplicate-name"
    cure = "Give each node and each tensor a name of its own."
    messages = (r"Output name is not unique", r"has duplicate tensor name")

    def check(self, context: Context) -> Iterator[Problem]:
        named = set()
        for node in context.nodes():
            for tensor in node.outputs:
                if len(tensor.inputs) > 1 and tensor.inputs[-1] is node:
                    yield Problem(
                        node,
                        f"'{tensor.name}' is written more than once: {tensor.producer} does too",
                    )
            if node.name and (node.graph, node.name) in named:
                yield Problem(
                    node,
                    f"more than one node is named '{node.name}', which onnxruntime refuses",
                    severity=Severity.WARNING,
                    effect=Effect.OTHER,
                )
            named.add((node.graph, node.name))

    def fix(self, problem: Problem, context: Context) -> Fix:
        require(problem.severity is Severity.WARNING, "there is no telling which one was meant")
        return Fix("give nodes unique names", lambda: None, whole_graph=True)  # tidying does
