"""Reads the log that `explain` is given: a file, bytes, or the text itself."""

import os
import re
from pathlib import Path

from onnxdoctor.errors import UsageError
from onnxdoctor.text import decode_text

_FILE_NAME = re.compile(r"\S*|[^\n\"()\[\]]*\.(log|txt|out|err)", re.IGNORECASE)


def read_log(log: str | bytes | os.PathLike[str]) -> str:
    """A string is the log itself, unless it is a file's name or looks like one."""
    if isinstance(log, bytes):
        return decode_text(log)
    if isinstance(log, str) and not (os.path.exists(log) or _FILE_NAME.fullmatch(log)):  # noqa: PTH110
        return log
    path = Path(log)
    if path.suffix.lower() == ".onnx":
        raise UsageError(f"{path} is a model. Give it to `check`, or as --model beside a log.")
    try:
        return decode_text(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read the log {path}: {error.strerror}") from None
