"""Networks of torchvision and timm."""

from pathlib import Path
from typing import Any

import torch
import torchvision

from benchmarks.zoo.exporters.inputs import BATCH, Input, make_image
from benchmarks.zoo.exporters.torch_export import Network, export_network
from benchmarks.zoo.usage import Usage


def export_classifier(
    path: Path, model: str, dynamo: bool, side: int | None = None, **options: Any
) -> Usage:
    module = torchvision.models.get_model(model, **options)
    return export_network(path, Network(module, {"image": make_image(side)}), dynamo)


def export_timm(path: Path, model: str, dynamo: bool, side: int | None = None) -> Usage:
    import timm

    module = timm.create_model(model, exportable=True)
    return export_network(path, Network(module, {"image": make_image(side)}), dynamo)


def export_segmenter(path: Path, model: str, dynamo: bool) -> Usage:
    module = torchvision.models.get_model(model, weights_backbone=None)
    network = Network(module, {"image": make_image()}, call=lambda model, x: model(x)["out"])
    return export_network(path, network, dynamo)


def export_video(path: Path, model: str, dynamo: bool) -> Usage:
    module = torchvision.models.get_model(model)
    return export_network(path, Network(module, {"clip": Input((BATCH, 3, 4, 64, 64))}), dynamo)


def export_flow(path: Path, model: str, dynamo: bool) -> Usage:
    def call(model: Any, first: torch.Tensor, second: torch.Tensor) -> Any:
        return model(first, second, num_flow_updates=2)[-1]

    inputs = {"first": make_image(128), "second": make_image(128)}
    network = Network(torchvision.models.get_model(model), inputs, ["flow"], call)
    return export_network(path, network, dynamo)
