"""Normalizations, ONNX's and onnxruntime's. Statistics are taken in FLOAT: FLOAT16 overflows."""

from onnxdoctor.ir import types
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, Node, Results, Tensor, require, rewrite
from onnxdoctor.transforms.quantization.emulation import SPEED_LOST, dequantize
from onnxdoctor.transforms.quantization.schemes import Scheme
from onnxdoctor.transforms.type_legalization.single import run_in_types

_CONTRIB_EPSILON = 1e-12


def _has_mixed_types(node: Node) -> bool:
    return len({tensor.dtype for tensor in node.inputs}) > 1 and len(node.outputs) == 1


@rewrite("BatchNormalization", priority=2, when=_has_mixed_types, lowering_only=True)
def unify_types(b: Builder, node: Node) -> Results:
    """Cast all inputs to one type."""
    wide = types.DOUBLE if node.inputs[0].dtype == types.DOUBLE else types.FLOAT
    return run_in_types(b, node, dict.fromkeys(range(len(node.inputs)), wide))


@rewrite(
    "BatchNormalization", when=lambda n: n.attrs.get("training_mode"), notice=h.IN_TRAINING_MODE
)
def decompose_training_mode(b: Builder, node: Node) -> Results:
    """Replace training-mode BatchNormalization with the batch's mean and variance."""
    x, scale, bias, old_mean, old_variance = (h.in_float(b, tensor) for tensor in node.inputs)
    spatial = h.get_rank(x) - 2
    axes = [0, *range(2, spatial + 2)]
    mean = h.reduce(b, "Mean", x, *axes)
    centred = x - h.trailing(b, mean, spatial)
    variance = h.reduce(b, "Mean", centred * centred, *axes)
    factor = b.cast(scale, x.dtype) / b.Sqrt(variance + node.attrs.get("epsilon", 1e-5))
    y = centred * h.trailing(b, factor, spatial) + h.trailing(b, b.cast(bias, x.dtype), spatial)
    momentum = node.attrs.get("momentum", 0.9)
    running = (
        b.cast(old * momentum + b.cast(new, old.dtype) * (1 - momentum), node.inputs[3].dtype)
        for old, new in ((old_mean, mean), (old_variance, variance))
    )
    return [b.cast(y, node.inputs[0].dtype), *running]


@rewrite("LpNormalization", when=lambda node: node.attrs.get("p", 2) in (1, 2))
def divide_by_norm(b: Builder, node: Node) -> Results:
    """Replace LpNormalization with a reduction."""
    x = node.inputs[0]
    norm = b.op(f"ReduceL{node.attrs.get('p', 2)}", x, [node.attrs.get("axis", -1)], keepdims=1)
    return x / b.Where(norm > 0, norm, 1)  # a vector of zeros stays one


def standardize(
    b: Builder, x: Tensor, axis: int, epsilon: float, centred: bool = True
) -> tuple[Tensor, Tensor, Tensor]:
    """Over the axes from `axis` on: the result, the mean, and one over the deviation."""
    axes = range(h.get_axis(x, axis), h.get_rank(x))
    wide = h.in_float(b, x)
    mean = h.reduce(b, "Mean", wide, *axes, keep=True)
    wide = wide - mean if centred else wide
    deviation = b.Sqrt(h.reduce(b, "Mean", wide * wide, *axes, keep=True) + epsilon)
    return b.cast(wide / deviation, x.dtype), mean, b.Reciprocal(deviation)


def _scale(b: Builder, x: Tensor, scale: Tensor, shift: Tensor | None = None) -> Tensor:
    # onnxruntime has no arithmetic in BFLOAT16.
    working = types.FLOAT if scale.dtype == types.BFLOAT16 else scale.dtype
    y = b.cast(x, working) * b.cast(scale, working)
    return b.cast(y + b.cast(shift, working) if shift else y, scale.dtype)


def _normalize_layer(
    b: Builder, x: Tensor, scale: Tensor, shift: Tensor | None, epsilon: float
) -> Tensor:
    if b.model.opset >= 17:
        return b.LayerNormalization(x, scale, shift, axis=-1, epsilon=epsilon)
    return _scale(b, standardize(b, x, -1, epsilon)[0], scale, shift)


def _cast_statistic(b: Builder, node: Node, tensor: Tensor) -> Tensor:
    return b.cast(tensor, node.attrs.get("stash_type", types.FLOAT))


@rewrite("LayerNormalization")
def decompose_layer_norm(b: Builder, node: Node) -> Results:
    """Replace LayerNormalization with ReduceMean and Sqrt."""
    axis, epsilon = node.attrs.get("axis", -1), node.attrs.get("epsilon", 1e-5)
    y, mean, inverse = standardize(b, node.inputs[0], axis, epsilon)
    y = _scale(b, y, node.inputs[1], node.input(2))
    return y, _cast_statistic(b, node, mean), _cast_statistic(b, node, inverse)


