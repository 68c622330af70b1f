"""A loaded model file: the graph is in memory, and the weights stay where they were."""

import math
import os
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from onnx import ModelProto, TensorProto

from onnxdoctor.io import arrays, names
from onnxdoctor.io.disk import DiskFile
from onnxdoctor.io.store import OnDisk, Payload, Store
from onnxdoctor.io.tensors import walk_tensors

if TYPE_CHECKING:
    from onnxdoctor.io.writer import DataFiles


class ModelFile:
    """`proto` is light: each tensor of over 4 KiB may be a reference, which only `array` can read.

    A reference keeps its name, type and dims, and can be copied and renamed like any tensor.
    `format` is "protobuf", "text" (ONNX's own syntax), "textproto" or "json".
    """

    def __init__(
        self,
        proto: ModelProto,
        path: Path | None,
        format: str,
        store: Store,
        original_names: dict[bytes, bytes],
        file: DiskFile | None,
        data_files: list[DiskFile],
    ) -> None:
        self.proto, self.path, self.format = proto, path, format
        self._store, self._original_names = store, original_names
        self._file, self._data_files = file, data_files

    def with_proto(self, proto: ModelProto) -> "ModelFile":
        """Another model on the same weights. It has no file of its own for a runtime to read."""
        return ModelFile(
            proto, None, "protobuf", self._store, self._original_names, self._file, self._data_files
        )

    @property
    def undecodable_names(self) -> list[str]:
        """The substitutes in `proto` for names that are not UTF-8."""
        return [name.decode() for name in self._original_names]

    @property
    def data_paths(self) -> list[Path]:
        """The external data files."""
        return [file.path for file in self._data_files]

    @cached_property
    def elements(self) -> int:
        """How many elements all the file's tensors have."""
        return sum(math.prod(tensor.dims) for tensor in walk_tensors(self.proto))

    @property
    def has_flaws(self) -> bool:
        return bool(self._store.flaws)

    def flaw(self, tensor: TensorProto) -> str:
        """Why TensorRT can't load a tensor as the file has it, though onnxruntime can run."""
        return self._store.flaws.get(self._store.payload(tensor), "")

    def array(self, tensor: TensorProto) -> np.ndarray:
        """The elements of any tensor, read-only."""
        return arrays.to_array(tensor, self._payload(tensor))

    def read_elements(self, tensor: TensorProto, start: int, stop: int) -> np.ndarray:
        """A span of the flattened tensor."""
        return arrays.read_elements(tensor, self._payload(tensor), start, stop)

    def chunks(self, tensor: TensorProto) -> Iterator[np.ndarray]:
        """All the elements, in vectors that take little memory."""
        count, payload = math.prod(tensor.dims), self._payload(tensor)
        step = arrays.CHUNK_ELEMENTS if isinstance(payload, OnDisk) else count or 1
        for start in range(0, count, step):
            yield arrays.read_elements(tensor, payload, start, min(start + step, count))

    def hold(self, array: np.ndarray) -> TensorProto:
        """An unnamed tensor. A big array may be kept as it is, so do not change it afterwards."""
        return arrays.make_tensor(np.asarray(array), self._store)

    def filled(self, proto: ModelProto) -> ModelProto:
        """A copy of a light proto that has all its data, and the names that the model came with."""
        copy = ModelProto.FromString(self._serialize(proto))
        for tensor in walk_tensors(copy):
            if payload := self._payload(tensor):
                arrays.fill_tensor(tensor, payload)
        return copy

    def write(
        self,
        proto: ModelProto,
        path: str | os.PathLike[str],
        *,
        scratch: bool = False,
        readable_names: bool = False,
        one_file: bool = False,
        before_publishing: Callable[[], object] = lambda: None,
    ) -> "DataFiles":
        """Write a light proto as a binary model, read it back, and publish it. Raises WriteFailed.

        The weights go to a data file if the model exceeds 2 GB or, without `one_file`, if the input
        had external data. `scratch` is for a temporary folder: the files are simply overwritten.
        `readable_names` is `scratch` with the substitutes, as runtimes' bindings take only UTF-8.
        If `before_publishing` raises, as when it can't write a second model, this one is dropped.
        """
        from onnxdoctor.io.writer import ModelWriter, check_depth

        check_depth(proto)
        light = proto.SerializeToString() if readable_names else self._serialize(proto)
        writer = ModelWriter(
            light, self._store, Path(path), bool(self._data_files) and not one_file
        )
        if scratch or readable_names:
            return writer.write_scratch()
        return writer.publish(self._file, self._data_files, before_publishing)

    def _serialize(self, proto: ModelProto) -> bytes:
        return names.restore(proto.SerializeToString(deterministic=True), self._original_names)

    def _payload(self, tensor: TensorProto) -> Payload | None:
        payload = self._store.payload(tensor)
        if payload is None and tensor.data_location == TensorProto.EXTERNAL:
            raise ValueError(f"tensor {tensor.name!r} refers to the data of another model")
        return payload
