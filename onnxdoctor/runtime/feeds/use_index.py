"""The uses of a model input: the nodes that its values reach, which say what values are valid."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper

from onnxdoctor.io import ModelFile
from onnxdoctor.ir.op_traits import CASTS, RESHAPES, SIMPLE_DATA_MOVEMENT
from onnxdoctor.ir.proto import infer_value_infos, walk_graphs, walk_subgraphs
from onnxdoctor.runtime.feeds.input_specs import make_spec

_KEEP = RESHAPES | CASTS  # These pass on all of their first input's values, in order.
_MOVE = SIMPLE_DATA_MOVEMENT | {"Split", "Concat", "Min", "Max"}
_MAX_CONSTANT_ELEMENTS = 100_000

Dims = list[int | None]


@dataclass(frozen=True)
class Use:
    node: NodeProto
    slot: int
    whole: bool  # The node gets all of the input's values and no others.

    @property
    def operand(self) -> tuple[str, int]:
        return self.node.op_type, self.slot

    def attribute(self, name: str, default: Any = None) -> Any:
        found = (helper.get_attribute_value(a) for a in self.node.attribute if a.name == name)
        return next(found, default)


class UseIndex:
    """The consumers of each tensor of a model, its constants and its shapes."""

    def __init__(self, file: ModelFile, model: ModelProto) -> None:
        self._file, self._model = file, model
        self._consumers: dict[str, list[tuple[NodeProto, int]]] = {}
        self._constants: dict[str, TensorProto | list[Any] | float] = {
            tensor.name: tensor
            for graph in walk_graphs(model.graph)
            for tensor in graph.initializer
        }
        for node in walk_subgraphs(model.graph.node):
            for slot, name in enumerate(node.input):
                self._consumers.setdefault(name, []).append((node, slot))
            if node.op_type == "Constant" and node.attribute and node.output:
                self._constants[node.output[0]] = helper.get_attribute_value(node.attribute[0])

    def list_uses(self, name: str) -> Iterator[Use]:
        queue, seen = [(name, True)], {name}
        for tensor, whole in queue:
            for node, slot in self._consumers.get(tensor, ()):
                yield Use(node, slot, whole)
                kind = node.op_type
                if kind in _KEEP | _MOVE and (slot == 0 or kind in ("Concat", "Min", "Max")):
                    fresh = [output for output in node.output if output and output not in seen]
                    seen.update(fresh)
                    queue += [(output, whole and kind in _KEEP) for output in fresh]

    def constant(self, name: str) -> np.ndarray | None:
        value = self._constants.get(name)
        if isinstance(value, TensorProto):
            return (
                self._file.array(value) if np.prod(value.dims) <= _MAX_CONSTANT_ELEMENTS else None
            )
        return np.asarray(value) if isinstance(value, int | float | list) else None

    def constant_dims(self, name: str) -> list[int] | None:
        value = self._constants.get(name)
        return list(value.dims) if isinstance(value, TensorProto) else None

    def dims(self, name: str, axes: Mapping[str, int]) -> Dims | None:
        """A tensor's shape, given the dimensions of the named `axes`."""
        if (fixed := self.constant_dims(name)) is not None:
            return list(fixed)
        declared = self._declared.get(name)
        if declared is None:
            return None
        return [dim if isinstance(dim, int) else axes.get(dim) for dim in declared]

    @cached_property
    def _declared(self) -> dict[str, tuple[int | str, ...] | None]:
        return {
            value.name: make_spec(value.name, value.type).dims
            for graph in walk_graphs(infer_value_infos(self._model).graph)
            for value in (*graph.value_info, *graph.output, *graph.input)
        }
