"""How fast an engine is. Plain values only, so that they pickle and turn into JSON."""

import itertools
import json
import math
import re
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

QUICK_SECONDS = 0.25  # Enough for a median.
LEAST_RUNS = 10  # As in trtexec.
WARM_UP_SHARE = 0.2  # Of the time that is measured.
# The inspector writes a layer's own fields at this indent, one to a line.
_LAYER_FIELD = re.compile(r'^  "(Name|Metadata)": "(.*)",?$', re.MULTILINE)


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
    reason: str = ""  # Why nothing was measured, or else what the measurement lacks.
    median_ms: float = 0.0
    p99_ms: float = 0.0
    throughput: float = 0.0  # Inferences a second, one after the other on one stream.
    runs: int = 0
    enqueue_ms: float = 0.0  # The median time that the host takes to launch an inference.
    layers: tuple[LayerTime, ...] = ()  # In the order in which they run.


def repeat_for(seconds: float, least: int) -> Iterator[int]:
    """Goes on until both the time is up and `least` rounds are done."""
    end = time.perf_counter() + seconds
    return itertools.takewhile(lambda n: n < least or time.perf_counter() < end, itertools.count())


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


def add_metadata(layers: Sequence[LayerTime], information: str) -> tuple[LayerTime, ...]:
    """From the engine inspector's JSON. Unless it is detailed, that lists only names."""
    try:
        entries = json.loads(information, strict=False)["Layers"]
        known = {e["Name"]: e.get("Metadata", "") for e in entries if isinstance(e, dict)}
    except (ValueError, KeyError, TypeError):  # It does not escape a quote in a node's name.
        fields = itertools.pairwise(_LAYER_FIELD.findall(information.replace("\r\n", "\n")))
        known = {
            name: text.replace(r"\u001f", "\x1f").replace(r"\u001e", "\x1e")
            for (_, name), (key, text) in fields
            if key == "Metadata"
        }
    return tuple(replace(layer, metadata=known.get(layer.name, "")) for layer in layers)
