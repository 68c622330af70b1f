"""RandomNormalLike and RandomUniformLike."""

from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, Node, Results, rewrite


@rewrite("RandomNormalLike", "RandomUniformLike", when=h.has_rank(0))
def unsqueeze_scalar(b: Builder, node: Node) -> Results:
    """Generate a 1-D random tensor, and squeeze it to a scalar."""
    return b.Squeeze(b.op(node.op, b.Unsqueeze(node.inputs[0], [0]), **node.attrs), [0])
