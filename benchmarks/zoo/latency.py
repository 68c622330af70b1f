"""The latency of one engine or session. It is loaded by one call and timed by the next."""

import functools
import os
import time
from pathlib import Path
from typing import Any

from benchmarks.zoo.feeds import open_session
from benchmarks.zoo.results import Result
from benchmarks.zoo.usage import load_arrays
from onnxdoctor.runtime import tensorrt
from onnxdoctor.runtime.timing import (
    QUICK_SECONDS,
    WARM_UP_SHARE,
    Timing,
    repeat_for,
    summarize_runs,
)
from onnxdoctor.runtime.workers.trt_timer import BoundEngine

_LEAST_RUNS = 5

_loaded: list["BoundEngine | LoadedSession"] = []


class LoadedSession:
    """onnxruntime with its default optimizations, on every core."""

    def __init__(self, path: Path, feed: dict[str, Any]) -> None:
        session = open_session(path, count_cores())
        self._run = functools.partial(session.run, None, feed)

    def measure(self, seconds: float) -> Timing:
        for _ in repeat_for(seconds * WARM_UP_SHARE, 1):
            self._run()
        times = [self._time_run() for _ in repeat_for(seconds, _LEAST_RUNS)]
        return summarize_runs(times, times, sum(times))

    def _time_run(self) -> float:
        start = time.perf_counter()
        self._run()
        return 1000 * (time.perf_counter() - start)

    def close(self) -> None:
        del self._run


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def load(path: Path, feed: Path, target: str) -> None:
    arrays = load_arrays(feed)
    if path.suffix == ".onnx":
        _loaded.append(LoadedSession(path, arrays))
        return
    runtime = tensorrt.list_runtimes(target)[0]
    os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = str(int(runtime.installation.rtx))
    _loaded.append(BoundEngine(runtime.module, runtime.libraries, str(path), arrays))


def measure() -> Result:
    """Of what `load` loaded, which is then released."""
    loaded = _loaded.pop()
    timing = loaded.measure(QUICK_SECONDS)
    loaded.close()
    return {"milliseconds": round(timing.median_ms, 4), "runs": timing.runs, "cores": count_cores()}
