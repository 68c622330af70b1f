"""What TensorRT's NMS plugins compute, in numpy, one box at a time. Keywords are attributes."""

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def in_order(box):
    return np.concatenate([np.minimum(box[:2], box[2:]), np.maximum(box[:2], box[2:])])


def around(centre, size):
    return np.concatenate([centre - size / 2, centre + size / 2])


def compute_iou(one, other, extra_side=0, extra_overlap=0):
    one, other = in_order(one), in_order(other)
    sides = np.minimum(one[2:], other[2:]) - np.maximum(one[:2], other[:2])
    sides = (sides if sides.min() >= 0 else np.zeros(2)) + extra_overlap
    if sides.min() <= 0:
        return 0
    areas = sum((box[2:] - box[:2] + extra_side).prod() for box in (one, other))
    return sides.prod() / (areas - sides.prod())


def select_efficiently(
    boxes,
    scores,
    anchors=None,
    *,
    score_threshold=0.5,
    iou_threshold=0.5,
    max_output_boxes=100,
    background_class=-1,
    score_activation=0,
    class_agnostic=0,
    box_coding=0,
):
    """For one image: the box's number, its corners, its score and its class."""
    if score_activation:
        score_threshold = np.log(score_threshold / (1 - score_threshold))
    kept, least = [], scores.dtype.type(score_threshold)
    for index in np.argsort(-scores.T.ravel(), kind="stable"):
        label, number = divmod(index, len(scores))
        score = scores[number, label]
        if score < least or label == background_class or len(kept) == max_output_boxes:
            continue
        own = boxes[number].reshape(-1, 4).astype(np.float64)
        box = own[label if len(own) > 1 else 0]
        if anchors is not None and box_coding:
            centre, size = anchors[number].reshape(2, 2)
            box = np.concatenate([box[:2] * size + centre, np.exp(box[2:]) * size])
        elif anchors is not None:
            box = in_order(box) + in_order(anchors[number])
        box = around(box[:2], box[2:]) if box_coding else box
        rivals = (each[1] for each in kept if class_agnostic or each[3] == label)
        if all(compute_iou(box, rival) < iou_threshold for rival in rivals):
            kept.append((number, box, sigmoid(score) if score_activation else score, label))
    return kept


def tabulate(images, rows, dtype, class_type, no_class):
    count = np.array([[len(kept)] for kept in images], np.int32)
    boxes, scores = np.zeros((len(images), rows, 4), dtype), np.zeros((len(images), rows), dtype)
    classes = np.full((len(images), rows), no_class, class_type)
    for image, kept in enumerate(images):
        for row, (_, *fields) in enumerate(kept):
            boxes[image, row], scores[image, row], classes[image, row] = fields
    return [count, boxes, scores, classes]


def efficient(boxes, scores, anchors=None, **attrs):
    scores = scores.reshape(scores.shape[:3])
    own = [None if anchors is None else anchors[i % len(anchors)] for i in range(len(boxes))]
    images = [select_efficiently(*each, **attrs) for each in zip(boxes, scores, own, strict=True)]
    return tabulate(images, attrs.get("max_output_boxes", 100), boxes.dtype, np.int32, 0)


def efficient_onnx(boxes, scores, max_output_boxes_per_class, center_point_box=0, **attrs):
    attrs |= {"max_output_boxes": max_output_boxes_per_class, "box_coding": center_point_box}
    rows = [
        (image, label, number)
        for image in range(len(boxes))
        for number, _, _, label in select_efficiently(boxes[image], scores[image], **attrs)
    ] or [(-1, -1, -1)]
    missing = len(boxes) * max_output_boxes_per_class - len(rows)
    return [np.array(rows + rows[-1:] * missing, np.int32)]


def select_by_class(boxes, scores, attrs):
    extra_side = 0 if attrs.get("isNormalized") else 1
    extras = extra_side, extra_side * attrs.get("caffeSemantics", 1)
    found = []
    for label in sorted(set(range(attrs["numClasses"])) - {attrs["backgroundLabelId"]}):
        kept = []
        for number in np.argsort(-scores[:, label], kind="stable")[: attrs["topK"]]:
            score = float(scores[number, label])
            box = boxes[number, 0 if attrs["shareLocation"] else label].astype(np.float64)
            if score > attrs["scoreThreshold"] and all(
                compute_iou(box, each[1], *extras) <= attrs["iouThreshold"] for each in kept
            ):
                kept.append((number, box, score, label))
        found += kept
    best = sorted(found, key=lambda each: -each[2])[: attrs["keepTopK"]]
    clips = attrs.get("clipBoxes", 1)
    return [(n, box.clip(0, 1) if clips else box, *rest) for n, box, *rest in best]


def batched_dynamic(boxes, scores, **attrs):
    images = [select_by_class(*each, attrs) for each in zip(boxes, scores, strict=True)]
    return tabulate(images, attrs["keepTopK"], boxes.dtype, boxes.dtype, -1)


def batched(boxes, scores, **attrs):
    count, *rest = batched_dynamic(boxes, scores, **attrs)
    return [count[:, 0], *rest]


def decode(offset, prior, variance, code, is_scaled):
    size, centre = prior[2:] - prior[:2], (prior[2:] + prior[:2]) / 2
    if code == 3:
        y, x, height, width = offset
        offset, is_scaled = np.array([x, y, width, height]), False
    offset = offset if is_scaled else offset * variance
    if code in (0, 2):
        return prior + offset * (np.tile(size, 2) if code else 1)
    return around(centre + offset[:2] * size, np.exp(offset[2:]) * size)


def detection_output(*inputs, **attrs):
    offsets, scores, priors = (inputs[index] for index in attrs.get("inputOrder", (0, 2, 1)))
    priors = priors.reshape(len(priors), 2, -1, 4)
    boxes = offsets.reshape(len(offsets), priors.shape[2], -1, 4).copy()
    coding = attrs.get("codeType", 3), attrs.get("varianceEncodedInTarget")
    for image, number, label in np.ndindex(boxes.shape[:3]):
        own = priors[0 if attrs.get("isBatchAgnostic", 1) else image, :, number]
        boxes[image, number, label] = decode(boxes[image, number, label], *own, *coding)
    scores = scores.reshape(*boxes.shape[:2], -1)
    scores = sigmoid(scores) if attrs.get("confSigmoid") else scores
    attrs |= {"scoreThreshold": attrs["confidenceThreshold"], "iouThreshold": attrs["nmsThreshold"]}
    count, boxes, scores, classes = batched_dynamic(boxes, scores, **attrs)
    images = np.indices(scores.shape, scores.dtype)[0]
    return [np.dstack([images, classes, scores, boxes])[:, None], count[..., None, None]]


def detection_output_dynamic(*inputs, **attrs):
    return detection_output(*inputs, **attrs | {"isBatchAgnostic": 0})


BY_NAME = {
    "BatchedNMSDynamic_TRT": batched_dynamic,
    "BatchedNMS_TRT": batched,
    "EfficientNMS_ONNX_TRT": efficient_onnx,
    "EfficientNMS_TRT": efficient,
    "NMSDynamic_TRT": detection_output_dynamic,
    "NMS_TRT": detection_output,
}
