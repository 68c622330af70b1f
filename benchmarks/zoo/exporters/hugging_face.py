"""Networks of transformers, through PyTorch's own exporters."""

from pathlib import Path
from typing import Any

import transformers
from torch import Tensor

from benchmarks.zoo.exporters.configs import make_config
from benchmarks.zoo.exporters.inputs import (
    BATCH,
    PAST,
    SAMPLES,
    SEQUENCE,
    TEXT,
    TOTAL,
    Input,
    make_image,
)
from benchmarks.zoo.exporters.torch_export import Network, export_network
from benchmarks.zoo.usage import Usage

_TEXT = {"input_ids": Input((BATCH, TEXT), "ids"), "attention_mask": Input((BATCH, TEXT), "mask")}


def _call_with_text(model: Any, ids: Tensor, mask: Tensor) -> Any:
    return model(input_ids=ids, attention_mask=mask)[0]


def _call_with_past(model: Any, ids: Tensor, mask: Tensor, *past: Tensor) -> list[Tensor]:
    cache = transformers.DynamicCache()
    for index in range(len(past) // 2):
        cache.update(past[2 * index], past[2 * index + 1], index)
    logits = model(input_ids=ids, attention_mask=mask, past_key_values=cache, use_cache=True).logits
    return [logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))]


def export_encoder(
    path: Path, model: str, dynamo: bool, opset: int | None = None, **options: Any
) -> Usage:
    auto = transformers.AutoModelForTextEncoding if model == "t5" else transformers.AutoModel
    module = auto.from_config(make_config(model, **options))
    network = Network(module, _TEXT, ["last_hidden_state"], _call_with_text)
    return export_network(path, network, dynamo, opset)


def export_decoder(
    path: Path, model: str, dynamo: bool, opset: int | None = None, **options: Any
) -> Usage:
    config = make_config(model, use_cache=False, **options)
    module = transformers.AutoModelForCausalLM.from_config(config)
    return export_network(path, Network(module, _TEXT, ["logits"], _call_with_text), dynamo, opset)


def export_cached_decoder(
    path: Path, model: str, dynamo: bool, opset: int | None = None, **options: Any
) -> Usage:
    config = make_config(model, **options)
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    state = Input((BATCH, heads, PAST, config.hidden_size // config.num_attention_heads))
    names = [f"{i}.{kind}" for i in range(config.num_hidden_layers) for kind in ("key", "value")]
    inputs = {
        "input_ids": Input((BATCH, SEQUENCE), "ids"),
        "attention_mask": Input((BATCH, TOTAL), "mask"),
        **{f"past.{name}": state for name in names},
    }
    outputs = ["logits", *(f"present.{name}" for name in names)]
    module = transformers.AutoModelForCausalLM.from_config(config)
    return export_network(path, Network(module, inputs, outputs, _call_with_past), dynamo, opset)


def export_image_model(
    path: Path,
    model: str,
    dynamo: bool,
    head: str = "",
    side: int | None = None,
    shrink: bool = True,
    **options: Any,
) -> Usage:
    """`head` is the end of an auto class's name. Without `shrink`, the default is already small."""
    config = (make_config if shrink else transformers.AutoConfig.for_model)(model, **options)
    module = getattr(transformers, f"AutoModel{head}").from_config(config)
    network = Network(module, {"pixel_values": make_image(side)}, call=lambda m, x: m(x)[0])
    return export_network(path, network, dynamo)


def export_audio_model(
    path: Path, model: str, dynamo: bool, features: tuple[int, ...] = (), **options: Any
) -> Usage:
    """Of a waveform, unless `features` gives the shape of a spectrogram."""
    module = transformers.AutoModel.from_config(make_config(model, **options))
    module = module.encoder if model == "whisper" else module
    inputs = {"audio": Input((BATCH, *(features or [SAMPLES])))}
    return export_network(path, Network(module, inputs, call=lambda m, x: m(x)[0]), dynamo)
