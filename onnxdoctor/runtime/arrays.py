"""Model inputs and outputs as numpy arrays, including the types that numpy lacks."""

from typing import Any

import numpy as np

from onnxdoctor.text import join_words

# An array; for a sequence or an optional, a list or None.
Value = Any
Feed = dict[str, Value]

BYTES_TO_COMPARE = 64  # For each element: `measure_error` holds several FLOAT64 arrays.


def is_native(dtype: np.dtype) -> bool:
    """Whether numpy itself has the type. BF16, FP8 and INT4 come from ml_dtypes."""
    return dtype.isbuiltin != 2


def is_float(dtype: np.dtype) -> bool:
    return "float" in dtype.name


def is_integer(dtype: np.dtype) -> bool:
    return "int" in dtype.name


def are_floats_of_one_shape(one: Value, other: Value) -> bool:
    floats = all(isinstance(value, np.ndarray) and is_float(value.dtype) for value in (one, other))
    return floats and one.shape == other.shape


def count_elements(value: Value) -> int:
    if isinstance(value, list):
        return sum(map(count_elements, value))
    return 0 if value is None else len(value) if isinstance(value, dict) else int(np.size(value))


def has_values(value: Value) -> bool:
    """Whether it is neither empty nor all NaN and infinities."""
    if isinstance(value, list):
        return any(map(has_values, value))
    if isinstance(value, np.ndarray) and is_float(value.dtype):
        return bool(np.isfinite(value).any())
    return bool(count_elements(value))


def get_value_range(dtype: np.dtype) -> tuple[float, float]:
    import ml_dtypes

    if is_float(dtype):
        return float(ml_dtypes.finfo(dtype).min), float(ml_dtypes.finfo(dtype).max)
    return (ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max) if is_integer(dtype) else (0, 1)


def cast(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        # ml_dtypes has no direct casts between some of its types.
        return (array if is_native(array.dtype) else array.astype(np.float32)).astype(dtype)


def pack(array: np.ndarray) -> tuple[int, bytes]:
    """The ONNX type and the bytes as runtimes hold them, with two INT4 values to a byte."""
    from onnx import numpy_helper

    tensor = numpy_helper.from_array(array)
    return tensor.data_type, tensor.raw_data


def unpack(data: bytes, element_type: int, shape: tuple[int, ...]) -> np.ndarray:
    from onnx import TensorProto, numpy_helper

    return numpy_helper.to_array(TensorProto(dims=shape, data_type=element_type, raw_data=data))


def get_shapes(feed: Feed) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for name, value in feed.items() if isinstance(value, np.ndarray)}


def describe_shapes(shapes: dict[str, tuple[int, ...]]) -> str:
    return join_words(f"{name}:{'x'.join(map(str, dims))}" for name, dims in shapes.items() if dims)


def describe_feed(feed: Feed) -> str:
    return join_words(
        f"{name}={feed[name].item()}" if not shape else f"{name}:{'x'.join(map(str, shape))}"
        for name, shape in get_shapes(feed).items()
    )
