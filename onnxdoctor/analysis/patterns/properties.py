"""What a condition or a message can ask of a node and of its tensors."""

from collections.abc import Callable
from typing import Any, Literal

from onnxdoctor.analysis.patterns.expressions import UnknownFact
from onnxdoctor.ir import types
from onnxdoctor.ir.dims import Shape, Size
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.schema import MOVED_TO_INPUTS, NotConstant, get_argument, get_signature

ShapeAt = Callable[[Tensor, Literal["min", "max"]], Shape | None]  # at a bound of the profile

# ONNX's schemas give these no default, since it depends on the rank.
_PER_AXIS_DEFAULTS = {"strides": 1, "dilations": 1, "output_padding": 0, "pads": 0}


class TensorProperties:
    def __init__(self, tensor: Tensor, shape_at: ShapeAt) -> None:
        self._tensor, self._shape_at = tensor, shape_at

    @property
    def type(self) -> str:
        return types.format_type(_known(self._tensor.dtype or None))

    @property
    def rank(self) -> int:
        return int(_known(self._tensor.rank))

    @property
    def shape(self) -> list[int | None]:
        """At the profile's maximum. None for a dynamic dimension that no profile sets."""
        shape = self._tensor.static_shape or _known(self._shape_at(self._tensor, "max"))
        return [size if isinstance(size, int) else None for size in shape]

    @property
    def min_shape(self) -> list[int]:
        """At the profile's minimum. 1 for a dynamic dimension that no profile sets."""
        shape = self._tensor.static_shape or _known(self._shape_at(self._tensor, "min"))
        return [size if isinstance(size, int) else 1 for size in shape]

    @property
    def dynamic(self) -> list[bool]:
        """For each axis, whether its size can vary in the engine."""
        if self._tensor.static_shape is not None:
            return [False] * self.rank
        bounds = zip(_known(self._shape_at(self._tensor, "min")), self.shape, strict=True)
        return [most is None or least != most for least, most in bounds]

    @property
    def values(self) -> list[Any]:
        """Flattened. None for each element that is computed at run time."""
        elements = _known(self._tensor.fact.elements)
        return [None if isinstance(each, Size) else each for each in elements]

    @property
    def origin(self) -> str:
        return self._tensor.origin.name.lower()

    @property
    def stored(self) -> bool:
        return self._tensor.is_stored

    @property
    def is_input(self) -> bool:
        graph = self._tensor.graph
        return graph is not None and graph.owner is None and self._tensor in graph.inputs

    @property
    def is_output(self) -> bool:
        graph = self._tensor.graph
        return graph is not None and graph.owner is None and self._tensor.is_output

    @property
    def readers(self) -> int:
        return len(self._tensor.outputs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorProperties) and self._tensor is other._tensor

    def __str__(self) -> str:
        return f"'{self._tensor.name}'"


class NodeProperties:
    """Besides these: its attributes and inputs, under ONNX's names. None if one is left out."""

    def __init__(self, node: Node, shape_at: ShapeAt) -> None:
        self._node, self._shape_at = node, shape_at

    @property
    def op(self) -> str:
        return self._node.op

    @property
    def opset(self) -> int:
        return self._node.opset

    @property
    def inside(self) -> list[str]:
        """The operators around it, less each If that the parser resolves."""
        owners = self._node.ancestors
        return [each.op for each in owners if each.op != "If" or not each.inputs[0].is_stored]

    @property
    def inputs(self) -> list[TensorProperties | None]:
        return [self._wrap(tensor) for tensor in self._node.inputs]

    @property
    def outputs(self) -> list[TensorProperties | None]:
        return [self._wrap(tensor) for tensor in self._node.outputs]

    @property
    def input(self) -> TensorProperties | None:
        return self._wrap(self._node.input(0))

    @property
    def output(self) -> TensorProperties | None:
        return self._wrap(self._node.output(0))

    def __getattr__(self, name: str) -> Any:
        node, signature = self._node, get_signature(self._node)
        index = signature.find_input(name) if signature else None
        if index is not None and name not in MOVED_TO_INPUTS.get(node.op, (0, ()))[1]:
            return self._wrap(node.input(index))
        try:
            value = get_argument(node, name)
        except NotConstant as error:
            raise UnknownFact from error
        if value is None and name in _PER_AXIS_DEFAULTS:
            axes = _known(self.input).rank - 2
            return [_PER_AXIS_DEFAULTS[name]] * axes * (2 if name == "pads" else 1)
        return value

    def _wrap(self, tensor: Tensor | None) -> TensorProperties | None:
        return TensorProperties(tensor, self._shape_at) if tensor and tensor.name else None

    def __str__(self) -> str:
        return str(self._node)


def _known(value: Any) -> Any:
    if value is None:
        raise UnknownFact
    return value
