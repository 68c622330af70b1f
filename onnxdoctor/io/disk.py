"""Lazy reads and memory maps of a file that holds tensor data."""

import contextlib
import mmap
import os
import weakref
from collections.abc import Iterator
from io import BufferedReader
from pathlib import Path

import numpy as np

from onnxdoctor.errors import UnreadableModel

# Windows cannot replace a file that is mapped, and the output may be the input.
MAY_MAP = os.name != "nt"

_MIN_MAPPED_BYTES = 1 << 18
_CHUNK = 1 << 20
# A mapping holds a file descriptor, and some models have a data file for each tensor.
_MAX_MAPPINGS = 64
_mappings: "weakref.WeakValueDictionary[DiskFile, mmap.mmap]" = weakref.WeakValueDictionary()


class DiskFile:
    """Keeps nothing open between reads, and notices if the file changes in the meantime."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        status = self.path.stat()
        self.size, self._modified = status.st_size, status.st_mtime_ns

    @contextlib.contextmanager
    def open(self) -> Iterator[BufferedReader]:
        try:
            with self.path.open("rb") as file:
                status = os.fstat(file.fileno())
                if (status.st_size, status.st_mtime_ns) != (self.size, self._modified):
                    raise self._make_changed_error()
                yield file
        except OSError as error:
            raise UnreadableModel(f"{self.path.name} cannot be read: {error.strerror}") from None

    def read(self, offset: int, length: int) -> bytes:
        with self.open() as file:
            file.seek(offset)
            return file.read(length)

    def chunks(self, offset: int, length: int) -> Iterator[memoryview]:
        """Each is valid until the next. Not mapped, because touched pages count as our memory."""
        buffer = memoryview(bytearray(min(_CHUNK, length)))
        with self.open() as file:
            file.seek(offset)
            for start in range(0, length, _CHUNK):
                chunk = buffer[: length - start]
                if file.readinto(chunk) != len(chunk):
                    raise self._make_changed_error()
                yield chunk

    def view(self, offset: int, length: int) -> np.ndarray:
        """Read-only bytes, which cost nothing until they are touched if they can be mapped."""
        mapping = self._map() if MAY_MAP and length >= _MIN_MAPPED_BYTES else None
        if mapping is None:
            return np.frombuffer(self.read(offset, length), np.uint8)
        view = np.frombuffer(mapping, np.uint8, length, offset)
        weakref.finalize(view, _release_pages, mapping, offset, length).atexit = False
        return view

    def is_replaced_by(self, destination: Path) -> bool:
        """Whether renaming a file to `destination` would take this one away."""
        try:
            entry = destination.lstat()
            if not entry.st_ino:  # as on some network drives under Windows
                return destination.resolve() == self.path.resolve()
            return any(os.path.samestat(entry, s) for s in (self.path.lstat(), self.path.stat()))
        except OSError:
            return False

    def _make_changed_error(self) -> UnreadableModel:
        return UnreadableModel(f"{self.path.name} changed while in use; run again")

    def _map(self) -> mmap.mmap | None:
        mapping = _mappings.get(self)
        if mapping is None and len(_mappings) < _MAX_MAPPINGS:
            # Some network file systems cannot map.
            with self.open() as file, contextlib.suppress(OSError):
                mapping = _mappings[self] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return mapping


def _release_pages(mapping: mmap.mmap, offset: int, length: int) -> None:
    start = offset - offset % mmap.PAGESIZE
    with contextlib.suppress(OSError, AttributeError):
        mapping.madvise(mmap.MADV_DONTNEED, start, offset + length - start)
