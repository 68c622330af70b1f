"""Models that TensorRT builds without complaint, and then computes differently."""
