"""Attention, with its ways to split heads, to scale, to mask and to encode positions."""

import numpy as np

from benchmarks.fusions.motifs.layers import layer_norm, linear
from benchmarks.fusions.motifs.registry import motif
from benchmarks.fusions.net import Net, Size, Value, compute, need, product, static


def _choose_heads(n: Net, width: int) -> tuple[int, int]:
    depths = [depth for depth in (16, 24, 32, 32, 40, 48, 64, 64, 80, 128) if width % depth == 0]
    need(depths)
    depth = n.pick(*depths)
    return width // depth, depth


def _split_heads(n: Net, x: Value, depth: int, is_key: bool = False) -> Value:
    y = n.reshape(x, *x.shape[:2], x.channels // depth, depth)
    return n.transpose(y, 0, 2, 3, 1) if is_key else n.transpose(y, 0, 2, 1, 3)


def _merge_heads(n: Net, x: Value) -> Value:
    batch, heads, length, depth = x.shape
    y = n.reshape(n.transpose(x, 0, 2, 1, 3), batch, length, product(heads, depth))
    return linear(n, y, y.channels) if n.chance(0.85) else y


def _rotate(n: Net, x: Value) -> Value:
    length, depth = x.shape[2], x.channels
    cos, sin = (
        n.weight(length, depth, spread=0.6) if isinstance(length, int) else n.input(length, depth)
        for _ in range(2)
    )
    n.motifs.append("rotary")
    low, high = n.split(x, -1, 2)
    return n.Add(n.Mul(x, cos), n.Mul(n.concat([n.Neg(high), low], -1), sin))


def _mask(n: Net, scores: Value) -> Value:
    batch, heads, rows, columns = scores.shape
    lowest = n.pick(-1e4, float(np.finfo(n.dtype).min), -np.inf)
    kind = n.pick("added", "bias", "causal", "padding", "where")
    n.motifs.append(f"{kind}_mask")
    if kind == "added":
        return n.Add(scores, n.input(batch, n.pick(1, heads), n.pick(1, rows), columns))
    if kind == "bias":
        return n.Add(scores, n.weight(1, static(heads), static(rows), static(columns), spread=1))
    if kind == "causal":
        past = np.tri(static(rows), static(columns), dtype=bool)
        if n.chance():
            return n.Add(scores, n.constant(np.where(past, 0, lowest)))
        return n.Where(n.constant(past, bool), scores, lowest)
    seen = n.input(batch, 1, 1 if kind == "padding" else rows, columns, dtype=bool)
    if kind == "where":
        return n.Where(seen, scores, lowest)
    return n.Add(scores, n.Where(seen, 0.0, lowest))


def _attend(n: Net, q: Value, keys: Value, v: Value) -> Value:
    """`keys` are transposed already."""
    scale, where = q.channels**-0.5, n.pick("query", "both", "scores", "scores")
    if where == "both":
        q, keys = n.Mul(q, scale**0.5), n.Mul(keys, scale**0.5)
    scores = n.matmul(n.Mul(q, scale) if where == "query" else q, keys)
    if where == "scores":
        scores = n.Mul(scores, scale) if n.chance() else n.Div(scores, 1 / scale)
    if n.chance(0.06):  # Gemma's soft cap
        scores = n.Mul(n.Tanh(n.Div(scores, 5.0)), 5.0)
    if n.chance(0.45):
        scores = _mask(n, scores)
    if n.dtype == np.float16 and n.chance(0.2):
        shares = n.Cast(n.Softmax(n.Cast(scores, to=1), axis=-1), to=n.code)
    else:
        shares = n.Softmax(scores, axis=-1)
    return _merge_heads(n, n.matmul(shares, v))


def _turn(n: Net, k: Value) -> Value:
    return n.transpose(k, 0, 1, 3, 2)


@motif("tokens", 3)
def self_attention(n: Net, x: Value) -> Value:
    _, depth = _choose_heads(n, x.channels)
    bias = n.pick(0, 1)
    q, keys, v = (_split_heads(n, linear(n, x, x.channels, bias), depth, i == 1) for i in range(3))
    return _attend(n, q, keys, v)


@motif("tokens", 3)
def packed_attention(n: Net, x: Value) -> Value:
    heads, depth = _choose_heads(n, x.channels)
    packed = linear(n, x, 3 * x.channels)
    if n.chance(0.4):  # GPT-2
        parts = enumerate(n.split(packed, -1, 3))
        return _attend(n, *(_split_heads(n, part, depth, i == 1) for i, part in parts))
    if n.chance(0.3):  # GPT-NeoX
        q, k, v = n.split(_split_heads(n, packed, 3 * depth), -1, 3)
    else:  # timm
        stacked = n.transpose(n.reshape(packed, *x.shape[:2], 3, heads, depth), 2, 0, 3, 1, 4)
        q, k, v = (n.index(stacked, 0, i) for i in range(3))
    return _attend(n, q, _turn(n, k), v)


@motif("tokens", 3)
def cross_attention(n: Net, x: Value) -> Value:
    """The keys and values are inputs, as from a cache, which leaves room for other nodes."""
    heads, depth = _choose_heads(n, x.channels)
    q = _split_heads(n, linear(n, x, x.channels) if n.chance(0.7) else x, depth)
    if n.chance(0.3):
        q = n.pick(_rotate, _rotate, layer_norm)(n, q)
    batch, length = x.shape[0], n.pick(x.shape[1], 16, 49, 77)
    groups = heads // 2 if heads % 2 == 0 and n.chance(0.25) else heads
    k, v = (_repeat_heads(n, n.input(batch, groups, length, depth), heads) for _ in range(2))
    return _attend(n, q, _turn(n, k), v)


def _repeat_heads(n: Net, x: Value, heads: int) -> Value:
    batch, groups, length, depth = x.shape
    if groups == heads:
        return x
    n.motifs.append("grouped_query")
    y = n.Unsqueeze(x, [2], shape=(batch, groups, 1, length, depth))
    y = n.Expand(y, [1, 1, 2, 1, 1], shape=(batch, groups, 2, length, depth))
    return n.reshape(y, batch, heads, length, depth)


@motif("tokens")
def cached_attention(n: Net, x: Value) -> Value:
    heads, depth = _choose_heads(n, x.channels)
    past = n.pick(15, 64, compute(lambda size: 2 * size + 3, x.shape[1]))
    q, *new = (_split_heads(n, linear(n, x, x.channels, 0), depth) for _ in range(3))
    k, v = (n.concat([n.input(x.shape[0], heads, past, depth), each], 2) for each in new)
    n.outputs += [k, v]
    return _attend(n, q, _turn(n, k), v)


@motif("tokens", 0.7)
def single_head_attention(n: Net, x: Value) -> Value:
    q, k, v = (linear(n, x, x.channels) for _ in range(3))
    scores = n.Mul(n.matmul(q, n.transpose(k, 0, 2, 1)), x.channels**-0.5)
    return n.matmul(n.Softmax(scores, axis=-1), v)


def start_in_attention(n: Net, batch: Size, length: Size, width: int) -> Value:
    """Only the end of an attention, so that a whole block fits after it."""
    heads, depth = _choose_heads(n, width)
    n.motifs.append("end_of_attention")
    columns = n.pick(length, length, 49)
    v = n.input(batch, heads, columns, depth)
    if n.chance():
        q, keys = n.input(batch, heads, length, depth), n.input(batch, heads, depth, columns)
        y = _attend(n, q, keys, v)
    else:
        y = _merge_heads(n, n.matmul(n.Softmax(n.input(batch, heads, length, columns), axis=-1), v))
    return n.Add(n.input(*y.shape), y) if n.chance(0.7) else y
