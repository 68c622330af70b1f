"""Which releases have each of ONNX's element types, by the type's name.

Read from the parser's convertDtype and convertOnnxWeights (7.0 to 10.10), and measured on
TensorRT-RTX. No release has a type that is not listed.
"""

from onnxdoctor.targets.ranges import ALL, NONE, Releases, releases

_TENSORS = {
    **dict.fromkeys(("BOOL", "FLOAT", "FLOAT16", "INT8", "INT32", "INT64"), ALL),
    "DOUBLE": releases("8.0-, rtx"),  # as FLOAT
    "UINT8": releases("8.5-, rtx"),  # only for inputs and outputs
    **dict.fromkeys(("BFLOAT16", "FLOAT8E4M3FN", "INT4"), releases("10.0-, rtx")),
    "FLOAT4E2M1": releases("10.8-, rtx"),
}
_WEIGHTS = _TENSORS | {
    "BOOL": releases("7.1-, rtx"),
    "UINT8": releases("8.0-, rtx"),  # as INT32
}


def releases_with_type(name: str) -> Releases:
    """Those that take the type for an input, an output or a Cast."""
    return _TENSORS.get(name, NONE)


def releases_with_weights(name: str) -> Releases:
    return _WEIGHTS.get(name, NONE)
