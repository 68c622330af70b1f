from collections.abc import Iterator

from onnxdoctor.ir import dims
from onnxdoctor.ir.facts import fact_of_type
from onnxdoctor.rule_api import Context, Effect, Fix, Problem, Rule, Severity, Stage
from onnxdoctor.rules.shapes._base import input_sizes
from onnxdoctor.transforms.inputs import redeclare_output


class DeclaredShape(Rule):
    """An output is declared with a shape that the graph does not give it.

    TensorRT ignores the declaration, so the engine's output has the real shape. Code that sizes
    its buffers from the file, such as a Triton configuration, gets them wrong.
    """

    name = "declared-shape"
    severity = Severity.WARNING
    effect = Effect.OTHER
    cure = "Declare the real shape. An edit of the inputs or the graph often leaves the old one."
    stage = Stage.AFTER_REWRITES

    def check(self, context: Context) -> Iterator[Problem]:
        varying = input_sizes(context)
        for tensor in context.model.outputs:
            if tensor.declared is None or tensor.shape is None or tensor.producer is None:
                continue
            declared = fact_of_type(tensor.declared.type, lambda name: dims.named(name or "?"))
            if declared.shape is None:
                continue
            if len(declared.shape) != len(tensor.shape) or any(
                isinstance(said, int)
                and said != real
                and (isinstance(real, int) or real in varying)
                for said, real in zip(declared.shape, tensor.shape, strict=True)
            ):
                yield Problem(
                    tensor,
                    f"the output '{tensor.name}' is declared as {dims.show(declared.shape)}, but "
                    f"is {dims.show(tensor.shape)}",
                )

    def fix(self, problem: Problem, context: Context) -> Fix:
        return Fix("declare an output's real shape", lambda: redeclare_output(problem.tensor))
