"""Softmax, LogSoftmax and Hardmax."""

from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, Node, Results, rewrite


def _has_inner_axis(node: Node) -> bool:
    return node.attrs.get("axis", -1) not in (-1, (node.inputs[0].rank or 0) - 1)


@rewrite("Hardmax", "LogSoftmax", "Softmax", priority=2, when=_has_inner_axis, lowering_only=True)
def move_axis_last(b: Builder, node: Node) -> Results:
    """Move the axis to the end, and back."""
    x, axis = node.inputs[0], node.attrs.get("axis", -1)
    return h.swap_with_last(b, b.op(node.op, h.swap_with_last(b, x, axis), axis=-1), axis)


@rewrite("Hardmax", "LogSoftmax", "Softmax", priority=20, when=h.has_rank(1))
def unsqueeze_vector(b: Builder, node: Node) -> Results:
    """Unsqueeze the 1-D input to 2-D, and squeeze the result."""
    row = b.Unsqueeze(node.inputs[0], [0])
    return b.Squeeze(b.op(node.op, row, **node.attrs | {"axis": 1}), [0])


@rewrite("LogSoftmax")
def stabilize_log_softmax(b: Builder, node: Node) -> Results:
    """Replace LogSoftmax with x - log(sum(exp(x))), so that small values don't underflow."""
    x = h.in_float(b, node.inputs[0])
    axis = h.get_axis(x, node.attrs.get("axis", -1 if node.opset >= 13 else 1))
    axes = [axis] if node.opset >= 13 else list(range(axis, h.get_rank(x)))
    x = x - h.reduce(b, "Max", x, *axes, keep=True)
    return b.cast(x - b.Log(h.reduce(b, "Sum", b.Exp(x), *axes, keep=True)), node.inputs[0].dtype)


@rewrite("Hardmax", when=lambda node: (node.inputs[0].rank or 0) > 1)
def decompose_hardmax(b: Builder, node: Node) -> Results:
    """Replace Hardmax with ArgMax."""
    x = node.inputs[0]
    assert x.rank
    if node.opset >= 13:
        rows, axis = x, node.attrs.get("axis", -1) % x.rank
    else:
        rows, axis = b.Flatten(x, axis=node.attrs.get("axis", 1)), 1
    winners = b.cast(b.Equal(b.ArgMax(rows, axis=axis), h.iota_along(b, rows, axis)), x.dtype)
    return winners if rows is x else b.Reshape(winners, b.Shape(x))
