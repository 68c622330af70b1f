"""NonMaxSuppression, with one padded row for each box that it may select."""

import functools

import numpy as np

from onnxdoctor.errors import require
from onnxdoctor.ir import types
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms import suppression
from onnxdoctor.transforms.bounded_shapes.demand import count_best_per_image, count_leading_rows
from onnxdoctor.transforms.bounded_shapes.padder import Padded, Padder, pads
from onnxdoctor.transforms.ops.nms_plugins import NMS_PLUGINS, emit_nms_plugin
from onnxdoctor.transforms.suppression import Candidates, Kept


def suppress(p: Padder, candidates: Candidates, rows: int | Tensor) -> Kept:
    if p.static_nms:
        most = h.get_static_value(rows) or h.MAX_ELEMENTS
        kept = suppression.suppress_statically(p.b, candidates, most)
    else:
        kept = suppression.suppress_exactly(p.b, candidates, rows)
    p.suppressions.append(kept)
    return kept


@pads(*NMS_PLUGINS, plugins=True)
def pad_nms_plugin(p: Padder, node: Node) -> list[Padded]:
    results = emit_nms_plugin(p.b, node, p.read_plain(node), functools.partial(suppress, p))
    return [Padded(each, {}) for each in results]


@pads("NonMaxSuppression")
def pad_nms(p: Padder, node: Node) -> Padded:
    b = p.b
    boxes, scores = p.align([(p.read(node.inputs[0]), 1), (p.read(node.inputs[1]), 2)])
    boxes, scores = p.align([(boxes, 0), (scores, 0)])
    require(scores.rank == 3 and 1 not in scores.axes, "its classes are data-dependent")
    given = (b.Reshape(x, [1]) if x.name else None for x in p.read_plain(node, 2))
    per_class, iou_threshold, score_threshold = (*given, None, None, None)[:3]
    per_class = per_class or b.constant([0])
    values = b.cast(p.fill(scores, -np.inf), types.FLOAT)
    if score_threshold:
        values = b.Where(values > b.cast(score_threshold, types.FLOAT), values, -np.inf)
    corners = suppression.to_corners(b, boxes.tensor, bool(node.attrs.get("center_point_box")))
    threshold = b.cast(iou_threshold, types.FLOAT) if iou_threshold else 0
    images, classes, length = (axis.length for axis in p.list_axes(scores))
    if best := count_best_per_image(node):
        kept = suppress(p, Candidates(corners, values, threshold, per_class), best)
        image = h.trailing(b, h.iota(b, images), 1)
        label = kept.indices / length
        box, count = kept.indices - label * length, kept.counts
    else:
        values = h.reshape(b, values, images * classes, 1, length)
        per_class = h.at_least(b, per_class, 0)
        limits = [h.get_static_value(per_class), count_leading_rows(node.outputs[0], p.static_rows)]
        most = min(
            max(each, 1)
            for each in (*limits, h.get_static_value(length), 2**31)
            if each is not None
        )
        rows = most if most <= h.MAX_K else h.at_least(b, h.at_most(b, length, most), 1)
        kept = suppress(p, Candidates(corners, values, threshold, None, classes), rows)
        group = h.trailing(b, h.iota(b, images * classes), 1)
        image = group / classes
        label, box = group - image * classes, kept.indices
        count = kept.counts if limits[0] else h.at_most(b, kept.counts, per_class)
    return _list_rows(p, scores, [image, label, box], count)


def _list_rows(p: Padder, scores: Padded, columns: list[Tensor], count: Tensor) -> Padded:
    """`columns` broadcast to [groups, rows], and `count` is [groups, 1]."""
    b, (groups, rows) = p.b, h.get_sizes(p.b, columns[-1])
    flat = (b.Reshape(b.Expand(column, b.sizes(groups, rows)), [-1, 1]) for column in columns)
    indices = [axis.to_indices(x) for axis, x in zip(p.list_axes(scores), flat, strict=True)]
    if h.get_static_value(groups) == 1:
        axis = p.axes.prefix(rows, b.Reshape(count, [1]))
    else:
        axis = p.axes.select(
            p.axes.whole(groups * rows), b.Reshape(p.axes.iota(rows) < count, [-1])
        )
    return Padded(b.Concat(*indices, axis=1), {0: axis})
