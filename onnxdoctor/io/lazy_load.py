"""Lazy loading: reads a binary model without its weights.

Protobuf's own parser does the parsing. We only cut the big tensors out of what it is given, so a
message too small to hold one is passed on unread, and so is anything unusual.
"""

from google.protobuf.message import DecodeError
from onnx import AttributeProto, TensorProto

from onnxdoctor.errors import UnreadableModel
from onnxdoctor.io import detect_format, names, wire
from onnxdoctor.io.disk import DiskFile
from onnxdoctor.io.store import MAX_INLINE_BYTES, OnDisk, Store
from onnxdoctor.io.tensors import NUMBER_FIELDS, RAW_DATA, get_typed_field

# Protobuf merges a second copy of these into the first, which would undo a reference.
_SINGLE_FIELDS = {"attribute": {5, 22}, "sparse": {1, 2}}
# Lists with a field for each element: too slow to step through, and no place for weights.
_LIST_FIELDS = {
    AttributeProto.FLOATS_FIELD_NUMBER,
    AttributeProto.INTS_FIELD_NUMBER,
    AttributeProto.STRINGS_FIELD_NUMBER,
}
_UNUSUAL_IN_TENSOR = {
    TensorProto.SEGMENT_FIELD_NUMBER,
    TensorProto.STRING_DATA_FIELD_NUMBER,
    TensorProto.EXTERNAL_DATA_FIELD_NUMBER,
}


def parse_without_weights(name: str, file: DiskFile, store: Store) -> names.Parsed:
    """The light proto, and its original names. Raises UnreadableModel."""
    try:
        parsed = names.parse_model(read_without_weights(file, store))
    except (wire.MalformedField, DecodeError):
        with file.open() as stream:
            read = wire.make_stream_reader(stream)
            raise detect_format.explain_parse_error(name, read, file.size) from None
    if file.size > wire.MAX_MESSAGE_BYTES:
        raise UnreadableModel(
            f"{name} is over protobuf's limit of 2 GB, so no runtime can load it; "
            "export it with external data"
        )
    return parsed


def read_without_weights(file: DiskFile, store: Store) -> bytes:
    """The serialized model, with references in place of its big tensors."""
    with file.open() as stream:
        read = wire.make_stream_reader(stream)
        return _LazyReader(file, read, store).read_message("model", 0, file.size, depth=0)


class _LazyReader:
    def __init__(self, file: DiskFile, read: wire.Reader, store: Store) -> None:
        self.file = file
        self.read = read
        self.store = store

    def read_message(self, kind: str, start: int, end: int, depth: int) -> bytes:
        if depth > wire.MAX_MESSAGE_DEPTH:
            raise wire.MalformedField(start)
        if kind == "tensor":
            return self._read_tensor(start, end) or self.read(start, end - start)
        pieces, position, kinds = [], start, wire.FIELDS_TO_TENSORS[kind]
        for number, _, tag, content, stop in self._find_large_fields(kind, start, end):
            lighter = self.read_message(kinds[number], content, stop, depth + 1)
            before = self.read(position, tag - position)
            pieces += [before, wire.encode_header(number, len(lighter)), lighter]
            position = stop
        return b"".join([*pieces, self.read(position, end - position)])

    def _find_large_fields(self, kind: str, start: int, end: int) -> list[wire.Field]:
        kinds, parts = wire.FIELDS_TO_TENSORS[kind], []
        single, seen = _SINGLE_FIELDS.get(kind), set()
        for field in wire.read_fields(self.read, start, end):
            number, wire_type, _, content, stop = field
            if single is not None:
                if number in seen or (kind == "attribute" and number in _LIST_FIELDS):
                    return []
                if number in single:
                    seen.add(number)
            if (
                stop - content > MAX_INLINE_BYTES
                and wire_type == wire.DELIMITED
                and number in kinds
            ):
                parts.append(field)
        return parts

    def _read_tensor(self, start: int, end: int) -> bytes | None:
        """A reference, if the tensor has all its data in one big field."""
        data = None
        for field in wire.read_fields(self.read, start, end):
            number, wire_type = field[:2]
            if number in _UNUSUAL_IN_TENSOR:
                return None
            if number == RAW_DATA or number in NUMBER_FIELDS:
                if data or wire_type != wire.DELIMITED:
                    return None
                data = field
        if data is None:
            return None
        number, _, tag, content, stop = data
        rest = self.read(start, tag - start) + self.read(stop, end - stop)
        tensor = TensorProto.FromString(rest)
        fits_type = number == RAW_DATA or NUMBER_FIELDS[number] == get_typed_field(tensor.data_type)
        if stop - content <= MAX_INLINE_BYTES or tensor.data_location or not fits_type:
            return None
        payload = OnDisk(self.file, content, stop - content, number)
        return self.store.refer(tensor, payload).SerializeToString()
