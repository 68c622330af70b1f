"""A small configuration of any architecture of transformers."""

from typing import Any

import transformers

from benchmarks.zoo.exporters.inputs import VOCABULARY

_WIDTH, _HEADS, _LAYERS = 128, 4, 2
# Each size, under the names that the architectures have for it.
_SIZES = {
    VOCABULARY: "vocab_size",
    _WIDTH: "hidden_size d_model n_embd dim emb_dim word_embed_proj_dim embedding_size",
    2 * _WIDTH: "intermediate_size d_ff hidden_dim ffn_dim encoder_ffn_dim decoder_ffn_dim",
    _HEADS: "num_attention_heads num_heads n_head n_heads "
    "encoder_attention_heads decoder_attention_heads",
    _WIDTH // _HEADS: "head_dim d_kv",
    _LAYERS: "num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers "
    "num_decoder_layers num_key_value_heads",
    1: "pad_token_id bos_token_id eos_token_id decoder_start_token_id cls_token_id sep_token_id",
}


def make_config(model_type: str, **options: Any) -> Any:
    known = transformers.AutoConfig.for_model(model_type).to_dict()
    sizes = {
        name: size for size, names in _SIZES.items() for name in names.split() if name in known
    }
    if "max_position_embeddings" in known:
        sizes["max_position_embeddings"] = 256
    return transformers.AutoConfig.for_model(model_type, **sizes | options)
