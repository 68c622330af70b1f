"""Operator emulation: the results of a node's original type, computed in the storage type."""

from collections.abc import Collection

import numpy as np

from onnxdoctor.ir import types
from onnxdoctor.ir.builder import Builder
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.op_traits import CASTS, DATA_MOVEMENT, TYPE_ATTRIBUTES
from onnxdoctor.ir.schema import get_schema, takes_type
from onnxdoctor.transforms.helpers import list_tensors, repeat_op
from onnxdoctor.transforms.type_legalization import unsigned
from onnxdoctor.transforms.type_legalization.conversions import emulate_cast, wrap_around

# These depend on the width of their integers. Each has a rewrite, which comes first.
_WIDTH_BOUND = frozenset(
    """BitCast BitShift BitwiseNot ConvInteger DequantizeLinear DequantizePacked
    DynamicQuantizeLinear MatMulInteger Pack QLinearConv QLinearMatMul QuantizeLinear
    Unpack""".split()
)
# These compare their inputs.
_ORDERING = frozenset(
    """ArgMax ArgMin Clip Greater GreaterOrEqual Less LessOrEqual Max MaxPool Min ReduceMax
    ReduceMin TopK Unique""".split()
)
# Their results never leave the range of their type.
_CLOSED = (
    DATA_MOVEMENT
    | _ORDERING
    | frozenset(
        """BitwiseAnd BitwiseOr BitwiseXor CenterCropPad Concat ConstantOfShape Dropout EyeLike
        GridSample If Loop Mod OneHot Pad Range Relu Resize Scan Shrink Sign TensorScatter Trilu
        Upsample Where""".split()
    )
)
_SCATTERS = ("Scatter", "ScatterElements", "ScatterND")


def is_adaptable(node: Node, dtype: int) -> bool:
    if get_schema(node) is None or node.domain:
        return False
    if any(tensor.fact.container is not None for tensor in (*node.inputs, *node.outputs)):
        return False
    if dtype == types.UINT64 and node.attrs.get("reduction") in ("max", "min"):
        return False
    return node.op != "BitCast" if dtype in types.FLOATS else node.op not in _WIDTH_BOUND


def adapt(node: Node, dtype: int, retyped: Collection[Tensor], in_range: bool) -> None:
    """`retyped` are the tensors that were of `dtype`, and now have its storage type.

    `in_range` says of a Cast that its input holds only values of `dtype`.
    """
    storage = next(t.dtype for t in list_tensors(node) if t in retyped)
    _retype_attributes(node, dtype, storage)
    if node.op in CASTS:
        with Builder(node.graph, node.name or node.op) as b:
            b.replace(node, _cast(b, node, dtype, retyped, in_range))
    elif (
        dtype in types.INTEGERS
        and not node.bodies
        and _needs_emulation(node, dtype, storage, retyped)
    ):
        with Builder(node.graph, node.name or node.op) as b:
            b.replace(node, _emulate_integers(b, node, dtype, storage, retyped))


def _retype_attributes(node: Node, dtype: int, storage: int) -> None:
    for name in TYPE_ATTRIBUTES - {"to"}:  # a Cast is replaced as a whole
        if node.attrs.get(name) == dtype:
            node.attrs[name] = storage
    if node.op == "ConstantOfShape" and "value" in node.attrs:
        file = node.graph.model.file
        value = file.array(node.attrs["value"])
        value = value if dtype in types.INTEGERS else value.astype(np.float32)
        node.attrs["value"] = file.hold(value.astype(types.to_numpy(storage)))


def _cast(
    b: Builder, node: Node, dtype: int, retyped: Collection[Tensor], in_range: bool
) -> Tensor:
    x, result = node.inputs[0], node.outputs[0]
    if result in retyped:
        is_plain = in_range or x in retyped
        return b.cast(x, result.dtype) if is_plain else emulate_cast(b, x, dtype, node.attrs)
    if dtype == types.UINT64 and result.dtype in types.FLOATS | types.SMALL_FLOATS:
        x = unsigned.to_float(b, x, result.dtype if result.dtype in types.FLOATS else types.FLOAT)
    if x.dtype == result.dtype:
        return x
    return b.Cast(x, **node.attrs | {"to": result.dtype})


def _needs_emulation(node: Node, dtype: int, storage: int, retyped: Collection[Tensor]) -> bool:
    if dtype == types.UINT64:
        return node.op in _ORDERING or node.op in ("Abs", "Div", "Mod", "Sign")
    wraps = not is_closed(node) and any(tensor in retyped for tensor in node.outputs)
    return wraps or _needs_floats(node, storage, retyped)


def is_closed(node: Node) -> bool:
    """Whether its results stay within the range of its inputs."""
    if node.op in _SCATTERS:
        return node.attrs.get("reduction") not in ("add", "mul")
    return node.op in _CLOSED


def _needs_floats(node: Node, storage: int, retyped: Collection[Tensor]) -> bool:
    """MaxPool, for one, takes 8-bit integers and floats but nothing in between."""
    return not all(takes_type(node, i, storage) for i, t in enumerate(node.inputs) if t in retyped)


def _emulate_integers(
    b: Builder, node: Node, dtype: int, storage: int, retyped: Collection[Tensor]
) -> list[Tensor]:
    if dtype == types.UINT64:
        return _emulate_uint64(b, node, retyped)
    working = types.FLOAT if _needs_floats(node, storage, retyped) else storage
    results = repeat_op(b, node, *(b.cast(t, working) if t in retyped else t for t in node.inputs))
    for index, output in enumerate(node.outputs):
        if output in retyped:
            result = b.cast(results[index], storage)
            results[index] = result if is_closed(node) else wrap_around(b, result, dtype)
    return results


def _emulate_uint64(b: Builder, node: Node, retyped: Collection[Tensor]) -> list[Tensor]:
    x, y = node.inputs[0], node.inputs[-1]
    if node.op == "Abs":
        return [x]
    if node.op == "Sign":
        return [b.cast(~b.Equal(x, 0), types.INT64)]
    if node.op in ("Div", "Mod"):
        quotient = unsigned.divide(b, x, y)
        return [quotient if node.op == "Div" else x - quotient * y]

    def flip(tensor: Tensor, original: Tensor) -> Tensor:
        return unsigned.flip_sign_bit(b, tensor) if original in retyped else tensor

    results = repeat_op(b, node, *(flip(tensor, tensor) for tensor in node.inputs))
    return list(map(flip, results, node.outputs))
