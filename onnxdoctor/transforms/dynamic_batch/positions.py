"""Indices that count from the start of the batch, as those of Range and NonZero do.

Such an index is what the item alone gives, which is never negative, plus the item's position times
an offset. It is good for one thing: to address a tensor in which an item takes just that much room.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from onnxdoctor.ir import dims, types
from onnxdoctor.ir.facts import Array, Origin
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.op_traits import DATA_MOVEMENT, RESHAPES
from onnxdoctor.transforms import constant_folding
from onnxdoctor.transforms.dynamic_batch.layout import (
    BatchFacts,
    Layout,
    refuse,
    refuse_across,
    refuse_pair,
)
from onnxdoctor.transforms.dynamic_batch.routes import find_route, get_point_length
from onnxdoctor.transforms.dynamic_batch.sizes import is_small, move_elements, read_elements
from onnxdoctor.transforms.helpers import get_axis, get_rank

_INDEX_TYPES = frozenset({types.INT32, types.INT64})
_NEVER_NEGATIVE = frozenset({"ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "Shape", "Size"})
_KEEP_SIGN = frozenset({"Add", "Concat", "Div", "Mod", "Mul", "Range"})


def get_index_offsets(facts: BatchFacts, node: Node) -> list[dims.Dim] | None:
    """The offsets with which each item reads or writes its own part of the first input.

    None unless the node's indices address the batch axis. GatherND and ScatterND have several.
    """
    x = node.input(0)
    if x is None or (layout := facts.layouts.get(x)) is None:
        return None
    if layout.count != facts.batch or layout.outer != 1:
        return None
    if node.kind in ("GatherND", "ScatterND") and not node.attrs.get("batch_dims"):
        offsets = [layout.inner * (axis == layout.axis) for axis in range(get_point_length(node))]
        return offsets if layout.axis < len(offsets) else None
    if node.kind == "Gather" and x.rank and get_axis(x, node.attrs.get("axis", 0)) == layout.axis:
        return [layout.inner]
    if node.kind == "MaxUnpool" and layout.axis == 0 and not node.input(2):
        shape = node.outputs[0].shape  # its indices count through the whole result
        return None if shape is None else [layout.inner * dims.compute_volume(shape[1:])]
    return [layout.inner] if node.kind == "RoiAlign" and layout.axis == 0 else None


def carry_indexing(facts: BatchFacts, node: Node) -> bool:
    """False unless the node addresses the batch axis, each item its own part."""
    indices = node.input(2 if node.op == "RoiAlign" else 1)
    if indices is None or indices not in facts.offsets:
        return False
    if (wanted := get_index_offsets(facts, node)) is None:
        return False
    x, y, layout = node.inputs[0], node.outputs[0], facts.layouts[indices]
    if (facts.offsets[indices] != np.array(wanted, object)).any():
        refuse_across(node, x, facts.layouts[x])
    _require_no_offsets(facts, node, *(each for each in node.inputs if each is not indices))
    if node.op.endswith("ND") and layout.axis == get_rank(indices) - 1:
        refuse_across(node, indices, layout)
    if node.op in ("RoiAlign", "ScatterND"):  # the boxes or updates that go with the indices
        other = node.inputs[1 if node.op == "RoiAlign" else 2]
        if other not in facts.layouts or facts.layouts[other].axis != layout.axis:
            refuse_pair(node, indices, other)
        facts.match(node, [indices, other])
    if node.op == "MaxUnpool" and layout != facts.layouts[x]:
        refuse_pair(node, x, indices)
    if node.op == "Gather":
        layout = layout.move(facts.layouts[x].axis + layout.axis)
    layout = facts.layouts[x] if node.op == "ScatterND" else layout
    facts.set_layout(y, replace(layout, is_uniform=False))
    return True


def carry_offsets(facts: BatchFacts, node: Node) -> None:
    """For a node whose outputs have their layouts."""
    if node.kind == "MaxPool" and (indices := node.output(1)) and indices in facts.layouts:
        x = node.inputs[0]
        if facts.layouts[x] != Layout(0, facts.batch, 1, facts.layouts[x].inner):
            refuse_across(node, x, facts.layouts[x])
        volume = dims.compute_volume((x.shape or ())[1 : get_rank(x)])
        facts.set_offsets(indices, [facts.layouts[x].inner * volume])
    if not any(x in facts.offsets for x in node.inputs):
        return
    results = _compute_offsets(facts, node) if node.outputs[0].dtype in _INDEX_TYPES else None
    if results is None:
        _require_no_offsets(facts, node, *node.inputs)
    for y, offsets in zip(node.outputs, results or (), strict=False):
        facts.set_offsets(y, offsets)


def _require_no_offsets(facts: BatchFacts, node: Node, *tensors: Tensor) -> None:
    for x in tensors:
        if x in facts.offsets:
            refuse(node, f"reads '{x.name}', which depends on each item's position in the batch")


def _get_offsets(facts: BatchFacts, x: Tensor) -> Array:
    return facts.offsets.get(x, np.zeros([1] * get_rank(x), object))


def _compute_offsets(facts: BatchFacts, node: Node) -> list[Array] | None:
    if node.kind in ("Add", "Mul", "Sub"):
        result = _compute_arithmetic(facts, node)
        return None if result is None else [result]
    if node.kind == "Concat":
        return _join_offsets(facts, node)
    _require_no_offsets(facts, node, *node.inputs[1:])
    x, y = node.inputs[0], node.outputs[0]
    offsets = facts.offsets[x]
    if node.kind in ("Cast", "Expand") or (node.kind in DATA_MOVEMENT and offsets.size == 1):
        return [offsets.ravel()[0] if offsets.size == 1 else offsets] * len(node.outputs)
    varying = [axis for axis, size in enumerate(offsets.shape) if size > 1]
    if node.kind not in DATA_MOVEMENT or len(varying) > 1:
        return None
    if node.kind == "Reshape" and (y.shape or ())[-1:] == offsets.shape[varying[0] :]:
        return [offsets.ravel()]
    route = find_route(node, 0, varying[0])
    if route and node.kind in RESHAPES | {"Gather", "Split", "Transpose"}:
        after = get_rank(y) - (route.get_output_axis(0) or 0) - 1
        return [offsets.reshape(-1, *[1] * after)] * len(node.outputs)
    moved = move_elements(node, [offsets]) if node.kind in ("Gather", "Slice", "Split") else None
    return moved if moved and all(each.size for each in moved) else None


def _compute_arithmetic(facts: BatchFacts, node: Node) -> Array | None:
    left, right = (_get_offsets(facts, x) for x in node.inputs)
    if node.op == "Sub":
        return None if (left != right).any() else left - right
    other, offsets = (node.inputs[1], left) if (left != 0).any() else (node.inputs[0], right)
    if node.op == "Add":
        return left + right if is_non_negative(other, offsets != 0) else None
    if facts.is_shared(other) and is_small(other) and is_non_negative(other):
        return offsets * read_elements(facts, other)
    return None


def _join_offsets(facts: BatchFacts, node: Node) -> list[Array] | None:
    axis, parts = get_axis(node.inputs[0], node.attrs["axis"]), []
    shape = list(np.broadcast_shapes(*(_drop_axis(facts, x, axis) for x in node.inputs)))
    for x in node.inputs:
        if not isinstance(size := (x.shape or ())[axis], int):
            return None
        shape[axis] = size
        parts.append(np.broadcast_to(_get_offsets(facts, x), shape))
    return [np.concatenate(parts, axis)]


def _drop_axis(facts: BatchFacts, x: Tensor, axis: int) -> list[int]:
    return [1 if each == axis else size for each, size in enumerate(_get_offsets(facts, x).shape)]


def is_non_negative(tensor: Tensor, where: Array | bool = True) -> bool:
    """A negative index counts from the end, which in a batch is that of another item."""
    pending, seen = [tensor], {tensor}
    for x in pending:
        node, elements = x.producer, x.fact.elements
        if x.origin is Origin.CONSTANT:
            if ((constant_folding.evaluate(x) < 0) & (where if x is tensor else True)).any():
                return False
        elif elements and all(each is not None and dims.is_non_negative(each) for each in elements):
            continue
        elif node is None or x.dtype not in _INDEX_TYPES:
            return False
        elif node.kind in DATA_MOVEMENT | _KEEP_SIGN | {"Cast"}:
            sources = node.inputs if node.op in _KEEP_SIGN else node.inputs[:1]
            pending += [each for each in sources if each not in seen]
            seen.update(sources)
        elif node.kind not in _NEVER_NEGATIVE and (node.kind, x) != ("TopK", node.output(1)):
            return False
    return True


def _require_in_order(facts: BatchFacts, node: Node, x: Tensor) -> Layout:
    """One item must follow the other, so that what is selected from them does too."""
    layout = facts.layouts[x]
    is_first = layout.outer == 1 and all(size == 1 for size in (x.shape or ())[: layout.axis])
    if not is_first or layout.count in facts.quotients:
        refuse_across(node, x, layout)
    _require_no_offsets(facts, node, x)
    return layout


def _carry_non_zero(facts: BatchFacts, node: Node) -> None:
    mask, y = node.inputs[0], node.outputs[0]
    facts.require_shared(node, {mask} & facts.from_size)
    layout = _require_in_order(facts, node, mask)
    if layout.count != facts.batch:
        refuse(node, f"selects from '{mask.name}', which is itself a selection from the batch")
    facts.set_layout(y, Layout(1, facts.make_count(_skip_broadcasts(mask))))
    facts.set_offsets(y, [[layout.inner * (axis == layout.axis)] for axis in range(get_rank(mask))])


def _skip_broadcasts(mask: Tensor) -> Tensor:
    """Exporters spell the mask of `y[mask] = f(x[mask])` in two ways."""
    while (node := mask.producer) and node.kind in ("Cast", "Expand", "Identity"):
        if (node.inputs[0].dtype, node.inputs[0].shape) != (types.BOOL, mask.shape):
            break
        mask = node.inputs[0]
    return mask


def carry_compress(facts: BatchFacts, node: Node) -> bool:
    """False for any node but a Compress by a batched condition."""
    if node.kind != "Compress" or node.inputs[1] not in facts.layouts:
        return False
    x, condition = node.inputs
    axis = get_axis(x, node.attrs["axis"]) if "axis" in node.attrs else 0
    if x not in facts.layouts or facts.layouts[x].axis != axis:
        refuse_pair(node, x, condition)
    if "axis" not in node.attrs and x.rank != 1:
        refuse_across(node, x, facts.layouts[x])
    facts.match(node, [x, condition])
    _require_in_order(facts, node, condition)
    facts.set_layout(node.outputs[0], Layout(axis, facts.make_count(_skip_broadcasts(condition))))
    return True


def _carry_suppression(facts: BatchFacts, node: Node) -> None:
    facts.require_shared(node, node.inputs[2:])
    boxes, scores = node.inputs[:2]
    for x in (boxes, scores):
        if x not in facts.layouts or facts.layouts[x].axis != 0:
            refuse_pair(node, boxes, scores)
    layout = facts.match(node, [boxes, scores])
    if layout.count != facts.batch or layout.outer != 1:
        refuse_across(node, boxes, layout)
    facts.set_layout(node.outputs[0], Layout(0, facts.make_count(node)))
    facts.set_offsets(node.outputs[0], [layout.inner, 0, 0])


SELECTORS: dict[str, Callable[[BatchFacts, Node], None]] = {
    "NonMaxSuppression": _carry_suppression,
    "NonZero": _carry_non_zero,
}
