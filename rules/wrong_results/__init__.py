"""Models that TensorRT builds without an error, and then computes wrongly."""
