"""Settings for a process that is ours alone. A program that imports onnxdoctor is not affected."""

import atexit
import gc


def tune_process() -> None:
    # A graph is millions of objects that all stay alive. By default the collector would look them
    # over again and again, and once more on the way out, for a third of the whole time.
    gc.set_threshold(200_000, 20, 20)
    atexit.register(gc.freeze)
