"""ScatterND, ScatterElements and TensorScatter.

TensorRT has no operator that adds into a tensor, so each result collects the updates meant for it.
"""

import numpy as np

from onnxdoctor.ir import dims, types
from onnxdoctor.ir.facts import Array, Origin
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.constant_folding import evaluate, require_constant
from onnxdoctor.transforms.ops import Builder, Node, Results, Tensor, require, rewrite

_SCATTERS = ("ScatterElements", "ScatterND")
_REDUCTIONS = {"add": "Sum", "mul": "Prod", "max": "Max", "min": "Min"}
_PAIRS = "every pair of an update and an output position"
_MAX_MASKED = 2**28


def _get_reduction(node: Node) -> str:
    name = node.attrs.get("reduction", "none")
    require(name == "none" or name in _REDUCTIONS, f"reduction '{name}' is unknown")
    return str(name)


def _get_identity(reduction: str, dtype: int) -> float:
    if reduction in ("max", "min"):
        return h.lowest(dtype) if reduction == "max" else h.highest(dtype)
    return int(reduction == "mul")


def _merge(b: Builder, reduction: str, data: Tensor, collected: Tensor, axis: int) -> Tensor:
    """`collected` has one axis more than `data`, which runs over the updates of each place."""
    return b.op(reduction.title(), data, h.reduce(b, _REDUCTIONS[reduction], collected, axis))


def _find_last_writer(b: Builder, hits: Tensor, axis: int) -> Tensor:
    """Along `axis`, one more than the last position that is true, or 0."""
    numbers = h.iota(b, b.size(hits, axis), types.INT32) + 1
    numbers = h.trailing(b, numbers, h.get_rank(hits) - axis - 1)
    last = h.reduce(b, "Max", b.Where(hits, numbers, 0), axis)
    return h.at_least(b, b.cast(last, types.INT64), 0)  # the maximum of nothing is very low


@rewrite(*_SCATTERS, priority=10, when=lambda n: n.attrs.get("reduction") == "none")
def drop_default_reduction(b: Builder, node: Node) -> Results:
    """Remove reduction=none, which is the default."""
    return b.op(node.op, *node.inputs, axis=node.attrs.get("axis"))


@rewrite("ScatterND")
def decompose_scatter_nd(b: Builder, node: Node) -> Results:
    """Replace ScatterND with a search for the updates of each row."""
    data, indices, updates = node.inputs
    depth, sizes, reduction = (
        h.get_static_size(indices, -1),
        h.get_sizes(b, data),
        _get_reduction(node),
    )
    count, width = h.product(b, h.get_sizes(b, indices)[:-1]), h.product(b, sizes[depth:])
    rows = h.reshape(b, data, h.product(b, sizes[:depth]), width)
    updates = h.reshape(b, updates, count, width)
    leading = (data.shape or ())[:depth]
    if indices.origin is Origin.CONSTANT and dims.is_static(leading):
        table = _build_writer_table(b, indices, leading)
        if reduction == "none":
            places = b.Where(table < count, table + b.size(rows, 0), -1)
            sources = b.Concat(rows, updates, axis=0)
            own = h.iota(b, b.size(rows, 0))
            last = b.Max(h.reduce(b, "Max", places, 1), own)
            return h.reshape(b, b.Gather(sources, last), *sizes)
        spare = h.full(b, [1, width], _get_identity(reduction, data.dtype), data.dtype)
        collected = b.Gather(b.Concat(updates, spare, axis=0), table)
        return h.reshape(b, _merge(b, reduction, rows, collected, 1), *sizes)
    targets = h.flat_index(b, h.reshape(b, indices, count, depth), sizes[:depth])
    if reduction != "none" and _has_fewer_rows(updates, rows):
        # Updates of one row all end up with the same total, so it doesn't matter which one wins.
        totals = _collect(b, reduction, b.Gather(rows, targets), targets, targets, updates)
        return h.reshape(b, b.ScatterND(rows, h.trailing(b, targets, 1), totals), *sizes)
    own = h.iota(b, b.size(rows, 0))
    return h.reshape(b, _collect(b, reduction, rows, own, targets, updates), *sizes)


def _has_fewer_rows(updates: Tensor, rows: Tensor) -> bool:
    count, total = (updates.shape or (None,))[0], (rows.shape or (None,))[0]
    return isinstance(count, int) and isinstance(total, int) and count < total


