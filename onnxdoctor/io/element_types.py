"""How each element type is stored.

onnx.helper knows the same, but asking it loads ml_dtypes, which can take longer than a whole check
(see onnxdoctor.startup). Here it is asked only about the types that numpy lacks.
"""

import functools
import re

import numpy as np
from onnx import TensorProto, helper

_NAMES = {number: name for name, number in TensorProto.DataType.items() if number}
_NUMPY_NAMES = {"FLOAT": "float32", "DOUBLE": "float64", "STRING": "object"}
_NATIVE = {
    number: np.dtype(_NUMPY_NAMES.get(name, name.lower()))
    for number, name in _NAMES.items()
    if re.fullmatch(r"FLOAT(16)?|DOUBLE|STRING|BOOL|U?INT(8|16|32|64)|COMPLEX(64|128)", name)
}
_BY_NUMPY = {dtype: number for number, dtype in _NATIVE.items()}
_TYPED_FIELDS: dict[int, str] = {
    TensorProto.FLOAT: "float_data",
    TensorProto.COMPLEX64: "float_data",
    TensorProto.DOUBLE: "double_data",
    TensorProto.COMPLEX128: "double_data",
    TensorProto.INT64: "int64_data",
    TensorProto.UINT32: "uint64_data",
    TensorProto.UINT64: "uint64_data",
    TensorProto.STRING: "string_data",
}


def to_numpy(data_type: int) -> np.dtype:
    dtype = _NATIVE.get(data_type)
    return helper.tensor_dtype_to_np_dtype(data_type) if dtype is None else dtype


def from_numpy(dtype: np.dtype) -> int:
    return _BY_NUMPY.get(dtype) or helper.np_dtype_to_tensor_dtype(dtype)


@functools.cache
def bits_per_element(data_type: int) -> int | None:
    """None for strings, and for types that the installed onnx does not know."""
    if data_type in _NATIVE:
        return None if data_type == TensorProto.STRING else 8 * _NATIVE[data_type].itemsize
    width = re.search(r"\d+", _NAMES.get(data_type, ""))
    return int(width[0]) if width else None


def typed_field(data_type: int) -> str | None:
    """The field that holds elements of this type where raw_data does not."""
    return _TYPED_FIELDS.get(data_type, "int32_data") if data_type in _NAMES else None
