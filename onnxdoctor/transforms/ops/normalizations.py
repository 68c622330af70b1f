"""Normalizations, ONNX's and onnxruntime's. Statistics are taken in FLOAT: FLOAT16 overflows."""

from onnxdoctor.errors import require
from onnxdoctor.ir import types
from onnxdoctor.ir.builder import Builder, Results
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.transforms.helpers import (
    axis_of,
    in_float,
    iota,
    rank_of,
    reduce,
    reshape,
    trailing,
)
from onnxdoctor.transforms.quantization.emulation import SPEED_LOST, dequantized
from onnxdoctor.transforms.quantization.schemes import Scheme
from onnxdoctor.transforms.rewrite import rewrite

_CONTRIB_EPSILON = 1e-12


def _standardized(
    b: Builder, x: Tensor, axis: int, epsilon: float, centred: bool = True
) -> tuple[Tensor, Tensor, Tensor]:
    """Over the axes from `axis` on: the result, the mean, and one over the deviation."""
    axes = range(axis_of(x, axis), rank_of(x))
    wide = in_float(b, x)
    mean = reduce(b, "Mean", wide, *axes, keep=True)
    wide = wide - mean if centred else wide
    deviation = b.Sqrt(reduce(b, "Mean", wide * wide, *axes, keep=True) + epsilon)
    return b.cast(wide / deviation, x.dtype), mean, b.Reciprocal(deviation)


def _scaled(b: Builder, x: Tensor, scale: Tensor, shift: Tensor | None = None) -> Tensor:
    # onnxruntime has no arithmetic in BFLOAT16.
    working = types.FLOAT if scale.dtype == types.BFLOAT16 else scale.dtype
    y = b.cast(x, working) * b.cast(scale, working)
    return b.cast(y + b.cast(shift, working) if shift else y, scale.dtype)


def _layer_normalized(
    b: Builder, x: Tensor, scale: Tensor, shift: Tensor | None, epsilon: float
) -> Tensor:
    if b.model.opset >= 17:
        return b.LayerNormalization(x, scale, shift, axis=-1, epsilon=epsilon)
    return _scaled(b, _standardized(b, x, -1, epsilon)[0], scale, shift)


def _statistic(b: Builder, node: Node, tensor: Tensor) -> Tensor:
    return b.cast(tensor, node.attrs.get("stash_type", types.FLOAT))


@rewrite("LayerNormalization")
def layer_normalization(b: Builder, node: Node) -> Results:
    """Write LayerNormalization with means and a square root."""
    axis, epsilon = node.attrs.get("axis", -1), node.attrs.get("epsilon", 1e-5)
    y, mean, inverse = _standardized(b, node.inputs[0], axis, epsilon)
    y = _scaled(b, y, node.inputs[1], node.input(2))
    return y, _statistic(b, node, mean), _statistic(b, node, inverse)


@rewrite("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(b: Builder, node: Node) -> Results:
    """Write RMS normalization with a mean and a square root."""
    axis, epsilon = node.attrs.get("axis", -1), node.attrs.get("epsilon", 1e-5)
    y, _, inverse = _standardized(b, node.inputs[0], axis, epsilon, centred=False)
    return _scaled(b, y, node.inputs[1]), _statistic(b, node, inverse)


@rewrite("GroupNormalization")
def group_normalization(b: Builder, node: Node) -> Results:
    """Write GroupNormalization with means and a square root."""
    x, scale, shift = node.inputs
    groups, epsilon = node.attrs["num_groups"], node.attrs.get("epsilon", 1e-5)
    y = _by_groups(b, x, groups, epsilon)
    if node.opset < 21:  # a scale and a shift for each group, not each channel
        group = iota(b, b.size(x, 1)) / (b.size(x, 1) / b.size(scale, 0))
        scale, shift = b.Gather(scale, group), b.Gather(shift, group)
    return _scaled(b, y, *(trailing(b, each, rank_of(x) - 2) for each in (scale, shift)))


def _by_groups(b: Builder, x: Tensor, groups: int, epsilon: float) -> Tensor:
    rest = (b.size(x, axis) for axis in range(2, rank_of(x)))
    grouped = reshape(b, x, b.size(x, 0), groups, b.size(x, 1) / groups, *rest)
    return b.Reshape(_standardized(b, grouped, 2, epsilon)[0], b.Shape(x))


@rewrite("com.microsoft.SkipLayerNormalization")
def skip_layer_normalization(b: Builder, node: Node) -> Results:
    """Write SkipLayerNormalization as a sum and a normalization."""
    total = _skipped(node, bias=node.input(4))
    epsilon = node.attrs.get("epsilon", _CONTRIB_EPSILON)
    return _layer_normalized(b, total, node.inputs[2], node.input(3), epsilon), None, None, total


@rewrite("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_normalization(b: Builder, node: Node) -> Results:
    """Write SkipSimplifiedLayerNormalization as a sum and a normalization."""
    total = _skipped(node, bias=node.input(3))
    epsilon = node.attrs.get("epsilon", _CONTRIB_EPSILON)
    y = _standardized(b, total, -1, epsilon, centred=False)[0]
    return _scaled(b, y, node.inputs[2]), None, None, total


def _skipped(node: Node, bias: Tensor | None) -> Tensor:
    total = node.inputs[0] + node.inputs[1]
    return total + bias if bias else total


@rewrite("com.microsoft.EmbedLayerNormalization")
def embed_layer_normalization(b: Builder, node: Node) -> Results:
    """Write EmbedLayerNormalization as lookups, a sum and a normalization."""
    return _embedded(b, node, [node.input(index) for index in range(2, 7)], node.input(8))


@rewrite("com.microsoft.QEmbedLayerNormalization", notice=SPEED_LOST)
def quantized_embed_layer_normalization(b: Builder, node: Node) -> Results:
    """Write QEmbedLayerNormalization as lookups, a sum and a normalization."""
    weights = [
        dequantized(b, levels, Scheme(levels.dtype, node.inputs[index + 6], node.input(index + 11)))
        if (levels := node.input(index))
        else None
        for index in range(2, 7)
    ]
    return _embedded(b, node, weights, None)


def _embedded(
    b: Builder, node: Node, weights: list[Tensor | None], positions: Tensor | None
) -> Results:
    ids, segment_ids, mask = node.inputs[0], node.input(1), node.input(7)
    words, places, segments, scale, shift = weights
    require(words and places and scale, "it lacks an embedding")
    assert scale is not None
    total = b.Gather(words, ids) + b.Gather(places, positions or iota(b, b.size(ids, 1)))
    if segment_ids and segments:
        total = total + b.Gather(segments, segment_ids)
    is_kept = b.Equal(mask, 1) if mask else ids < ids
    lengths = reduce(b, "Sum", b.cast(is_kept, types.INT32), 1)
    epsilon = node.attrs.get("epsilon", _CONTRIB_EPSILON)
    return _layer_normalized(b, total, scale, shift, epsilon), lengths, total
