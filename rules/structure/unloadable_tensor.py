from collections.abc import Iterator

from onnxdoctor.rule_api import Context, Fix, Problem, Rule


class UnloadableTensor(Rule):
    """A weight is stored in a way that onnxruntime lets pass and TensorRT does not.

    TensorRT loads every weight, so it fails on one that nothing reads if the data does not match
    the shape. And where external data gives no length, it reads to the end of the file.
    """

    name = "unloadable-tensor"
    cure = "Remove unused weights, and give each external tensor its length."
    messages = (r"Size mismatch when importing initializer",)

    def check(self, context: Context) -> Iterator[Problem]:
        model = context.model
        if not model.file.has_flaws or model.edited:
            return
        weights = [tensor for graph in model.graphs() for tensor in graph.initializers]
        constants = [tensor for node in context.nodes("Constant") for tensor in node.outputs]
        for tensor in (*weights, *constants):
            if tensor.stored is not None and (flaw := model.file.flaw(tensor.stored)):
                yield Problem(tensor, flaw)

    def fix(self, problem: Problem, context: Context) -> Fix:
        # After any fix, what is unused is dropped and what is left is written in full.
        return Fix("write the weights anew", lambda: None)
