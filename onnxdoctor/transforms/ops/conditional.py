"""If, for releases that have none or need a constant condition."""

from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.control_flow.branch_inlining import find_taken_branch
from onnxdoctor.transforms.control_flow.hoisting import takes_any_data
from onnxdoctor.transforms.ops import Builder, Node, Results, require, rewrite

_POINTWISE = {"alpha", "beta", "to"}  # attributes that say nothing of axes


@rewrite("If", priority=10, when=find_taken_branch)
def inline_taken_branch(b: Builder, node: Node) -> Results:
    """Inline the branch that an If always takes."""
    branch = find_taken_branch(node)
    assert branch is not None
    return b.copy(branch)


@rewrite("If", notice="both branches now run on every input")
def select_by_where(b: Builder, node: Node) -> Results:
    """Replace If with both of its branches and Where."""
    one, other = node.attrs["then_branch"], node.attrs["else_branch"]
    for inner in (*one.walk(), *other.walk()):
        require(_cannot_fail(inner), f"{inner} may fail when its branch is not the one taken")
    for first, second in zip(one.outputs, other.outputs, strict=True):
        require(first.shape == second.shape, "the branches' outputs differ in shape")
    condition = b.Reshape(node.inputs[0], []) if node.inputs[0].rank != 0 else node.inputs[0]
    pairs = zip(b.copy(one), b.copy(other), strict=True)
    return [h.choose(b, condition, x, y) for x, y in pairs]


def _cannot_fail(node: Node) -> bool:
    tensors = [tensor for tensor in (*node.inputs, *node.outputs) if tensor.name]
    if node.fault or any(tensor.shape is None for tensor in tensors):
        return False
    if node.bodies or not takes_any_data(node):
        return False
    # An operator that keeps one dynamic shape throughout, such as Relu, runs at any size.
    dynamic = {tensor.shape for tensor in tensors if tensor.static_shape is None}
    scalars = all(t.static_shape is None or set(t.static_shape) <= {1} for t in tensors)
    return not dynamic or (len(dynamic) == 1 and scalars and not node.attrs.keys() - _POINTWISE)
