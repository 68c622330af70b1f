"""Trilu and EyeLike."""

from onnxdoctor.ir import types
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, Node, Results, rewrite


@rewrite("Trilu", priority=10, when=lambda node: "upper" not in node.attrs)
def set_upper(b: Builder, node: Node) -> Results:
    """Set Trilu's upper=1, which is ONNX's default."""
    return b.Trilu(node.inputs[0], node.input(1), upper=1)


@rewrite("Trilu")
def decompose_trilu(b: Builder, node: Node) -> Results:
    """Replace Trilu with a comparison of row and column indices."""
    x = node.inputs[0]
    diagonals = h.iota(b, b.size(x, -1)) - h.trailing(b, h.iota(b, b.size(x, -2)), 1)
    k = node.input(1) or 0
    dropped = diagonals < k if node.attrs.get("upper", 1) else diagonals > k
    return x & ~dropped if x.dtype == types.BOOL else b.Where(dropped, 0, x)


@rewrite("EyeLike", when=lambda node: node.inputs[0].rank == 2)
def decompose_eye_like(b: Builder, node: Node) -> Results:
    """Replace EyeLike with a comparison of row and column indices."""
    x = node.inputs[0]
    diagonal = b.Equal(h.iota_along(b, x, 0) + node.attrs.get("k", 0), h.iota_along(b, x, 1))
    return b.cast(diagonal, node.attrs.get("dtype", x.dtype))
