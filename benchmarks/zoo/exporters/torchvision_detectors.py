"""torchvision's detectors, with their own preprocessing and postprocessing."""

from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models import detection
from torchvision.models.detection import faster_rcnn, keypoint_rcnn, mask_rcnn, ssd, ssdlite
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.ops import Conv2dNormActivation, MultiScaleRoIAlign

from benchmarks.zoo.exporters import detector_weights as weights
from benchmarks.zoo.exporters.scopes import find_scope_outputs
from benchmarks.zoo.usage import Usage, locate_feed, make_profile, save_arrays

_SMALL_SIZE, _SMALL_CLASSES, _SMALL_WIDTH = 128, 4, 16


class SmallPyramid(nn.Module):
    out_channels = _SMALL_WIDTH

    def __init__(self, levels: int, skipped: int) -> None:
        super().__init__()
        widths = [3] + [_SMALL_WIDTH] * (levels + skipped - 1)
        self.stages = nn.ModuleList(Conv2dNormActivation(w, _SMALL_WIDTH, 3, 2) for w in widths)
        self.skipped = skipped

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        features = [x := stage(x) for stage in self.stages][self.skipped :]
        return OrderedDict((str(index), each) for index, each in enumerate(features))


def _make_full(kind: str) -> Any:
    name = "ssdlite320_mobilenet_v3_large" if kind == "ssdlite" else f"{kind}_resnet50_fpn"
    return getattr(detection, name)(weights=None, weights_backbone=None)


