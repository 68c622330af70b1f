"""Model files: finding, reading and writing them, while the weights stay on disk."""

from onnxdoctor.io.discover import find_models
from onnxdoctor.io.model_file import ModelFile
from onnxdoctor.io.reader import read
from onnxdoctor.io.tensors import compute_byte_size

__all__ = ["ModelFile", "compute_byte_size", "find_models", "read"]
