"""QuantizeLinear and DequantizeLinear: converted to TensorRT's symmetric form, or emulated."""
