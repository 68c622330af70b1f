"""Networks of torchaudio, with few layers."""

from collections.abc import Callable
from pathlib import Path

from torchaudio import models

from benchmarks.zoo.exporters.inputs import BATCH, SAMPLES, Axis, Input
from benchmarks.zoo.exporters.torch_export import Network, export_network
from benchmarks.zoo.usage import Usage

_FRAMES = Axis("frames", (20, 50, 100))


def _make_conv_tasnet() -> Network:
    model = models.ConvTasNet(enc_num_feats=128, msk_num_layers=4, msk_num_stacks=2)
    return Network(model, {"audio": Input((BATCH, 1, SAMPLES))})


def _make_wav2vec2() -> Network:
    dropouts = ("projection_dropout", "attention_dropout", "ff_interm_dropout", "dropout")
    model = models.wav2vec2_model(
        extractor_mode="group_norm",
        extractor_conv_layer_config=[(64, 10, 5), *[(64, 3, 2)] * 4, *[(64, 2, 2)] * 2],
        extractor_conv_bias=False,
        encoder_embed_dim=128,
        encoder_pos_conv_kernel=128,
        encoder_pos_conv_groups=16,
        encoder_num_layers=2,
        encoder_num_heads=4,
        encoder_ff_interm_features=256,
        encoder_layer_norm_first=False,
        encoder_layer_drop=0,
        aux_num_out=32,
        **{f"encoder_{name}": 0 for name in dropouts},
    )
    return Network(model, {"audio": Input((BATCH, SAMPLES))}, call=lambda model, x: model(x)[0])


def _make_conformer() -> Network:
    layer = models.Conformer(80, 4, 160, 1, 31).conformer_layers[0]
    # The whole model makes its mask with `item()`, which no exporter keeps dynamic.
    return Network(
        layer,
        {"features": Input((BATCH, _FRAMES, 80))},
        call=lambda model, x: model(x.transpose(0, 1), None).transpose(0, 1),
    )


def _make_deepspeech() -> Network:
    return Network(models.DeepSpeech(40, 256), {"features": Input((BATCH, 1, _FRAMES, 40))})


def _make_wav2letter() -> Network:
    return Network(models.Wav2Letter(40, "mfcc", 13), {"mfcc": Input((BATCH, 13, _FRAMES))})


_NETWORKS: dict[str, Callable[[], Network]] = {
    "conv_tasnet": _make_conv_tasnet,
    "wav2vec2": _make_wav2vec2,
    "conformer": _make_conformer,
    "deepspeech": _make_deepspeech,
    "wav2letter": _make_wav2letter,
}


def export(path: Path, model: str, dynamo: bool) -> Usage:
    return export_network(path, _NETWORKS[model](), dynamo)
