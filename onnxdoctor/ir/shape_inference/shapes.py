"""Symbolic output shapes, where ONNX's inference gives up on dynamic dimensions."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from onnxdoctor.ir import dims
from onnxdoctor.ir.dims import Dim, Shape, Size
from onnxdoctor.ir.facts import Fact
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.op_traits import BROADCASTING, REDUCTIONS
from onnxdoctor.ir.schema import NotConstant, get_argument

Dims = Sequence[Dim | None]

# The inputs whose values, not only their shapes, decide the shape of an operator's output.
SHAPE_OPERANDS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(REDUCTIONS, (1,)),
    **dict.fromkeys(("BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow"), (0,)),
    **dict.fromkeys(("AffineGrid", "CenterCropPad", "DFT", "Expand", "OneHot", "Reshape"), (1,)),
    **dict.fromkeys(("Split", "Squeeze", "Tile", "TopK", "Unsqueeze", "Upsample"), (1,)),
    "Col2Im": (1, 2),
    "MaxUnpool": (2,),
    "MelWeightMatrix": (0, 1),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "STFT": (1, 3),
    "Slice": (1, 2, 3, 4),
}
TO_THE_END = 2**31 - 1  # exporters write this, or more, for an open Slice bound
_MAX_RANK = 64


class ShapeMismatch(Exception):
    """The node can't run with the shapes of its inputs."""


class NotInferable(Exception):
    """Too little is known about the node's inputs."""


def refine(node: Node, facts: list[Fact]) -> list[Fact]:
    """Fill the gaps that ONNX left in the first output's shape."""
    if node.op == "Attention":
        return _infer_attention(node, facts)
    order = node.attrs.get("perm") if node.op == "Transpose" else None
    if order and (rank := node.inputs[0].rank) not in (None, len(order)):  # ONNX lets fewer pass
        raise ShapeMismatch(f"perm has {len(order)} axes, but the input has rank {rank}")
    if (
        node.op == "ConvTranspose"
        and "output_shape" in node.attrs
        and len(facts[0].shape or ()) == 2
    ):
        # ONNX stops after the channels where `output_shape` is smaller than the input.
        sizes = node.attrs["output_shape"][2 - (node.inputs[0].rank or 2) :]
        return [replace(facts[0], shape=(*(facts[0].shape or ()), *sizes))]
    rule = _infer_broadcast if node.op in BROADCASTING else _RULES.get(node.op)
    if rule is None or (dims.is_static(facts[0].shape) and node.op != "Reshape"):
        return facts
    try:
        ours = rule(node)
    except (NotInferable, NotConstant, LookupError, TypeError, ValueError, ArithmeticError):
        return facts  # too little is known, or the node is malformed in a way that ONNX let pass
    if any(isinstance(dim, int) and not 0 <= dim < 2**63 for dim in ours):
        return facts
    theirs = facts[0].shape
    if theirs is not None and len(theirs) == len(ours):
        ours = [
            a if isinstance(a, int) or b is None else b for a, b in zip(theirs, ours, strict=True)
        ]
    shape: Any = tuple(ours)
    shared = len(facts) if node.op in ("MaxPool", "TopK") else 1
    return [replace(fact, shape=shape) for fact in facts[:shared]] + facts[shared:]


def _infer_attention(node: Node, facts: list[Fact]) -> list[Fact]:
    """ONNX's inference treats a dynamic key length as 0."""
    key, past = node.input(1), node.input(4)
    keys: Any = None
    if key and key.shape and (past is None or past.shape):
        keys = key.shape[-2] + (past.shape[-2] if past and past.shape else 0)

    def with_keys(fact: Fact, axis: int) -> Fact:
        if fact.shape is None or len(fact.shape) != 4:
            return fact
        return replace(fact, shape=(*fact.shape[:axis], keys, *fact.shape[axis + 1 :]))

    return [facts[0], *map(with_keys, facts[1:], (2, 2, 3))]


def require_shape(tensor: Tensor) -> Shape:
    if tensor.shape is None:
        raise NotInferable
    return tensor.shape


