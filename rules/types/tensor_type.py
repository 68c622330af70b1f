from collections.abc import Iterator
from functools import partial

from onnxdoctor.ir import edit, types
from onnxdoctor.rule_api import (
    Builder,
    Context,
    Fix,
    Node,
    Origin,
    Problem,
    Tensor,
    first_fix,
    require,
)
from onnxdoctor.rules.types._base import TypeRule, group_by_type
from onnxdoctor.targets import ALL, cite, releases_with
from onnxdoctor.targets.element_types import releases_with_type, releases_with_weights

_LOAD_ANY_TYPE = releases_with("unused-initializer-of-any-type")


class TensorType(TypeRule):
    """A constant, or the output of a Cast, has a type that the release does not support.

    The types are those of `io-type`, except that constants may be UINT8 from 8.0 and may not be
    BOOL in 7.0. From 7.1, one such initializer stops the parser even if no node reads it.

    Fix safety: `fix` computes in INT32, INT64 or FLOAT instead, with the same wrap-around and
    rounding. It needs `--unsafe` to round DOUBLE, or to narrow an integer to 32 bits, unless
    only constants have the type: then it folds them up to the Cast that ends it.
    """

    name = "tensor-type"
    evidence = cite(source="10.10 convertOnnxWeights, convertDtype", measured="rtx")
    cure = "Compute in FLOAT, FLOAT16, INT32 or INT64 in the source model."
    messages = (
        r"Failed to import initializer",
        r"Unsupported data type for the Cast operator",
        r"Unable to convert ONNX weights",
        r"Unsupported cast",
    )

    def check(self, context: Context) -> Iterator[Problem]:
        for dtype, tensors in context.shared(group_by_type).items():
            name = types.format_type(dtype)
            as_weight, as_result = ALL - releases_with_weights(name), ALL - releases_with_type(name)
            for tensor in tensors if dtype and (as_weight or as_result) else ():
                node = tensor.producer
                if tensor.is_stored:
                    message = f"Constant '{tensor.name}' has the unsupported type {name}"
                    where = as_weight if tensor.is_used else as_weight - _LOAD_ANY_TYPE
                    yield Problem(node or tensor, message, releases=where, detail=tensor)
                elif node and _sets_type(node, dtype):
                    message = f"{node.op} gives '{tensor.name}' the unsupported type {name}"
                    yield Problem(node, message, releases=as_result, detail=tensor)

    def fix(self, problem: Problem, context: Context) -> Fix:
        tensor = problem.detail
        if tensor.is_stored and not tensor.is_used:
            return Fix("remove unused constants", lambda: None)  # the cleanup after a fix does it
        if tensor.dtype == types.BOOL:
            return Fix("store BOOL constants as FLOAT", lambda: _store_as_float(tensor))
        return first_fix(partial(super().fix, problem, context), partial(_plan_folding, tensor))


def _sets_type(node: Node, dtype: int) -> bool:
    if node.domain:
        return False
    if node.op == "ConstantOfShape":  # its value is a constant
        return dtype != types.UINT8
    return dtype in (node.attrs.get(name) for name in ("to", "dtype", "output_datatype"))


def _plan_folding(tensor: Tensor) -> Fix:
    from onnxdoctor.transforms.constant_folding import plan_constant

    pending, ends = [tensor], dict[Tensor, None]()
    for each in pending:
        require(each.origin is Origin.CONSTANT and not each.is_output, "")
        made = [y for node in each.consumers for y in node.outputs if y.name]
        pending += [y for y in made if y.dtype == tensor.dtype and y not in pending]
        ends |= dict.fromkeys(y for y in made if y.dtype != tensor.dtype)
    require(ends and all(y.origin is Origin.CONSTANT for y in ends), "")
    fixes = [plan_constant(y) for y in ends]

    def apply() -> None:
        for fix in fixes:
            fix.apply()

    return Fix(f"fold the constants that are computed in {types.format_type(tensor.dtype)}", apply)


def _store_as_float(weight: Tensor) -> None:
    assert weight.graph is not None
    with Builder(weight.graph, weight.name) as b:
        edit.redirect(weight, b.constant(weight.value, types.FLOAT) > 0)
