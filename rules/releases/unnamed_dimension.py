from collections.abc import Iterator

from onnx import ValueInfoProto

from onnxdoctor.rule_api import Context, Effect, Fix, Problem, Rule, Tensor
from onnxdoctor.targets import releases_without


class UnnamedDimension(Rule):
    """An input's dynamic dimension has no name, and the release reads it as 0.

    ONNX lets a dimension have neither a size nor a name, as `None` in `onnx.helper` gives. Old
    parsers take only a named or a negative one for dynamic (7.2 convertOnnxDims; mended by
    f0c45e4), so the engine's input is empty.
    """

    name = "unnamed-dimension"
    releases = releases_without("unnamed-dynamic-dimensions")
    effect = Effect.WRONG
    cure = "Give the dimension a name at export, or a size with --shape."

    def check(self, context: Context) -> Iterator[Problem]:
        for tensor in context.model.inputs:
            if axes := _list_unnamed_axes(tensor):
                yield Problem(
                    tensor, f"the axes {axes} of '{tensor.name}' have no size and no name"
                )

    def fix(self, problem: Problem, context: Context) -> Fix:
        return Fix("name the unnamed input dimensions", lambda: _name_axes(problem.tensor))


def _list_unnamed_axes(tensor: Tensor) -> list[int]:
    axes = tensor.declared.type.tensor_type.shape.dim if tensor.declared else ()
    return [
        axis for axis, dim in enumerate(axes) if not (dim.HasField("dim_value") or dim.dim_param)
    ]


def _name_axes(tensor: Tensor) -> None:
    assert tensor.declared is not None
    declared = ValueInfoProto()
    declared.CopyFrom(tensor.declared)
    for axis in _list_unnamed_axes(tensor):
        declared.type.tensor_type.shape.dim[axis].dim_param = f"{tensor.name}_axis{axis}"
    tensor.declared = declared
