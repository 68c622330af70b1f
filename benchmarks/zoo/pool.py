"""Jobs on all cores, until a deadline. A job that crashes or hangs is a result like any other."""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.isolated import Failed, Isolated
from benchmarks.zoo.results import add_result, read_results


class JobProcess(Isolated):
    """Stopping it also stops what it started, so that no abandoned build holds a core."""

    def __init__(self) -> None:
        super().__init__(0)

    def call_within(self, seconds: float, function: Callable[..., Any], *arguments: Any) -> Any:
        self._seconds = max(seconds, 0)
        if self._process is None and sys.platform != "win32":
            self.call(os.setpgrp)
        return self.call(function, *arguments)

    def stop(self) -> None:
        if self._process is not None and sys.platform != "win32":
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        super().stop()


@dataclass(frozen=True)
class Job:
    name: str  # of the export
    kind: str
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class Pool:
    """Runs jobs in their order, except that each waits for its export's "export" job."""

    def __init__(self, folder: Path, jobs: Sequence[Job], deadline: float, limit: float) -> None:
        self._folder, self._waiting = folder, list(jobs)
        self._deadline, self._limit = deadline, limit
        self._unwritten = {job.name for job in jobs if job.kind == "export"}
        self._changed = threading.Condition()

    def run(self, workers: int) -> None:
        with ThreadPoolExecutor(workers) as threads:
            try:
                for future in [threads.submit(self._work) for _ in range(workers)]:
                    future.result()
            finally:
                self._deadline = 0  # After Ctrl-C, start no further job.
        if self._waiting:
            print(f"{len(self._waiting)} jobs were not started in time.", flush=True)

    def _work(self) -> None:
        # An exporter's libraries stay out of the process that runs onnxdoctor.
        with JobProcess() as exporter, JobProcess() as runner:
            while job := self._take():
                done = self._run(job, exporter if job.kind == "export" else runner)
                if job.kind == "export":
                    self._release(job.name, done)

    def _take(self) -> Job | None:
        with self._changed:
            while self._waiting and time.monotonic() < self._deadline:
                for index, job in enumerate(self._waiting):
                    if job.kind == "export" or job.name not in self._unwritten:
                        return self._waiting.pop(index)
                self._changed.wait(1)
        return None

    def _release(self, name: str, is_written: bool) -> None:
        with self._changed:
            self._unwritten.discard(name)
            if not is_written:
                self._waiting = [job for job in self._waiting if job.name != name]
            self._changed.notify_all()

    def _run(self, job: Job, process: JobProcess) -> bool:
        start, error = time.monotonic(), ""
        allowed = min(self._limit, self._deadline - start)
        add_result(self._folder, job.name, job.kind, {})  # voids an earlier run's
        try:
            process.call_within(allowed, job.function, *job.arguments)
        except Failed as failure:
            error = " ".join(str(failure).split())
            process.stop()
        now = time.monotonic()
        if error and now - start >= allowed:
            error = f"stopped after {now - start:.0f} s"
        # One that the deadline cut short is run again next time.
        end = {"error": error, "seconds": round(now - start, 1)}
        end["done"] = not error or now < self._deadline
        result = read_results(self._folder)[job.name, job.kind] | end
        add_result(self._folder, job.name, job.kind, result)
        outcome = error or result.get("summary", "")
        print(f"{job.name} {job.kind} {now - start:.0f} s {outcome[:110]}", flush=True)
        return not error
