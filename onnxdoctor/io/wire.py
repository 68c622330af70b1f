"""Protobuf's wire format, as far as is needed to skip or copy a field without parsing it."""

from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from google.protobuf.message import Message

VARINT, FIXED64, DELIMITED, GROUP_START, GROUP_END, FIXED32 = range(6)
MAX_MESSAGE_BYTES = 2**31 - 1
MAX_MESSAGE_DEPTH = 100

_MAX_HEADER_BYTES = 20
_WINDOW = 1 << 16

# Takes an offset and a length.
Reader = Callable[[int, int], bytes]
# Number, wire type, and the offsets of its tag, its content and its end.
Field = tuple[int, int, int, int, int]

# For each message that can hold a tensor: the fields that lead to one, and their messages.
FIELDS_TO_TENSORS: dict[str, dict[int, str]] = {
    "model": {7: "graph", 20: "training", 25: "function"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "function": {7: "node", 11: "attribute"},
    "training": {1: "graph", 2: "graph"},
}


class MalformedField(Exception):
    """The bytes at `offset` are not a field, or are one that runs past its message, up to `end`."""

    def __init__(self, offset: int, end: int | None = None) -> None:
        self.offset, self.end = offset, end


def make_reader(content: bytes) -> Reader:
    return lambda offset, length: content[offset : offset + length]


def make_stream_reader(stream: BinaryIO) -> Reader:
    def read(offset: int, length: int) -> bytes:
        stream.seek(offset)
        return stream.read(length)

    return read


def read_fields(read: Reader, start: int, end: int) -> Iterator[Field]:
    """The fields of the message between two offsets. Reads little more than their headers."""
    window, base, reload_at = b"", start, start
    position, open_groups = start, 0
    while position < end:
        if position >= reload_at:
            base, window = position, read(position, min(_WINDOW, end - position))
            reload_at = end if base + _WINDOW >= end else base + _WINDOW - _MAX_HEADER_BYTES
        try:
            tag, at = _read_varint(window, position - base)
            number, wire_type, length = tag >> 3, tag & 7, 0
            if wire_type == DELIMITED:
                length, at = _read_varint(window, at)
            elif wire_type == VARINT:
                length = _read_varint(window, at)[1] - at
            elif wire_type in (FIXED32, FIXED64):
                length = 4 if wire_type == FIXED32 else 8
        except IndexError:
            raise MalformedField(position, end + 1) from None
        except OverflowError:
            raise MalformedField(position) from None
        if not number or wire_type > FIXED32 or (wire_type == GROUP_END and not open_groups):
            raise MalformedField(position)
        stop = base + at + length
        if stop > end:
            raise MalformedField(position, stop)
        if wire_type in (GROUP_START, GROUP_END):
            # ONNX has no groups, so whatever is in one is not this message's own.
            open_groups += 1 if wire_type == GROUP_START else -1
        elif not open_groups:
            yield number, wire_type, position, base + at, stop
        position = stop


def encode_header(number: int, length: int) -> bytes:
    """What precedes the content of a length-delimited field."""
    return _encode_varint(number << 3 | DELIMITED) + _encode_varint(length)


def copy_fields(source: Message, target: Message, *skipped: str) -> Any:
    """Copy all fields but the skipped ones. Returns the value of the last that was skipped."""
    left_out = None
    for field, value in source.ListFields():
        if field.name in skipped:
            left_out = value
        elif isinstance(value, bytes):  # a string that is not UTF-8 cannot be assigned
            target.MergeFromString(encode_header(field.number, len(value)) + value)
        elif isinstance(value, str | int | float):
            setattr(target, field.name, value)
        else:
            getattr(target, field.name).MergeFrom(value)
    return left_out


def _read_varint(window: bytes, at: int) -> tuple[int, int]:
    value = window[at]
    if value < 128:
        return value, at + 1
    value &= 127
    for index in range(1, 10):
        byte = window[at + index]
        value |= (byte & 127) << 7 * index
        if byte < 128:
            return value, at + index + 1
    raise OverflowError


def _encode_varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 127:
        encoded.append(value & 127 | 128)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)
