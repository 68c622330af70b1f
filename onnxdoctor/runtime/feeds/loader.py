"""Loads feeds and saved outputs from .npz files."""

import os
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from onnxdoctor.errors import UsageError
from onnxdoctor.runtime.arrays import Feed
from onnxdoctor.runtime.memory import describe_shortage

_SAVE_HINT = "Save it with numpy.savez(path, NAME=array, ...)."


def load_feeds(paths: Iterable[str | os.PathLike[str]]) -> list[Feed]:
    """One feed for each .npz file. A folder stands for its .npz files, in order of name."""
    files = []
    for path in map(Path, paths):
        inside = [p for p in path.glob("*") if p.suffix.lower() == ".npz"] if path.is_dir() else []
        if path.is_dir() and not inside:
            raise UsageError(f"{path} contains no .npz file.")
        files += sorted(inside) or [path]
    return [_load(path) for path in files]


def _load(path: Path) -> Feed:
    try:
        with path.open("rb") as stream:
            if not zipfile.is_zipfile(stream):
                raise UsageError(f"{path} is not an .npz file. {_SAVE_HINT}")
            stream.seek(0)
            with np.load(stream, allow_pickle=False) as archive:
                if shortage := describe_shortage(sum(e.file_size for e in archive.zip.infolist())):
                    raise UsageError(f"{path} is too large: it {shortage}.")
                feed = {name: archive[name] for name in archive.files}
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror or error}.") from None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        if "pickle" in str(error):
            raise UsageError(
                f"{path} contains pickled objects, which could run code. {_SAVE_HINT}"
            ) from None
        raise UsageError(f"{path} is damaged: {error}.") from None
    if not all(isinstance(value, np.ndarray) for value in feed.values()):
        raise UsageError(f"{path} is an archive of something other than arrays. {_SAVE_HINT}")
    return feed
