"""TopK, ArgMax and ArgMin, which are all one layer in TensorRT."""

from onnxdoctor.ir import types
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, CannotFix, Node, Results, Tensor, require, rewrite
from onnxdoctor.transforms.ops.softmax import unsqueeze_vector

_MAX_ROUNDS = 64


@rewrite("ArgMax", "ArgMin", priority=10, when=lambda node: node.attrs.get("select_last_index"))
def reverse_axis(b: Builder, node: Node) -> Results:
    """Replace select_last_index=1 with a search of the reversed axis."""
    x, axis = node.inputs[0], node.attrs.get("axis", 0)
    last = b.Squeeze(b.size(x, axis), [0]) - 1
    flipped = b.Gather(x, b.Range(last, -1, -1), axis=axis)
    return last - b.op(node.op, flipped, axis=axis, keepdims=node.attrs.get("keepdims"))


rewrite("ArgMax", "ArgMin", priority=20, when=h.has_rank(1))(unsqueeze_vector)


@rewrite("TopK", priority=10, when=lambda node: node.attrs.get("largest") == 0)
def negate_input(b: Builder, node: Node) -> Results:
    """Replace TopK's largest=0 with a TopK of the negated input."""
    x = node.inputs[0]
    require(x.dtype in types.FLOATS, "negating the integer input could overflow")
    values, indices = h.repeat_op(b, node, -x, node.inputs[1], largest=None)
    return [-values, indices]


def _get_k(node: Node) -> int | None:
    k = node.input(1)
    return h.get_static_value(k) if k else node.attrs.get("k")


@rewrite("TopK", priority=20, when=lambda node: (_get_k(node) or 0) > h.MAX_K)
def select_in_rounds(b: Builder, node: Node) -> Results:
    """Split TopK into several with K of at most 3840."""
    k, axis = _get_k(node) or 0, h.get_axis(node.inputs[0], node.attrs.get("axis", -1))
    starts = range(0, k, h.MAX_K)
    require(len(starts) <= _MAX_ROUNDS, f"the rewrite would need {len(starts)} TopK nodes")
    rounds = [min(h.MAX_K, k - done) for done in starts]
    b.notice = f"more time: one TopK for each {h.MAX_K} of K"
    x = h.move_axis(b, node.inputs[0], axis, -1)
    left = b.Expand(h.iota(b, b.size(x, -1), types.INT32), b.Shape(x))
    values, indices, places = [], [], None
    for count in rounds:
        left = _remove_items(b, left, places) if places else left
        pool = b.GatherElements(x, left, axis=-1) if places else x
        largest = node.attrs.get("largest")
        best, places = b.multi_op("TopK", pool, [count], outputs=2, largest=largest)
        values.append(best)
        indices.append(b.GatherElements(left, places, axis=-1))
    found = b.cast(b.Concat(*indices, axis=-1), types.INT64)
    return [h.move_axis(b, each, -1, axis) for each in (b.Concat(*values, axis=-1), found)]


def _remove_items(b: Builder, items: Tensor, places: Tensor) -> Tensor:
    """Closes the gaps. Overwriting the winners would confuse them with real -inf."""
    *batch, size = h.get_sizes(b, items)
    ones, zeros = (h.full(b, [*batch, n], v, types.INT32) for n, v in ((size, 1), (h.MAX_K, 0)))
    stays = b.ScatterElements(ones, places, zeros, axis=-1)
    moved_to = b.CumSum(stays, b.constant(len(batch))) * stays  # the winners all go to place 0
    return h.take(b, b.ScatterElements(items, moved_to, items, axis=-1), -1, 1, size - h.MAX_K + 1)


@rewrite("TopK", priority=25, when=lambda node: _get_k(node) is None)
def select_up_to_bound(b: Builder, node: Node) -> Results:
    """Replace TopK's run-time K with its upper bound and a Slice."""
    x, k = node.inputs
    axis = h.get_axis(x, node.attrs.get("axis", -1))
    size = b.size(x, axis)
    bounds = [
        bound for bound in (h.get_static_value(size), _find_upper_bound(k)) if bound is not None
    ]
    if not bounds:
        raise CannotFix("neither K nor the axis' length has a known bound")
    if h.get_static_value(size) is None:
        # The padding comes last and loses every tie, so it never comes among the first K.
        worst = float("-inf") if node.attrs.get("largest", 1) else float("inf")
        require(x.dtype in types.FLOATS, "the input is not a float, and the axis is dynamic")
        sizes = [bounds[0] if each == axis else n for each, n in enumerate(h.get_sizes(b, x))]
        x = b.Concat(x, h.full(b, sizes, worst, x.dtype), axis=axis)
    results = b.multi_op("TopK", x, [min(bounds)], outputs=2, **node.attrs)
    return [h.take(b, each, axis, 0, h.as_size(b, k)) for each in results]


def _find_upper_bound(k: Tensor) -> int | None:
    """Exporters write min(limit, size) as Min, or as ReduceMin of a Concat."""
    node = k.producer
    if k.fact.value is not None:
        return int(k.fact.value.min())
    if node is None:
        return None
    if node.kind in ("Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze"):
        return _find_upper_bound(node.inputs[0])
    joined = node.inputs[0].producer if node.kind == "ReduceMin" else None
    if node.kind == "Min" or (joined and joined.kind == "Concat"):
        bounds = map(_find_upper_bound, (joined or node).inputs)
        return min((bound for bound in bounds if bound is not None), default=None)
    return None


def _get_axis(node: Node) -> int:
    return int(node.attrs.get("axis", -1 if node.op == "TopK" else 0)) % (node.inputs[0].rank or 1)


def _has_leading_axis(node: Node) -> bool:
    return _get_axis(node) < (node.inputs[0].rank or 0) - 4


@rewrite("ArgMax", "ArgMin", "TopK", priority=30, when=_has_leading_axis)
def select_on_last_axis(b: Builder, node: Node) -> Results:
    """Transpose the axis to the end, and back."""
    x, axis = node.inputs[0], _get_axis(node)
    attrs = {"axis": h.get_rank(x) - 1, "keepdims": None if node.op == "TopK" else 1}
    selected = h.repeat_op(b, node, h.swap_with_last(b, x, axis), *node.inputs[1:], **attrs)
    results = [h.swap_with_last(b, each, axis) for each in selected]
    return results if node.attrs.get("keepdims", 1) else b.Squeeze(results[0], [axis])
