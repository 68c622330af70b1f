import itertools
from collections.abc import Iterator

from onnxdoctor.analysis.shape_tensors import SIZE_TYPES
from onnxdoctor.core.profile import BOUNDS
from onnxdoctor.ir import dims
from onnxdoctor.rule_api import Context, Effect, Problem, Rule, Tensor
from onnxdoctor.rules.shapes._base import shape_inputs, sizes_text
from onnxdoctor.text import join_words, pluralize, suggest

Bounds = dict[str, tuple[int, ...]]
LARGEST_SIZE = 2**31 - 1


class InvalidProfile(Rule):
    """The profile does not fit the model's inputs, or contradicts itself.

    Each entry must name an input, give all its axes, repeat its static sizes, and keep
    min <= opt <= max. For an input whose values decide a shape, it gives one number an element.
    """

    name = "invalid-profile"
    cure = "Correct --min-shape, --opt-shape and --max-shape."
    messages = (
        r"MIN ?<= ?OPT ?<= ?MAX",
        r"Dimension mismatch for tensor .* and profile",
        r"has \d+ dimensions but profile \d+ has \d+ dimensions",
        r"Cannot find input tensor with name",
        r"Static model does not take explicit shapes",
    )

    def check(self, context: Context) -> Iterator[Problem]:
        inputs = {tensor.name: tensor for tensor in context.model.inputs}
        for name in context.profile.names:
            if name not in inputs:
                yield Problem(
                    None,
                    f"the profile names '{name}', which is no input.{suggest(name, inputs)} "
                    f"The inputs are {join_words(map(repr, inputs)) or 'none'}",
                    effect=Effect.OTHER,
                )
                continue
            tensor = inputs[name]
            bounds: Bounds = {bound: context.profile.at(bound)[name] for bound in BOUNDS}
            takes_values = tensor in shape_inputs(context)
            misfit = _wrong_count(tensor, bounds) if takes_values else _wrong_sizes(tensor, bounds)
            if message := misfit or _disorder(tensor, bounds):
                # TensorRT's API never looks at the entry of a plain static input.
                is_read = takes_values or not dims.is_static(tensor.shape or ())
                yield Problem(tensor, message, effect=None if is_read else Effect.OTHER)


def _wrong_count(tensor: Tensor, bounds: Bounds) -> str | None:
    count = dims.volume(tensor.shape or ())
    for bound, values in bounds.items():
        if isinstance(count, int) and len(values) != count:
            return (
                f"{tensor} decides a shape, so the profile must give its "
                f"{pluralize(count, 'value')}, but {bound} is {sizes_text(values)}"
            )
    return None


def _wrong_sizes(tensor: Tensor, bounds: Bounds) -> str | None:
    if tensor.shape is None:
        return None
    # Whether this one decides a shape can differ by release, and values for it do no harm.
    may_hold_sizes = tensor.dtype in SIZE_TYPES and tensor.static_shape is not None
    if may_hold_sizes and len(tensor.shape) <= 1 and not _wrong_count(tensor, bounds):
        return None
    for bound in ("opt", "min", "max"):
        sizes = bounds[bound]
        given = f"the profile's {bound} is {sizes_text(sizes)}"
        if len(sizes) != len(tensor.shape):
            return f"{tensor} has {pluralize(len(tensor.shape), 'dimension')}, but {given}"
        for axis, (declared, size) in enumerate(zip(tensor.shape, sizes, strict=True)):
            if isinstance(declared, int) and declared != size:
                hint = "; `fix --dynamic-batch` frees the batch" if axis == 0 else ""
                return f"axis {axis} of {tensor} is fixed at {declared}, but {given}{hint}"
            if not 0 <= size <= LARGEST_SIZE:
                return f"a size of {tensor} must be from 0 to {LARGEST_SIZE}, but {given}"
    return None


def _disorder(tensor: Tensor, bounds: Bounds) -> str | None:
    for (lower, low), (upper, high) in itertools.pairwise(bounds.items()):
        for axis, (small, large) in enumerate(zip(low, high, strict=False)):
            if small > large:
                return (
                    f"for '{tensor.name}', {lower} {sizes_text(low)} is above {upper} "
                    f"{sizes_text(high)} at position {axis}"
                )
    return None


def profile_is_valid(context: Context) -> bool:
    """Sizes that follow from a wrong profile would only add noise."""
    return not any(problem.at for problem in InvalidProfile().check(context))
