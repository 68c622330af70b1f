"""Shape, Reshape, Squeeze, Unsqueeze and SpaceToDepth."""

import numpy as np

from onnxdoctor.ir.shape_inference.shapes import TO_THE_END
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, Node, Results, require, rewrite
from onnxdoctor.transforms.ops._runtime_axes import (
    AXES_NOTICE,
    has_runtime_axes,
    squeeze_axes,
    unsqueeze_axes,
)


def is_partial_shape(node: Node) -> bool:
    return bool(node.attrs.get("start")) or "end" in node.attrs


@rewrite("Shape", when=is_partial_shape)
def slice_shape(b: Builder, node: Node) -> Results:
    """Replace Shape's start and end with a Slice."""
    start, end = node.attrs.get("start", 0), node.attrs.get("end", TO_THE_END)
    return b.Slice(b.Shape(node.inputs[0]), [start], [min(end, TO_THE_END)], [0])


def _has_literal_zero(node: Node) -> bool:
    return bool(node.attrs.get("allowzero")) and 0 in (node.inputs[1].fact.elements or ())


@rewrite("Reshape", priority=2, when=_has_literal_zero, lowering_only=True)
def expand_empty_constant(b: Builder, node: Node) -> Results:
    """Expand an empty constant to the shape."""
    x, shape = node.inputs
    sizes = shape.fact.elements or []
    return b.Expand(b.constant(np.zeros([int(size != 0) for size in sizes]), x.dtype), shape)


@rewrite("Squeeze", when=has_runtime_axes(1), notice=AXES_NOTICE)
def squeeze_by_reshape(b: Builder, node: Node) -> Results:
    """Replace Squeeze with a Reshape to a computed shape."""
    return squeeze_axes(b, *node.inputs)


@rewrite("Unsqueeze", when=has_runtime_axes(1), notice=AXES_NOTICE)
def unsqueeze_by_reshape(b: Builder, node: Node) -> Results:
    """Replace Unsqueeze with a Reshape to a computed shape."""
    return unsqueeze_axes(b, *node.inputs)


@rewrite("SpaceToDepth")
def decompose_space_to_depth(b: Builder, node: Node) -> Results:
    """Replace SpaceToDepth with Reshape and Transpose."""
    x, block = node.inputs[0], node.attrs["blocksize"]
    require(x.rank == 4, "the input is not known to be 4-D")
    batch, channels, height, width = h.get_sizes(b, x)
    blocks = h.reshape(b, x, batch, channels, height / block, block, width / block, block)
    order = [0, 1, 3, 5, 2, 4] if node.attrs.get("mode") == "CRD" else [0, 3, 5, 1, 2, 4]
    y = h.transpose(b, blocks, order)
    return h.reshape(b, y, batch, channels * block**2, height / block, width / block)
