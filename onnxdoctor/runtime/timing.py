"""How fast an engine is. Plain values only, so that they pickle and turn into JSON."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

QUICK_SECONDS = 0.25  # Enough for a median.
LEAST_RUNS = 10  # As in trtexec.
WARM_UP_SHARE = 0.2  # Of the time that is measured.


@dataclass(frozen=True)
class LayerTime:
    """One layer of an engine, in TensorRT's words."""

    name: str
    ms: float  # In one inference.
    metadata: str = ""  # Only an engine built with detailed profiling verbosity has any.


@dataclass(frozen=True)
class Timing:
    """Of one feed, on the device, after a warm-up."""

    status: Literal["measured", "not-run"]
    reason: str = ""  # Why nothing was measured, or else why the layers were not.
    median_ms: float = 0.0
    p99_ms: float = 0.0
    throughput: float = 0.0  # Inferences a second, one after the other on one stream.
    runs: int = 0
    enqueue_ms: float = 0.0  # The median time that the host takes to launch an inference.
    layers: tuple[LayerTime, ...] = ()  # In the order in which they run.


def summarize_runs(
    device_ms: Sequence[float], enqueue_ms: Sequence[float], total_ms: float
) -> Timing:
    """`total_ms` is from the start of the first run to the end of the last."""
    runs = len(device_ms)
    return Timing(
        "measured",
        median_ms=statistics.median(device_ms),
        p99_ms=sorted(device_ms)[math.ceil(runs * 99 / 100) - 1],
        throughput=1000 * runs / total_ms,
        runs=runs,
        enqueue_ms=statistics.median(enqueue_ms),
    )
