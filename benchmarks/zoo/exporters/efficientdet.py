"""EfficientDet-D0 as automl's serving graph has it, from the uint8 image to CombinedNMS."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tf2onnx

from benchmarks.zoo.exporters.rounding import round_weights
from benchmarks.zoo.usage import Usage, locate_feed, make_profile, save_arrays

# EfficientNet-B0's stages: expansion, width, kernel, stride, repeats.
_STAGES = (
    (1, 16, 3, 1, 1),
    (6, 24, 3, 2, 2),
    (6, 40, 5, 2, 2),
    (6, 80, 3, 2, 3),
    (6, 112, 5, 1, 3),
    (6, 192, 5, 2, 4),
    (6, 320, 3, 1, 1),
)
_SMALL_STAGES = ((1, 8, 3, 2, 1), (2, 8, 3, 2, 1), (2, 16, 3, 2, 1), (2, 16, 3, 2, 1))
_ANCHORS, _THRESHOLD = 9, 0.2


class Detector:
    """The first, eager call draws each weight and measures each statistic. Tracing reuses them."""

    def __init__(self, small: bool) -> None:
        self.stages = _SMALL_STAGES if small else _STAGES
        self.size, self.width, self.repeats = (128, 16, 1) if small else (512, 64, 3)
        self.classes, self.candidates, self.detections = (4, 60, 20) if small else (90, 1500, 100)
        self._rng = np.random.default_rng(0)
        self._weights: dict[str, Any] = {}

    def __call__(self, image: Any) -> dict[str, Any]:
        signature = (tf.float32, tf.float32)
        x, scales = tf.map_fn(self._preprocess, image, fn_output_signature=signature)
        levels = self._run_backbone(x)
        for index in range(self.repeats):
            levels = self._run_bifpn(levels, f"bifpn{index}")
        logits = self._run_head(levels, "class", self.classes)
        boxes = self._decode(self._run_head(levels, "box", 4), self._make_anchors(levels))
        boxes, scores, classes, count = tf.image.combined_non_max_suppression(
            tf.expand_dims(boxes, 2),
            tf.sigmoid(logits),
            max_output_size_per_class=self.detections,
            max_total_size=self.detections,
            iou_threshold=0.5,
            score_threshold=_THRESHOLD,
            clip_boxes=False,
        )
        return {
            "detection_boxes": tf.clip_by_value(boxes, 0, self.size) * scales[:, None, None],
            "detection_scores": scores,
            "detection_classes": classes + 1,
            "num_detections": count,
        }

    def _preprocess(self, image: Any) -> tuple[Any, Any]:
        x = (tf.cast(image, tf.float32) - [123.7, 116.3, 103.5]) / [58.4, 57.1, 57.4]
        sides = tf.cast(tf.shape(x)[:2], tf.float32)
        scale = self.size / tf.reduce_max(sides)
        x = tf.image.resize(x, tf.cast(tf.round(sides * scale), tf.int32))
        x = tf.image.pad_to_bounding_box(x, 0, 0, self.size, self.size)
        return tf.reshape(x, [self.size, self.size, 3]), 1 / scale

    def _draw(self, name: str, *shape: int, inputs: int) -> Any:
        if name not in self._weights:
            self._weights[name] = self._rng.normal(0, inputs**-0.5, shape).astype(np.float32)
        return self._weights[name]

    def _conv(self, x: Any, name: str, width: int, kernel: int = 1, stride: int = 1) -> Any:
        shape = (kernel, kernel, x.shape[-1])
        weight = self._draw(name, *shape, width, inputs=math.prod(shape))
        return tf.nn.conv2d(x, weight, stride, "SAME")

    def _depthwise(self, x: Any, name: str, kernel: int = 3, stride: int = 1) -> Any:
        weight = self._draw(f"{name}/depthwise", kernel, kernel, x.shape[-1], 1, inputs=kernel**2)
        return tf.nn.depthwise_conv2d(x, weight, [1, stride, stride, 1], "SAME")

    def _norm(self, x: Any, name: str) -> Any:
        if (name := f"{name}/norm") not in self._weights:
            values, width = x.numpy(), x.shape[-1]
            scale, bias = self._rng.uniform(0.4, 0.8, width), self._rng.normal(0.3, 0.1, width)
            parts = scale, bias, values.mean((0, 1, 2)), values.var((0, 1, 2)) + 0.05 * values.var()
            self._weights[name] = [part.astype(np.float32) for part in parts]
        return tf.compat.v1.nn.fused_batch_norm(x, *self._weights[name], is_training=False)[0]

    def _project(self, x: Any, name: str, width: int) -> Any:
        return self._norm(self._conv(x, name, width), name)

    def _run_mbconv(self, x: Any, name: str, ratio: int, width: int, kernel: int, step: int) -> Any:
        y = tf.nn.silu(self._project(x, f"{name}/expand", x.shape[-1] * ratio)) if ratio > 1 else x
        y = tf.nn.silu(self._norm(self._depthwise(y, name, kernel, step), name))
        gate = self._conv(tf.reduce_mean(y, [1, 2], True), f"{name}/squeeze", x.shape[-1] // 4)
        y *= tf.sigmoid(self._conv(tf.nn.silu(gate), f"{name}/excite", y.shape[-1]))
        y = self._project(y, f"{name}/project", width)
        return x + y if x.shape[1:] == y.shape[1:] else y

    def _run_backbone(self, x: Any) -> list[Any]:
        x = tf.nn.silu(self._norm(self._conv(x, "stem", 2 * self.stages[0][1], 3, 2), "stem"))
        by_side = {}
        for stage, (ratio, width, kernel, stride, repeats) in enumerate(self.stages):
            for index in range(repeats):
                step = 1 if index else stride
                x = self._run_mbconv(x, f"block{stage}.{index}", ratio, width, kernel, step)
            by_side[x.shape[1]] = x
        last = list(by_side.values())[-3:]
        levels = [self._project(x, f"lateral{index}", self.width) for index, x in enumerate(last)]
        for _ in range(2):
            levels.append(tf.nn.max_pool2d(levels[-1], 3, 2, "SAME"))
        return levels

    def _fuse(self, name: str, *parts: Any) -> Any:
        shares = 1 + np.abs(self._draw(f"{name}/shares", len(parts), inputs=1))
        x = tf.add_n(
            [part * share for part, share in zip(parts, shares / shares.sum(), strict=True)]
        )
        return self._project(self._depthwise(tf.nn.silu(x), name), name, self.width)

    def _run_bifpn(self, levels: list[Any], name: str) -> list[Any]:
        down = list(levels)
        for index in reversed(range(len(levels) - 1)):
            coarse = tf.image.resize(down[index + 1], levels[index].shape[1:3], "nearest")
            down[index] = self._fuse(f"{name}/down{index}", levels[index], coarse)
        up = [down[0]]
        for index in range(1, len(levels)):
            fine = tf.nn.max_pool2d(up[-1], 3, 2, "SAME")
            up.append(self._fuse(f"{name}/up{index}", levels[index], down[index], fine))
        return up

    def _run_head(self, levels: list[Any], name: str, width: int) -> Any:
        features = []
        for level, x in enumerate(levels):
            for index in range(self.repeats):
                x = self._conv(self._depthwise(x, f"{name}{index}"), f"{name}{index}", self.width)
                x = tf.nn.silu(self._norm(x, f"{name}{index}.{level}"))
            features.append(self._depthwise(x, name))
        if name not in self._weights:
            self._weights[name] = self._fit_head(features, name == "class", width)
        weight, bias = self._weights[name]
        outputs = [tf.nn.bias_add(tf.nn.conv2d(x, weight, 1, "SAME"), bias) for x in features]
        rows = [tf.reshape(y, [-1, y.shape[1] * y.shape[2] * _ANCHORS, width]) for y in outputs]
        return tf.concat(rows, 1, name=f"{name}_outputs")

    def _fit_head(self, features: list[Any], is_score: bool, width: int) -> tuple[Any, Any]:
        x = np.concatenate([each.numpy().reshape(-1, self.width) for each in features])
        weight = self._rng.normal(size=(self.width, _ANCHORS, width))
        if is_score:  # The anchors of one cell mostly agree, so NMS has overlaps to suppress.
            weight = 0.4 * weight + self._rng.normal(size=(self.width, 1, width))
        weight = weight.reshape(self.width, -1)
        y = x @ weight
        centre = y.mean(0)
        y = (y - centre).ravel()
        scale, shift = 0.2 / y.std(), 0
        if is_score:
            rank, floor = (
                len(features[0]) * self.candidates,
                math.log(_THRESHOLD / (1 - _THRESHOLD)),
            )
            last = np.partition(y, -rank)[-rank]
            scale = (4 - floor) / (y.max() - last)
            shift = floor - last * scale
        bias = shift - centre * scale
        return (weight * scale)[None, None].astype(np.float32), bias.astype(np.float32)

    def _make_anchors(self, levels: list[Any]) -> Any:
        """As y, x, height, width."""
        shapes = [
            (2 ** (s / 3) / r**0.5, 2 ** (s / 3) * r**0.5) for s in range(3) for r in (1, 2, 0.5)
        ]
        anchors = []
        for level in levels:
            stride = self.size / level.shape[1]
            centres = (np.arange(level.shape[1]) + 0.5) * stride
            sizes = 4 * stride * np.array(shapes)
            anchors += [(y, x, *size) for y in centres for x in centres for size in sizes]
        return np.array(anchors, np.float32)

    def _decode(self, deltas: Any, anchors: Any) -> Any:
        ty, tx, th, tw = tf.unstack(deltas, axis=-1)
        y, x, height, width = anchors.T
        y, x = ty * height + y, tx * width + x
        height, width = tf.exp(th) * height / 2, tf.exp(tw) * width / 2
        return tf.stack([y - height, x - width, y + height, x + width], -1)


def export(path: Path, small: bool = False) -> Usage:
    detector = Detector(small)
    side = detector.size * 5 // 4
    images = np.random.default_rng(0).integers(0, 256, (2, side, side, 3), np.uint8)
    detector(images)
    signature = [tf.TensorSpec([None, side, side, 3], tf.uint8, name="image")]
    function = tf.function(lambda image: detector(image), autograph=False)
    model, _ = tf2onnx.convert.from_function(function, signature, opset=13, output_path=str(path))
    round_weights(path, bits=7)
    save_arrays(locate_feed(path), {"image": images[:1]})
    tensors = [name for node in model.graph.node for name in node.output]
    return Usage(
        make_profile(image=((1, 1, 4), side, side, 3)),
        detector.detections,
        cut=[name for name in tensors if name.endswith(("class_outputs:0", "box_outputs:0"))],
    )
