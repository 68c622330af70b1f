"""Judges graphs and reduces the faulty ones, on all cores, until a deadline."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.fusions.generator import count_nodes, draw
from benchmarks.fusions.judge import FAULTS, Result, apply_rules, judge, list_warnings
from benchmarks.fusions.reduction import reduce
from benchmarks.isolated import Failed
from benchmarks.zoo.pool import JobProcess
from benchmarks.zoo.results import add_result, read_results
from onnxdoctor.runtime.compare.tolerance import get_precision
from onnxdoctor.runtime.engines import Backend, Bindings
from onnxdoctor.runtime.trt_errors import generalize

_REDUCED_OF_A_GROUP = 2
_SECONDS_TO_JUDGE = 90


@dataclass(frozen=True)
class Settings:
    target: str = "rtx-1.4"
    seconds_to_reduce: float = 50
    make_backend: Callable[[str], Backend] = Bindings


def run_graph(name: str, settings: Settings) -> Result:
    sample, backend, target = draw(name), settings.make_backend(settings.target), settings.target
    result = judge(sample, backend, target) | {
        "nodes": count_nodes(list(sample.model.graph.node)),
        "precision": get_precision(sample.model),
        "is_ranged": bool(sample.profile),
        "motifs": sample.motifs,
        "warnings": list_warnings(sample, target),
    }
    if result["status"] in FAULTS and result["warnings"] and (fixed := apply_rules(sample, target)):
        result["after_fix"] = judge(fixed, backend, target)["status"]
    return result


def reduce_graph(name: str, found: Result, settings: Settings) -> Result:
    backend = settings.make_backend(settings.target)
    return reduce(draw(name), found, backend, settings.target, settings.seconds_to_reduce)


def find_evident_group(found: Result) -> str:
    """What a fault shares with others before it is reduced. Empty for plain wrong outputs."""
    if found["warnings"]:
        return " ".join(found["warnings"])
    if found["status"] in ("refused", "run-failed"):
        message = found["reason"].partition(": ")[2] or found["reason"]
        return generalize(message)
    return ""


class Hunt:
    """`reducers` of the workers reduce while graphs are left to judge, and all of them after."""

    def __init__(
        self, folder: Path, names: Sequence[str], settings: Settings, deadline: float, reducers: int
    ) -> None:
        self._folder, self._settings = folder, settings
        self._deadline, self._reducers = deadline, reducers
        results = read_results(folder)
        self._waiting = [name for name in reversed(names) if (name, "run") not in results]
        self._faults = {
            name: found
            for (name, job), found in results.items()
            if job == "run" and found["status"] in FAULTS
        }
        self._reduced = {name for name, job in results if job == "reduce" and name in self._faults}
        self._lock = threading.Lock()

    def run(self, workers: int) -> None:
        with ThreadPoolExecutor(workers) as threads:
            try:
                for future in [threads.submit(self._work, i) for i in range(workers)]:
                    future.result()
            finally:
                self._deadline = 0  # After Ctrl-C, start no further job.

    def _work(self, number: int) -> None:
        with JobProcess() as process:
            while (left := self._deadline - time.monotonic()) > 0:
                with self._lock:
                    reduces = self._reducers and (number < self._reducers or not self._waiting)
                    fault = self._take_fault() if reduces and left > 20 else None
                    name = fault or (self._waiting.pop() if self._waiting else None)
                if name is None:
                    return
                self._run(process, name, "reduce" if fault else "run", left)

    def _take_fault(self) -> str | None:
        """The one least like those reduced so far."""
        done = [self._faults[name] for name in self._reduced]
        groups = Counter(map(find_evident_group, done))

        def measure_likeness(name: str) -> tuple[float, int]:
            own = set(self._faults[name]["motifs"])
            shares = (len(own & set(f["motifs"])) / len(own | set(f["motifs"])) for f in done)
            return max(shares, default=0), self._faults[name]["nodes"]

        waiting = [
            name
            for name, found in self._faults.items()
            if name not in self._reduced and found["status"] != "intermittent"
            if found.get("after_fix") not in ("right", "rounding")  # The cure shows the kind.
            if not (group := find_evident_group(found)) or groups[group] < _REDUCED_OF_A_GROUP
        ]
        if name := min(waiting, key=measure_likeness, default=None):
            self._reduced.add(name)
        return name

    def _run(self, process: JobProcess, name: str, job: str, left: float) -> None:
        start, settings = time.monotonic(), self._settings
        try:
            if job == "run":
                limit = min(left, _SECONDS_TO_JUDGE)
                result = process.call_within(limit, run_graph, name, settings)
            else:
                # The barriers take half as long again.
                seconds = min(settings.seconds_to_reduce, left / 1.5 - 3)
                arguments = name, self._faults[name], replace(settings, seconds_to_reduce=seconds)
                limit = min(left, 2 * seconds + _SECONDS_TO_JUDGE)
                result = process.call_within(limit, reduce_graph, *arguments)
        except Failed as failure:
            process.stop()
            if time.monotonic() >= self._deadline:
                return  # It is run again next time.
            result = {"status": "error", "reason": str(failure)}
        result["seconds"] = round(time.monotonic() - start, 1)
        add_result(self._folder, name, job, result)
        if result["status"] != "right":
            detail = result.get("reason") or " ".join(result.get("operators", ()))
            print(name, result["status"], *result.get("warnings", ()), detail[:150], flush=True)
        if job == "run" and result["status"] in FAULTS:
            with self._lock:
                self._faults[name] = result
