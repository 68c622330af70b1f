"""Conversion between TensorProtos, which may be references, and numpy arrays."""

import contextlib
import math
import sys
from collections.abc import Iterator

import numpy as np
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from onnxdoctor.errors import UnreadableModel
from onnxdoctor.io import wire
from onnxdoctor.io.store import MAX_INLINE_BYTES, InMemory, OnDisk, Payload, Store, drop_reference
from onnxdoctor.io.tensors import (
    RAW_DATA,
    VARINT_FIELDS,
    compute_byte_size,
    count_typed_entries,
    get_bits_per_element,
)

CHUNK_ELEMENTS = 1 << 17


def to_array(tensor: TensorProto, payload: Payload | None) -> np.ndarray:
    count = math.prod(tensor.dims)
    if payload and payload.field in VARINT_FIELDS and count > CHUNK_ELEMENTS:
        # Protobuf would hold several copies, and four bytes for each INT8.
        array = np.empty(count, helper.tensor_dtype_to_np_dtype(tensor.data_type))
        for start in range(0, count, CHUNK_ELEMENTS):
            stop = min(start + CHUNK_ELEMENTS, count)
            array[start:stop] = read_elements(tensor, payload, start, stop)
        array = array.reshape(tensor.dims[:])
    else:
        with _explain_corrupt_data(tensor):
            array = _decode(tensor, payload)
    array.flags.writeable = False
    return array


def read_elements(
    tensor: TensorProto, payload: Payload | None, start: int, stop: int
) -> np.ndarray:
    """`to_array(...).ravel()[start:stop]`, without reading the rest from the disk."""
    if not isinstance(payload, OnDisk) or not get_bits_per_element(tensor.data_type):
        return to_array(tensor, payload).reshape(-1)[start:stop]
    first = start - start % 8  # where a byte starts too, however the elements are packed
    before, through = (TensorProto(data_type=tensor.data_type, dims=[n]) for n in (first, stop))
    with _explain_corrupt_data(tensor):
        if payload.field not in VARINT_FIELDS:
            begin, end = (compute_byte_size(each) or 0 for each in (before, through))
        elif payload.count_varints() == count_typed_entries(tensor):
            begin, end = (payload.find_varint(count_typed_entries(t)) for t in (before, through))
        else:
            raise ValueError(f"it has {payload.count_varints()} values for {tensor.dims[:]}")
        part = OnDisk(payload.file, payload.offset + begin, end - begin, payload.field)
        through.dims[0] -= first
        return _decode(through, part)[start - first :]


@contextlib.contextmanager
def _explain_corrupt_data(tensor: TensorProto) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, KeyError, DecodeError) as error:
        reason = " ".join(str(error).split())
        raise UnreadableModel(f"the data of tensor {tensor.name!r} is corrupt: {reason}") from None


def make_tensor(array: np.ndarray, store: Store) -> TensorProto:
    if array.dtype.kind in "SUO":
        texts = [
            t.encode(errors="surrogateescape") if isinstance(t, str) else t for t in array.flat
        ]
        return TensorProto(data_type=TensorProto.STRING, dims=array.shape, string_data=texts)
    if array.nbytes <= MAX_INLINE_BYTES:
        return numpy_helper.from_array(array)
    tensor = TensorProto(data_type=helper.np_dtype_to_tensor_dtype(array.dtype), dims=array.shape)
    if not _is_laid_out_as_numpy(tensor.data_type):
        array = np.frombuffer(numpy_helper.from_array(array).raw_data, np.uint8)
    return store.refer(tensor, store.keep(array))


def convert_to_raw_data(tensor: TensorProto, payload: Payload) -> Payload:
    """External data files have no varints."""
    if payload.field not in VARINT_FIELDS:
        return payload
    raw_data = numpy_helper.from_array(to_array(tensor, payload)).raw_data
    return InMemory(np.frombuffer(raw_data, np.uint8))


def fill_tensor(tensor: TensorProto, payload: Payload) -> None:
    """Turn a reference into a tensor that has its own data."""
    drop_reference(tensor)
    if payload.field == RAW_DATA:
        tensor.raw_data = payload.view().tobytes()
    else:
        tensor.MergeFromString(
            wire.encode_header(payload.field, payload.size) + payload.view().tobytes()
        )


def _decode(tensor: TensorProto, payload: Payload | None) -> np.ndarray:
    if tensor.data_type == TensorProto.STRING:
        # numpy_helper raises on text that is not UTF-8.
        texts = [text.decode(errors="surrogateescape") for text in tensor.string_data]
        return np.array(texts, object).reshape(tensor.dims[:])
    if payload is None:
        return numpy_helper.to_array(tensor)
    if payload.field in VARINT_FIELDS or not _is_laid_out_as_numpy(tensor.data_type):
        copy = TensorProto(data_type=tensor.data_type, dims=tensor.dims)
        fill_tensor(copy, payload)
        return numpy_helper.to_array(copy)
    # No copy: the array is a view of the payload.
    dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    if isinstance(payload, InMemory) and payload.array.dtype == dtype:
        return payload.array.reshape(tensor.dims[:])
    return payload.view().view(dtype).reshape(tensor.dims[:])


def _is_laid_out_as_numpy(data_type: int) -> bool:
    return (get_bits_per_element(data_type) or 0) >= 8 and sys.byteorder == "little"
