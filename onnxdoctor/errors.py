"""The errors that we raise on purpose. Each message is one line that names the cause."""

import contextlib
import errno
from collections.abc import Iterator

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


class OnnxDoctorError(Exception):
    """The job could not be done, through no fault in onnxdoctor."""


class UnreadableModel(OnnxDoctorError):
    """The file is no ONNX model, or not a whole one."""


class LfsPointer(UnreadableModel):
    """The model, or its data file, is a Git LFS pointer whose content was never fetched."""


class WriteFailed(OnnxDoctorError):
    """An output could not be written. Whatever was there before is untouched."""


class UsageError(OnnxDoctorError):
    """An argument, a feed or a config file is wrong."""


class CannotFix(OnnxDoctorError):
    """A rewrite does not serve this node. The message says why, and what to change instead."""


def require(condition: object, obstacle: str) -> None:
    """State what a rewrite needs."""
    if not condition:
        raise CannotFix(obstacle)


def make_scratch_error(error: OSError) -> WriteFailed:
    import tempfile

    place = f" in {tempfile.tempdir}" if tempfile.tempdir else ""
    return WriteFailed(
        f"cannot write a temporary file{place}: {error.strerror or error}; "
        "free some space, or set TMPDIR to a writable folder that has room"
    )


@contextlib.contextmanager
def explain_full_disk() -> Iterator[None]:
    """Around a command. An output names itself where it fails, so this is a temporary file."""
    try:
        yield
    except OSError as error:
        if error.errno in _NO_ROOM or "No usable temporary directory" in str(error):
            raise make_scratch_error(error) from None
        raise


def describe_bug(error: BaseException) -> str:
    """One line for an error that we did not raise on purpose, with enough to find it by."""
    import traceback
    from pathlib import Path

    frames = traceback.extract_tb(error.__traceback__)
    # Rules are outside the package's folder in a checkout.
    ours = [f for f in frames if {"onnxdoctor", "rules"} & set(Path(f.filename).parts)]
    place = f" ({Path(ours[-1].filename).name}:{ours[-1].lineno})" if ours else ""
    return f"{type(error).__name__}: {' '.join(str(error).split())}{place}"
