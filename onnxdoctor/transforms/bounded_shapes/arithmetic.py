"""Operators that compute. What they compute in the padding may be anything, NaN too."""

import functools
from collections.abc import Sequence

from onnxdoctor.errors import require
from onnxdoctor.ir import types
from onnxdoctor.ir.graph import Node
from onnxdoctor.ir.op_traits import ELEMENTWISE, REDUCTIONS
from onnxdoctor.ir.schema import get_argument, may_train
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.bounded_shapes.axes import Axis, identify
from onnxdoctor.transforms.bounded_shapes.padder import Padded, Padder, pads, with_axes

_BY_BATCH = """AveragePool BatchNormalization Conv ConvTranspose DepthToSpace GlobalAveragePool
    GlobalLpPool GlobalMaxPool GroupNormalization InstanceNormalization LRN LpPool MaxPool
    SpaceToDepth""".split()


def broadcast(
    p: Padder, operands: Sequence[Padded], skip: int = 0
) -> tuple[list[Padded], dict[int, Axis]]:
    """With their padded axes alike, but for the last `skip`. Also gives those of the result."""
    operands, axes = list(operands), {}
    rank = max(x.rank for x in operands)
    for back in sorted({x.rank - n for x in operands for n in x.axes if x.rank - n > skip}):
        wide = [i for i, x in enumerate(operands) if x.rank >= back]
        wide = [i for i in wide if p.axis(operands[i], -back) is not p.axes.whole(1)]
        target = _find_common_axis(p, [p.axis(operands[i], -back) for i in wide])
        for i in wide:
            operands[i] = _stretch(p, operands[i], operands[i].rank - back, target)
        axes[rank - back] = target
    return operands, axes


def _find_common_axis(p: Padder, axes: Sequence[Axis]) -> Axis:
    b, axes = p.b, list(dict.fromkeys(axes))
    fixed = [axis for axis in axes if not axis.is_padded and h.get_static_value(axis.length)]
    if fixed or len(axes) == 1 or len({identify(axis.count) for axis in axes}) == 1:
        return (fixed or axes)[0]

    def make() -> Axis:
        length = functools.reduce(lambda x, y: h.at_least(b, x, y), (a.length for a in axes))
        count = functools.reduce(lambda x, y: b.Where(b.Equal(x, 1), y, x), (a.count for a in axes))
        return p.axes.prefix(length, count)

    found: Axis = p.axes.once(("broadcast", *axes), make)
    return found


def _stretch(p: Padder, x: Padded, number: int, target: Axis) -> Padded:
    """An axis that has one element at run time is repeated."""
    axis = p.axis(x, number)
    if axis is target or identify(axis.count) == identify(target.count):
        return p.move(x, number, target)
    indices = h.at_most(p.b, target.to_indices(target.positions), axis.count - 1)
    tensor = p.gatherer.gather(x.tensor, number, axis, axis.to_positions(indices))
    return with_axes(tensor, x.axes | {number: target})


@pads(*ELEMENTWISE, "PRelu")
def pad_elementwise(p: Padder, node: Node) -> Padded:
    b, given = p.b, [p.read(tensor) for tensor in node.inputs if tensor.name]
    if node.op == "Identity" or (node.op == "Cast" and node.attrs["to"] == given[0].tensor.dtype):
        return given[0]
    operands, axes = broadcast(p, given)
    tensors = [x.tensor for x in operands]
    if node.op in ("Div", "Mod") and tensors[1].dtype in types.INTEGERS and tensors[1].origin:
        tensors[1] = b.Where(b.Equal(tensors[1], 0), 1, tensors[1])  # the padding may hold zeros
    remaining = iter(tensors)
    inputs = [next(remaining) if tensor.name else None for tensor in node.inputs]
    return with_axes(p.repeat(node, *inputs)[0], axes)


@pads("CastLike")
def pad_cast_like(p: Padder, node: Node) -> Padded:
    x, like = map(p.read, node.inputs)
    return Padded(p.b.cast(x.tensor, like.tensor.dtype), x.axes)


@pads(*_BY_BATCH, "DequantizeLinear", "Dropout", "LayerNormalization", "QuantizeLinear")
def pad_rows(p: Padder, node: Node) -> list[Padded]:
    """Operators that keep the leading axes, and treat each of their elements by itself."""
    x, rest = p.read(node.inputs[0]), p.read_plain(node, 1)
    free = 1 if node.op in _BY_BATCH else x.rank
    if node.op == "LayerNormalization":
        free = h.get_axis(x.tensor, node.attrs.get("axis", -1))
    elif node.op.endswith("Linear") and rest[0].static_shape not in ((), (1,)):
        free = h.get_axis(x.tensor, node.attrs.get("axis", 1))
    trains = may_train(node) if node.op == "Dropout" else node.attrs.get("training_mode")
    require(max(x.axes) < free and not trains, "it works along the data-dependent axis")
    require(node.op != "MaxPool" or not node.output(1), "its indices count the padding")
    return [Padded(y, x.axes) for y in p.repeat(node, x.tensor, *rest)]


