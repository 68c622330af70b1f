"""Validation of tensor data. Each tensor ends up inline or as a reference into the Store."""

import numpy as np
from onnx import ModelProto, TensorProto

from onnxdoctor.errors import UnreadableModel
from onnxdoctor.io import arrays, tensors
from onnxdoctor.io.external import ExternalData
from onnxdoctor.io.store import MAX_INLINE_BYTES, InMemory, Payload, Store


def validate_tensors(proto: ModelProto, store: Store, external: ExternalData) -> None:
    damaged = []
    for tensor in tensors.walk_tensors(proto):
        payload = None
        if tensor.data_location == TensorProto.EXTERNAL:
            payload = store.payload(tensor) or _resolve_external(tensor, store, external)
        if mismatch := _find_mismatch(tensor, payload):
            damaged.append((tensor, mismatch))
    if not damaged:
        return

    # onnxruntime never looks at a tensor that nothing reads, so such a model can still be fixed.
    unused = {id(tensor): tensor for tensor in tensors.find_unused_tensors(proto)}
    for tensor, (found, needed) in damaged:
        subject = f"tensor {tensor.name!r}" if tensor.name else "a tensor in an attribute"
        kind = f"{TensorProto.DataType.Name(tensor.data_type)} {tensor.dims[:]}"
        flaw = (
            f"the data of {subject} does not match its type and shape: it has {found}, "
            f"but {kind} needs {needed}"
        )
        if id(tensor) not in unused:
            raise UnreadableModel(f"{flaw}; export the model again")
        tensor.CopyFrom(TensorProto(name=tensor.name, data_type=tensor.data_type, dims=[0]))
        nothing = InMemory(np.zeros(0, np.uint8))
        store.refer(tensor, nothing)
        store.flaws[nothing] = flaw


def _resolve_external(tensor: TensorProto, store: Store, external: ExternalData) -> Payload:
    payload, lacks_length = external.find(tensor)
    tensor.ClearField("raw_data")
    if lacks_length:
        store.flaws[payload] = "its external data has no length, and more data follows in the file"
    if payload.size > MAX_INLINE_BYTES or payload in store.flaws:
        store.refer(tensor, payload)
    else:
        arrays.fill_tensor(tensor, payload)
    return payload


def _find_mismatch(tensor: TensorProto, payload: Payload | None) -> tuple[str, int] | None:
    """What the tensor has and what it needs, if they differ."""
    size = payload.size if payload else len(tensor.raw_data)
    if payload and payload.field in tensors.VARINT_FIELDS:
        # Counting varints would mean reading them. Each takes one to ten bytes.
        count = tensors.count_typed_entries(tensor)
        return None if count <= size <= 10 * count else (f"{size} bytes", count)
    if payload or size:
        needed = tensors.compute_byte_size(tensor)
        return None if needed is None or needed == size else (f"{size} bytes", needed)
    if field := tensors.get_typed_field(tensor.data_type):
        entries, count = len(getattr(tensor, field)), tensors.count_typed_entries(tensor)
        if entries != count:
            return f"{entries} values", count
        if entries:
            # TensorRT ignores an empty raw_data, which would hide the values from other readers.
            tensor.ClearField("raw_data")
    return None
