"""A third party's rules, as written against release 0.1. This file never changes."""

from onnxdoctor import Context, Effect, Node, Problem, Rule, Severity, releases


def count_nodes(context: Context) -> int:
    return len(context.nodes())


class NoRelu(Rule):
    """Our accelerator has no Relu.

    It has Clip.
    """

    name = "acme-no-relu"
    releases = releases("7.0-8.6, 10.3-, rtx")
    operators = ("Relu",)
    cure = "Use Clip."
    messages = (r"acme: no Relu",)
    stage = 1

    def check_node(self, node: Node, context: Context):
        x = node.inputs[0]
        assert node in x.outputs and node.outputs[0].inputs == [node] and node.i is not None
        facts = (node.op, node.opset, x.name, x.dtype, x.rank, context.at("max")[x].shape)
        yield Problem(node, f"{facts} of {context.shared(count_nodes)}", detail=x)


class OneInput(Rule):
    """Our runtime names the input `image`."""

    name = "acme-input-name"
    severity = Severity.WARNING
    cure = "Rename it."

    def check(self, context: Context):
        for tensor in context.model.inputs:
            if tensor.name != "image":
                yield Problem(
                    tensor,
                    f"the input is '{tensor.name}'",
                    releases=releases("rtx-1.7"),
                    severity=Severity.NOTE,
                    effect=Effect.OTHER,
                    cure="Call it 'image'.",
                )
