"""Networks of transformers, as `optimum-cli export onnx` writes them."""

import tempfile
from pathlib import Path
from typing import Any

import onnx
import transformers
from optimum.exporters.onnx import onnx_export_from_model

from benchmarks.zoo.exporters import inputs as axes
from benchmarks.zoo.exporters import torch_weights
from benchmarks.zoo.exporters.configs import make_config
from benchmarks.zoo.exporters.inputs import Axis, Input, make_feed, to_profile
from benchmarks.zoo.exporters.rounding import round_weights
from benchmarks.zoo.usage import Usage, locate_feed, save_arrays

_CLASSES = {
    "feature-extraction": "AutoModel",
    "text-generation-with-past": "AutoModelForCausalLM",
    "text2text-generation-with-past": "AutoModelForSeq2SeqLM",
    "automatic-speech-recognition-with-past": "AutoModelForSpeechSeq2Seq",
}
_KINDS = {"input_ids": "ids", "token_type_ids": "zeros", "use_cache_branch": "true"}


def export(path: Path, model: str, task: str, part: str = "model", **options: Any) -> Usage:
    """`part` is which of the task's files to keep."""
    config = make_config(model, **options)
    module = getattr(transformers, _CLASSES[task]).from_config(config).eval()
    torch_weights.randomize(module)
    with tempfile.TemporaryDirectory() as folder:
        onnx_export_from_model(module, folder, task=task, do_validation=False)
        onnx.save(proto := onnx.load(Path(folder, f"{part}.onnx")), path)
    round_weights(path, bits=2)
    sizes = _choose_sizes(config, task)
    inputs = {each.name: _describe_input(each, sizes) for each in proto.graph.input}
    save_arrays(locate_feed(path), make_feed(inputs))
    return Usage(to_profile(inputs))


def _choose_sizes(config: Any, task: str) -> dict[str, Axis]:
    """By the names that Optimum gives the dimensions."""
    source = axes.TEXT
    if config.model_type == "whisper":
        source = Axis("source", (config.max_source_positions,) * 3)
    return {
        "batch_size": axes.BATCH,
        "sequence_length": axes.SEQUENCE if task.startswith("text-generation") else axes.TEXT,
        "past_sequence_length": axes.PAST,
        "past_sequence_length + sequence_length": axes.TOTAL,
        "decoder_sequence_length": Axis("step", (1, 1, 1)),
        "past_decoder_sequence_length": axes.PAST,
        "encoder_sequence_length": source,
        "encoder_sequence_length / 2": source,
        "encoder_sequence_length_out": source,
    }


def _describe_input(value: onnx.ValueInfoProto, sizes: dict[str, Axis]) -> Input:
    dims = [dim.dim_value or sizes[dim.dim_param] for dim in value.type.tensor_type.shape.dim]
    kind: Any = _KINDS.get(value.name, "float")
    if "position" in value.name or "mask" in value.name:
        kind = "mask" if "mask" in value.name else "positions"
    return Input(dims, kind)
