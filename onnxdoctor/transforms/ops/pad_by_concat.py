"""Pad for releases whose padding layer takes only zeros, on two axes."""

import numpy as np

from onnxdoctor.errors import require
from onnxdoctor.ir.builder import Builder, Results
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.schema import argument
from onnxdoctor.transforms.ops.older_forms import END
from onnxdoctor.transforms.rewrite import rewrite


@rewrite("Pad", when=lambda node: node.attrs.get("mode") != "wrap" and not node.input(3))
def pad_by_concat(b: Builder, node: Node) -> Results:
    """Write Pad with Concat."""
    x, pads = node.inputs[0], argument(node, "pads")
    require(x.dtype, "the type of its input is unknown")
    rank = len(pads) // 2
    for axis, (before, after) in enumerate(zip(pads[:rank], pads[rank:], strict=True)):
        if before < 0 or after < 0:
            x = b.Slice(x, [max(-before, 0)], [after if after < 0 else END], [axis])
        if before > 0 or after > 0:
            head = [_border(b, node, x, axis, before, at_end=False)] if before > 0 else []
            tail = [_border(b, node, x, axis, after, at_end=True)] if after > 0 else []
            x = b.Concat(*head, x, *tail, axis=axis)
    return x


def _border(b: Builder, node: Node, x: Tensor, axis: int, width: int, at_end: bool) -> Tensor:
    mode = node.attrs.get("mode", "constant")
    if mode == "constant":
        rank = len(argument(node, "pads")) // 2
        value = node.input(2) or b.constant(node.attrs.get("value", 0), x.dtype)
        shape = b.sizes(*(width if each == axis else b.size(x, each) for each in range(rank)))
        return b.Expand(value, shape)
    inward = np.arange(1, width + 1) * (mode == "reflect")
    indices = b.size(x, axis) - (inward + 1) if at_end else inward[::-1]
    return b.Gather(x, indices, axis=axis)
