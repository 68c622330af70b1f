"""Running some nodes in another float type, with Casts only where they meet the others."""

from collections.abc import Collection, Iterable

import numpy as np

from onnxdoctor.ir import edit, types
from onnxdoctor.ir.builder import Builder
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.op_traits import OUTPUT_TYPE_ATTRIBUTES
from onnxdoctor.ir.schema import signature_of, takes_type

_GEOMETRY = ("roi", "scales")  # Resize's: they decide a shape


def operands(node: Node, dtype: int) -> list[int]:
    """The places of the inputs that a change of the node's precision concerns."""
    definition = signature_of(node)
    if definition is None or not definition.inputs:
        return []
    typed = [index for index, tensor in enumerate(node.inputs) if tensor.dtype == dtype]
    return [index for index in typed if definition.input(index).name not in _GEOMETRY]


def can_recast(node: Node, old: int, new: int) -> bool:
    definition, places = signature_of(node), operands(node, old)
    if definition is None or node.domain or node.bodies or not places:
        return False
    if not node.attrs.keys().isdisjoint(OUTPUT_TYPE_ATTRIBUTES) or node.op == "CastLike":
        return False
    if any(not tensor.dtype for tensor in (*node.inputs, *node.outputs) if tensor.name):
        return False
    # An output such as LayerNormalization's mean has a type of its own.
    changing = {definition.input(i).type_str for i in places}
    pairs = definition.pair_outputs(node.outputs)
    if any(tensor.dtype == old and formal.type_str not in changing for tensor, formal in pairs):
        return False
    return all(takes_type(node, index, new) for index in places)


def recast(nodes: Iterable[Node], old: int, new: int) -> None:
    """`nodes` are in order. Every tensor keeps its name and type for those that still read it."""
    twins: dict[Tensor, Tensor] = {}
    for node in nodes:
        for index in operands(node, old):
            tensor = node.inputs[index]
            if tensor not in twins:
                twins[tensor] = _converted(tensor, new)
            edit.set_input(node, index, twins[tensor])
        for index, tensor in enumerate(node.outputs):
            if tensor.dtype == old:
                twins[tensor] = edit.insert_cast(node, index, new)
    for tensor, twin in twins.items():
        if twin.producer and tensor.producer and twin in tensor.producer.inputs:
            readers = [node for node in tensor.consumers if node.kind in ("Cast", "Shape", "Size")]
            edit.redirect(tensor, twin, among=readers)


def round_as_half(nodes: Collection[Node]) -> None:
    """Make FLOAT nodes give what they would in FLOAT16.

    onnxruntime runs chains of FLOAT16 nodes in FLOAT on a CPU, which would hide their errors.
    """
    rounded: dict[Tensor, Tensor] = {}
    for node in nodes:
        for index in operands(node, types.FLOAT):
            tensor = node.inputs[index]
            if tensor not in rounded:
                rounded[tensor] = _converted(_converted(tensor, types.FLOAT16), types.FLOAT)
            edit.set_input(node, index, rounded[tensor])
        for index, tensor in enumerate(node.outputs):
            if tensor.dtype == types.FLOAT:
                exact = edit.insert_cast(node, index, types.FLOAT)
                assert tensor.producer is not None
                edit.set_input(tensor.producer, 0, _converted(exact, types.FLOAT16))
                rounded[tensor] = tensor


def _converted(tensor: Tensor, dtype: int) -> Tensor:
    assert tensor.graph is not None
    with Builder(tensor.graph, tensor.name) as b, np.errstate(over="ignore"):
        return b.constant(tensor.value, dtype) if tensor.is_stored else b.Cast(tensor, to=dtype)