@rewrite("RMSNormalization", "SimplifiedLayerNormalization")
def decompose_rms_norm(b: Builder, node: Node) -> Results:
    """Replace RMS normalization with ReduceMean and Sqrt."""
    axis, epsilon = node.attrs.get("axis", -1), node.attrs.get("epsilon", 1e-5)
    y, _, inverse = standardize(b, node.inputs[0], axis, epsilon, centred=False)
    return _scale(b, y, node.inputs[1]), _cast_statistic(b, node, inverse)


@rewrite("GroupNormalization")
def decompose_group_norm(b: Builder, node: Node) -> Results:
    """Replace GroupNormalization with ReduceMean and Sqrt."""
    x, scale, shift = node.inputs
    groups, epsilon = node.attrs["num_groups"], node.attrs.get("epsilon", 1e-5)
    y = _standardize_groups(b, x, groups, epsilon)
    if node.opset < 21:  # a scale and a shift for each group, not each channel
        group = h.iota(b, b.size(x, 1)) / (b.size(x, 1) / b.size(scale, 0))
        scale, shift = b.Gather(scale, group), b.Gather(shift, group)
    return _scale(b, y, *(h.trailing(b, each, h.get_rank(x) - 2) for each in (scale, shift)))


def _standardize_groups(b: Builder, x: Tensor, groups: int, epsilon: float) -> Tensor:
    rest = (b.size(x, axis) for axis in range(2, h.get_rank(x)))
    grouped = h.reshape(b, x, b.size(x, 0), groups, b.size(x, 1) / groups, *rest)
    return b.Reshape(standardize(b, grouped, 2, epsilon)[0], b.Shape(x))


@rewrite("com.microsoft.SkipLayerNormalization")
def decompose_skip_layer_norm(b: Builder, node: Node) -> Results:
    """Replace SkipLayerNormalization with Add and a normalization."""
    total = _add_skip(node, bias=node.input(4))
    epsilon = node.attrs.get("epsilon", _CONTRIB_EPSILON)
    return _normalize_layer(b, total, node.inputs[2], node.input(3), epsilon), None, None, total


@rewrite("com.microsoft.SkipSimplifiedLayerNormalization")
def decompose_skip_rms_norm(b: Builder, node: Node) -> Results:
    """Replace SkipSimplifiedLayerNormalization with Add and a normalization."""
    total = _add_skip(node, bias=node.input(3))
    epsilon = node.attrs.get("epsilon", _CONTRIB_EPSILON)
    y = standardize(b, total, -1, epsilon, centred=False)[0]
    return _scale(b, y, node.inputs[2]), None, None, total


def _add_skip(node: Node, bias: Tensor | None) -> Tensor:
    total = node.inputs[0] + node.inputs[1]
    return total + bias if bias else total


@rewrite("com.microsoft.EmbedLayerNormalization")
def decompose_embed_layer_norm(b: Builder, node: Node) -> Results:
    """Replace EmbedLayerNormalization with Gather, Add and a normalization."""
    return _embed(b, node, [node.input(index) for index in range(2, 7)], node.input(8))


@rewrite("com.microsoft.QEmbedLayerNormalization", notice=SPEED_LOST)
def decompose_qembed_layer_norm(b: Builder, node: Node) -> Results:
    """Replace QEmbedLayerNormalization with Gather, Add and a normalization."""
    weights = [
        q and dequantize(b, q, Scheme(q.dtype, node.inputs[index + 6], node.input(index + 11)))
        for index, q in enumerate(map(node.input, range(2, 7)), start=2)
    ]
    return _embed(b, node, weights, None)


def _embed(
    b: Builder, node: Node, weights: list[Tensor | None], positions: Tensor | None
) -> Results:
    ids, segment_ids, mask = node.inputs[0], node.input(1), node.input(7)
    words, places, segments, scale, shift = weights
    require(words and places and scale, "an embedding table or gamma is missing")
    assert scale is not None
    total = b.Gather(words, ids) + b.Gather(places, positions or h.iota(b, b.size(ids, 1)))
    if segment_ids and segments:
        total = total + b.Gather(segments, segment_ids)
    is_kept = b.Equal(mask, 1) if mask else ids < ids
    lengths = h.reduce(b, "Sum", b.cast(is_kept, types.INT32), 1)
    epsilon = node.attrs.get("epsilon", _CONTRIB_EPSILON)
    return _normalize_layer(b, total, scale, shift, epsilon), lengths, total


@rewrite("InstanceNormalization", priority=20, when=lambda node: (node.inputs[0].rank or 0) > 4)
def merge_spatial_axes(b: Builder, node: Node) -> Results:
    """Merge InstanceNormalization's spatial axes, and split them again."""
    x = node.inputs[0]
    sizes = h.get_sizes(b, x)
    flat = h.reshape(b, x, *sizes[:2], h.product(b, sizes[2:]))
    return h.reshape(b, h.repeat_op(b, node, flat, *node.inputs[1:])[0], *sizes)
