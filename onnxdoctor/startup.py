"""Settings for a process that is ours alone. A program that imports onnxdoctor is not affected."""

import atexit
import contextlib
import gc
import os
import sys
from collections.abc import Callable


def tune_process() -> None:
    # A graph is millions of objects that all stay alive. By default the collector would look them
    # over again and again, and once more on the way out, for a third of the whole time.
    gc.set_threshold(200_000, 20, 20)
    atexit.register(gc.freeze)


def run_without_teardown(main: Callable[[], None]) -> None:
    """Freeing each object and module at exit would take longer than checking a small model."""
    code: object = None

    @atexit.register  # before any clean-up is registered, so it runs after them all
    def exit_now() -> None:
        if isinstance(code, int):
            for stream in filter(None, (sys.stdout, sys.stderr)):
                with contextlib.suppress(OSError):  # the exit code says so already
                    stream.flush()
            os._exit(code)

    try:
        main()
    except SystemExit as ending:
        code = ending.code
        raise
