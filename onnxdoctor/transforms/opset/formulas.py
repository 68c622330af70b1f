"""Formulas for nodes that every recent TensorRT takes, and that only a lower opset can't hold."""

import functools
from collections.abc import Iterator

import numpy as np

from onnxdoctor.errors import CannotFix, require
from onnxdoctor.ir import types
from onnxdoctor.ir.builder import Builder, Results
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.schema import may_train, signature
from onnxdoctor.transforms.ops.older_forms import split_by_slices
from onnxdoctor.transforms.opset.legality import newer_types, window_room
from onnxdoctor.transforms.replacement import Decomposition

_LOST_INT8 = "per-channel quantization is computed in float, so its INT8 speed is lost"

# Types that hold every value of another, nearest first. Integer sums wrap alike in a wider type.
_WIDER = {
    **dict.fromkeys((types.FLOAT16, types.BFLOAT16), (types.FLOAT,)),
    **dict.fromkeys(
        (types.BOOL, types.INT8, types.UINT8, types.INT16, types.UINT16), (types.INT32, types.FLOAT)
    ),
    types.INT32: (types.INT64,),
}
_NOT_WIDENED = frozenset({"BitShift", "Cast", "Constant", "ConstantOfShape", "QuantizeLinear"})


def formulas_for(node: Node, opset: int) -> Iterator[tuple[Decomposition, str]]:
    """Each with what the user must hear of it."""
    if node.op != "Constant" and all(t.fact.value is not None for t in node.outputs):
        yield _known_values, ""
    if node.op in _BY_OPERATOR:
        lost_int8 = node.op.endswith("uantizeLinear") and node.inputs[1].static_shape != ()
        yield _BY_OPERATOR[node.op], _LOST_INT8 if lost_int8 else ""
    if node.op not in _NOT_WIDENED and not node.bodies:
        yield functools.partial(_widened, opset=opset), ""


def _known_values(b: Builder, node: Node) -> Results:
    return [b.constant(tensor.fact.value) for tensor in node.outputs]


def _widened(b: Builder, node: Node, opset: int) -> Results:
    """The same operator, in a type that it had at that opset."""
    old = signature(node.op, opset)
    if old is None or old.deprecated or not (refused := dict(newer_types(node, old))):
        raise CannotFix
    inputs = []
    for tensor, formal in old.pair_inputs(node.inputs):
        if tensor in refused:
            wider = [t for t in _WIDER.get(tensor.dtype, ()) if formal.takes(t)]
            require(wider, "")
            tensor = b.cast(tensor, wider[0])
        inputs.append(tensor if tensor.name else None)
    require(refused.keys() & set(node.inputs), "")
    inputs += [tensor if tensor.name else None for tensor in node.inputs[len(inputs) :]]
    results = b.multi_op(node.op, *inputs, outputs=len(node.outputs), **node.attrs)
    pairs = zip(results, node.outputs, strict=True)
    if node.op.startswith("Reduce") and node.inputs[0].dtype == types.BOOL:
        return results[0] > 0  # the largest of no values is negative, and must be false
    return [b.cast(new, was.dtype) if was.dtype else new for new, was in pairs]


def _softmax_on_last_axis(b: Builder, node: Node) -> Results:
    x, axis = node.inputs[0], node.attrs.get("axis", -1)
    if x.rank is None:
        raise CannotFix("the rank of its input is unknown")
    require(axis % x.rank != x.rank - 1, "")
    swap = list(range(x.rank))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    return b.Transpose(b.op(node.op, b.Transpose(x, perm=swap), axis=-1), perm=swap)


def _integer_extremum(b: Builder, node: Node) -> Results:
    require(node.inputs[0].dtype in (types.INT32, types.INT64), "")
    pick = _smaller if node.op == "Min" else _larger
    return functools.reduce(functools.partial(pick, b), node.inputs)


def _integer_clip(b: Builder, node: Node) -> Results:
    x = node.inputs[0]
    require(x.dtype in (types.INT32, types.INT64), "")
    if node.op == "Relu":
        return _larger(b, x, b.constant(0, x.dtype))
    if low := node.input(1):
        x = _larger(b, x, low)
    return _smaller(b, x, high) if (high := node.input(2)) else x


