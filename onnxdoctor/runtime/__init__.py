"""Running models: onnxruntime and TensorRT in worker processes, feeds, and comparison."""
