"""What a long step is doing, on standard error."""

import contextlib
import shutil
import sys
import time
from collections.abc import Iterator

from onnxdoctor.cli.streams import print_note
from onnxdoctor.progress import listen_to_progress
from onnxdoctor.report.escaping import make_printable

_SECONDS_BETWEEN_LOG_LINES = 10


@contextlib.contextmanager
def show_progress() -> Iterator[None]:
    """A terminal gets one line that is rewritten; a log, a line now and then."""
    last_time, width = time.monotonic(), 0

    def show(text: str) -> None:
        nonlocal last_time, width
        line = make_printable(text)
        if sys.stderr.isatty() and (line or width):
            line = line[: shutil.get_terminal_size().columns - 1]
            print_note(f"\r{line:{width}}\r", end="")
            width = len(line)
        elif line and time.monotonic() - last_time > _SECONDS_BETWEEN_LOG_LINES:
            print_note(line)
            last_time = time.monotonic()

    try:
        with listen_to_progress(show):
            yield
    finally:
        show("")
