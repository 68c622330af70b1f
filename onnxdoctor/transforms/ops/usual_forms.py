"""Operators in a valid but unusual form, written in the form that TensorRT's parser expects."""

import string

from onnxdoctor.errors import require
from onnxdoctor.ir import types
from onnxdoctor.ir.builder import Builder, Results
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.transforms.rewrite import rewrite


def _has_capitals(node: Node) -> bool:
    return any(letter.isupper() for letter in node.attrs.get("equation", ""))


@rewrite("Einsum", when=_has_capitals)
def small_letters(b: Builder, node: Node) -> Results:
    """Write the equation in small letters."""
    equation = node.attrs["equation"]
    letters = sorted(set(equation) & set(string.ascii_letters))
    require(len(letters) <= len(string.ascii_lowercase), "its equation has over 26 letters")
    # In the same order, since an equation without an arrow sorts the axes of its result.
    small = str.maketrans(dict(zip(letters, string.ascii_lowercase, strict=False)))
    return b.Einsum(*node.inputs, equation=equation.translate(small))


def _is_unusual_slice(node: Node) -> bool:
    if node.opset < 10 or len(node.inputs) < 3:
        return False
    return node.inputs[1].dtype == types.INT32 or node.input(3) is None


@rewrite("Slice", when=_is_unusual_slice)
def explicit_slice(b: Builder, node: Node) -> Results:
    """Give Slice its axes, and its bounds as INT64."""
    starts, ends, axes, steps = (
        tensor and b.cast(tensor, types.INT64) for tensor in map(node.input, range(1, 5))
    )
    if axes is None:
        count = node.inputs[1].static_shape
        require(bool(count), "the number of its axes is not known")
        axes = b.constant(list(range(*count or ())))
    return b.Slice(node.inputs[0], starts, ends, axes, steps)


def _has_idle_pads(node: Node) -> bool:
    pads = node.attrs.get("pads")
    return pads is not None and not any(pads) and "SAME" in node.attrs.get("auto_pad", "")


@rewrite("AveragePool", "Conv", "ConvTranspose", "LpPool", "MaxPool", when=_has_idle_pads)
def automatic_padding_alone(b: Builder, node: Node) -> Results:
    """Drop the pads of zero that stand beside auto_pad."""
    inputs = map(node.input, range(len(node.inputs)))
    return b.multi_op(node.op, *inputs, outputs=len(node.outputs), **node.attrs | {"pads": None})


def _positions(b: Builder, x: Tensor, axis: int) -> Tensor:
    """0, 1, 2... along one axis of `x`, shaped to broadcast against it."""
    assert x.rank
    line = b.Range(b.constant(0), b.Squeeze(b.size(x, axis), [0]), b.constant(1))
    return b.Reshape(line, [-1 if each == axis else 1 for each in range(x.rank)])


@rewrite("EyeLike", when=lambda node: node.inputs[0].rank == 2)
def eye_like(b: Builder, node: Node) -> Results:
    """Write EyeLike by comparing row and column numbers."""
    x = node.inputs[0]
    diagonal = b.Equal(_positions(b, x, 0) + node.attrs.get("k", 0), _positions(b, x, 1))
    return b.cast(diagonal, node.attrs.get("dtype", x.dtype))


@rewrite("Hardmax", when=lambda node: (node.inputs[0].rank or 0) > 1)
def hardmax(b: Builder, node: Node) -> Results:
    """Write Hardmax with ArgMax."""
    x = node.inputs[0]
    assert x.rank
    if node.opset >= 13:
        rows, axis = x, node.attrs.get("axis", -1) % x.rank
    else:
        rows, axis = b.Flatten(x, axis=node.attrs.get("axis", 1)), 1
    winners = b.cast(b.Equal(b.ArgMax(rows, axis=axis), _positions(b, rows, axis)), x.dtype)
    return winners if rows is x else b.Reshape(winners, b.Shape(x))


def _selection_axis(node: Node) -> int:
    return int(node.attrs.get("axis", -1 if node.op == "TopK" else 0)) % (node.inputs[0].rank or 1)


def _selects_on_a_leading_axis(node: Node) -> bool:
    return _selection_axis(node) < (node.inputs[0].rank or 0) - 4


@rewrite("ArgMax", "ArgMin", "TopK", when=_selects_on_a_leading_axis)
def select_on_the_last_axis(b: Builder, node: Node) -> Results:
    """Swap its axis with the last one, and back."""
    x, axis = node.inputs[0], _selection_axis(node)
    assert x.rank
    swap = list(range(x.rank))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    attrs = node.attrs | {"axis": x.rank - 1} | ({} if node.op == "TopK" else {"keepdims": 1})
    operands = [b.Transpose(x, perm=swap), *node.inputs[1:]]
    selected = b.multi_op(node.op, *operands, outputs=len(node.outputs), **attrs)
    results = [b.Transpose(each, perm=swap) for each in selected]
    return results if node.attrs.get("keepdims", 1) else b.Squeeze(results[0], [axis])
