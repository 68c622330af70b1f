"""Whether the engines of generated networks give onnxruntime's outputs, before and after `fix`.

    python -m benchmarks.gpu.networks [--seed N] [--count N] [--jobs N]

Needs a GPU. See docs/benchmarks/accuracy.md.
"""

import argparse
import sys
import tempfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx

from benchmarks import harm
from benchmarks.builds import Case
from benchmarks.graphs import networks
from benchmarks.isolated import Failed, Isolated
from onnxdoctor.runtime.arrays import Feed, describe_feed
from onnxdoctor.runtime.compare.tolerance import Tolerance, measure_error
from onnxdoctor.runtime.engines import Bindings, find_gpu

STATUSES = ("matches", "differs", "did not run", "not built")
# TensorRT-RTX always multiplies in TF32, and the error adds up over the layers.
_TOLERANCE, _NOISE = Tolerance(relative=2e-2, absolute=2e-2), 3e-3
_SECONDS = 120

Example = tuple[Feed, Feed]  # a feed, and the outputs expected for it


def list_examples(case: Case) -> list[Example]:
    """Leaves out feeds on which rounding alone flips a comparison or a quantized value."""
    rng, examples = np.random.default_rng(0), []
    try:
        session = harm.open_session(case.model)
    except Exception:
        return []
    names = [each.name for each in session.get_outputs()]
    for feed in harm.make_feeds(case):
        try:
            expected, *others = (
                dict(zip(names, session.run(None, each), strict=True))
                for each in (feed, *harm.perturb(feed, _NOISE, rng))
            )
        except Exception:
            continue
        if not any(_describe_difference(expected, other) for other in others):
            examples.append((feed, expected))
    return examples


def run_engine(model: onnx.ModelProto, case: Case, examples: list[Example]) -> tuple[str, str]:
    """One of STATUSES, and why."""
    backend, feeds = Bindings(timeout=20), [feed for feed, _ in examples]
    with tempfile.TemporaryDirectory() as folder:
        path, engine = Path(folder, "model.onnx"), Path(folder, "model.engine")
        onnx.save(model, path)
        if (build := backend.build(path, case.profile, feeds, engine)).status != "built":
            return "not built", build.reason
        if (runs := backend.run(engine, feeds)).status != "ran":
            return "did not run", runs.reason
    for (feed, expected), actual in zip(examples, runs.outputs[0], strict=True):
        if difference := _describe_difference(expected, actual):
            return "differs", f"{difference} on {describe_feed(feed)}"
    return "matches", ""


def _describe_difference(expected: Feed, actual: Feed) -> str:
    errors = (measure_error(array, actual[name], _TOLERANCE) for name, array in expected.items())
    return next((error.describe() for error in errors if not error.close), "")


def _try_network(target: str, name: str) -> tuple[str, str, str] | None:
    """The status before and after, and any harm. None if nothing is changed, or no feed serves."""
    case = networks.draw(name)
    fixed = harm.fix(case, target)
    if not fixed.changes or not (examples := list_examples(case)):
        return None
    models = case.model, fixed.model
    (before, _), (after, why) = (run_engine(model, case, examples) for model in models)
    if before != "matches" or after == "matches":
        return before, after, ""
    # Two builds of one model can differ, which would be no doing of `fix`.
    again = " and ".join(run_engine(model, case, examples)[0] for model in models)
    return before, after, " | ".join((after, why[:300], f"rebuilt: {again}", *fixed.changes))


class NetworkRunner(threading.local):
    """Each thread has a worker of its own, since onnxruntime aborts on a few networks."""

    def __init__(self, target: str) -> None:
        self._target, self._worker = target, Isolated(_SECONDS)

    def run(self, name: str) -> tuple[str, str] | None:
        try:
            result = self._worker.call(_try_network, self._target, name)
        except Failed as failure:
            print(name, f"left out: {failure}", sep=" | ", flush=True)
            return None
        if result and result[2]:
            print(name, result[2], sep=" | ", flush=True)
        return result and result[:2]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu.networks", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--target", default="rtx-1.4", help="the release that runs them")
    parser.add_argument("--jobs", type=int, default=4)
    given = parser.parse_args()
    print(find_gpu() or sys.exit("This benchmark needs an NVIDIA GPU."))
    names = [f"{given.seed}-{index}" for index in range(given.count)]
    runner = NetworkRunner(given.target)
    with ThreadPoolExecutor(given.jobs) as pool:
        counts = Counter(pool.map(runner.run, names))
    print(f"\n| Before `fix` | {' | '.join(f'After: {each}' for each in STATUSES)} |")
    print("|---|" + "--:|" * len(STATUSES))
    for before in STATUSES:
        print(f"| {before} | {' | '.join(str(counts[before, after]) for after in STATUSES)} |")
    sys.exit(any(counts["matches", after] for after in STATUSES[1:]))


if __name__ == "__main__":
    main()
