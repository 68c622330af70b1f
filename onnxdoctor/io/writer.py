"""Writes a model and its external data so that every model on disk is valid at every instant."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from onnx import ModelProto, TensorProto

from onnxdoctor.errors import UnreadableModel, WriteFailed
from onnxdoctor.io import wire
from onnxdoctor.io.arrays import convert_to_raw_data
from onnxdoctor.io.atomic import Draft, explain_write_errors
from onnxdoctor.io.detect_format import MAX_SUBGRAPH_DEPTH
from onnxdoctor.io.disk import DiskFile
from onnxdoctor.io.external import ExternalData
from onnxdoctor.io.layout import Piece, count_bytes, lay_out
from onnxdoctor.io.lazy_load import parse_without_weights
from onnxdoctor.io.store import OnDisk, Payload, Store
from onnxdoctor.io.tensors import VARINT_FIELDS
from onnxdoctor.io.validate import validate_tensors

# ONNX asks for offsets that runtimes can map: multiples of Windows' allocation size suit all.
_ALIGNMENT = 1 << 16
_MIN_ALIGNED_BYTES = 1 << 20
_SMALL_ALIGNMENT = 64

Offsets = dict[Payload, int]


class DataFiles(NamedTuple):
    """Of a model that was written."""

    used: Path | None = None
    left: tuple[Path, ...] = ()  # of the model that it replaced, or of an earlier output


def check_depth(model: ModelProto) -> None:
    graphs = [model.graph]
    for _ in range(MAX_SUBGRAPH_DEPTH + 1):
        attributes = (a for graph in graphs for node in graph.node for a in node.attribute[:])
        graphs = [g for a in attributes for g in ([a.g] if a.HasField("g") else a.graphs[:])]
    if graphs:
        raise WriteFailed(
            f"the changes would nest subgraphs more than {MAX_SUBGRAPH_DEPTH} deep, which protobuf "
            "cannot read, so no model was written"
        )


class ModelWriter:
    """Writes one serialized light proto. With `external`, its weights get a data file."""

    def __init__(self, light: bytes, store: Store, path: Path, external: bool) -> None:
        self._light, self._store, self._path = light, store, path
        self._pieces = lay_out(light, store)
        has_weights = any(not isinstance(piece, bytes) for piece in self._pieces)
        too_big = count_bytes(self._pieces) > wire.MAX_MESSAGE_BYTES
        self._external = too_big or (external and has_weights)

    def write_scratch(self) -> DataFiles:
        """For a temporary folder, where no other model is, and nothing has to outlast a crash."""
        path = self._path
        data = next(_list_data_paths(path)) if self._external else None
        with explain_write_errors(path, scratch=True):
            pieces = self._pieces
            if data:
                with _create(data) as stream:
                    pieces = _DataFile(stream).lay_out(self._light, self._store, data.name)
            with _create(path) as stream:
                self._write_pieces(stream, pieces)
        return DataFiles(data)

    def publish(
        self,
        source: DiskFile | None,
        source_data: Sequence[DiskFile],
        before_publishing: Callable[[], object],
    ) -> DataFiles:
        """`source` and `source_data` are the files that the weights come from."""
        path = self._path
        if any(file.is_replaced_by(path) for file in source_data):
            raise WriteFailed(f"cannot write {path}: it holds the input's weights")
        in_place = source is not None and source.is_replaced_by(path)
        with explain_write_errors(path), Draft(path) as model:
            if self._external:
                used, offsets = self._publish_with_data(
                    model, source_data, in_place, before_publishing
                )
            else:
                with model.writing() as stream:
                    used, offsets = None, self._write_pieces(stream, self._pieces)
                _read_back(model, {})
                before_publishing()
                model.publish()
            if in_place:  # the input is gone, so its tensors are read from the output from now on
                output = DiskFile(used or path)
                for payload, offset in offsets.items():
                    if isinstance(payload, OnDisk):
                        payload.file, payload.offset = output, offset
        found = [file.path for file in source_data if in_place]
        found += itertools.takewhile(os.path.lexists, _list_data_paths(path.absolute()))
        left = (each for each in dict.fromkeys(found) if not (used and each == used.absolute()))
        return DataFiles(used, tuple(left))

    def _publish_with_data(
        self,
        model: Draft,
        source_data: Sequence[DiskFile],
        in_place: bool,
        before_publishing: Callable[[], object],
    ) -> tuple[Path, Offsets]:
        """Never replaces a data file: a copy of the input or of an earlier output may read it."""
        with Draft(self._path) as data:
            with data.writing() as stream:
                data_file = _DataFile(stream)
                data_file.lay_out(self._light, self._store, "")
            # An input that is a link to the output would find its old data by the same name.
            taken = {file.path.name for file in source_data if in_place}
            spared = () if in_place else source_data
            location = next(
                each
                for each in _list_data_paths(self._path)
                if _can_share(each, data, spared)
                or not (os.path.lexists(each) or each.name in taken)
            )
            with model.writing() as stream:
                pieces = data_file.lay_out(self._light, self._store, location.name)
                self._write_pieces(stream, pieces)
            is_new = not location.exists()
            _read_back(model, {location.name: data.path} if is_new else {})
            before_publishing()
            if is_new:
                data.path.rename(location)
            try:
                model.publish()
            except OSError:
                if is_new:
                    location.unlink()
                raise
        return location, data_file.list_unconverted()

    def _write_pieces(self, stream: BinaryIO, pieces: list[Piece]) -> Offsets:
        if count_bytes(pieces) > wire.MAX_MESSAGE_BYTES:
            raise WriteFailed(f"cannot write {self._path}: it is over 2 GB without its weights")
        offsets = {}
        for piece in pieces:
            if isinstance(piece, bytes):
                stream.write(piece)
            else:
                offsets[piece] = stream.tell()
                stream.writelines(piece.chunks())
        return offsets


def _list_data_paths(model: Path) -> Iterator[Path]:
    # The location in the model must be UTF-8, and is read as a Windows path on every system.
    name = model.name.encode(errors="replace").decode().translate(str.maketrans("?:\\", "___"))
    yield model.with_name(f"{name}.data")
    for number in itertools.count(1):
        yield model.with_name(f"{name}.{number}.data")


def _can_share(existing: Path, data: Draft, spared: Sequence[DiskFile]) -> bool:
    """Whether an existing file can serve as the data file. onnx.load rejects one with links."""
    with contextlib.suppress(OSError):
        is_plain = existing.is_file() and not existing.is_symlink() and existing.stat().st_nlink < 2
        is_spared = any(file.is_replaced_by(existing) for file in spared)
        return is_plain and not is_spared and data.equals(existing)
    return False


def _read_back(model: Draft, drafts: dict[str, Path]) -> None:
    """Parses the graph, and holds each tensor to the size of its data, which stays on disk."""
    store = Store()
    try:
        proto, originals = parse_without_weights("it", DiskFile(model.path), store)
        validate_tensors(proto, store, ExternalData(model.path, originals, drafts))
    except UnreadableModel as error:
        cause = str(error).partition("; ")[0]  # the advice that follows is for an input
        raise WriteFailed(
            f"{model.destination} was not written, since the result cannot be read back: {cause}"
        ) from None


def _create(path: Path) -> BinaryIO:
    path.unlink(missing_ok=True)  # a runtime may still have the earlier one mapped
    return path.open("xb")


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
