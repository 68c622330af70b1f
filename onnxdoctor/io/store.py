"""Storage for the data of large tensors outside protobuf, and references into it.

A reference is a tensor with external data at the location "#TOKEN/INDEX" ("#" is ONNX's mark for
data that is in no file). The token is random for each model, so no file can name one.
"""

import bisect
import itertools
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
from onnx import TensorProto

from onnxdoctor.io.disk import DiskFile
from onnxdoctor.io.tensors import RAW_DATA

# Smaller tensors stay in the proto, where ONNX's shape inference can read them.
MAX_INLINE_BYTES = 4096
MAX_HELD_BYTES = 1 << 26
_MIN_SPILLED_BYTES = 1 << 16
_VARINT_BLOCK = 1 << 16


class OnDisk:
    """The content of one data field of a TensorProto."""

    def __init__(self, file: DiskFile, offset: int, size: int, field: int = RAW_DATA) -> None:
        self.file, self.offset, self.size, self.field = file, offset, size, field

    def view(self) -> np.ndarray:
        return self.file.view(self.offset, self.size)

    def chunks(self) -> Iterator[memoryview]:
        return self.file.chunks(self.offset, self.size)

    def count_varints(self) -> int:
        return self._varints_before[-1]

    def find_varint(self, index: int) -> int:
        """The offset at which it starts."""
        if not index:
            return 0
        block = bisect.bisect_left(self._varints_before, index) - 1
        ends = np.flatnonzero(self._mark_varint_ends(block * _VARINT_BLOCK))
        return block * _VARINT_BLOCK + int(ends[index - self._varints_before[block] - 1]) + 1

    @cached_property
    def _varints_before(self) -> list[int]:
        """For each block, and for the end."""
        blocks = map(self._mark_varint_ends, range(0, self.size, _VARINT_BLOCK))
        return [0, *itertools.accumulate(int(np.count_nonzero(ends)) for ends in blocks)]

    def _mark_varint_ends(self, start: int) -> np.ndarray:
        content = self.file.read(self.offset + start, min(_VARINT_BLOCK, self.size - start))
        return np.frombuffer(content, np.uint8) < 128


class InMemory:
    """An array whose elements, in row-major order, are a tensor's raw_data."""

    def __init__(self, array: np.ndarray) -> None:
        self.array, self.size, self.field = array, array.nbytes, RAW_DATA

    def view(self) -> np.ndarray:
        return np.ascontiguousarray(self.array).reshape(-1).view(np.uint8)

    def chunks(self) -> Iterator[memoryview]:
        yield self.view().data


Payload = OnDisk | InMemory


class Store:
    def __init__(self) -> None:
        self.prefix = f"#{os.urandom(8).hex()}/"
        self.payloads: list[Payload] = []
        self.flaws: dict[Payload | None, str] = {}
        self._held_bytes = 0
        self._spill_folder: Path | None = None

    def keep(self, array: np.ndarray) -> Payload:
        """Arrays that fixes make add up to the size of the model, so most go to temporary files."""
        held = InMemory(array)
        self._held_bytes += held.size
        if self._held_bytes <= MAX_HELD_BYTES or held.size < _MIN_SPILLED_BYTES:
            return held
        try:
            if self._spill_folder is None:
                self._spill_folder = Path(tempfile.mkdtemp(prefix="onnxdoctor-"))
                weakref.finalize(self, shutil.rmtree, self._spill_folder, ignore_errors=True)
            path = self._spill_folder / str(len(self.payloads))
            try:
                path.write_bytes(held.view().data)
            except OSError:
                path.unlink()
                raise
            return OnDisk(DiskFile(path), 0, held.size)
        except OSError:  # TMPDIR is full, which is no reason to give up a fix
            return held

    def refer(self, tensor: TensorProto, payload: Payload) -> TensorProto:
        """Make `tensor` a reference to `payload`."""
        del tensor.external_data[:]
        tensor.external_data.add(key="location", value=f"{self.prefix}{len(self.payloads)}")
        tensor.data_location = TensorProto.EXTERNAL
        self.payloads.append(payload)
        return tensor

    def payload(self, tensor: TensorProto) -> Payload | None:
        """What `tensor` refers to, if it is one of this store's references."""
        if tensor.data_location == TensorProto.EXTERNAL and len(tensor.external_data) == 1:
            location = tensor.external_data[0].value
            if location.startswith(self.prefix):
                return self.payloads[int(location.removeprefix(self.prefix))]
        return None


def drop_reference(tensor: TensorProto) -> None:
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
