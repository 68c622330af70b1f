"""One export of the zoo, and how it is written. Imports nothing of onnxdoctor."""

import importlib
import importlib.util
import sys
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

Exporter = Literal["torchscript", "dynamo", "tf2onnx", "optimum"]

# What a recipe's module needs, besides its exporter.
_PACKAGES = {
    "efficientdet": "tf2onnx",
    "hugging_face": "transformers",
    "keras_models": "tf2onnx",
    "optimum_models": "optimum",
    "rtdetr": "transformers",
    "speech": "torchaudio",
    "torchvision_detectors": "torchvision",
    "vision": "torchvision",
    "yolo": "ultralytics",
}


@dataclass(frozen=True)
class Export:
    name: str
    architecture: str
    exporter: Exporter
    task: str
    recipe: str  # "module.function" under `exporters`
    arguments: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_detector(self) -> bool:
        return self.task.endswith("detector")

    @property
    def variants(self) -> tuple[str, ...]:
        """The forms that `fix` is asked for."""
        if self.task == "one-stage detector":
            return ("exact", "static", "cut")
        return ("exact", "static") if self.is_detector else ("exact",)

    def locate(self, folder: Path) -> Path:
        return folder / f"{self.name}.onnx"

    def is_written(self, folder: Path) -> bool:
        return self.locate(folder).with_suffix(".json").exists()

    def find_missing_package(self) -> str:
        package = _PACKAGES[self.recipe.partition(".")[0]]
        return "" if importlib.util.find_spec(package) else package


def write_export(export: Export, folder: Path) -> None:
    warnings.simplefilter("ignore")
    name, _, function = export.recipe.partition(".")
    module = importlib.import_module(f"benchmarks.zoo.exporters.{name}")
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)
    path = export.locate(folder)
    try:
        usage = getattr(module, function)(path, **export.arguments)
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:  # An exporter's own message starts with a page of advice.
            cause = cause.__cause__
        raise cause from None
    usage.write(path)  # last, since it marks the export as complete
