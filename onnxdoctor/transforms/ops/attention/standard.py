"""ONNX's Attention, FlexAttention and RotaryEmbedding."""

import functools
import math
import operator

from onnxdoctor.ir import types
from onnxdoctor.ir.builder import Operand
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, Node, Results, Tensor, require, rewrite
from onnxdoctor.transforms.ops.attention import _common as common


@rewrite("Attention")
def decompose_attention(b: Builder, node: Node) -> Results:
    """Replace Attention with MatMul and Softmax."""
    query, key, value = node.inputs[:3]
    is_flat = h.get_rank(query) == 3
    if is_flat:
        for name in ("q_num_heads", "kv_num_heads"):
            require(name in node.attrs, f"{name} is missing")
        query = common.split_heads(b, query, node.attrs["q_num_heads"])
        key, value = (common.split_heads(b, x, node.attrs["kv_num_heads"]) for x in (key, value))
    first: Operand = 0
    if past := node.input(4):
        first = b.size(past, 2)
        key, value = b.Concat(past, key, axis=2), b.Concat(node.input(5), value, axis=2)
    elif lengths := node.input(6):
        first = h.trailing(b, lengths - b.size(query, 2), 3)
    raw = common.compute_scores(b, query, key, node.attrs.get("scale"))
    limited = common.apply_softcap(b, raw, node.attrs.get("softcap"))
    bias = _build_bias(b, node, query, key, first)
    biased = limited + bias if bias else limited
    weights = b.Softmax(b.cast(biased, node.attrs.get("softmax_precision", raw.dtype)), axis=-1)
    weights = b.cast(weights, raw.dtype)
    y = b.cast(weights, value.dtype) @ common.repeat_heads(b, value, query)
    if bias and _may_mask_a_row(node):
        # After the product, so that TensorRT still finds the pattern that it fuses.
        sees_a_key = common.sees_a_key(b, bias)
        y, weights = b.Where(sees_a_key, y, 0.0), b.Where(sees_a_key, weights, 0.0)
    y = b.cast(common.merge_heads(b, y) if is_flat else y, raw.dtype)
    stage = (raw, limited, biased, weights)[node.attrs.get("qk_matmul_output_mode", 0)]
    return y, key, value, stage


def _may_mask_a_row(node: Node) -> bool:
    return bool(node.input(3) or node.input(6)) or node.attrs.get("left_window_size", -1) >= 0


def _build_bias(
    b: Builder, node: Node, query: Tensor, key: Tensor, first: Operand
) -> Tensor | None:
    behind = common.compute_distances(b, query, key, first)
    conditions = [behind > -1] if node.attrs.get("is_causal") else []
    if (left := node.attrs.get("left_window_size", -1)) >= 0:
        conditions.append(behind < left + 1)
    if (right := node.attrs.get("right_window_size", -1)) >= 0:
        conditions.append(behind > -right - 1)
    if lengths := node.input(6):
        conditions.append(h.iota(b, b.size(key, 2)) < h.trailing(b, lengths, 3))
    biases = []
    if conditions:
        is_allowed = functools.reduce(operator.and_, conditions)
        biases.append(common.mask_to_bias(b, is_allowed, query.dtype))
    if mask := node.input(3):
        is_flag = mask.dtype == types.BOOL
        mask = common.mask_to_bias(b, mask, query.dtype) if is_flag else b.cast(mask, query.dtype)
        biases.append(_pad_mask(b, node, mask, key))
    return functools.reduce(operator.add, biases) if biases else None


def _pad_mask(b: Builder, node: Node, mask: Tensor, key: Tensor) -> Tensor:
    """From opset 24, the keys past the end of a short mask are masked."""
    assert key.shape is not None
    if node.opset < 24 or not mask.shape or mask.shape[-1] == key.shape[2]:
        return mask
    rows = [b.size(mask, axis) for axis in range(h.get_rank(mask) - 1)]
    filler = h.full(b, [*rows, b.size(key, 2) - b.size(mask, -1)], -math.inf, mask.dtype)
    return b.Concat(mask, filler, axis=h.get_rank(mask) - 1)


@rewrite("ai.onnx.preview.FlexAttention")
def decompose_flex_attention(b: Builder, node: Node) -> Results:
    """Replace FlexAttention with MatMul, Softmax and its own subgraphs."""
    query, key, value = node.inputs
    usual = types.DOUBLE if query.dtype == types.DOUBLE else types.FLOAT
    precision = node.attrs.get("softmax_precision", usual)
    scores = b.cast(common.compute_scores(b, query, key, node.attrs.get("scale")), precision)
    if body := node.attrs.get("score_mod"):
        (scores,) = b.copy(body, [scores])
    weights = b.Softmax(scores, axis=-1)
    if body := node.attrs.get("prob_mod"):
        (weights,) = b.copy(body, [weights])
    values = b.cast(common.repeat_heads(b, value, query), precision)
    return b.cast(weights @ values, query.dtype)


@rewrite("RotaryEmbedding")
def decompose_rotary_embedding(b: Builder, node: Node) -> Results:
    """Replace RotaryEmbedding with Slice and Mul."""
    x, cos, sin = node.inputs[:3]
    is_flat = h.get_rank(x) == 3
    if is_flat:
        require(node.attrs.get("num_heads"), "num_heads is missing")
        x = common.split_heads(b, x, node.attrs["num_heads"])
    if positions := node.input(3):
        cos, sin = b.Gather(cos, positions), b.Gather(sin, positions)
    pairs = node.attrs.get("rotary_embedding_dim", 0) // 2
    if pairs and pairs != h.get_static_value(b.size(cos, 2)):
        cos, sin = h.take(b, cos, 2, 0, pairs), h.take(b, sin, 2, 0, pairs)
    y = common.rotate(b, x, cos, sin, node.attrs.get("interleaved", 0))
    return common.merge_heads(b, y) if is_flat else y
