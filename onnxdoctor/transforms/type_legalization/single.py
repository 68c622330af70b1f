"""Running one node in another type, for an operator that rejects a type that the target has."""

from collections.abc import Mapping
from functools import partial

from onnxdoctor.core.rule import Fix
from onnxdoctor.errors import CannotFix
from onnxdoctor.ir import types
from onnxdoctor.ir.builder import Builder, Results
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.schema import get_signature, takes_type
from onnxdoctor.targets import Releases, releases_without
from onnxdoctor.targets.constraints import TypeConstraint, load_constraints
from onnxdoctor.transforms.helpers import repeat_op
from onnxdoctor.transforms.replacement import plan_replacement
from onnxdoctor.transforms.type_legalization.conversions import wrap_around
from onnxdoctor.transforms.type_legalization.operators import is_closed
from onnxdoctor.transforms.type_legalization.ranges import MAX_EXACT_FLOAT, fits

# Best first.
_SUBSTITUTES = {
    types.BOOL: (types.INT32, types.FLOAT),
    types.INT8: (types.INT32, types.FLOAT),
    types.INT32: (types.INT64, types.FLOAT),
    types.INT64: (types.INT32, types.FLOAT),
    types.FLOAT16: (types.FLOAT,),
    types.BFLOAT16: (types.FLOAT,),
}
_EXACT_RANGES = {
    types.INT32: types.get_limits(types.INT32),
    types.INT64: types.get_limits(types.INT64),
    types.FLOAT: (-MAX_EXACT_FLOAT, MAX_EXACT_FLOAT),
}
# Besides those that only pick among their inputs, these are exact wherever the inputs are.
_EXACT = frozenset({"Abs", "Equal", "Neg", "Shape", "Size"})
# Their results have fractions, which each runtime drops at another step.
_FRACTIONAL = frozenset({"Erf", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp"})
# These only ask whether a value is zero, or what its sign is.
_SIGN_ONLY = frozenset({"NonZero", "Sign"})
_WITHOUT_INT64 = releases_without("int64")


def plan_node_retyping(node: Node, rejected: Tensor, targets: Releases) -> Fix:
    """Run `node` with `rejected`, and the inputs that must match it, in a type that it takes."""
    index, dtype = node.inputs.index(rejected), rejected.dtype
    matching = _find_matching_inputs(node, index)
    if (
        dtype != types.BOOL
        and takes_type(node, index, types.BOOL)
        and _takes_only_bool(node, index)
    ):
        choices: tuple[int, ...] = (types.BOOL,)
    else:
        choices = _SUBSTITUTES.get(dtype, ())
    usable = [each for each in choices if _is_usable(node, index, each, targets)]
    if not usable:
        raise CannotFix(f"no type that {node.op} takes can represent {types.format_type(dtype)}")
    losses = {each: _describe_loss(node, matching, each) for each in usable}
    working = min(usable, key=lambda each: bool(losses[each]))
    decompose = partial(run_in_types, dtypes=dict.fromkeys(matching, working), wrap_int8=True)
    summary = f"run {types.format_type(dtype)} operators in {types.format_type(working)}"
    return plan_replacement(node, decompose, summary, losses[working])


def run_in_types(
    b: Builder, node: Node, dtypes: Mapping[int, int], wrap_int8: bool = False
) -> Results:
    """The same operator, with these inputs cast to other types and the outputs cast back.

    With `wrap_int8`, INT8 results wrap around explicitly, whatever the runtime's Cast would do.
    """

    def restore(result: Tensor, dtype: int) -> Tensor:
        if dtype in (result.dtype, types.UNKNOWN):
            return result
        if dtype == types.INT8 and wrap_int8:
            result = wrap_around(b, b.cast(result, types.INT32), dtype)
        # Not a Cast to BOOL: the maximum of nothing is the lowest number, and must be false.
        return result > 0 if dtype == types.BOOL else b.cast(result, dtype)

    inputs = [b.cast(x, dtypes.get(index, x.dtype)) for index, x in enumerate(node.inputs)]
    pairs = zip(repeat_op(b, node, *inputs), node.outputs, strict=True)
    return [restore(new, old.dtype) for new, old in pairs]


def _find_matching_inputs(node: Node, index: int) -> list[int]:
    definition = get_signature(node)
    if definition is None:
        raise CannotFix(f"opset {node.opset} has no {node.kind}")
    same = definition.input(index).type_str
    return [i for i, t in enumerate(node.inputs) if t.name and definition.input(i).type_str == same]


def _takes_only_bool(node: Node, index: int) -> bool:
    return not any(takes_type(node, index, other) for other in (types.FLOAT, types.INT32))


def _is_usable(node: Node, index: int, dtype: int, targets: Releases) -> bool:
    # onnxruntime has no Relu of INT64, so it could not run the result.
    if dtype == types.INT64 and (targets & _WITHOUT_INT64 or node.op == "Relu"):
        return False
    definition = get_signature(node)
    assert definition is not None
    name = definition.input(index).name
    return takes_type(node, index, dtype) and not any(
        row.releases & targets
        and node.opset in row.opsets
        and (row.input == name or (row.input is None and index == 0))
        and types.format_type(dtype).lower() in row.refused
        for row in load_constraints(TypeConstraint).get(node.kind, ())
    )


def _describe_loss(node: Node, matching: list[int], working: int) -> str:
    inputs = [node.inputs[index] for index in matching]
    dtype = inputs[0].dtype
    if dtype not in types.INTEGERS or working in (types.INT64, types.BOOL):
        return ""
    if (dtype, working) == (types.INT8, types.INT32):  # it wraps around alike
        return ""
    if node.op in _SIGN_ONLY and working == types.FLOAT:
        return ""
    low, high = _EXACT_RANGES[working]
    if (is_closed(node) or node.op in _EXACT) and all(fits(x, low, high) for x in inputs):
        return ""
    loss = f"integers beyond {high:,} give wrong results in {types.format_type(working)}"
    return f"{loss}, and other results can be off by one" if node.op in _FRACTIONAL else loss
