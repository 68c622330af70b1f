"""Which releases support each of ONNX's element types. None supports one that is not listed."""

from onnxdoctor.targets.capabilities import releases_with
from onnxdoctor.targets.ranges import ALL, NONE, Releases

_TENSORS = {
    **dict.fromkeys(("BOOL", "FLOAT", "FLOAT16", "INT8", "INT32", "INT64"), ALL),
    "BFLOAT16": releases_with("element-type-bfloat16"),
    "DOUBLE": releases_with("element-type-double"),
    "FLOAT4E2M1": releases_with("element-type-float4"),
    "FLOAT8E4M3FN": releases_with("element-type-float8"),
    "INT4": releases_with("element-type-int4"),
    "UINT8": releases_with("element-type-uint8"),
}
_INITIALIZERS = _TENSORS | {
    "BOOL": releases_with("initializer-type-bool"),
    "UINT8": releases_with("initializer-type-uint8"),
}


def releases_with_type(name: str) -> Releases:
    """Those that support the type for an input, an output or a Cast."""
    return _TENSORS.get(name, NONE)


def releases_with_weights(name: str) -> Releases:
    """Those that support the type for an initializer."""
    return _INITIALIZERS.get(name, NONE)
