"""Attention and rotary embeddings, written as TensorRT's own fusion expects them."""
