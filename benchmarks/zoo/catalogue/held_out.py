"""The exports that measure onnxdoctor, of architectures that occur nowhere else in the zoo.

They were chosen without running onnxdoctor on them. One that a change is made for is no longer
held out: move it to the development set, and add another here.
"""

from benchmarks.zoo.catalogue.rows import (
    DYNAMO,
    SCRIPT,
    keras_application,
    keras_recurrent,
    optimum,
    pytorch,
)

EXPORTS = [
    keras_application("NASNetMobile", "nasnet", side=96),
    *pytorch("timm", SCRIPT, "hrnet_w18_small", "hrnet"),
    *pytorch("timm", SCRIPT, "crossvit_tiny_240", "crossvit", side=240),
    *pytorch("timm", SCRIPT, "tiny_vit_5m_224", "tinyvit", side=224),
    *pytorch("timm", DYNAMO, "coat_lite_tiny", "coat", side=224),
    *pytorch("timm", DYNAMO, "pit_ti_224", "pit", side=224),
    *pytorch("timm", DYNAMO, "dla46_c", "dla", side=128),
    *pytorch("timm", SCRIPT, "fastvit_t8", "fastvit"),
    *pytorch("timm", SCRIPT, "gmlp_ti16_224", "gmlp", side=224),
    *pytorch("torchvision", DYNAMO, "mnasnet0_5", "mnasnet"),
    *pytorch("video", SCRIPT, "mc3_18", "mc3"),
    *pytorch("image", DYNAMO, "beit", side=112, image_size=112, use_relative_position_bias=True),
    keras_application("MobileNet", "mobilenet_v1", side=128, alpha=0.25),
    keras_recurrent("GRU"),
    *pytorch("cached", DYNAMO, "opt"),
    *pytorch("cached", DYNAMO, "starcoder2"),
    *pytorch("cached", DYNAMO, "olmo2", opset=23),
    *pytorch("cached", SCRIPT, "stablelm"),
    optimum("merged decoder", "marian", decoder_vocab_size=512, forced_eos_token_id=1),
    optimum("decoder with a KV cache", "gptj", rotary_dim=16),
    optimum("decoder with a KV cache", "bloom"),
    optimum("text encoder", "convbert"),
    optimum("text encoder", "roformer"),
    *pytorch("encoder", DYNAMO, "mobilebert"),
    *pytorch("encoder", SCRIPT, "xlm"),
    *pytorch("audio", SCRIPT, "wavlm", conv_dim=(64,) * 7),
    *pytorch("audio", DYNAMO, "audio-spectrogram-transformer", features=(100, 128), max_length=100),
    *pytorch("torchaudio", SCRIPT, "wav2letter"),
]
