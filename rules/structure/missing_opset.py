from collections.abc import Iterator

from onnxdoctor.rule_api import Context, Effect, Problem, Rule, Severity


class MissingOpset(Rule):
    """The model names no opset for ONNX's own operators, so their meaning is a guess.

    onnxruntime refuses a model with no opset at all. TensorRT goes on, and may read a node in
    another form than was meant. The opset comes last in the file, so a download that ends just
    before it looks like this too.
    """

    name = "missing-opset"
    severity = Severity.WARNING
    effect = Effect.OTHER
    cure = "Download or export it again, or add the `opset_import` that it was made for."

    def check(self, context: Context) -> Iterator[Problem]:
        proto = context.model.file.proto
        imports = [*proto.opset_import, *(e for each in proto.functions for e in each.opset_import)]
        if any(entry.domain in ("", "ai.onnx") for entry in imports):
            return
        if any(not node.domain for node in context.nodes()):
            opset = context.model.opset
            yield Problem(None, f"the model has no opset, and was judged as opset {opset}")
