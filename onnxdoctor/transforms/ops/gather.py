"""The Gather operators, and OneHot and ReverseSequence, which become Gather."""

import numpy as np

from onnxdoctor.ir import types
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, Node, Results, rewrite


def _has_negative_indices(node: Node) -> bool:
    indices = node.inputs[1].fact.value
    return indices is not None and bool((indices < 0).any())


@rewrite("Gather", when=_has_negative_indices)
def resolve_negative_indices(b: Builder, node: Node) -> Results:
    """Convert Gather's negative indices to positive ones."""
    (x, given), axis = node.inputs, node.attrs.get("axis", 0)
    indices = np.asarray(given.fact.value, np.int64)
    size = b.Squeeze(b.size(x, axis), [0])
    return b.Gather(x, size * (indices < 0).astype(np.int64) + indices, axis=axis)


@rewrite("GatherElements")
def decompose_gather_elements(b: Builder, node: Node) -> Results:
    """Replace GatherElements with a Gather from the flattened data."""
    data, indices = node.inputs
    axis, sizes = h.get_axis(data, node.attrs.get("axis", 0)), h.get_sizes(b, data)
    places = h.from_front(b, indices, sizes[axis]) * h.product(b, sizes[axis + 1 :])
    for other, count in enumerate(h.get_sizes(b, indices)):
        if other != axis:
            line = h.iota(b, count) * h.product(b, sizes[other + 1 :])
            places = places + h.trailing(b, line, len(sizes) - other - 1)
    return b.Gather(b.Reshape(data, [-1]), places)


@rewrite("GatherND", priority=2, when=lambda node: node.attrs.get("batch_dims"), lowering_only=True)
def drop_batch_dims(b: Builder, node: Node) -> Results:
    """Replace batch_dims with the batch's position in each index."""
    data, indices = node.inputs
    batches, rank = node.attrs["batch_dims"], h.get_rank(indices)
    indices = b.cast(indices, types.INT64)
    one_each = b.sizes(*(b.size(indices, axis) for axis in range(rank - 1)), 1)
    positions = []
    for axis in range(batches):
        steps = b.Range(0, b.Squeeze(b.size(indices, axis), [0]), 1)
        positions.append(b.Expand(b.Unsqueeze(steps, list(range(1, rank - axis))), one_each))
    return b.GatherND(data, b.Concat(*positions, indices, axis=-1))


@rewrite("GatherND")
def decompose_gather_nd(b: Builder, node: Node) -> Results:
    """Replace GatherND with a Gather from the flattened data."""
    data, indices = node.inputs
    shared, sizes = node.attrs.get("batch_dims", 0), h.get_sizes(b, data)
    end = shared + h.get_static_size(indices, -1)
    places = h.flat_index(b, indices, sizes[shared:end])
    if shared:
        lines = h.reshape(b, h.iota(b, h.product(b, sizes[:shared])), *sizes[:shared])
        starts = lines * h.product(b, sizes[shared:end])
        places = places + h.trailing(b, starts, h.get_rank(places) - shared)
    return b.Gather(h.reshape(b, data, h.product(b, sizes[:end]), *sizes[end:]), places)


@rewrite("OneHot")
def decompose_one_hot(b: Builder, node: Node) -> Results:
    """Replace OneHot with Equal and Gather."""
    indices, depth, values = node.inputs
    count, rank = h.as_size(b, depth), h.get_rank(indices) + 1
    axis = node.attrs.get("axis", -1) % rank
    classes = h.trailing(b, h.iota(b, count), rank - axis - 1)
    hits = b.Equal(h.from_front(b, h.unsqueeze(b, indices, axis), count), classes)
    return b.Gather(values, b.cast(hits, types.INT64))


@rewrite("ReverseSequence")
def decompose_reverse_sequence(b: Builder, node: Node) -> Results:
    """Replace ReverseSequence with Gather."""
    x, lengths = node.inputs[0], h.trailing(b, node.inputs[1], 1)
    batch_axis = node.attrs.get("batch_axis", 1)
    x = h.move_axis(b, x, batch_axis, 0)
    batch, time, *rest = h.get_sizes(b, x)
    steps = h.iota(b, time)
    places = b.Where(steps < lengths, lengths - 1 - steps, steps)
    places = places + h.trailing(b, h.iota(b, batch) * time, 1)
    return h.move_axis(b, b.Gather(h.reshape(b, x, batch * time, *rest), places), 0, batch_axis)
