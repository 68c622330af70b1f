"""Ultralytics' YOLO through its own exporter."""

import contextlib
import os
import tempfile
from pathlib import Path
from typing import Any

import torch

from benchmarks.zoo.exporters import detector_weights as weights
from benchmarks.zoo.exporters.rounding import round_weights
from benchmarks.zoo.exporters.scopes import find_scope_outputs
from benchmarks.zoo.usage import Usage, locate_feed, save_arrays

_THRESHOLD = 0.25


def _make(name: str, small: bool) -> Any:
    # Else it installs packages, and reports usage.
    os.environ.update(YOLO_AUTOINSTALL="false", YOLO_OFFLINE="true")
    from ultralytics import YOLO
    from ultralytics.nn.tasks import DetectionModel

    yolo = YOLO(f"{name}.yaml")
    if small:
        config = {**yolo.model.yaml, "nc": 4, "scales": {"n": [0.3, 0.125, 256]}}
        arguments, yolo.model = yolo.model.args, DetectionModel(config, verbose=False)
        yolo.model.args, yolo.model.task = arguments, "detect"
    return yolo


@torch.no_grad()
def export(path: Path, name: str, small: bool = False) -> Usage:
    torch.manual_seed(0)
    yolo = _make(name, small)
    size, detections, candidates = (128, 20, 60) if small else (640, 300, 1500)
    model, images = yolo.model.eval(), weights.make_images(size)
    head = model.model[-1]
    weights.initialize(model, lambda: model(images))
    boxes, scores = ([branch[-1] for branch in part] for part in (head.cv2, head.cv3))
    inputs = weights.collect_inputs(lambda: model(images), boxes + scores)
    for layer in boxes:
        weights.standardize(layer, inputs[layer], 1.5)
        layer.bias -= 0.5 * torch.arange(head.reg_max).repeat(4)  # sides of a few strides
    weights.set_scores({layer: inputs[layer] for layer in scores}, head.nc, _THRESHOLD, candidates)
    limits = {"conf": _THRESHOLD, "max_det": detections}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        made = yolo.export(format="onnx", imgsz=size, nms=True, opset=17, simplify=False, **limits)
        content = Path(made).read_bytes()
    path.write_bytes(content)
    round_weights(path, bits=7)
    save_arrays(locate_feed(path), {"images": images[:1]})
    return Usage(detections=detections, cut=find_scope_outputs(path, "/model/"))
