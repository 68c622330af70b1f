from collections.abc import Iterator

from onnxdoctor.rule_api import Context, Effect, Fix, Problem, Rule, Severity


class UnsortedNodes(Rule):
    """A node is listed before a node whose output it reads.

    ONNX demands topological order. TensorRT's parser sorts the nodes itself, but ONNX's checker
    rejects the model, and so does any tool that calls it.
    """

    name = "unsorted-nodes"
    severity = Severity.WARNING
    effect = Effect.OTHER
    cure = "Sort the graph after editing it, with graphsurgeon's `toposort()` for one."
    messages = (r"must be topologically sorted",)

    def check(self, context: Context) -> Iterator[Problem]:
        for node in [] if context.model.cycle else context.model.unsorted:
            yield Problem(node, "the nodes are not in topological order: it precedes its input")

    def fix(self, problem: Problem, context: Context) -> Fix:
        return Fix("sort the nodes", lambda: None, whole_graph=True)  # the view is sorted already
