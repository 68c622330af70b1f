"""Operators that pick or move elements, written with plain Gather, Where and Transpose."""

import numpy as np

from onnxdoctor.errors import require
from onnxdoctor.ir import types
from onnxdoctor.ir.builder import Builder, Results
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.transforms.helpers import (
    as_size,
    at_least,
    axis_of,
    flat_index,
    from_front,
    iota,
    known,
    move_axis,
    product,
    rank_of,
    reshape,
    sizes_of,
    static_size,
    take,
    trailing,
    transpose,
    unsqueeze,
)
from onnxdoctor.transforms.rewrite import rewrite


@rewrite("GatherElements")
def gather_elements(b: Builder, node: Node) -> Results:
    """Gather from the flattened data."""
    data, indices = node.inputs
    axis, sizes = axis_of(data, node.attrs.get("axis", 0)), sizes_of(b, data)
    places = from_front(b, indices, sizes[axis]) * product(b, sizes[axis + 1 :])
    for other, count in enumerate(sizes_of(b, indices)):
        if other != axis:
            line = iota(b, count) * product(b, sizes[other + 1 :])
            places = places + trailing(b, line, len(sizes) - other - 1)
    return b.Gather(b.Reshape(data, [-1]), places)


@rewrite("GatherND")
def gather_nd(b: Builder, node: Node) -> Results:
    """Gather from the data with its indexed axes flattened."""
    data, indices = node.inputs
    shared, sizes = node.attrs.get("batch_dims", 0), sizes_of(b, data)
    end = shared + static_size(indices, -1)
    places = flat_index(b, indices, sizes[shared:end])
    if shared:
        lines = reshape(b, iota(b, product(b, sizes[:shared])), *sizes[:shared])
        places = places + trailing(
            b, lines * product(b, sizes[shared:end]), rank_of(places) - shared
        )
    return b.Gather(reshape(b, data, product(b, sizes[:end]), *sizes[end:]), places)


@rewrite("OneHot")
def one_hot(b: Builder, node: Node) -> Results:
    """Write OneHot by comparing with every class."""
    indices, depth, values = node.inputs
    count, rank = as_size(b, depth), rank_of(indices) + 1
    axis = node.attrs.get("axis", -1) % rank
    classes = trailing(b, iota(b, count), rank - axis - 1)
    hits = b.Equal(from_front(b, unsqueeze(b, indices, axis), count), classes)
    return b.Gather(values, b.cast(hits, types.INT64))


@rewrite("Trilu", when=lambda node: "upper" not in node.attrs)
def explicit_side(b: Builder, node: Node) -> Results:
    """Write out upper=1, which is ONNX's default."""
    return b.Trilu(node.inputs[0], node.input(1), upper=1)


@rewrite("Trilu")
def triangle(b: Builder, node: Node) -> Results:
    """Write Trilu by comparing row and column numbers."""
    x = node.inputs[0]
    diagonals = iota(b, b.size(x, -1)) - trailing(b, iota(b, b.size(x, -2)), 1)
    k = node.input(1) or 0
    dropped = diagonals < k if node.attrs.get("upper", 1) else diagonals > k
    return x & ~dropped if x.dtype == types.BOOL else b.Where(dropped, 0, x)


@rewrite("ReverseSequence")
def reverse_sequence(b: Builder, node: Node) -> Results:
    """Gather each sequence's steps in reverse."""
    x, lengths = node.inputs[0], trailing(b, node.inputs[1], 1)
    batch_axis = node.attrs.get("batch_axis", 1)
    x = move_axis(b, x, batch_axis, 0)
    batch, time, *rest = sizes_of(b, x)
    steps = iota(b, time)
    places = b.Where(steps < lengths, lengths - 1 - steps, steps)
    places = places + trailing(b, iota(b, batch) * time, 1)
    return move_axis(b, b.Gather(reshape(b, x, batch * time, *rest), places), 0, batch_axis)


@rewrite("SpaceToDepth")
def space_to_depth(b: Builder, node: Node) -> Results:
    """Write SpaceToDepth with Reshape and Transpose."""
    x, block = node.inputs[0], node.attrs["blocksize"]
    require(x.rank == 4, "its input is not known to have rank 4")
    batch, channels, height, width = sizes_of(b, x)
    blocks = reshape(b, x, batch, channels, height / block, block, width / block, block)
    order = [0, 1, 3, 5, 2, 4] if node.attrs.get("mode") == "CRD" else [0, 3, 5, 1, 2, 4]
    y = transpose(b, blocks, order)
    return reshape(b, y, batch, channels * block**2, height / block, width / block)


def _repeats_its_input(node: Node) -> bool:
    return node.attrs.get("mode") in ("wrap", "reflect", "edge") and not node.input(3)


@rewrite("Pad", when=_repeats_its_input)
def pad_by_gathers(b: Builder, node: Node) -> Results:
    """Gather the elements that the padding repeats."""
    x, mode = node.inputs[0], node.attrs["mode"]
    rank = rank_of(x)
    pads: Tensor = node.input(1) or b.constant(np.array(node.attrs["pads"]))
    for axis in range(rank):
        before, after = (take(b, pads, 0, i, i + 1) for i in (axis, rank + axis))
        if known(before) == known(after) == 0:
            continue
        # A negative amount cuts first, and only what is left is repeated.
        size, first = b.size(x, axis), at_least(b, -before, 0)
        kept = at_least(b, size - first - at_least(b, -after, 0), 1)
        places = iota(b, size + before + after) - before - first
        if mode == "wrap":
            places = b.Mod(places, kept)
        elif mode == "reflect":
            period = at_least(b, 2 * (kept - 1), 1)
            places = b.Abs(places)
            places = kept - 1 - b.Abs(places - places / period * period - (kept - 1))
        else:
            places = b.Where(places < 0, 0, b.Where(places < kept, places, kept - 1))
        x = b.Gather(x, places + first, axis=axis)
    return x
