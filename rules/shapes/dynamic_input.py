from collections.abc import Iterator

from onnxdoctor.ir import dims
from onnxdoctor.rule_api import Context, Effect, Problem, Rule, Severity, Tensor
from onnxdoctor.rules.shapes._base import dynamic_inputs, shape_inputs, sizes_text
from onnxdoctor.text import pluralize


class DynamicInput(Rule):
    """An input needs an optimization profile: its smallest, usual and largest sizes.

    TensorRT's API refuses to build without one. trtexec instead sets every dynamic size to 1, and
    builds an engine that takes nothing else. An integer input whose values decide a shape is a
    "shape tensor": for it, the profile holds values, not sizes.

    This is a note, unless a profile is given and leaves the input out.
    """

    name = "dynamic-input"
    severity = Severity.NOTE
    effect = Effect.OTHER
    cure = "Give --min-shape, --opt-shape and --max-shape, or make the input static with --shape."
    messages = (
        r"Network has dynamic or shape inputs, but no optimization profile",
        r"Dynamic dimensions required for input",
        r"is missing (dimensions|values) in profile",
        r"Optimization profile \d+ is missing values for shape input",
    )

    def check(self, context: Context) -> Iterator[Problem]:
        given = context.profile.names
        needs = {t: f"{t} is dynamic, and needs a range of sizes" for t in dynamic_inputs(context)}
        for tensor, node in shape_inputs(context).items():
            needs[tensor] = (
                f"the values of {tensor} decide the shape of '{node.label}', so it needs a range "
                "of values"
            )
        missing = [tensor for tensor in needs if tensor.name not in given]
        cure = _cure(missing)
        for tensor in missing:
            if given:
                message = f"{needs[tensor]}, but the profile leaves it out"
                yield Problem(tensor, message, severity=Severity.WARNING, cure=cure)
            else:
                yield Problem(tensor, needs[tensor], cure=cure)


def _cure(inputs: list[Tensor]) -> str:
    shown = ",".join(map(_entry, inputs[:4]))
    more = f" and {pluralize(len(inputs) - 4, 'more input')}" if len(inputs) > 4 else ""
    return (
        f"Give --min-shape, --opt-shape and --max-shape, each as {shown}{more}; `onnxdoctor "
        "trtexec` then prints the build command. For one size only, use --shape or --value."
    )


def _entry(tensor: Tensor) -> str:
    name = f"'{tensor.name}'" if ":" in tensor.name else tensor.name
    if (shape := tensor.static_shape) is not None:
        count = dims.volume(shape)
        assert isinstance(count, int)
        return f"{name}:{sizes_text(('<value>',) * min(count, 8))}"
    sizes = (size if isinstance(size, int) else f"<{size}>" for size in tensor.shape or ())
    return f"{name}:{sizes_text(tuple(sizes))}"
