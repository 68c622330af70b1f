"""Atomic file writes."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Self

from onnxdoctor.errors import WriteFailed


def check_destination(destination: Path) -> None:
    """Raise WriteFailed for what can be seen in advance, before a long job is wasted."""
    with explain_write_errors(destination):
        destination.parent.stat()
        # Renaming over a device, such as /dev/null, would destroy it.
        if destination.exists() and not destination.is_file():
            kind = "a folder" if destination.is_dir() else "not a regular file"
            raise WriteFailed(f"cannot write {destination}: it is {kind}; name a file")


class Draft:
    """A file beside `destination` that takes its place on `publish`, or else is removed."""

    def __init__(self, destination: Path) -> None:
        check_destination(destination)
        self.destination = destination
        self.path = destination.with_name(f".{destination.name[:40]}.{os.urandom(4).hex()}.part")
        self.keep = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self.keep:
            with contextlib.suppress(OSError):
                self.path.unlink()

    @contextlib.contextmanager
    def writing(self) -> Iterator[BinaryIO]:
        with self.path.open("xb") as stream:
            yield stream
            if self.destination.exists():
                # Without this, a power cut could lose both the old content and the new.
                stream.flush()
                os.fsync(stream.fileno())
                with contextlib.suppress(OSError):
                    shutil.copymode(self.destination, self.path)

    def publish(self) -> None:
        self.path.replace(self.destination)


@contextlib.contextmanager
def explain_write_errors(destination: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise WriteFailed(f"cannot write {destination}: its folder does not exist") from None
    except OSError as error:
        raise WriteFailed(f"cannot write {destination}: {error.strerror or error}") from None


def write_atomically(destination: Path, content: bytes) -> None:
    """Raises WriteFailed."""
    with explain_write_errors(destination), Draft(destination) as draft:
        with draft.writing() as stream:
            stream.write(content)
        draft.publish()
