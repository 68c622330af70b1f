"""`--shape`, `--input-type` and `--value`. Every command applies these, before all else."""

from collections.abc import Mapping
from functools import partial

from onnxdoctor.core.context import Context
from onnxdoctor.core.profile import Sizes
from onnxdoctor.core.rule import Fix
from onnxdoctor.ir import dims, types
from onnxdoctor.ir.facts import Array
from onnxdoctor.passes.base import Plan
from onnxdoctor.transforms import inputs
from onnxdoctor.transforms.control_flow import branch_inlining


class InputSettings:
    def __init__(
        self, shapes: Sizes, dtypes: Mapping[str, int], values: Mapping[str, float | list[float]]
    ) -> None:
        self._shapes, self._dtypes, self._values = shapes, dtypes, values
        self.arrays: dict[str, Array] = {}  # the values in their inputs' types, once planned
        self.plans: list[tuple[str, Plan]] = [
            *(("--shape", partial(self._plan_shape, name)) for name in shapes),
            *(("--input-type", partial(self._plan_type, name)) for name in dtypes),
            *(("--value", partial(self._plan_value, name)) for name in values),
        ]

    def list_fix_plans(self) -> list[tuple[str, Plan]]:
        """A branch that the new inputs rule out may not be valid for them, so `fix` drops it."""
        flag = "--value" if self._values else "--shape" if self._shapes else None
        return [*self.plans, (flag, _plan_branch_inlining)] if flag else self.plans

    def _plan_shape(self, name: str, context: Context) -> Fix | None:
        tensor, sizes = inputs.find_input(context.model, name, "--shape"), self._shapes[name]
        if tensor.shape == sizes:
            return None
        summary = f"set the shape of '{name}' to {dims.format_shape(sizes)}"
        return Fix(summary, lambda: inputs.set_shape(tensor, sizes))

    def _plan_type(self, name: str, context: Context) -> Fix | None:
        tensor, dtype = inputs.find_input(context.model, name, "--input-type"), self._dtypes[name]
        if tensor.dtype == dtype:
            return None
        summary = f"set the type of '{name}' to {types.format_type(dtype)}"
        return Fix(summary, lambda: inputs.set_type(tensor, dtype))

    def _plan_value(self, name: str, context: Context) -> Fix:
        tensor, given = inputs.find_input(context.model, name, "--value"), self._values[name]
        array = self.arrays[name] = inputs.convert_value(tensor, given)
        return Fix(f"set '{name}' to {given}", lambda: inputs.set_value(tensor, array))


def _plan_branch_inlining(context: Context) -> Fix | None:
    if not any(map(branch_inlining.find_taken_branch, context.nodes("If"))):
        return None
    summary = "inline the If branches that are now always taken"
    return Fix(summary, lambda: branch_inlining.inline_all_decided(context.model))