def _larger(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    return b.Where(x < y, y, x)


def _smaller(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    return b.Where(y < x, y, x)


def _normalization_of_one_type(b: Builder, node: Node) -> Results:
    require(len({tensor.dtype for tensor in node.inputs}) > 1 and len(node.outputs) == 1, "")
    wide = types.DOUBLE if node.inputs[0].dtype == types.DOUBLE else types.FLOAT
    result = b.op(node.op, *(b.cast(tensor, wide) for tensor in node.inputs), **node.attrs)
    return b.cast(result, node.inputs[0].dtype)


def _empty_reshape(b: Builder, node: Node) -> Results:
    x, shape = node.inputs
    sizes = shape.fact.elements or []
    require(node.attrs.get("allowzero") and 0 in sizes, "")
    return b.Expand(b.constant(np.zeros([int(size != 0) for size in sizes]), x.dtype), shape)


def _dropout_as_identity(b: Builder, node: Node) -> Results:
    require(not may_train(node), "")
    return [node.inputs[0], b.Expand(b.constant(np.True_), b.Shape(node.inputs[0]))]


def _pool_rounding_down(b: Builder, node: Node) -> Results:
    axes = list(window_room(node))
    all_static = len(axes) == len(node.attrs["kernel_shape"])
    same = all(made == room // stride + 1 for made, room, stride in axes)
    require(node.attrs.get("ceil_mode") and all_static and same, "")
    attrs = node.attrs | {"ceil_mode": None}
    return b.multi_op(node.op, node.inputs[0], outputs=len(node.outputs), **attrs)


def _gather_without_batches(b: Builder, node: Node) -> Results:
    """Each index gains the position of its batch."""
    data, indices = node.inputs
    batches, rank = node.attrs.get("batch_dims", 0), indices.rank
    if not batches or rank is None:
        raise CannotFix
    indices = b.cast(indices, types.INT64)
    one_each = b.sizes(*(b.size(indices, axis) for axis in range(rank - 1)), 1)
    positions = []
    for axis in range(batches):
        steps = b.Range(0, b.Squeeze(b.size(indices, axis), [0]), 1)
        positions.append(b.Expand(b.Unsqueeze(steps, list(range(1, rank - axis))), one_each))
    return b.GatherND(data, b.Concat(*positions, indices, axis=-1))


def _along_axis(b: Builder, node: Node, index: int) -> Tensor:
    """A scale or zero point in FLOAT, shaped to broadcast against the data."""
    require(not node.attrs.get("block_size"), "it is quantized in blocks")
    tensor, rank = node.input(index), node.inputs[0].rank
    if tensor is None:
        return b.constant(0.0)
    if tensor.rank == 0:
        return b.cast(tensor, types.FLOAT)
    if rank is None or tensor.rank is None:
        raise CannotFix("the rank of its input is unknown")
    trailing = max(rank - 1 - node.attrs.get("axis", 1) % max(rank, 1), 0)
    return b.Reshape(b.cast(tensor, types.FLOAT), [-1] + [1] * trailing if rank else [])


def _dequantize_in_float(b: Builder, node: Node) -> Results:
    x = b.cast(node.inputs[0], types.FLOAT)
    y = (x - _along_axis(b, node, 2)) * _along_axis(b, node, 1)
    return b.cast(y, node.outputs[0].dtype or types.FLOAT)


def _quantize_in_float(b: Builder, node: Node) -> Results:
    x, dtype = node.inputs[0], node.outputs[0].dtype
    require(dtype in types.INTEGERS and x.dtype == node.inputs[1].dtype == types.FLOAT, "")
    if node.inputs[1].static_shape == () and not node.input(2):
        return b.QuantizeLinear(x, node.inputs[1], b.constant(0, dtype))
    limits = np.iinfo(types.to_numpy(dtype))
    steps = b.Round(x / _along_axis(b, node, 1)) + _along_axis(b, node, 2)
    return b.cast(b.Clip(steps, float(limits.min), float(limits.max)), dtype)


def _batched_gemm(b: Builder, node: Node) -> Results:
    x, w = node.inputs[:2]
    if x.rank is None:
        raise CannotFix("the rank of its input is unknown")
    require(x.rank != 2, "")
    if node.attrs.get("transA") and x.rank > 1:
        x = b.Transpose(x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
    y = x @ (b.Transpose(w, perm=[1, 0]) if node.attrs.get("transB") else w)
    if (alpha := node.attrs.get("alpha", 1.0)) != 1:
        y = y * alpha
    return y + bias * node.attrs.get("beta", 1.0) if (bias := node.input(2)) else y


_BY_OPERATOR: dict[str, Decomposition] = {
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), _softmax_on_last_axis),
    **dict.fromkeys(("Min", "Max"), _integer_extremum),
    **dict.fromkeys(("Clip", "Relu"), _integer_clip),
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), _pool_rounding_down),
    "BatchNormalization": _normalization_of_one_type,
    "DequantizeLinear": _dequantize_in_float,
    "Dropout": _dropout_as_identity,
    "GatherND": _gather_without_batches,
    "Gemm": _batched_gemm,
    "QuantizeLinear": _quantize_in_float,
    "Reshape": _empty_reshape,
    "Split": split_by_slices,
}
