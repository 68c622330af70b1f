"""TensorRT's NMS plugins, as their kernels in TensorRT OSS 10.16 define them.

The rewrites compute in FLOAT, whatever the type of the inputs.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnxdoctor.ir import types
from onnxdoctor.ir.plugins import has_default_keys, read_field
from onnxdoctor.ir.types import FLOAT, INT32
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, CannotFix, Node, Tensor, require
from onnxdoctor.transforms.ops._box_coding import CodeType, decode_with_anchors, decode_with_priors
from onnxdoctor.transforms.ops._detections import (
    Detections,
    Selection,
    Suppress,
    detect,
    fill_padding,
    list_indices,
)
from onnxdoctor.transforms.suppression import to_corners

_NOT_COMPARED = "the rewrite follows NVIDIA's source, and was not compared with the plugin"
_MAX_ROWS = 2**20
_MAX_TOP_K = 4096
_MAX_EFFICIENT_CANDIDATES = 5000  # its README says 4096, which `initialize` overwrites
_LEAST_FILTERING_THRESHOLD = np.float32(0.007)


def emit_nms_plugin(
    b: Builder, node: Node, inputs: Sequence[Tensor], suppress: Suppress
) -> list[Tensor]:
    """The plugin's outputs. `b.notice` and `b.loss` say where they can differ from its own."""
    require(has_default_keys(node), "that version or namespace is not of TensorRT's own plugin")
    require(b.model.opset >= 11, "the rewrite needs opset 11 or later")
    inputs = [x for x in inputs if x.name]
    for x in inputs:
        require(x.dtype, f"the type of '{x.name}' is unknown")
        require(x.dtype in types.FLOATS, f"'{x.name}' is {types.format_type(x.dtype)}, not a float")
    _note(b, _NOT_COMPARED)
    return _EMITTERS[node.op](b, node, inputs, suppress)


def _emit_efficient(
    b: Builder, node: Node, inputs: Sequence[Tensor], suppress: Suppress
) -> list[Tensor]:
    _require_inputs(node, inputs, 2, 3)
    boxes, scores = _read_boxes_and_scores(b, *inputs[:2])
    by_centre = bool(_read_integer(node, "box_coding", 0, 1, 0))
    if len(inputs) == 3:
        _require_shape(inputs[2], "[batch, boxes, 4]", None, _get_size(boxes, 1), 4)
        anchors = h.unsqueeze(b, b.cast(inputs[2], FLOAT), 2)
        boxes = decode_with_anchors(b, boxes, anchors, by_centre)
    elif by_centre:
        boxes = to_corners(b, boxes, by_centre=True)
    has_logits = bool(_read_integer(node, "score_activation", 0, 1, 0))
    how = Selection(
        _read_integer(node, "max_output_boxes", 1, _MAX_ROWS, 100),
        _read_inclusive_iou(node),
        _read_integer(node, "background_class", default=-1),
        is_class_agnostic=bool(_read_integer(node, "class_agnostic", 0, 1, 0)),
    )
    dtype = inputs[0].dtype
    passes = _filter_efficiently(b, node, scores, dtype, has_logits)
    found = detect(b, boxes, scores, passes, how, suppress)
    best = b.Sigmoid(found.scores) if has_logits else found.scores
    results = (found.boxes, dtype), (best, dtype), (found.classes, INT32)
    return [found.count, *(fill_padding(b, found, x, 0, wanted) for x, wanted in results)]


def _emit_efficient_onnx(
    b: Builder, node: Node, inputs: Sequence[Tensor], suppress: Suppress
) -> list[Tensor]:
    """Unlike NonMaxSuppression, it has the classes last, and its limit is for all of them."""
    _require_inputs(node, inputs, 2)
    boxes, scores = _read_boxes_and_scores(b, *inputs)
    require(_get_size(boxes, 2) == 1, "the plugin's indices are wrong for boxes per class")
    if _read_integer(node, "center_point_box", 0, 1, 0):
        boxes = to_corners(b, boxes, by_centre=True)
    rows = _read_integer(node, "max_output_boxes_per_class", 1, _MAX_ROWS)
    how = Selection(rows, _read_inclusive_iou(node))
    passes = _filter_efficiently(b, node, scores, inputs[0].dtype)
    return [list_indices(b, detect(b, boxes, scores, passes, how, suppress))]


def _read_inclusive_iou(node: Node) -> float:
    """EfficientNMS suppresses at the threshold too."""
    threshold = _read_number(node, "iou_threshold", 0.5)
    require(threshold > 0, f"iou_threshold must be above 0, not {threshold:g}")
    return float(np.nextafter(np.float32(threshold), np.float32(0)))


