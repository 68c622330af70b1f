"""Conversion between TensorProtos, which may be references, and numpy arrays."""

import sys

import numpy as np
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from onnxdoctor.errors import UnreadableModel
from onnxdoctor.io import wire
from onnxdoctor.io.store import MAX_INLINE_BYTES, InMemory, Payload, Store, drop_reference
from onnxdoctor.io.tensors import RAW_DATA, VARINT_FIELDS, get_bits_per_element


def to_array(tensor: TensorProto, payload: Payload | None) -> np.ndarray:
    try:
        array = _decode(tensor, payload)
    except (ValueError, TypeError, KeyError, DecodeError) as error:
        reason = " ".join(str(error).split())
        raise UnreadableModel(f"the data of tensor {tensor.name!r} is corrupt: {reason}") from None
    array.flags.writeable = False
    return array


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
