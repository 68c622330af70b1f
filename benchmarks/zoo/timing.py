"""Time each engine at its profile's optimum, and each detector in onnxruntime too.

TensorRT-RTX compiles an engine's kernels when it is loaded, which takes far longer than timing it.
So a round of engines is loaded side by side, and then each is timed while the others are idle.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from benchmarks.isolated import Failed
from benchmarks.zoo import latency
from benchmarks.zoo.export import Export
from benchmarks.zoo.pool import JobProcess
from benchmarks.zoo.results import Result, add_result, read_results
from benchmarks.zoo.runner import locate_engine
from benchmarks.zoo.usage import locate_feed
from onnxdoctor.runtime.engines import find_gpu


class Subject(NamedTuple):
    name: str
    job: str
    path: Path
    feed: Path


class Timer(NamedTuple):
    folder: Path
    target: str
    deadline: float
    limit: float  # for one engine

    def run(self, exports: list[Export], jobs: int, again: bool) -> None:
        results = {} if again else read_results(self.folder)
        waiting = [each for each in self._list_subjects(exports) if each[:2] not in results]
        with ExitStack() as stack:
            processes = [stack.enter_context(JobProcess()) for _ in range(jobs)]
            threads = stack.enter_context(ThreadPoolExecutor(jobs))
            while waiting and time.monotonic() < self.deadline:
                batch, waiting = waiting[:jobs], waiting[jobs:]
                failures = list(threads.map(self._load, processes, batch))
                for process, subject, failure in zip(processes, batch, failures, strict=False):
                    self._record(subject, failure or self._measure(process))
        if waiting:
            print(f"{len(waiting)} were not timed before the deadline.")

    def _list_subjects(self, exports: list[Export]) -> list[Subject]:
        """The detectors first, since the goals are about them."""
        if not (has_gpu := bool(find_gpu())):
            print("No GPU: the engines are not run.")
        subjects = []
        for export in sorted(exports, key=lambda each: not each.is_detector):
            model, variants = export.locate(self.folder), export.variants if has_gpu else ()
            paths = {each: locate_engine(self.folder, export.name, each) for each in variants}
            if export.is_detector and export.is_written(self.folder):
                paths["onnxruntime"] = model
            subjects += [
                Subject(export.name, f"time {kind}", path, locate_feed(model))
                for kind, path in paths.items()
                if path.exists()
            ]
        return subjects

    def _load(self, process: JobProcess, subject: Subject) -> Result | None:
        seconds = min(self.limit, self.deadline - time.monotonic())
        try:
            process.call_within(seconds, latency.load, subject.path, subject.feed, self.target)
        except Failed as failure:
            process.stop()  # After most CUDA errors, nothing else works in that process.
            return {"error": f"loading: {failure}"}
        return None

    def _measure(self, process: JobProcess) -> Result:
        try:
            return process.call_within(self.limit, latency.measure)
        except Failed as failure:
            process.stop()
            return {"error": str(failure)}

    def _record(self, subject: Subject, result: Result) -> None:
        if "error" not in result or time.monotonic() < self.deadline:  # else it is tried again
            add_result(self.folder, subject.name, subject.job, result)
        outcome = result.get("error") or f"{result['milliseconds']:.2f} ms"
        print(subject.name, subject.job, outcome, flush=True)
