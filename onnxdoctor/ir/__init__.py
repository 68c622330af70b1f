"""Reading, viewing, editing and writing ONNX models."""
