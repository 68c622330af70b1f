"""TopK of a long axis, in stages.

TensorRT-RTX gives each row of a TopK to one block of threads, so 8 million scores take 29 ms on an
H200. The stages keep the rows short, and break ties by the lower index, as one TopK does.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from onnxdoctor.ir import edit, types
from onnxdoctor.ir.builder import Builder
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.traversal import find_upstream
from onnxdoctor.transforms import helpers as h

_MIN_RATIO = 8  # of the length to K, for a stage to pay
_LONG, _VERY_LONG = 2**14, 2**18
ASSUMED_LENGTH = 2**20  # of a dynamic axis

Best = tuple[Tensor, Tensor]  # values and indices


def select_best(b: Builder, tables: Sequence[Tensor], k: int, length: int) -> list[Best]:
    """For each FLOAT [rows, at least k], where the longest has about `length` columns.

    They share their TopK nodes. Where a value is -inf, its index may repeat.
    """
    if length < max(_VERY_LONG, k * _MIN_RATIO**2):
        found = _select_by_rows(b, _stack(b, tables), k, length)
        pairs = zip(*(_unstack(b, each, tables) for each in found), strict=True)
    else:
        pairs = zip(*_select_by_blocks(b, tables, k, length), strict=True)
    if len(tables) == 1 and not _is_long(length, k):
        return list(pairs)
    limits = (b.size(x, 1) - 1 for x in tables)
    return [(v, h.at_most(b, i, last)) for (v, i), last in zip(pairs, limits, strict=True)]


def split_long_top_k(b: Builder, nodes: Iterable[Node]) -> None:
    """Those with one K that don't depend on each other, as a pyramid's levels, go together."""
    groups: dict[object, list[Node]] = defaultdict(list)
    earlier: set[Node] = set()
    for node in nodes:
        x, k = node.inputs[0], h.get_static_value(node.inputs[1])
        is_last = x.rank in (1, 2) and node.attrs.get("axis", -1) in (-1, h.get_rank(x) - 1)
        if k and is_last and x.dtype == types.FLOAT and node.attrs.get("largest", 1):
            before = frozenset(earlier.intersection(find_upstream([x])))
            groups[k, (x.shape or ())[:-1], before].append(node)
        earlier.add(node)
    for group in groups.values():
        k = h.get_static_value(group[0].inputs[1]) or 0
        sizes = (h.get_static_value(b.size(node.inputs[0], -1)) for node in group)
        if not _is_long(length := max(size or ASSUMED_LENGTH for size in sizes), k):
            continue
        b.prefix, added = group[0].name, [0] * (group[0].inputs[0].rank == 1)
        tables = [h.unsqueeze(b, node.inputs[0], *added) for node in group]
        for node, best in zip(group, select_best(b, tables, k, length), strict=True):
            for old, new in zip(node.outputs, best, strict=True):
                edit.redirect(old, h.squeeze(b, new, *added))


def _is_long(length: int, k: int) -> bool:
    return length >= max(_LONG, k * _MIN_RATIO)


def _top_k(b: Builder, x: Tensor, k: int) -> Best:
    values, indices = b.multi_op("TopK", x, [k], axis=h.get_rank(x) - 1, outputs=2)
    return values, indices


def _lengthen(b: Builder, x: Tensor, length: Tensor) -> Tensor:
    rows, columns = h.get_sizes(b, x)
    if h.get_static_value(length - columns) == 0:
        return x
    return b.Concat(x, h.full(b, [rows, length - columns], -np.inf, x.dtype), axis=1)


def _stack(b: Builder, tables: Sequence[Tensor]) -> Tensor:
    if len(tables) == 1:
        return tables[0]
    longest = b.size(tables[0], 1)
    for x in tables[1:]:
        longest = h.at_least(b, longest, b.size(x, 1))
    return b.Concat(*(_lengthen(b, x, longest) for x in tables), axis=0)


def _unstack(b: Builder, x: Tensor, tables: Sequence[Tensor]) -> list[Tensor]:
    if len(tables) == 1:
        return [x]
    parts = h.reshape(b, x, len(tables), b.size(tables[0], 0), b.size(x, 1))
    return [b.Gather(parts, index) for index in range(len(tables))]


def _select_by_rows(b: Builder, x: Tensor, k: int, length: int) -> Best:
    """The best of each part of a row, and then the best of those."""
    if not _is_long(length, k):
        return _top_k(b, x, k)
    (rows, columns), parts = h.get_sizes(b, x), math.isqrt(length // k)
    width = h.at_least(b, (columns + (parts - 1)) / parts, k)
    values, indices = _top_k(b, h.reshape(b, _lengthen(b, x, width * parts), rows, parts, width), k)
    indices += h.trailing(b, h.iota(b, parts) * width, 1)
    values, places = _top_k(b, h.reshape(b, values, rows, parts * k), k)
    return values, h.gather_by_row(b, h.reshape(b, indices, rows, parts * k), places)


def _select_by_blocks(
    b: Builder, tables: Sequence[Tensor], k: int, length: int
) -> tuple[list[Tensor], list[Tensor]]:
    """The best K elements lie in the K blocks whose own best are highest."""
    size, blocked = 2 ** int(math.log2(length / k) / 2), []
    for x in tables:
        rows, columns = h.get_sizes(b, x)
        count = h.at_least(b, (columns + (size - 1)) / size, k)
        blocked.append(h.reshape(b, _lengthen(b, x, count * size), rows, count, size))
    peaks = _stack(b, [h.reduce(b, "Max", x, 2) for x in blocked])
    best = _select_by_rows(b, peaks, k, length // size)[1]
    # In their own order again, for the ties.
    blocks = h.gather_by_row(b, best, _top_k(b, -b.cast(best, types.FLOAT), k)[1])
    pools = []
    for x, own in zip(blocked, _unstack(b, blocks, tables), strict=True):
        is_real = own < b.size(x, 1)
        found = h.gather_by_row(b, x, b.Where(is_real, own, 0))
        pools.append(b.Reshape(b.Where(h.trailing(b, is_real, 1), found, -np.inf), [-1, k * size]))
    values, places = _select_by_rows(b, _stack(b, pools), k, k * size)
    indices = h.gather_by_row(b, blocks, places / size) * size + places - places / size * size
    return _unstack(b, values, tables), _unstack(b, indices, tables)