def _make_small(kind: str) -> Any:
    size, classes, width = _SMALL_SIZE, _SMALL_CLASSES, _SMALL_WIDTH
    sizes = {"min_size": size, "max_size": size * 3 // 2}
    counts = {"detections_per_img": 20, "topk_candidates": 30}
    if kind == "ssdlite":
        boxes = DefaultBoxGenerator([[2, 3]] * 3, min_ratio=0.2, max_ratio=0.8)
        anchors = boxes.num_anchors_per_location()
        head = ssdlite.SSDLiteHead([width] * 3, anchors, classes, nn.BatchNorm2d)
        limits = {"score_thresh": 0.001, "nms_thresh": 0.55, **counts}
        return ssd.SSD(SmallPyramid(3, 2), boxes, (size, size), classes, head=head, **limits)
    if kind == "retinanet":
        boxes = AnchorGenerator(((16, 20), (32, 40), (64, 80)), ((0.5, 1.0, 2.0),) * 3)
        pyramid = SmallPyramid(3, 2)
        return detection.RetinaNet(pyramid, classes, anchor_generator=boxes, **sizes, **counts)
    if kind == "fcos":
        boxes, pyramid = AnchorGenerator(((8,), (16,), (32,)), ((1.0,),) * 3), SmallPyramid(3, 2)
        # Its head has 32 groups of channels.
        backbone = Widened(pyramid, 64)
        return detection.FCOS(backbone, classes, anchor_generator=boxes, **sizes, **counts)

    def pool(side: int) -> nn.Module:
        return MultiScaleRoIAlign(list("0123"), side, 2, canonical_scale=48)

    parts = {
        "rpn_anchor_generator": AnchorGenerator(((8,), (16,), (32,), (64,)), ((0.5, 1, 2),) * 4),
        "rpn_pre_nms_top_n_test": 30,
        "rpn_post_nms_top_n_test": 50,
        "box_roi_pool": pool(7),
        "box_head": faster_rcnn.TwoMLPHead(width * 49, 32),
        "box_predictor": faster_rcnn.FastRCNNPredictor(32, classes),
        "box_detections_per_img": 20,
        **sizes,
    }
    if kind == "maskrcnn":
        parts["mask_roi_pool"] = pool(14)
        parts["mask_head"] = mask_rcnn.MaskRCNNHeads(width, [width], 1)
        parts["mask_predictor"] = mask_rcnn.MaskRCNNPredictor(width, width, classes)
        return detection.MaskRCNN(SmallPyramid(4, 1), **parts)
    if kind == "keypointrcnn":
        parts["keypoint_roi_pool"] = pool(14)
        parts["keypoint_head"] = keypoint_rcnn.KeypointRCNNHeads(width, [width])
        parts["keypoint_predictor"] = keypoint_rcnn.KeypointRCNNPredictor(width, 5)
        return detection.KeypointRCNN(SmallPyramid(4, 1), **parts)
    return detection.FasterRCNN(SmallPyramid(4, 1), **parts)


class Widened(nn.Module):
    def __init__(self, pyramid: SmallPyramid, width: int) -> None:
        super().__init__()
        self.pyramid, self.out_channels = pyramid, width
        self.conv = nn.Conv2d(pyramid.out_channels, width, 1)

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        return OrderedDict((name, self.conv(each)) for name, each in self.pyramid(x).items())


def _calibrate_features(model: Any, images: Tensor) -> tuple[Any, dict[str, Tensor]]:
    batch, features = model.transform(images)[0], {}
    weights.initialize(model.backbone, lambda: features.update(model.backbone(batch.tensors)))
    if fpn := getattr(model.backbone, "fpn", None):
        # The coarse levels have few cells, and would else have none of the best scores.
        for index, (block, level) in enumerate(zip(fpn.layer_blocks, features, strict=False)):
            centre = features[level].mean((0, 2, 3))
            scale = 1.2**index / (features[level] - centre[:, None, None]).std()
            block[0].weight *= scale
            block[0].bias.copy_((block[0].bias - centre) * scale)
        features = model.backbone(batch.tensors)
    return batch, features


def _calibrate_one_stage(model: Any, images: Tensor, classes: int, candidates: int) -> None:
    levels = list(_calibrate_features(model, images)[1].values())
    scores, boxes = model.head.classification_head, model.head.regression_head
    is_ssd, is_fcos = isinstance(model, ssd.SSD), isinstance(model, detection.FCOS)
    if is_ssd:
        scorers, regressors = ([b[-1] for b in head.module_list] for head in (scores, boxes))
    else:
        scorers = [scores.cls_logits]
        regressors = [boxes.bbox_reg, boxes.bbox_ctrness] if is_fcos else [boxes.bbox_reg]
    inputs: dict[Any, list[Tensor]] = {}
    weights.initialize(
        model.head,
        lambda: inputs.update(
            weights.collect_inputs(lambda: model.head(levels), scorers + regressors)
        ),
    )
    for layer in regressors:
        std, mean = (0.7, 3.0) if is_fcos else (1.0, 0.0) if is_ssd else (0.2, 0.0)
        weights.standardize(layer, inputs[layer], std, mean)
    # FCOS's score is the root of a product with the centerness.
    threshold = model.score_thresh**2 if is_fcos else model.score_thresh
    heads = {layer: inputs[layer] for layer in scorers}
    weights.set_scores(heads, classes, threshold, candidates, background=is_ssd)


def _calibrate_two_stage(model: Any, images: Tensor, candidates: int) -> None:
    batch, features = _calibrate_features(model, images)
    rpn, heads = model.rpn.head, model.roi_heads
    levels = list(features.values())
    weights.initialize(rpn, lambda: rpn(levels))
    inputs = weights.collect_inputs(lambda: rpn(levels), [rpn.cls_logits])[rpn.cls_logits]
    weights.standardize(rpn.cls_logits, inputs, 1, -2)
    weights.standardize(rpn.bbox_pred, inputs, 0.2)
    proposals = model.rpn(batch, features)[0]
    proposals = [each[: min(map(len, proposals))] for each in proposals]
    inputs = [heads.box_head(heads.box_roi_pool(features, proposals, batch.image_sizes))]
    scorer = heads.box_predictor.cls_score
    weights.standardize(heads.box_predictor.bbox_pred, inputs, 1)
    classes = scorer.out_features
    weights.set_scores({scorer: inputs}, classes, heads.score_thresh, candidates, background=True)


@torch.no_grad()
def export(
    path: Path, kind: str, small: bool = False, dynamic_size: bool = False, batch: int = 1
) -> Usage:
    torch.manual_seed(0)
    model = (_make_small if small else _make_full)(kind).eval()
    size = _SMALL_SIZE if small else 320 if kind == "ssdlite" else 800
    images, one_stage = weights.make_images(size), not kind.endswith("rcnn")
    if one_stage:
        classes = _SMALL_CLASSES if small else 91
        _calibrate_one_stage(model, images, classes, 60 if small else 1500)
    else:
        _calibrate_two_stage(model, images, 40 if small else 500)
    images = torch.cat([images[:1].roll(37 * index, -1) for index in range(batch)])
    keys = list(model(images)[0])
    names = [f"{key}_{index}" if batch > 1 else key for index in range(batch) for key in keys]
    axes = {name: {0: "detections" + name[len(name.rstrip("_0123456789")) :]} for name in names}
    usage = Usage(detections=(model if one_stage else model.roi_heads).detections_per_img)
    if dynamic_size:
        axes["images"] = {2: "height", 3: "width"}
        if "masks" in axes:
            axes["masks"] |= axes["images"]
        side = (size * 3 // 4, size, size * 5 // 4)
        usage.profile = make_profile(images=(batch, 3, side, side))
    torch.onnx.export(
        model,
        (images,),
        path,
        dynamo=False,
        opset_version=17,
        input_names=["images"],
        output_names=names,
        dynamic_axes=axes,
    )
    save_arrays(locate_feed(path), {"images": images})
    if one_stage:
        usage.cut = find_scope_outputs(path, "/head/")
    return usage
