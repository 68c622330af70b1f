"""Between tensors, which may be references, and numpy arrays."""

import sys

import numpy as np
from google.protobuf.message import DecodeError
from onnx import TensorProto, numpy_helper

from onnxdoctor.errors import UnreadableModel
from onnxdoctor.io import wire
from onnxdoctor.io.element_types import bits_per_element, from_numpy, to_numpy, typed_field
from onnxdoctor.io.store import LARGEST_INLINE, InMemory, Payload, Store, drop_reference
from onnxdoctor.io.tensors import RAW_DATA, VARINT_FIELDS


def to_array(tensor: TensorProto, payload: Payload | None) -> np.ndarray:
    try:
        array = _decoded(tensor, payload)
    except (ValueError, TypeError, KeyError, DecodeError) as error:
        reason = " ".join(str(error).split())
        raise UnreadableModel(f"the data of tensor {tensor.name!r} is damaged: {reason}") from None
    array.flags.writeable = False
    return array


def inline_tensor(array: np.ndarray) -> TensorProto:
    """What numpy_helper.from_array gives, but sooner."""
    data_type = from_numpy(array.dtype)
    if not _is_laid_out_as_numpy(data_type):
        return numpy_helper.from_array(array)
    return TensorProto(data_type=data_type, dims=array.shape, raw_data=array.tobytes())


def held_tensor(array: np.ndarray, store: Store) -> TensorProto:
    if array.dtype.kind in "SUO":
        texts = [
            t.encode(errors="surrogateescape") if isinstance(t, str) else t for t in array.flat
        ]
        return TensorProto(data_type=TensorProto.STRING, dims=array.shape, string_data=texts)
    if array.nbytes <= LARGEST_INLINE:
        return inline_tensor(array)
    tensor = TensorProto(data_type=from_numpy(array.dtype), dims=array.shape)
    if not _is_laid_out_as_numpy(tensor.data_type):
        array = np.frombuffer(numpy_helper.from_array(array).raw_data, np.uint8)
    return store.refer(tensor, store.keep(array))


def as_raw_data(tensor: TensorProto, payload: Payload) -> Payload:
    """External data files have no varints."""
    if payload.field not in VARINT_FIELDS:
        return payload
    raw_data = inline_tensor(to_array(tensor, payload)).raw_data
    return InMemory(np.frombuffer(raw_data, np.uint8))


def fill(tensor: TensorProto, payload: Payload) -> None:
    """Turn a reference into a tensor that has its own data."""
    drop_reference(tensor)
    if payload.field == RAW_DATA:
        tensor.raw_data = payload.view().tobytes()
    else:
        tensor.MergeFromString(wire.header(payload.field, payload.size) + payload.view().tobytes())


def _decoded(tensor: TensorProto, payload: Payload | None) -> np.ndarray:
    if tensor.data_type == TensorProto.STRING:
        # numpy_helper raises on text that is not UTF-8.
        texts = [text.decode(errors="surrogateescape") for text in tensor.string_data]
        return np.array(texts, object).reshape(tensor.dims[:])
    if payload is not None and payload.field in VARINT_FIELDS:
        tensor, payload = _filled_copy(tensor, payload), None
    if not _is_laid_out_as_numpy(tensor.data_type):
        return numpy_helper.to_array(_filled_copy(tensor, payload) if payload else tensor)
    dtype, dims = to_numpy(tensor.data_type), tensor.dims[:]
    if isinstance(payload, InMemory) and payload.array.dtype == dtype:
        return payload.array.reshape(dims)
    if payload is not None:
        return payload.view().view(dtype).reshape(dims)
    if tensor.HasField("raw_data"):
        return np.frombuffer(tensor.raw_data, dtype).reshape(dims)
    field = typed_field(tensor.data_type)
    values = getattr(tensor, str(field))
    if field in ("float_data", "double_data"):
        return np.array(values, "f4" if field == "float_data" else "f8").view(dtype).reshape(dims)
    # Integer fields hold the bits of narrower types, such as float16.
    integers = np.array(values, np.uint64 if field == "uint64_data" else np.int64)
    if dtype == np.bool_:
        return integers.astype(dtype).reshape(dims)
    return integers.astype(f"u{dtype.itemsize}").view(dtype).reshape(dims)


def _filled_copy(tensor: TensorProto, payload: Payload) -> TensorProto:
    copy = TensorProto(data_type=tensor.data_type, dims=tensor.dims)
    fill(copy, payload)
    return copy


def _is_laid_out_as_numpy(data_type: int) -> bool:
    return (bits_per_element(data_type) or 0) >= 8 and sys.byteorder == "little"
