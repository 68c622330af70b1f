"""An export's feeds at each bound of its profile, and onnxruntime on them."""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from benchmarks.zoo.usage import BOUNDS, Usage, load_arrays, locate_feed

_FATAL_ONLY = 4
_SHIFT = 7  # so that the rows of a larger batch differ


def load_feeds(model: Path, usage: Usage) -> dict[str, dict[str, Any]]:
    """By bound, leaving out one with the optimum's shapes. Most exports save only the optimum's."""
    feeds = {"opt": load_arrays(locate_feed(model))}
    for bound in BOUNDS:
        if (shapes := usage.profile.get(bound)) == usage.profile.get("opt"):
            continue
        if (saved := locate_feed(model, bound)).exists():
            feeds[bound] = load_arrays(saved)
        else:
            resized = {name: _resize(feeds["opt"][name], sizes) for name, sizes in shapes.items()}
            feeds[bound] = feeds["opt"] | resized
    return feeds


def _resize(array: Any, sizes: list[int]) -> Any:
    return np.resize(np.append(array, array.ravel()[:_SHIFT]), sizes)


def open_session(model: Path, threads: int) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, _FATAL_ONLY
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def find_onnxruntime_failure(model: Path, usage: Usage) -> str:
    """Why onnxruntime does not run the export over its profile, or ""."""
    where = "to load it"
    try:
        session = open_session(model, threads=1)
        for bound, feed in load_feeds(model, usage).items():
            where = f"at {bound}"
            session.run(None, feed)
    except Exception as error:
        return f"fails {where}: {' '.join(str(error).split())}"[:400]
    return ""