@pads("Softmax", "LogSoftmax")
def pad_softmax(p: Padder, node: Node) -> Padded:
    x = p.read(node.inputs[0])
    axis = h.get_axis(x.tensor, node.attrs.get("axis", -1 if node.opset >= 13 else 1))
    along = [axis] if node.opset >= 13 else range(axis, x.rank)
    return Padded(p.repeat(node, p.fill(x, h.lowest(x.tensor.dtype), along))[0], x.axes)


@pads("CumSum")
def pad_cumulative_sum(p: Padder, node: Node) -> Padded:
    x = p.read(node.inputs[0])
    return Padded(p.repeat(node, p.fill(x, 0), *p.read_plain(node, 1))[0], x.axes)


def drop_axes(x: Padded, numbers: Sequence[int], keeps_rank: object) -> dict[int, Axis]:
    """The padded axes that are left after a reduction."""
    left = (n for n in x.axes if n not in numbers)
    return {n - (0 if keeps_rank else sum(each < n for each in numbers)): x.axes[n] for n in left}


@pads(*REDUCTIONS)
def pad_reduction(p: Padder, node: Node) -> Padded:
    b, x = p.b, p.read(node.inputs[0])
    numbers = [h.get_axis(x.tensor, axis) for axis in get_argument(node, "axes") or ()]
    if not numbers and not node.attrs.get("noop_with_empty_axes"):
        numbers = list(range(x.rank))
    keeps, dtype = node.attrs.get("keepdims", 1), x.tensor.dtype
    axes = drop_axes(x, numbers, keeps)
    if x.axes.keys().isdisjoint(numbers):
        return Padded(p.repeat(node, x.tensor, *p.read_plain(node, 1))[0], axes)
    if node.op == "ReduceMean":
        count = p.axes.scalar(h.product(b, (p.axis(x, n).count for n in numbers)))
        total = h.reduce(b, "Sum", p.fill(x, 0, numbers), *numbers, keep=keeps)
        return Padded(total / b.cast(h.at_least(b, count, 1), dtype), axes)
    neutral: float = node.op in ("ReduceMin", "ReduceProd")
    if dtype != types.BOOL and node.op in ("ReduceLogSumExp", "ReduceMax", "ReduceMin"):
        neutral = h.highest(dtype) if neutral else h.lowest(dtype)
    return Padded(p.repeat(node, p.fill(x, neutral, numbers), *p.read_plain(node, 1))[0], axes)


@pads("MatMul")
def pad_matmul(p: Padder, node: Node) -> Padded:
    b, (left, right) = p.b, map(p.read, node.inputs)
    is_row, is_column = left.rank == 1, right.rank == 1
    if is_row:
        left = with_axes(h.unsqueeze(b, left.tensor, 0), {1: p.axis(left, 0)})
    if is_column:
        right = Padded(h.unsqueeze(b, right.tensor, 1), right.axes)
    (left, right), axes = broadcast(p, [left, right], skip=2)
    left, right = p.align([(left, left.rank - 1), (right, right.rank - 2)])
    y = p.fill(left, 0, [left.rank - 1]) @ p.fill(right, 0, [right.rank - 2])
    rank = h.get_rank(y)
    result = with_axes(y, axes | {rank - 2: p.axis(left, -2), rank - 1: p.axis(right, -1)})
    added = [rank - 2] * is_row + [rank - 1] * is_column
    return Padded(h.squeeze(b, y, *added), drop_axes(result, added, False))


@pads("Gemm")
def pad_gemm(p: Padder, node: Node) -> Padded:
    x, (weights, *bias) = p.read(node.inputs[0]), p.read_plain(node, 1)
    is_shared = all(not each.name or (each.shape or ())[:-1] in ((), (1,)) for each in bias)
    is_by_row = set(x.axes) == {node.attrs.get("transA", 0)}
    require(is_by_row and is_shared, "it works along the data-dependent axis")
    return with_axes(p.repeat(node, x.tensor, weights, *bias)[0], [*x.axes.values()])


@pads("RoiAlign")
def pad_roi_align(p: Padder, node: Node) -> Padded:
    x, rois, images = map(p.read, node.inputs)
    require(not x.axes, "the image has a data-dependent shape")
    rois, images = p.align([(rois, 0), (images, 0)])
    y = p.repeat(node, x.tensor, p.fill(rois, 0), p.fill(images, 0))[0]
    return Padded(y, rois.axes)


@pads("GridSample")
def pad_grid_sample(p: Padder, node: Node) -> Padded:
    x, grid = p.align([(p.read(tensor), 0) for tensor in node.inputs])
    require(set(x.axes) <= {0}, "the image has a data-dependent shape")
    y = p.repeat(node, x.tensor, p.fill(grid, 0))[0]
    return Padded(y, {number + bool(number): axis for number, axis in grid.axes.items()})
