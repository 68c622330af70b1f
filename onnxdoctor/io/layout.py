"""The byte layout of a model file, so that weights can be streamed rather than loaded."""

import bisect
import re
from collections.abc import Callable

from onnx import TensorProto

from onnxdoctor.io import wire
from onnxdoctor.io.store import Payload, Store, drop_reference

Piece = bytes | Payload
# Puts a tensor's data in a data file, and points the tensor at it.
Placer = Callable[[TensorProto, Payload], None]

# onnx.load looks for no external data under these fields.
_ALWAYS_INLINE = {("model", 20), ("graph", 15), ("function", 11)}
_ALWAYS_INLINE |= {("attribute", 22), ("attribute", 23)}


def lay_out(light: bytes, store: Store, place: Placer | None = None) -> list[Piece]:
    """The pieces of the file, in order, for a serialized light proto."""
    return _Layout(light, store).lay_out_message("model", 0, len(light), place)


def count_bytes(pieces: list[Piece]) -> int:
    return sum(len(piece) if isinstance(piece, bytes) else piece.size for piece in pieces)


class _Layout:
    def __init__(self, light: bytes, store: Store) -> None:
        self.light = light
        self.read = wire.make_reader(light)
        self.store = store
        found = re.finditer(re.escape(store.prefix.encode()), light)
        self.references = [*(match.start() for match in found), len(light)]

    def lay_out_message(self, kind: str, start: int, end: int, place: Placer | None) -> list[Piece]:
        if kind == "tensor":
            return self._lay_out_tensor(self.light[start:end], place)
        pieces: list[Piece] = []
        kinds, position = wire.FIELDS_TO_TENSORS[kind], start
        reference = self._find_next_reference(start)
        for number, _, tag, content, stop in wire.read_fields(self.read, start, end):
            if reference >= end:
                break
            if reference >= stop:
                continue
            if number in kinds:
                inner_place = None if (kind, number) in _ALWAYS_INLINE else place
                inner = self.lay_out_message(kinds[number], content, stop, inner_place)
                pieces += [
                    self.light[position:tag],
                    wire.encode_header(number, count_bytes(inner)),
                    *inner,
                ]
                position = stop
            reference = self._find_next_reference(stop)
        return [*pieces, self.light[position:end]]

    def _find_next_reference(self, offset: int) -> int:
        return self.references[bisect.bisect_left(self.references, offset)]

    def _lay_out_tensor(self, serialized: bytes, place: Placer | None) -> list[Piece]:
        tensor = TensorProto.FromString(serialized)
        payload = self.store.payload(tensor)
        if payload is None:
            return [serialized]
        drop_reference(tensor)
        if place:
            place(tensor, payload)
            return [tensor.SerializeToString()]
        # In the order of field numbers, as protobuf itself would write it.
        rest = tensor.SerializeToString()
        fields = wire.read_fields(wire.make_reader(rest), 0, len(rest))
        cut = next((tag for number, _, tag, _, _ in fields if number > payload.field), len(rest))
        return [rest[:cut], wire.encode_header(payload.field, payload.size), payload, rest[cut:]]
