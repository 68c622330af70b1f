"""MatMul and Gemm."""

from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, Node, Results, rewrite


@rewrite("MatMul", when=lambda node: h.has_rank(1)(node) and (node.inputs[-1].rank or 0) > 2)
def unsqueeze_vector(b: Builder, node: Node) -> Results:
    """Unsqueeze MatMul's 1-D input to 2-D, and squeeze the result."""
    vector, matrices = node.inputs
    assert matrices.rank
    return b.Squeeze(b.Unsqueeze(vector, [0]) @ matrices, [matrices.rank - 2])


@rewrite("Gemm", priority=2, when=lambda node: node.inputs[0].rank != 2, lowering_only=True)
def decompose_batched_gemm(b: Builder, node: Node) -> Results:
    """Replace a batched Gemm with MatMul."""
    x, w = node.inputs[:2]
    rank = h.get_rank(x)
    if node.attrs.get("transA") and rank > 1:
        x = b.Transpose(x, perm=[*range(rank - 2), rank - 1, rank - 2])
    y = x @ (b.Transpose(w, perm=[1, 0]) if node.attrs.get("transB") else w)
    if (alpha := node.attrs.get("alpha", 1.0)) != 1:
        y = y * alpha
    return y + bias * node.attrs.get("beta", 1.0) if (bias := node.input(2)) else y