def _filter_efficiently(
    b: Builder, node: Node, scores: Tensor, dtype: int, has_logits: bool = False
) -> Tensor:
    threshold = _read_number(node, "score_threshold", 0.5)
    count = h.get_static_value(h.product(b, h.get_sizes(b, scores)[1:]))
    if count is None or count > _MAX_EFFICIENT_CANDIDATES:
        best = f"an image's best {_MAX_EFFICIENT_CANDIDATES} scores"
        _note(b, f"the plugin looks only at {best}, so the rewrite can fill more rows")
    if threshold < _LEAST_FILTERING_THRESHOLD:
        _note(b, "at a score_threshold below 0.007, the plugin also counts boxes that miss it")
    if has_logits and 0 < threshold < 1:
        threshold = math.log(threshold / (1 - threshold))
    elif has_logits:
        threshold = math.inf if threshold > 0 else -(2**15)
    with np.errstate(over="ignore"):
        passes: Tensor = scores >= float(np.array(threshold).astype(types.to_numpy(dtype)))
    return passes


def _emit_batched(
    b: Builder, node: Node, inputs: Sequence[Tensor], suppress: Suppress
) -> list[Tensor]:
    _require_inputs(node, inputs, 2)
    classes, sets = _read_classes(node)
    _require_shape(inputs[0], f"[batch, boxes, {sets}, 4]", None, None, sets, 4)
    boxes, scores = _read_boxes_and_scores(b, *inputs)
    _require_shape(scores, f"[batch, boxes, {classes}]", None, None, classes, name=inputs[1].name)
    found = _detect_by_class(
        b,
        node,
        boxes,
        scores,
        suppress,
        _read_number(node, "scoreThreshold"),
        _read_number(node, "iouThreshold"),
        clips=_read_flag(node, "clipBoxes", True),
        as_caffe=_read_flag(node, "caffeSemantics", True),
    )
    count = h.squeeze(b, found.count, 1) if node.op == "BatchedNMS_TRT" else found.count
    results = (found.boxes, 0), (found.scores, 0), (found.classes, -1)
    return [count, *(fill_padding(b, found, x, filler, inputs[0].dtype) for x, filler in results)]


def _emit_detection_output(
    b: Builder, node: Node, inputs: Sequence[Tensor], suppress: Suppress
) -> list[Tensor]:
    """Caffe SSD's layer. Each row is the image, the class, the score and the box."""
    _require_inputs(node, inputs, 3)
    require(
        not any(count.consumers for count in node.outputs[1:]),
        "a node reads the count, which is the bits of an INT32 in a FLOAT tensor",
    )
    boxes, scores = _decode_ssd(b, node, inputs)
    thresholds = _read_number(node, "confidenceThreshold"), _read_number(node, "nmsThreshold")
    found = _detect_by_class(b, node, boxes, scores, suppress, *thresholds)
    images, rows = h.get_sizes(b, found.scores)
    columns = [
        h.full(b, [images, rows, 1], h.trailing(b, h.iota(b, images, FLOAT), 2), FLOAT),
        h.trailing(b, fill_padding(b, found, found.classes, -1, FLOAT), 1),
        h.trailing(b, fill_padding(b, found, found.scores, 0, FLOAT), 1),
        fill_padding(b, found, found.boxes, 0, FLOAT),
    ]
    if any(count.name and count.is_used for count in node.outputs[1:]):
        _note(b, "the count is INT32: the same bytes that the plugin writes into a FLOAT output")
    table = b.cast(h.unsqueeze(b, b.Concat(*columns, axis=2), 1), inputs[0].dtype)
    return [table, h.trailing(b, found.count, 2)]


