"""Standard output and standard error, either of which may be closed, full or a broken pipe."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator

import typer

from onnxdoctor.errors import WriteFailed


@contextlib.contextmanager
def open_streams() -> Iterator[None]:
    """Raises WriteFailed where the report is lost, even if the command asked to exit with 0."""
    # Else the next file to be opened gets the number, and with it whatever a library prints.
    if None in (sys.stdin, sys.stdout, sys.stderr):
        while os.open(os.devnull, os.O_RDWR) < 2:
            pass
    if sys.stderr is None:
        sys.stderr = open(os.devnull, "w")  # noqa: PTH123, SIM115
    if sys.stdout is None:
        raise WriteFailed("cannot write the report: standard output is closed")
    if isinstance(getattr(sys.stdout, "buffer", None), io.FileIO):
        # With PYTHONUNBUFFERED, Python takes a partial write for a whole one.
        sys.stdout = open(sys.stdout.fileno(), "w", encoding=sys.stdout.encoding, closefd=False)  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a legacy console can't show every name
            stream.reconfigure(errors="backslashreplace")
    stdout = sys.stdout  # after a broken pipe, typer puts one in its place that hides errors
    try:
        yield
    except (OSError, SystemExit):
        with _explain_lost_report():
            stdout.flush()  # what typer printed itself, such as --help
        raise


def print_output(text: str, written: str | None = None) -> None:
    """`written` is a file that the user has, even if the report on it is lost."""
    with _explain_lost_report(written):
        typer.echo(text, color=True)  # which also makes colours work on Windows


def print_note(text: str, end: str = "\n") -> None:
    """To standard error. A note that is lost changes no result."""
    with contextlib.suppress(OSError):
        print(text, end=end, file=sys.stderr, flush=True)


@contextlib.contextmanager
def _explain_lost_report(written: str | None = None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"cannot write the report to standard output: {error.strerror or error}"
        raise WriteFailed(f"{cause}; {written} was written" if written else cause) from None
