"""What all forms of attention share. Heads are laid out as [batch, heads, length, head size]."""

from onnxdoctor.ir import types
from onnxdoctor.ir.builder import Operand
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, Tensor


def split_heads(b: Builder, x: Tensor, heads: int) -> Tensor:
    """From [batch, length, heads * head size]."""
    batch, length, hidden = h.get_sizes(b, x)
    return b.Transpose(h.reshape(b, x, batch, length, heads, hidden / heads), perm=[0, 2, 1, 3])


def merge_heads(b: Builder, x: Tensor) -> Tensor:
    batch, heads, length, size = h.get_sizes(b, x)
    return h.reshape(b, b.Transpose(x, perm=[0, 2, 1, 3]), batch, length, heads * size)


def repeat_heads(b: Builder, x: Tensor, query: Tensor) -> Tensor:
    """Keys or values, with each head repeated for the queries that share it."""
    batch, heads, length, size = h.get_sizes(b, x)
    wanted = b.size(query, 1)
    if h.get_static_value(heads) is not None and h.get_static_value(heads) in (
        1,
        h.get_static_value(wanted),
    ):
        return x
    repeated = b.Expand(h.unsqueeze(b, x, 2), b.sizes(1, 1, wanted / heads, 1, 1))
    return h.reshape(b, repeated, batch, wanted, length, size)


def compute_scores(b: Builder, query: Tensor, key: Tensor, scale: float | None) -> Tensor:
    """The queries are scaled first, so that the product stays within FLOAT16."""
    factor: Operand = scale
    if scale is None:
        factor = b.cast(b.Reciprocal(b.Sqrt(b.cast(b.size(query, 3), types.FLOAT))), query.dtype)
    return b.Mul(query, factor) @ b.Transpose(repeat_heads(b, key, query), perm=[0, 1, 3, 2])


def apply_softcap(b: Builder, scores: Tensor, cap: float | None) -> Tensor:
    return b.Tanh(scores / cap) * cap if cap else scores


def compute_distances(b: Builder, query: Tensor, key: Tensor, first: Operand) -> Tensor:
    """How far each key lies behind each query, if the first query has the position `first`."""
    return b.Add(h.unsqueeze(b, h.iota(b, b.size(query, 2)), 1), first) - h.iota(b, b.size(key, 2))


def mask_to_bias(
    b: Builder, is_allowed: Tensor, dtype: int, penalty: float = float("-inf")
) -> Tensor:
    return b.Where(is_allowed, b.constant(0, dtype), b.constant(penalty, dtype))


def sees_a_key(b: Builder, bias: Tensor) -> Tensor:
    return h.reduce(b, "Max", bias, -1, keep=True) > float("-inf")


def rotate(b: Builder, x: Tensor, cos: Tensor, sin: Tensor, interleaved: int) -> Tensor:
    """Rotate pairs of each head's first elements. cos and sin are [batch, length, pairs]."""
    cos, sin, pairs = h.unsqueeze(b, cos, 1), h.unsqueeze(b, sin, 1), b.size(cos, 2)
    if interleaved:
        real, imaginary = (b.Slice(x, [start], pairs * 2, [3], [2]) for start in (0, 1))
    else:
        real, imaginary = h.take(b, x, 3, 0, pairs), h.take(b, x, 3, pairs, pairs * 2)
    parts = [real * cos - imaginary * sin, real * sin + imaginary * cos]
    if interleaved:
        paired = b.Concat(*(h.unsqueeze(b, part, 4) for part in parts), axis=4)
        parts = [h.reshape(b, paired, *h.get_sizes(b, x)[:3], pairs * 2)]
    if h.get_static_value(pairs) is None or h.get_static_value(pairs * 2) != h.get_static_value(
        b.size(x, 3)
    ):
        parts.append(h.take(b, x, 3, pairs * 2))
    return b.Concat(*parts, axis=3) if len(parts) > 1 else parts[0]