def _list_dims(tensor: Tensor) -> list[Any]:
    return list(require_shape(tensor))


def _list_elements(node: Node, index: int, attribute: str = "") -> list[Any]:
    if attribute in node.attrs:
        return list(node.attrs[attribute])
    tensor = node.inputs[index]
    if (known := tensor.fact.elements) is not None:
        return known
    count = dims.compute_volume(_list_dims(tensor))
    if not isinstance(count, int) or count > _MAX_RANK:
        raise NotInferable
    return [None] * count


def _infer_broadcast(node: Node) -> Dims:
    if node.opset < 7:
        raise NotInferable
    return dims.broadcast(*map(_list_dims, node.inputs))


def _infer_reshape(node: Node) -> Dims:
    source, target = node.inputs[0].shape, _list_elements(node, 1, "shape")
    asked = dims.format_shape(target)
    if not node.attrs.get("allowzero"):
        target = [(source[i] if source else None) if d == 0 else d for i, d in enumerate(target)]
    if source is None or None in target:
        return [None if dim == -1 else dim for dim in target]
    total, rest = (
        dims.compute_volume(source),
        dims.compute_volume(dim for dim in target if dim != -1),
    )
    if isinstance(total, int) and isinstance(rest, int):
        fits = rest and total % rest == 0 if -1 in target else total == rest
        if not fits:
            raise ShapeMismatch(f"{dims.format_shape(source)} can't be reshaped to {asked}")
    return [total // rest if dim == -1 else dim for dim in target]


def _infer_expand(node: Node) -> Dims:
    target = _list_elements(node, 1)
    # An unknown dimension is its own symbol here, and a gap again afterwards.
    gaps = [dims.make_unknown() if dim is None else dim for dim in target]
    result = dims.broadcast(_list_dims(node.inputs[0]), gaps)
    unknown = [False] * (len(result) - len(target)) + [dim is None for dim in target]
    pairs = zip(result, unknown, strict=True)
    return [None if gap and isinstance(dim, Size) else dim for dim, gap in pairs]


def _infer_concat(node: Node) -> Dims:
    axis = node.attrs["axis"]
    known = [_list_dims(tensor) for tensor in node.inputs if tensor.shape is not None]
    result = list(known[0])
    result[axis] = sum(s[axis] for s in known) if len(known) == len(node.inputs) else None
    return result


def _infer_flatten(node: Node) -> Dims:
    shape, axis = _list_dims(node.inputs[0]), node.attrs.get("axis", 1)
    return [dims.compute_volume(shape[:axis]), dims.compute_volume(shape[axis:])]


def _infer_slice(node: Node) -> Dims:
    shape = _list_dims(node.inputs[0])
    starts, ends = _list_elements(node, 1, "starts"), _list_elements(node, 2, "ends")
    try:
        axes = get_argument(node, "axes") or range(len(starts))
    except NotConstant:
        return [None] * len(shape)
    steps = _list_elements(node, 4) if node.input(4) else [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        shape[axis] = _compute_slice_length(shape[axis], start, end, step)
    return shape


def _compute_slice_length(size: Any, start: Any, end: Any, step: Any) -> Dim | None:
    if start is None or end is None or step is None:
        return None
    if all(isinstance(number, int) for number in (size, start, end, step)):
        return len(range(size)[max(start, -size) : end : step])
    open_end = isinstance(end, int) and abs(end) >= TO_THE_END
    forwards = step == 1 and start == 0 and (end == size or (open_end and end > 0))
    backwards = step == -1 and start == -1 and open_end and end < 0
    # Bounds are clamped to the size, so no polynomial gives the length of a partial slice.
    return size if forwards or backwards else dims.make_opaque("slice", size, start, end, step)


def _infer_squeeze(node: Node) -> Dims:
    shape = _list_dims(node.inputs[0])
    if node.input(1) is None or node.inputs[1].fact.value is not None:
        raise NotInferable
    return [None] * (len(shape) - len(_list_elements(node, 1)))


def _infer_unsqueeze(node: Node) -> Dims:
    return [None] * (len(_list_dims(node.inputs[0])) + len(_list_elements(node, 1, "axes")))


def _infer_reduce(node: Node) -> Dims:
    rank = len(_list_dims(node.inputs[0]))
    if node.attrs.get("keepdims", 1):
        return [None] * rank
    if not (axes := _list_elements(node, 1, "axes")):
        raise NotInferable
    return [None] * (rank - len(axes))


def _infer_tile(node: Node) -> Dims:
    pairs = zip(_list_dims(node.inputs[0]), _list_elements(node, 1), strict=True)
    return [None if count is None else dim * count for dim, count in pairs]


def _infer_pad(node: Node) -> Dims:
    shape, pads = _list_dims(node.inputs[0]), _list_elements(node, 1, "pads")
    axes = get_argument(node, "axes") or range(len(shape))
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        shape[axis] = None if before is None or after is None else shape[axis] + before + after
    return shape


def _infer_range(node: Node) -> Dims:
    (start,), (limit,), (step,) = (_list_elements(node, index) for index in range(3))
    counts_up = start == 0 and step == 1 and isinstance(limit, Size) and limit.non_negative
    return [limit if counts_up else None]


def _infer_top_k(node: Node) -> Dims:
    shape = _list_dims(node.inputs[0])
    shape[node.attrs.get("axis", -1)] = node.attrs.get("k") or _list_elements(node, 1)[0]
    return shape


def _infer_resize(node: Node) -> Dims:
    shape = _list_dims(node.inputs[0])
    axes = node.attrs.get("axes", range(len(shape)))
    cropped = node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    if node.input(3) and node.attrs.get("keep_aspect_ratio_policy", "stretch") == "stretch":
        for axis, size in zip(axes, _list_elements(node, 3), strict=True):
            shape[axis] = size
    elif node.input(3) or cropped:
        return [None] * len(shape)
    else:
        scales = _list_elements(node, len(node.inputs[:3]) - 1, "scales")
        for axis, scale in zip(axes, scales, strict=True):
            whole = isinstance(scale, float) and scale.is_integer()
            shape[axis] = shape[axis] * int(scale) if whole else None
    return shape


def _infer_sliding_window(node: Node) -> Dims:
    batch, channels, *sizes = _list_dims(node.inputs[0])
    kernel = node.attrs.get("kernel_shape") or _list_dims(node.inputs[1])[2:]
    ones = [1] * len(sizes)
    pads = node.attrs.get("pads", [0] * 2 * len(sizes))
    if node.attrs.get("ceil_mode"):
        raise NotInferable
    same = node.attrs.get("auto_pad", "").startswith("SAME")
    result = [batch, None if node.op == "Conv" else channels]
    for axis, size in enumerate(sizes):
        reach = (kernel[axis] - 1) * node.attrs.get("dilations", ones)[axis]
        padding = reach if same else pads[axis] + pads[axis + len(sizes)]
        result.append((size + padding - reach - 1) // node.attrs.get("strides", ones)[axis] + 1)
    return result


def _infer_matmul(node: Node) -> Dims:
    left, right = map(_list_dims, node.inputs)
    if min(len(left), len(right)) < 2:
        raise NotInferable
    return [*dims.broadcast(left[:-2], right[:-2]), left[-2], right[-1]]


_RULES: dict[str, Callable[[Node], Dims]] = {
    **dict.fromkeys(REDUCTIONS, _infer_reduce),
    **dict.fromkeys(("AveragePool", "Conv", "MaxPool"), _infer_sliding_window),
    "Concat": _infer_concat,
    "ConstantOfShape": lambda node: _list_elements(node, 0),
    "Expand": _infer_expand,
    "Flatten": _infer_flatten,
    "MatMul": _infer_matmul,
    "NonZero": lambda node: [node.inputs[0].rank, None],
    "Pad": _infer_pad,
    "Range": _infer_range,
    "Reshape": _infer_reshape,
    "Resize": _infer_resize,
    "Slice": _infer_slice,
    "Squeeze": _infer_squeeze,
    "Tile": _infer_tile,
    "TopK": _infer_top_k,
    "Unsqueeze": _infer_unsqueeze,
    "Upsample": _infer_resize,
}
