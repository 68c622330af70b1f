"""RT-DETR-R18 from transformers, with the top-k postprocessing of its deployment script."""

from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from benchmarks.zoo.exporters import detector_weights as weights
from benchmarks.zoo.exporters.scopes import find_scope_outputs
from benchmarks.zoo.usage import Usage, locate_feed, make_profile, save_arrays


class Deployed(nn.Module):
    def __init__(self, model: Any, size: int) -> None:
        super().__init__()
        self.model, self.size = model, size

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        outputs, config = self.model(pixel_values=images), self.model.config
        centre, sides = outputs.pred_boxes.split(2, -1)
        boxes = torch.cat([centre - sides / 2, centre + sides / 2], -1) * self.size
        scores, index = outputs.logits.sigmoid().flatten(1).topk(config.num_queries)
        queries = (index // config.num_labels).unsqueeze(-1).repeat(1, 1, 4)
        return index % config.num_labels, boxes.gather(1, queries), scores


def _configure(small: bool) -> Any:
    widths, hidden = ([8, 16, 16, 32], 32) if small else ([64, 128, 256, 512], 256)
    backbone = transformers.RTDetrResNetConfig(
        embedding_size=widths[0],
        hidden_sizes=widths,
        depths=[1 if small else 2] * 4,
        layer_type="basic",
        out_indices=[2, 3, 4],
    )
    return transformers.RTDetrConfig(
        backbone_config=backbone,
        freeze_backbone_batch_norms=False,
        encoder_in_channels=widths[1:],
        encoder_hidden_dim=hidden,
        encoder_ffn_dim=4 * hidden,
        d_model=hidden,
        decoder_in_channels=[hidden] * 3,
        decoder_ffn_dim=4 * hidden,
        decoder_layers=1 if small else 3,
        hidden_expansion=0.5,
        num_labels=4 if small else 80,
        num_queries=20 if small else 300,
    )


@torch.no_grad()
def export(path: Path, small: bool = False) -> Usage:
    torch.manual_seed(0)
    size, config = 128 if small else 640, _configure(small)
    model = Deployed(transformers.RTDetrForObjectDetection(config), size).eval()
    images = weights.make_images(size)
    for name, layer in model.named_modules():
        if isinstance(layer, nn.Linear):  # Some start at zero, which would hide their branch.
            is_box = "bbox" in name and layer.out_features == 4
            nn.init.normal_(layer.weight, std=(0.3 if is_box else 0.7) * layer.in_features**-0.5)
    weights.initialize(model, lambda: model(images))
    scorer = model.model.model.decoder.class_embed[-1]
    inputs = weights.collect_inputs(lambda: model(images), [scorer])[scorer]
    weights.standardize(scorer, inputs, 2, -1 if small else -4)
    names = ["labels", "boxes", "scores"]
    torch.onnx.export(
        model,
        (images,),
        path,
        dynamo=False,
        opset_version=17,
        input_names=["images"],
        output_names=names,
        dynamic_axes={name: {0: "batch"} for name in ["images", *names]},
    )
    save_arrays(locate_feed(path), {"images": images[:1]})
    profile = make_profile(images=((1, 1, 4), 3, size, size))
    return Usage(profile, config.num_queries, find_scope_outputs(path, "/model/"))
