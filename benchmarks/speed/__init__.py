"""Time and memory. Nothing here imports onnx or numpy: a child's peak starts from its parent's."""