def _collect(
    b: Builder, reduction: str, rows: Tensor, places: Tensor, targets: Tensor, updates: Tensor
) -> Tensor:
    hits = b.Equal(h.trailing(b, places, 1), targets)
    h.announce_growth(b, hits, _PAIRS)
    if reduction == "none":
        writer = _find_last_writer(b, hits, 1)
        sources = b.Concat(rows, updates, axis=0)
        return b.Gather(sources, b.Where(writer > 0, writer - 1 + b.size(rows, 0), places))
    collected = b.Where(h.trailing(b, hits, 1), updates, _get_identity(reduction, rows.dtype))
    volume = dims.compute_volume(collected.shape or ())
    is_huge = isinstance(volume, int) and volume > _MAX_MASKED
    if is_huge and reduction == "add" and rows.dtype in types.FLOATS:
        b.loss = "an update that is infinite or NaN makes its whole column NaN"
        return rows + b.cast(hits, rows.dtype) @ updates
    h.announce_growth(b, collected, _PAIRS)
    return _merge(b, reduction, rows, collected, 1)


def _build_writer_table(b: Builder, indices: Tensor, leading: tuple[dims.Dim, ...]) -> Tensor:
    """For each row, the updates that go to it; the rest of its line is one past the last update."""
    require_constant(indices)
    sizes = [size for size in leading if isinstance(size, int)]
    if b.is_trial:
        return b.Expand(b.constant(0), [int(np.prod(sizes)), 1])
    points = evaluate(indices).reshape(-1, len(sizes))
    targets: Array = np.ravel_multi_index(tuple(points.T), sizes, mode="wrap")
    order = np.argsort(targets, kind="stable")
    offsets = np.arange(len(order)) - np.searchsorted(targets[order], targets[order])
    shape = int(np.prod(sizes)), int(offsets.max(initial=0)) + 1
    require(shape[0] * shape[1] <= _MAX_MASKED, "too many updates have the same index")
    table = np.full(shape, len(order))
    table[targets[order], offsets] = order
    return b.constant(table, types.INT64)


@rewrite("ScatterElements", "Scatter")
def decompose_scatter_elements(b: Builder, node: Node) -> Results:
    """Replace ScatterElements with a search for the updates of each element."""
    data, indices, updates = node.inputs
    axis, reduction = h.get_axis(data, node.attrs.get("axis", 0)), _get_reduction(node)
    size, later = b.size(data, axis), h.get_rank(data) - axis - 1
    indices = h.from_front(b, indices, size)
    # On the other axes the indices may cover only the start of the data.
    for other in range(h.get_rank(data)):
        if other != axis and (data.shape or ())[other] != (indices.shape or ())[other]:
            indices, updates = (_extend(b, x, data, other) for x in (indices, updates))
    hits = b.Equal(h.trailing(b, h.iota(b, size), later + 1), h.unsqueeze(b, indices, axis))
    h.announce_growth(b, hits, _PAIRS)
    if reduction == "none":
        writer = _find_last_writer(b, hits, axis + 1)
        sources = b.Concat(h.take(b, data, axis, 0, 1), updates, axis=axis)
        return b.Where(writer > 0, b.GatherElements(sources, writer, axis=axis), data)
    collected = b.Where(hits, h.unsqueeze(b, updates, axis), _get_identity(reduction, data.dtype))
    return _merge(b, reduction, data, collected, axis + 1)


def _extend(b: Builder, x: Tensor, data: Tensor, axis: int) -> Tensor:
    """As long as `data` on this axis. The rest is -1, which is no element's index any more."""
    sizes = h.get_sizes(b, x)
    places = h.at_most(b, h.iota(b, b.size(data, axis)), sizes[axis])
    filler = h.full(b, [*sizes[:axis], 1, *sizes[axis + 1 :]], -1, x.dtype)
    return b.Gather(b.Concat(x, filler, axis=axis), places, axis=axis)


@rewrite("TensorScatter")
def decompose_tensor_scatter(b: Builder, node: Node) -> Results:
    """Replace TensorScatter with a Gather from the cache and the update."""
    cache, update = node.inputs[:2]
    axis, sizes = h.get_axis(cache, node.attrs.get("axis", -2)), h.get_sizes(b, cache)
    batch, length, count = sizes[0], sizes[axis], b.size(update, axis)
    middle, width = h.product(b, sizes[1:axis]), h.product(b, sizes[axis + 1 :])
    starts = node.input(2) or h.full(b, [batch], 0, types.INT64)
    offsets = h.iota(b, length) - h.trailing(b, starts, 2)
    if node.attrs.get("mode") == "circular":
        offsets = b.Mod(offsets, length)
    lines = h.reshape(b, h.iota(b, batch * middle), batch, middle, 1)
    total = batch * middle * length
    kept, new = lines * length + h.iota(b, length), total + lines * count + offsets
    rows = h.reshape(b, cache, total, width), h.reshape(b, update, batch * middle * count, width)
    chosen = b.Gather(b.Concat(*rows, axis=0), b.Where(h.within(offsets, count), new, kept))
    return h.reshape(b, chosen, *sizes)
