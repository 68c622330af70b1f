"""CumSum, CumProd and LogCumSumExp."""

from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, Node, Results, Tensor, rewrite
from onnxdoctor.transforms.ops._runtime_axes import AXES_NOTICE, split_shape_at

# Operator: (its step, its reduction, its identity).
_STEPS = {"CumSum": ("Add", "Sum", 0), "CumProd": ("Mul", "Prod", 1)}


def _has_runtime_axis(node: Node) -> bool:
    return len(node.inputs) == 2 and node.inputs[1].value is None


@rewrite("CumProd", "CumSum", "LogCumSumExp", priority=10, when=_has_runtime_axis)
def reshape_around_axis(b: Builder, node: Node) -> Results:
    """Reshape the input so that the run-time axis becomes a constant one."""
    x, axis = node.inputs
    if x.rank == 1:
        return b.op(node.op, x, b.constant(0), **node.attrs)
    b.notice = AXES_NOTICE
    three, _ = split_shape_at(b, b.Shape(x), axis, h.get_rank(x))
    y = b.op(node.op, h.reshape(b, x, three), b.constant(1), **node.attrs)
    return h.reshape(b, y, b.Shape(x))


@rewrite("CumProd", "CumSum", when=lambda node: not _has_runtime_axis(node))
def decompose_cumulative(b: Builder, node: Node) -> Results:
    """Replace CumSum or CumProd with element-wise operators and slices or a reduction."""
    x, given = node.inputs
    assert given.value is not None
    axis = h.get_axis(x, int(given.value.item()))
    count = h.get_static_value(b.size(x, axis))
    if count is None:
        return _scan_by_mask(b, node, axis)
    return _scan_by_doubling(b, node, axis, count)


def _scan_by_doubling(b: Builder, node: Node, axis: int, count: int) -> Tensor:
    """After round r, each element holds the total of the 2**r that end with it."""
    step, _, neutral = _STEPS[node.op]

    def shift(x: Tensor, by: int) -> Tensor:
        sizes = [by if each == axis else size for each, size in enumerate(h.get_sizes(b, x))]
        filler = h.full(b, sizes, neutral, x.dtype)
        if node.attrs.get("reverse"):
            return h.take(b, b.Concat(x, filler, axis=axis), axis, by, count + by)
        return h.take(b, b.Concat(filler, x, axis=axis), axis, 0, count)

    x = shift(node.inputs[0], 1) if node.attrs.get("exclusive") else node.inputs[0]
    for power in range(max(count - 1, 0).bit_length()):
        x = b.op(step, x, shift(x, 2**power))
    return x


def _scan_by_mask(b: Builder, node: Node, axis: int) -> Tensor:
    _, reduction, neutral = _STEPS[node.op]
    x = node.inputs[0]
    read = h.iota(b, b.size(x, axis))
    written = h.trailing(b, read, 1)
    gap = read - written if node.attrs.get("reverse") else written - read
    counts = gap > (0 if node.attrs.get("exclusive") else -1)
    mask = h.trailing(b, counts, h.get_rank(x) - axis - 1)
    terms = b.Where(mask, h.unsqueeze(b, x, axis), neutral)
    h.announce_growth(b, terms, "a copy of the input for each position on the dynamic axis")
    return h.reduce(b, reduction, terms, axis + 1)
