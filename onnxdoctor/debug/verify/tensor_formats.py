"""What a tensor would hold, had its bytes been written in one format and read in another."""

from collections.abc import Iterator

import ml_dtypes
import numpy as np

from onnxdoctor.runtime.arrays import cast

_TYPES = {
    "FLOAT": np.dtype(np.float32),
    "FLOAT16": np.dtype(np.float16),
    "BFLOAT16": np.dtype(ml_dtypes.bfloat16),
    "INT32": np.dtype(np.int32),
    "INT64": np.dtype(np.int64),
}
_VECTOR_SIZES = (2, 4, 16, 32)


def list_corrections(read: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Each mix-up that could have given `read`, in words, with the values that were meant."""
    for name, order in _list_layouts(read.shape):
        in_layout = read.ravel()[order].reshape(read.shape)
        yield f"written in linear order and read as {name}", in_layout
        in_order = read.ravel()[np.argsort(order)].reshape(read.shape)
        yield f"written as {name} and read in linear order", in_order
    declared = next((name for name, dtype in _TYPES.items() if dtype == read.dtype), None)
    for name, dtype in _TYPES.items() if declared else ():
        if name != declared and dtype.itemsize <= read.itemsize:  # A wider one overruns the buffer.
            written = np.frombuffer(read.tobytes(), dtype, read.size).reshape(read.shape)
            yield f"written as {name} and read as {declared}", cast(written, read.dtype)


def _list_layouts(shape: tuple[int, ...]) -> Iterator[tuple[str, np.ndarray]]:
    """For each place in memory, the element there. Formats that pad lose values, so none do."""
    if 0 in shape:
        return
    linear = np.arange(np.prod(shape, dtype=np.int64)).reshape(shape)
    for spatial, axes in ((2, "HW"), (3, "DHW")):
        if len(shape) <= spatial:
            continue
        channel = len(shape) - spatial - 1
        yield f"{axes}C (channels last)", np.moveaxis(linear, channel, -1).ravel()
        for size in _VECTOR_SIZES:
            if shape[channel] % size == 0:
                split = linear.reshape(*shape[:channel], -1, size, *shape[channel + 1 :])
                yield f"C{axes}{size}", np.moveaxis(split, channel + 1, -1).ravel()
    if len(shape) >= 2:
        yield "column-major", linear.swapaxes(-1, -2).ravel()
