"""TopK past TensorRT's limit on K, and with a K that is known only at run time."""

from onnxdoctor.errors import CannotFix, require
from onnxdoctor.ir import types
from onnxdoctor.ir.builder import Builder, Results
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.transforms.helpers import (
    as_size,
    axis_of,
    full,
    iota,
    known,
    move_axis,
    sizes_of,
    take,
)
from onnxdoctor.transforms.rewrite import rewrite

LARGEST_K = 3840
_MOST_ROUNDS = 64


def _k(node: Node) -> int | None:
    k = node.input(1)
    return known(k) if k else node.attrs.get("k")


@rewrite("TopK", when=lambda node: (_k(node) or 0) > LARGEST_K)
def top_k_in_rounds(b: Builder, node: Node) -> Results:
    """Take the best 3840, then the best of the rest, until there are enough."""
    k, axis = _k(node) or 0, axis_of(node.inputs[0], node.attrs.get("axis", -1))
    starts = range(0, k, LARGEST_K)
    require(len(starts) <= _MOST_ROUNDS, f"it would take {len(starts)} rounds of {LARGEST_K}")
    rounds = [min(LARGEST_K, k - done) for done in starts]
    b.notice = f"more time: one TopK for each {LARGEST_K} of K"
    x = move_axis(b, node.inputs[0], axis, -1)
    left = b.Expand(iota(b, b.size(x, -1), types.INT32), b.Shape(x))
    values, indices, places = [], [], None
    for count in rounds:
        left = _without(b, left, places) if places else left
        pool = b.GatherElements(x, left, axis=-1) if places else x
        best, places = b.multi_op(
            "TopK", pool, [count], outputs=2, largest=node.attrs.get("largest")
        )
        values.append(best)
        indices.append(b.GatherElements(left, places, axis=-1))
    found = b.cast(b.Concat(*indices, axis=-1), types.INT64)
    return [move_axis(b, each, -1, axis) for each in (b.Concat(*values, axis=-1), found)]


def _without(b: Builder, items: Tensor, places: Tensor) -> Tensor:
    """Closes the gaps. Overwriting the winners would confuse them with real -inf."""
    *batch, size = sizes_of(b, items)
    ones, zeros = (full(b, [*batch, n], v, types.INT32) for n, v in ((size, 1), (LARGEST_K, 0)))
    stays = b.ScatterElements(ones, places, zeros, axis=-1)
    moved_to = b.CumSum(stays, b.constant(len(batch))) * stays  # the winners all go to place 0
    return take(b, b.ScatterElements(items, moved_to, items, axis=-1), -1, 1, size - LARGEST_K + 1)


@rewrite("TopK", when=lambda node: _k(node) is None)
def top_k_up_to_a_bound(b: Builder, node: Node) -> Results:
    """Take as many as K can be, and slice."""
    x, k = node.inputs
    axis = axis_of(x, node.attrs.get("axis", -1))
    size = b.size(x, axis)
    bounds = [bound for bound in (known(size), _upper_bound(k)) if bound is not None]
    if not bounds:
        raise CannotFix("neither K nor the length of its axis has a known bound")
    if known(size) is None:
        # The filler stands last and loses every tie, so it never comes among the first K.
        worst = float("-inf") if node.attrs.get("largest", 1) else float("inf")
        require(x.dtype in types.FLOATS, "the length of its axis is dynamic")
        sizes = [bounds[0] if each == axis else n for each, n in enumerate(sizes_of(b, x))]
        x = b.Concat(x, full(b, sizes, worst, x.dtype), axis=axis)
    results = b.multi_op("TopK", x, [min(bounds)], outputs=2, **node.attrs)
    return [take(b, each, axis, 0, as_size(b, k)) for each in results]


def _upper_bound(k: Tensor) -> int | None:
    """Exporters write min(limit, size) as Min, or as ReduceMin of a Concat."""
    node = k.producer
    if k.fact.value is not None:
        return int(k.fact.value.min())
    if node is None:
        return None
    if node.kind in ("Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze"):
        return _upper_bound(node.inputs[0])
    joined = node.inputs[0].producer if node.kind == "ReduceMin" else None
    if node.kind == "Min" or (joined and joined.kind == "Concat"):
        bounds = map(_upper_bound, (joined or node).inputs)
        return min((bound for bound in bounds if bound is not None), default=None)
    return None
