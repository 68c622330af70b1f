"""Shorthand for the rows of the catalogue. A name starts with where the network comes from."""

from typing import Any

from benchmarks.zoo.export import Export, Exporter

SCRIPT: tuple[Exporter, ...] = ("torchscript",)
DYNAMO: tuple[Exporter, ...] = ("dynamo",)
BOTH = SCRIPT + DYNAMO

# The recipe, the task, and the pattern of the name.
_KINDS = {
    "torchvision": ("vision.export_classifier", "classifier", "tv_{}"),
    "timm": ("vision.export_timm", "classifier", "timm_{}"),
    "segmenter": ("vision.export_segmenter", "dense prediction", "tv_{}"),
    "flow": ("vision.export_flow", "dense prediction", "tv_{}"),
    "video": ("vision.export_video", "classifier", "tv_{}"),
    "torchaudio": ("speech.export", "speech", "ta_{}"),
    "encoder": ("hugging_face.export_encoder", "text encoder", "hf_{}"),
    "decoder": ("hugging_face.export_decoder", "decoder", "hf_{}"),
    "cached": ("hugging_face.export_cached_decoder", "decoder with a KV cache", "hf_{}_kv"),
    "image": ("hugging_face.export_image_model", "dense prediction", "hf_{}"),
    "audio": ("hugging_face.export_audio_model", "speech", "hf_{}"),
}
_OPTIMUM_TASKS = {
    "text encoder": ("feature-extraction", "model"),
    "decoder with a KV cache": ("text-generation-with-past", "model"),
    "merged decoder": ("text2text-generation-with-past", "decoder_model_merged"),
}


def pytorch(
    kind: str, exporters: tuple[Exporter, ...], model: str, architecture: str = "", **options: Any
) -> list[Export]:
    recipe, task, pattern = _KINDS[kind]
    name = pattern.format(model.replace("-", "_"))
    return [
        Export(
            name + ("_dynamo" if each == "dynamo" else "") + str(options.get("opset", "")),
            architecture or model,
            each,
            task,
            recipe,
            {"model": model, "dynamo": each == "dynamo", **options},
        )
        for each in exporters
    ]


def keras_application(model: str, architecture: str, **options: Any) -> Export:
    recipe, options = "keras_models.export_application", {"model": model, **options}
    return Export(f"keras_{model.lower()}", architecture, "tf2onnx", "classifier", recipe, options)


def keras_recurrent(cell: str) -> Export:
    recipe, name = "keras_models.export_recurrent", cell.lower()
    return Export(f"keras_{name}", name, "tf2onnx", "text encoder", recipe, {"cell": cell})


def optimum(kind: str, model: str, **options: Any) -> Export:
    task, part = _OPTIMUM_TASKS[kind]
    options = {"model": model, "task": task, "part": part, **options}
    return Export(f"optimum_{model}", model, "optimum", kind, "optimum_models.export", options)


def torchvision_detector(kind: str) -> Export:
    task = "two-stage detector" if kind.endswith("rcnn") else "one-stage detector"
    recipe = "torchvision_detectors.export"
    return Export(f"tv_{kind}", kind, "torchscript", task, recipe, {"kind": kind})
