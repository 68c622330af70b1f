"""Det."""

import numpy as np

from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, Node, Results, require, rewrite

_MAX_SIDE = 64


@rewrite("Det")
def decompose_det(b: Builder, node: Node) -> Results:
    """Replace Det with Gaussian elimination and partial pivoting."""
    x = h.in_float(b, node.inputs[0])
    require(h.get_rank(x) >= 2, "the input has fewer than 2 dimensions")
    side = h.get_static_value(b.size(x, -2)) or h.get_static_size(x, -1)
    require(side <= _MAX_SIDE, f"a matrix of {side} rows would need too many nodes")
    if side > 4:
        b.notice = "a larger graph: about 25 nodes for each row of the matrix"
    result = h.full(b, [*h.get_sizes(b, x)[:-2], 1, 1], 1, x.dtype)
    for left in range(side, 1, -1):
        rows, heights = b.constant(np.arange(left)[:, None], x.dtype), b.Abs(h.take(b, x, -1, 0, 1))
        is_lower = heights < h.reduce(b, "Max", heights, -2, keep=True)
        chosen = h.reduce(b, "Min", b.Where(is_lower, left, rows), -2, keep=True)
        is_pivot = b.Equal(rows, chosen)
        row = h.reduce(b, "Sum", b.Where(is_pivot, x, 0), -2, keep=True)
        pivot = h.take(b, row, -1, 0, 1)
        result = result * b.Where(chosen > 0, -pivot, pivot)
        rest = h.take(b, b.Where(is_pivot, h.take(b, x, -2, 0, 1), x), -2, 1)
        factors = h.take(b, rest, -1, 0, 1) / b.Where(b.Equal(pivot, 0), 1, pivot)
        x = h.take(b, rest - factors * row, -1, 1)
    return b.cast(h.squeeze(b, result * x if side else result, -2, -1), node.inputs[0].dtype)
