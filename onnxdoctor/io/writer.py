"""Writes a model and its external data so that the model on disk is valid at every instant."""

import itertools
import shutil
from pathlib import Path
from typing import BinaryIO

from onnx import TensorProto

from onnxdoctor.errors import WriteFailed
from onnxdoctor.io import wire
from onnxdoctor.io.arrays import convert_to_raw_data
from onnxdoctor.io.atomic import Draft, explain_write_errors
from onnxdoctor.io.disk import DiskFile
from onnxdoctor.io.layout import Piece, count_bytes, lay_out
from onnxdoctor.io.store import OnDisk, Payload, Store
from onnxdoctor.io.tensors import VARINT_FIELDS

# ONNX asks for offsets that runtimes can map: multiples of Windows' allocation size suit all.
_ALIGNMENT = 1 << 16
_MIN_ALIGNED_BYTES = 1 << 20
_SMALL_ALIGNMENT = 64

Offsets = dict[Payload, int]


def write_model(
    light: bytes, store: Store, path: Path, source: DiskFile | None, data_files: list[DiskFile]
) -> None:
    if any(file.is_replaced_by(path) for file in data_files):
        raise WriteFailed(f"cannot write {path}: it holds the input's weights; name another file")
    in_place = source is not None and source.is_replaced_by(path)
    pieces = lay_out(light, store)
    has_weights = any(not isinstance(piece, bytes) for piece in pieces)
    with explain_write_errors(path):
        if (data_files and has_weights) or count_bytes(pieces) > wire.MAX_MESSAGE_BYTES:
            holder = _choose_data_path(path, source, [] if in_place else data_files)
            offsets = _write_with_data_file(light, store, path, holder)
        else:
            holder = path
            with Draft(path) as draft:
                offsets = _write_pieces(draft, pieces)
                draft.publish()
        if in_place:  # the input is gone, so its tensors are read from the output from now on
            output = DiskFile(holder)
            for payload, offset in offsets.items():
                if isinstance(payload, OnDisk):
                    payload.file, payload.offset = output, offset


def _choose_data_path(path: Path, source: DiskFile | None, spared: list[DiskFile]) -> Path:
    """MODEL.data, unless the input needs a file of that name, as it does after being renamed."""
    needed = [source, *spared] if source else spared
    # The location in the model must be UTF-8.
    name = path.name.encode(errors="replace").decode().replace("?", "_")
    suffixes = itertools.chain([".data"], (f".{number}.data" for number in itertools.count(1)))
    candidates = (path.with_name(name + suffix) for suffix in suffixes)
    return next(c for c in candidates if not any(file.is_replaced_by(c) for file in needed))


def _write_with_data_file(light: bytes, store: Store, path: Path, data_path: Path) -> Offsets:
    with Draft(path) as model, Draft(data_path) as data:
        with data.writing() as stream:
            data_file = _DataFile(stream)
            pieces = data_file.lay_out(light, store, data_path.name)
        _write_pieces(model, pieces)
        if not (path.exists() and data_path.exists()):
            data.publish()
            model.publish()
            return data_file.list_unconverted()

        # Two files cannot be replaced at once, and the old model must never see the new data.
        # So an interim model reads the temporary data file while the real one is replaced.
        with Draft(path) as interim, Draft(data_path) as copy:
            _write_pieces(interim, data_file.lay_out(light, store, data.path.name))
            # A copy, because onnx rejects a data file that has a second hard link.
            with data.path.open("rb") as original, copy.writing() as stream:
                shutil.copyfileobj(original, stream)
            try:
                interim.publish()
                copy.publish()
                model.publish()
            finally:
                data.keep = model.path.exists() and not interim.path.exists()
    return data_file.list_unconverted()


class _DataFile:
    """Takes each payload once, however many tensors share it and however often it is laid out."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._spans: dict[Payload, tuple[int, int]] = {}  # offset and length

    def lay_out(self, light: bytes, store: Store, location: str) -> list[Piece]:
        def place(tensor: TensorProto, payload: Payload) -> None:
            if payload not in self._spans:
                self._append(tensor, payload)
            tensor.data_location = TensorProto.EXTERNAL
            values = location, *self._spans[payload]
            for key, value in zip(("location", "offset", "length"), values, strict=True):
                tensor.external_data.add(key=key, value=str(value))

        return lay_out(light, store, place)

    def list_unconverted(self) -> Offsets:
        """The offsets of the payloads that were written exactly as they were read."""
        return {p: span[0] for p, span in self._spans.items() if p.field not in VARINT_FIELDS}

    def _append(self, tensor: TensorProto, payload: Payload) -> None:
        raw = convert_to_raw_data(tensor, payload)
        alignment = _ALIGNMENT if raw.size >= _MIN_ALIGNED_BYTES else _SMALL_ALIGNMENT
        self._stream.write(bytes(-self._stream.tell() % alignment))
        self._spans[payload] = self._stream.tell(), raw.size
        self._stream.writelines(raw.chunks())


def _write_pieces(draft: Draft, pieces: list[Piece]) -> Offsets:
    if count_bytes(pieces) > wire.MAX_MESSAGE_BYTES:
        raise WriteFailed(f"cannot write {draft.destination}: it is over 2 GB without its weights")
    offsets = {}
    with draft.writing() as stream:
        for piece in pieces:
            if isinstance(piece, bytes):
                stream.write(piece)
            else:
                offsets[piece] = stream.tell()
                stream.writelines(piece.chunks())
    return offsets
