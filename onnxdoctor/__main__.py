"""The `onnxdoctor` process. A program that imports onnxdoctor gets none of these settings."""

import atexit
import os
import sys

from onnxdoctor.cli import main
from onnxdoctor.cli.startup import tune_process


def run() -> None:
    tune_process()
    codes: list[int] = []
    atexit.register(_exit_without_teardown, codes)  # early, so that it runs after the clean-ups
    try:
        main()
    except SystemExit as ending:
        codes += [ending.code] if isinstance(ending.code, int) else []
        raise


def _exit_without_teardown(codes: list[int]) -> None:
    """Freeing every object and module one by one takes longer than checking a small model."""
    for code in codes:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        os._exit(code)


if __name__ == "__main__":
    run()
