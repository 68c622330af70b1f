"""Alternatives that belong to no node."""

from collections.abc import Callable

from onnxdoctor.core.context import Context
from onnxdoctor.core.rule import Fix
from onnxdoctor.errors import require
from onnxdoctor.ir import edit


def write_afresh(context: Context) -> Fix:
    """The cleanup after any fix does it."""
    return Fix("write the model afresh, without what no output depends on", lambda: None)


def declare_output_types(context: Context) -> Fix:
    wrong = [
        tensor
        for tensor in context.model.outputs
        if tensor.dtype and tensor.declared and tensor.declared.type.HasField("tensor_type")
        if tensor.declared.type.tensor_type.elem_type != tensor.dtype
    ]
    require(wrong, "the declared types are right")

    def apply() -> None:
        for tensor in wrong:
            edit.edit_declared_type(tensor).tensor_type.elem_type = tensor.dtype

    return Fix("declare an output's real type", apply)


def separate_dimension_names(context: Context) -> Fix:
    """TensorRT takes dimensions of one name to be equal, and onnxruntime does not."""
    named = [
        (tensor, axis, dim.dim_param)
        for tensor in context.model.inputs
        for axis, dim in enumerate(
            tensor.declared.type.tensor_type.shape.dim if tensor.declared else ()
        )
        if dim.dim_param
    ]
    require(len({name for *_, name in named}) < len(named), "no two dimensions share a name")

    def apply() -> None:
        for number, (tensor, axis, _) in enumerate(named):
            edit.edit_declared_type(tensor).tensor_type.shape.dim[axis].dim_param = f"dim{number}"

    notice = "TensorRT no longer knows which input dimensions are equal"
    return Fix("give each input dimension its own name", apply, notice=notice)


MODEL_ALTERNATIVES: dict[str, Callable[[Context], Fix]] = {
    plan.__name__: plan for plan in (write_afresh, declare_output_types, separate_dimension_names)
}