def _decode_ssd(b: Builder, node: Node, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    order = read_field(node, "inputOrder") if "inputOrder" in node.attrs else [0, 2, 1]
    if order is None or sorted(order) != [0, 1, 2]:
        raise CannotFix("inputOrder must hold 0, 1 and 2")
    offsets, scores, priors = (inputs[int(index)] for index in order)
    classes, sets = _read_classes(node)
    _require_shape(priors, "[batch, 2, 4 * priors, 1]", None, 2, None, 1)
    if (known := _get_size(priors, 2)) is not None:
        require(known % 4 == 0, f"'{priors.name}' must hold four numbers for each prior")
    for x, each in ((offsets, 4 * sets), (scores, classes)):
        _require_shape(
            x, f"[batch, {each} * priors, 1, 1]", None, known and known // 4 * each, 1, 1
        )

    images, count = b.size(offsets, 0), b.size(priors, 2) / 4
    if node.op == "NMS_TRT" and _read_flag(node, "isBatchAgnostic", True):
        priors = h.take(b, priors, 0, 0, 1)
    priors = h.reshape(b, b.cast(priors, FLOAT), b.size(priors, 0), 2, count, 1, 4)
    code = CodeType(_read_integer(node, "codeType", 0, 3, CodeType.TF_CENTER))
    is_scaled = _read_flag(node, "varianceEncodedInTarget") and code is not CodeType.TF_CENTER
    variances = None if is_scaled else b.Gather(priors, 1, axis=1)
    offsets = h.reshape(b, b.cast(offsets, FLOAT), images, count, sets, 4)
    scores = h.reshape(b, b.cast(scores, FLOAT), images, count, classes)
    boxes = decode_with_priors(b, offsets, b.Gather(priors, 0, axis=1), variances, code)
    return boxes, b.Sigmoid(scores) if _read_flag(node, "confSigmoid") else scores


def _detect_by_class(
    b: Builder,
    node: Node,
    boxes: Tensor,
    scores: Tensor,
    suppress: Suppress,
    score_threshold: float,
    iou_threshold: float,
    clips: bool = True,
    as_caffe: bool = True,
) -> Detections:
    """The kernels that BatchedNMS_TRT and NMS_TRT share. Boxes are clipped after the NMS."""
    top_k = _read_integer(node, "topK", 1, _MAX_TOP_K)
    rows = _read_integer(node, "keepTopK", 1, _MAX_ROWS)
    require(rows <= top_k, "the plugin writes no detections where keepTopK is above topK")
    require(iou_threshold >= 0, f"the IoU threshold must not be negative, as {iou_threshold:g} is")
    if score_threshold < 0:
        _note(b, "the plugin puts negative scores after its padding")
    in_pixels = not _read_flag(node, "isNormalized")
    if in_pixels and not as_caffe:
        b.loss = (
            "the plugin adds 1 to the sides of boxes but not of their overlap, so it keeps more"
        )
    elif in_pixels and clips:
        b.loss = (
            "the boxes are clipped to 1 but isNormalized is 0, so the plugin takes those that lie "
            "apart to share a pixel, and can keep fewer"
        )
    elif in_pixels:
        _note(b, "the two can differ on boxes as small as a pixel")
    background = _read_integer(node, "backgroundLabelId")
    how = Selection(rows, iou_threshold, background, top_k, counts_pixels=in_pixels and as_caffe)
    found = detect(b, boxes, scores, scores > score_threshold, how, suppress)
    return replace(found, boxes=h.clamp(b, found.boxes, 0, 1)) if clips else found


def _read_boxes_and_scores(b: Builder, boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """FLOAT [images, boxes, 1 or classes, 4] and [images, boxes, classes]."""
    is_shared = h.get_rank(boxes) != 4
    layout = "[batch, boxes, 4] or [batch, boxes, 1 or classes, 4]"
    _require_shape(boxes, layout, *[None] * (2 if is_shared else 3), 4)
    sets = 1 if is_shared else _get_size(boxes, 2)
    sizes = [_get_size(boxes, 0), _get_size(boxes, 1), None if sets == 1 else sets]
    has_tail = h.get_rank(scores) == 4
    _require_shape(scores, f"[batch, boxes, classes] for '{boxes.name}'", *sizes, *[1] * has_tail)
    require(_get_size(scores, 2) != 0, f"'{scores.name}' has no classes")
    boxes, scores = b.cast(boxes, FLOAT), b.cast(scores, FLOAT)
    return (
        h.unsqueeze(b, boxes, 2) if is_shared else boxes,
        h.squeeze(b, scores, 3) if has_tail else scores,
    )


def _read_classes(node: Node) -> tuple[int, int]:
    """How many there are, and how many sets of boxes."""
    classes = _read_integer(node, "numClasses", 1)
    return classes, 1 if _read_integer(node, "shareLocation") else classes


def _read_number(node: Node, name: str, default: float | None = None) -> float:
    if name not in node.attrs and default is not None:
        return default
    require(name in node.attrs, f"the attribute {name} is missing")
    values = read_field(node, name)
    if values is None or len(values) != 1 or math.isnan(values[0]):
        raise CannotFix(f"the attribute {name} must be one number")
    return values[0]


def _read_integer(
    node: Node, name: str, least: int = -(2**31), most: int = 2**31 - 1, default: int | None = None
) -> int:
    value = _read_number(node, name, default)
    is_valid = isinstance(value, int) and least <= value <= most
    require(is_valid, f"{name} must be an integer from {least} to {most}, not {value}")
    return int(value)


def _read_flag(node: Node, name: str, default: bool = False) -> bool:
    return bool(_read_integer(node, name, default=default))


def _get_size(x: Tensor, axis: int) -> int | None:
    size = (x.shape or ())[axis]
    return size if isinstance(size, int) else None


def _require_inputs(node: Node, inputs: Sequence[Tensor], *counts: int) -> None:
    wanted = " or ".join(map(str, counts))
    require(len(inputs) in counts, f"{node.op} takes {wanted} inputs, not {len(inputs)}")


def _require_shape(x: Tensor, layout: str, *sizes: int | None, name: str = "") -> None:
    fits = h.get_rank(x) == len(sizes) and all(
        size is None or _get_size(x, axis) in (None, size) for axis, size in enumerate(sizes)
    )
    require(fits, f"the shape of '{name or x.name}' must be {layout}")


def _note(b: Builder, clause: str) -> None:
    if clause not in b.notice:
        b.notice = f"{b.notice}; {clause}" if b.notice else clause


_EMITTERS = {
    "BatchedNMSDynamic_TRT": _emit_batched,
    "BatchedNMS_TRT": _emit_batched,
    "EfficientNMS_ONNX_TRT": _emit_efficient_onnx,
    "EfficientNMS_TRT": _emit_efficient,
    "NMSDynamic_TRT": _emit_detection_output,
    "NMS_TRT": _emit_detection_output,
}
NMS_PLUGINS = frozenset(_EMITTERS)
