"""onnxruntime's GroupQueryAttention, whose cache holds another length for each sequence."""

from onnxdoctor.ir import types
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, Node, Results, Tensor, require, rewrite
from onnxdoctor.transforms.ops.attention import _common as common

_FIRST_UNSUPPORTED_INPUT = 12  # scales of a quantized cache, norms of queries and keys


@rewrite("com.microsoft.GroupQueryAttention")
def decompose_group_query_attention(b: Builder, node: Node) -> Results:
    """Replace GroupQueryAttention with MatMul and Softmax."""
    extras = [tensor.name for tensor in node.inputs[_FIRST_UNSUPPORTED_INPUT:] if tensor.name]
    require(not extras, f"the rewrite does not support the input '{next(iter(extras), '')}'")
    require(not node.attrs.get("sliding_window_cache"), "sliding_window_cache is not supported")
    query, key, value = _split_heads(b, node)
    length, total = b.size(query, 2), h.as_size(b, node.inputs[6])
    lengths = b.cast(b.Reshape(node.inputs[5], [-1]), types.INT64) + 1
    # A first prompt starts at 0 however it is padded.
    first = (lengths - length) * b.cast(total > length, types.INT64)
    if node.attrs.get("do_rotary"):
        positions = node.input(9) or h.unsqueeze(b, first, 1) + h.iota(b, length)
        cos, sin = (b.Gather(cache, positions) for cache in node.inputs[7:9])
        interleaved = node.attrs.get("rotary_interleaved", 0)
        query, key = (common.rotate(b, x, cos, sin, interleaved) for x in (query, key))
    key = _update_cache(b, node.input(3), key, first, total)
    value = _update_cache(b, node.input(4), value, first, total)

    scores = common.compute_scores(b, query, key, node.attrs.get("scale") or None)
    scores = common.apply_softcap(b, scores, node.attrs.get("softcap"))
    if bias := node.input(10):
        rest = [*h.get_sizes(b, bias)[:3], b.size(key, 2)]
        padded = b.Concat(bias, h.full(b, rest, 0, bias.dtype), axis=3)
        scores = scores + h.take(b, padded, 3, 0, b.size(key, 2))
    mask = common.mask_to_bias(b, _build_mask(b, node, query, key, first, lengths), scores.dtype)
    y = _compute_weights(b, node, scores + mask) @ common.repeat_heads(b, value, query)
    if node.attrs.get("local_window_size", -1) > 0:  # a prompt's padding may see no key at all
        y = b.Where(common.sees_a_key(b, mask), y, 0.0)
    return common.merge_heads(b, y), key, value


def _split_heads(b: Builder, node: Node) -> list[Tensor]:
    heads, shared = node.attrs["num_heads"], node.attrs["kv_num_heads"]
    if node.input(1):
        counts = (heads, shared, shared)
        return [common.split_heads(b, x, n) for x, n in zip(node.inputs, counts, strict=False)]
    packed = common.split_heads(b, node.inputs[0], heads + 2 * shared)
    spans = ((0, heads), (heads, heads + shared), (heads + shared, heads + 2 * shared))
    return [h.take(b, packed, 1, start, stop) for start, stop in spans]


def _update_cache(
    b: Builder, past: Tensor | None, new: Tensor, first: Tensor, total: Tensor
) -> Tensor:
    """For each sequence its past up to `first`, then what is new, then zeros."""
    if past is None:
        return new
    batch, heads, length, size = h.get_sizes(b, new)
    room = h.at_least(b, total, b.size(past, 2))
    place, first = h.unsqueeze(b, h.iota(b, room), 1), h.trailing(b, first, 3)
    offset = place - first
    source = b.Where(offset < 0, place, b.Where(offset < length, offset, length) + b.size(past, 2))
    pool = b.Concat(past, new, h.full(b, [batch, heads, 1, size], 0, new.dtype), axis=2)
    return b.GatherElements(pool, b.Expand(source, b.sizes(batch, heads, room, size)), axis=2)


def _build_mask(
    b: Builder, node: Node, query: Tensor, key: Tensor, first: Tensor, lengths: Tensor
) -> Tensor:
    is_real = h.iota(b, b.size(key, 2)) < h.trailing(b, lengths, 3)
    if not node.attrs.get("causal", 1):
        return is_real
    behind = common.compute_distances(b, query, key, h.trailing(b, first, 3))
    visible = is_real & (behind > -1)
    if (window := node.attrs.get("local_window_size", -1)) > 0:
        visible = visible & (behind < window)
    return visible


def _compute_weights(b: Builder, node: Node, scores: Tensor) -> Tensor:
    """A sink takes its share of the softmax, and has no value."""
    sink = node.input(11)
    if sink is None and node.attrs.get("smooth_softmax") != 1:
        return b.Softmax(scores, axis=-1)
    rows = [*h.get_sizes(b, scores)[:3], b.sizes(1)]
    sinks = h.full(b, rows, h.trailing(b, sink, 2) if sink else 0, scores.dtype)
    return h.take(b, b.Softmax(b.Concat(sinks, scores, axis=3), axis=-1), 3, 1)
