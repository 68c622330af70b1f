"""Operators on tensors of too low a rank for TensorRT: add an axis, apply them, take it away."""

from onnxdoctor.errors import require
from onnxdoctor.ir.builder import Builder, Results
from onnxdoctor.ir.graph import Node
from onnxdoctor.ir.op_traits import REDUCTIONS
from onnxdoctor.transforms.rewrite import rewrite


def _has_rank(node: Node, rank: int) -> bool:
    return bool(node.inputs) and node.inputs[0].rank == rank


@rewrite("ArgMax", "ArgMin", "Hardmax", "LogSoftmax", "Softmax", when=lambda n: _has_rank(n, 1))
def along_a_vector(b: Builder, node: Node) -> Results:
    """Apply it to a matrix of one row."""
    row = b.Unsqueeze(node.inputs[0], [0])
    return b.Squeeze(b.op(node.op, row, **node.attrs | {"axis": 1}), [0])


@rewrite(*REDUCTIONS, when=lambda node: _has_rank(node, 0))
def reduce_a_scalar(b: Builder, node: Node) -> Results:
    """Reduce a vector of one element."""
    require(not node.attrs.get("noop_with_empty_axes"), "it reduces nothing")
    return b.op(node.op, b.Unsqueeze(node.inputs[0], [0]), keepdims=0)


@rewrite("RandomNormalLike", "RandomUniformLike", when=lambda node: _has_rank(node, 0))
def draw_a_scalar(b: Builder, node: Node) -> Results:
    """Draw a vector of one element."""
    return b.Squeeze(b.op(node.op, b.Unsqueeze(node.inputs[0], [0]), **node.attrs), [0])


@rewrite("LRN", "LpPool", when=lambda node: _has_rank(node, 3))
def over_a_line(b: Builder, node: Node) -> Results:
    """Apply it to an image of one column."""
    attrs = dict(node.attrs)
    for name in attrs.keys() & {"dilations", "kernel_shape", "strides"}:
        attrs[name] = [*attrs[name], 1]
    if "pads" in attrs:
        before, after = attrs["pads"]
        attrs["pads"] = [before, 0, after, 0]
    return b.Squeeze(b.op(node.op, b.Unsqueeze(node.inputs[0], [3]), **attrs), [3])


@rewrite("MatMul", when=lambda node: _has_rank(node, 1) and (node.inputs[-1].rank or 0) > 2)
def vector_times_batch(b: Builder, node: Node) -> Results:
    """Multiply by a matrix of one row."""
    vector, matrices = node.inputs
    assert matrices.rank
    return b.Squeeze(b.Unsqueeze(vector, [0]) @ matrices, [matrices.rank - 2])
