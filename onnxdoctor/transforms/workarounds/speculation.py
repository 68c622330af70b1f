"""An If as both of its branches, where each can run on whatever the other was meant for."""

from itertools import zip_longest

from onnxdoctor.core.rule import Fix
from onnxdoctor.errors import require
from onnxdoctor.ir.builder import Builder, Results
from onnxdoctor.ir.dims import Shape, compute_volume
from onnxdoctor.ir.facts import Origin
from onnxdoctor.ir.graph import Graph, Node, Tensor
from onnxdoctor.ir.op_traits import BROADCASTING, REDUCTIONS, UNARY
from onnxdoctor.ir.traversal import sort_nodes
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.control_flow.hoisting import takes_any_data
from onnxdoctor.transforms.replacement import plan_replacement

_ANY_SHAPE = (UNARY | REDUCTIONS) | frozenset(
    """Constant DepthToSpace Flatten GlobalAveragePool GlobalMaxPool LogSoftmax Shape Slice Softmax
    Transpose Unsqueeze""".split()
)
_PER_CHANNEL = ("BatchNormalization", "GroupNormalization", "InstanceNormalization")


def plan_both_branches(conditional: Node) -> Fix:
    one, other = (conditional.attrs[role] for role in ("then_branch", "else_branch"))
    for first, second in zip(one.outputs, other.outputs, strict=True):
        is_same = first.shape is not None and first.shape == second.shape
        require(is_same, "the branches' outputs may differ in shape")
    for node in (*one.nodes, *other.nodes):
        is_safe = (takes_any_data(node) or _is_lookup(node)) and _takes_any_size(node)
        require(is_safe, f"{node} may fail when its branch is not the one taken")

    def decompose(b: Builder, node: Node) -> Results:
        flag = b.Reshape(node.inputs[0], []) if node.inputs[0].rank != 0 else node.inputs[0]
        pairs = zip(
            _copy_branch(b, one, flag, True), _copy_branch(b, other, flag, False), strict=True
        )
        return [h.choose(b, flag, x, y) for x, y in pairs]

    summary, notice = (
        "replace If with its branches and Where",
        "both branches now run on every input",
    )
    return plan_replacement(conditional, decompose, summary, notice=notice)


def _copy_branch(b: Builder, body: Graph, flag: Tensor, is_then: bool) -> list[Tensor]:
    """While the other is taken, a lookup reads its first row: the indices may be out of range."""
    copies = {weight: b.copy_constant(weight) for weight in body.initializers}
    for node in sort_nodes(each for each in body.nodes if not each.removed):
        if takes_any_data(node):
            b.repeat([node], copies)
        else:
            table, indices = (copies.get(tensor, tensor) for tensor in node.inputs)
            safe = b.Where(flag, indices, 0) if is_then else b.Where(flag, 0, indices)
            copies[node.outputs[0]] = b.Gather(table, safe, **node.attrs)
    return [copies.get(tensor, tensor) for tensor in body.outputs]


def _is_lookup(node: Node) -> bool:
    shape = node.inputs[0].shape if node.kind == "Gather" else None
    rows = shape[node.attrs.get("axis", 0)] if shape else None
    return isinstance(rows, int) and rows > 0


def _takes_any_size(node: Node) -> bool:
    """Whether its shapes fit for every size of the dynamic axes."""
    tensors = [tensor for tensor in (*node.inputs, *node.outputs) if tensor.name]
    if node.fault or node.bodies or any(tensor.shape is None for tensor in tensors):
        return False
    if (
        node.kind in _ANY_SHAPE
        or _is_lookup(node)
        or all(t.static_shape is not None for t in tensors)
    ):
        return True
    shapes = [tensor.shape or () for tensor in node.inputs if tensor.name]
    x, y = shapes[0] if shapes else (), node.outputs[0].shape or ()
    if node.kind in BROADCASTING or node.kind in (
        "LayerNormalization",
        "PRelu",
        "RMSNormalization",
    ):
        return _always_broadcast(shapes)
    if node.kind == "MatMul":
        fits = x[-1] == shapes[1][-min(len(shapes[1]), 2)]
        return fits and _always_broadcast([x[:-2], shapes[1][:-2]])
    if node.kind == "Gemm":
        fits = x[not node.attrs.get("transA")] == shapes[1][node.attrs.get("transB", 0)]
        return fits and _always_broadcast([y, *shapes[2:]])
    if node.kind == "Reshape":
        return node.inputs[1].origin is not Origin.DATA and compute_volume(x) == compute_volume(y)
    if node.kind in ("Concat", "Split"):
        axis = node.attrs.get("axis", 0) % len(x)
        is_known = node.kind == "Concat" or isinstance(x[axis], int)
        parts = shapes if node.kind == "Concat" else [x]
        return is_known and len({each[:axis] + each[axis + 1 :] for each in parts}) == 1
    if node.kind in ("Conv", "AveragePool", "MaxPool", *_PER_CHANNEL):
        is_fixed = isinstance(x[1], int) and all(t.static_shape for t in node.inputs[1:] if t.name)
        return is_fixed and (node.kind in _PER_CHANNEL or _has_room_for_window(node))
    return False


def _always_broadcast(shapes: list[Shape]) -> bool:
    axes = zip_longest(*map(reversed, shapes), fillvalue=1)
    return all(len(set(sizes) - {1}) <= 1 for sizes in axes)


def _has_room_for_window(node: Node) -> bool:
    """On each dynamic axis, even at a size of 1."""
    sizes = (node.inputs[0].shape or ())[2:]
    kernel = node.attrs.get("kernel_shape") or (node.inputs[1].static_shape or ())[2:]
    steps = h.read_per_axis(node, "dilations", len(sizes))
    pads = h.read_per_axis(node, "pads", 2 * len(sizes), 0)
    return "SAME" in node.attrs.get("auto_pad", "") or all(
        isinstance(size, int) or pads[i] + pads[i + len(sizes)] >= steps[i] * (kernel[i] - 1)
        for i, size in enumerate(sizes)
    )
