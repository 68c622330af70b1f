"""Reads a path or a ModelProto into a ModelFile, or says in one line why it cannot."""

import os
import stat
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError, EncodeError
from onnx import ModelProto

from onnxdoctor.errors import UnreadableModel
from onnxdoctor.io import detect_format, names, tensors, text_formats, wire
from onnxdoctor.io.disk import DiskFile
from onnxdoctor.io.external import ExternalData
from onnxdoctor.io.lazy_load import parse_without_weights
from onnxdoctor.io.model_file import ModelFile
from onnxdoctor.io.store import MAX_INLINE_BYTES, InMemory, Store
from onnxdoctor.io.validate import validate_tensors
from onnxdoctor.text import suggest


def read(source: str | os.PathLike[str] | ModelProto) -> ModelFile:
    """Read a model's graph and leave its weights where they are. Raises UnreadableModel."""
    store, format = Store(), "protobuf"
    if isinstance(source, ModelProto):
        path, file, name = None, None, "the model"
        proto, originals = _read_proto(name, source, store)
    else:
        path = Path(source)
        file, name = _open(path), _quote(path.name)
        head = file.read(0, detect_format.HEAD_SIZE)
        detect_format.reject_other_formats(name, head)
        if text_formats.is_text(head):
            parsed, format = text_formats.parse(name, file.read(0, file.size))
            proto, originals = _read_proto(name, parsed, store)
        else:
            proto, originals = parse_without_weights(name, file, store)
    if not proto.HasField("graph"):
        raise UnreadableModel(
            f"{name} has no graph: it is truncated, or another kind of protobuf file, such as a "
            "Core ML model; pass a complete ONNX model"
        )
    external = ExternalData(path, originals)
    validate_tensors(proto, store, external)
    return ModelFile(proto, path, format, store, originals, file, list(external.files.values()))


def _open(path: Path) -> DiskFile:
    name = _quote(str(path))
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            raise UnreadableModel(f"{name} is a folder; pass the .onnx file in it")
        if not stat.S_ISREG(mode):
            raise UnreadableModel(f"{name} is a pipe or a device; save the model to a file first")
        return DiskFile(path)
    except (FileNotFoundError, NotADirectoryError):
        if path.is_symlink():
            raise UnreadableModel(
                f"{name} is a link to {_quote(str(path.readlink()))}, which does not exist; "
                "download the model again"
            ) from None
        raise UnreadableModel(f"{name} does not exist.{_suggest_file(path)}") from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise UnreadableModel(f"{name} cannot be read: {reason}") from None


def _suggest_file(path: Path) -> str:
    try:
        return suggest(path.name, [entry.name for entry in path.parent.iterdir()])
    except OSError:
        return ""


def _quote(name: str) -> str:
    return name if name.isprintable() else repr(name)


def _read_proto(name: str, source: ModelProto, store: Store) -> names.Parsed:
    """A copy, made so that the initializers never pass through protobuf's 2 GB limit."""
    copy = ModelProto()
    try:
        wire.copy_fields(source, copy, "graph")
        if source.HasField("graph"):
            copy.graph.SetInParent()
            wire.copy_fields(source.graph, copy.graph, "initializer")
        for tensor in source.graph.initializer:
            is_big = (tensors.compute_byte_size(tensor) or 0) > MAX_INLINE_BYTES
            if is_big and tensor.HasField("raw_data") and not tensor.data_location:
                raw_data = wire.copy_fields(tensor, copy.graph.initializer.add(), "raw_data")
                store.refer(copy.graph.initializer[-1], InMemory(np.frombuffer(raw_data, np.uint8)))
            else:
                copy.graph.initializer.add().CopyFrom(tensor)
        return names.parse_model(copy.SerializeToString())
    except (DecodeError, EncodeError):
        raise detect_format.make_depth_error(name) from None
