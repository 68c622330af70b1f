"""A worker process, so that a native library that crashes or hangs takes only itself down."""

import atexit
import contextlib
import math
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import IO, Any, Literal

from onnxdoctor.errors import WriteFailed, make_scratch_error

# Nothing is imported while the current folder, which `-c` adds, is on the path.
_START = (
    "import sys; sys.path[:] = sys.argv[1:]; from onnxdoctor.runtime.workers import serve; serve()"
)
# Windows delivers no Ctrl-C to a thread that waits without a limit.
_POLL_SECONDS = 0.2
_START_SECONDS = 120.0  # Loading a library is not counted against the job.
_MAX_LOG_TAIL_BYTES = 2000


_time_limit: ContextVar[float] = ContextVar("time_limit", default=math.inf)


class OutOfTime(Exception):
    """The time of `limit_time` is up. Unlike a job's timeout, that says nothing of the model."""


@contextlib.contextmanager
def limit_time(seconds: float) -> Iterator[None]:
    """The block ends when its time is up, in the middle of a worker's job or at `check_time`."""
    token = _time_limit.set(min(time.monotonic() + seconds, _time_limit.get()))
    try:
        with contextlib.suppress(OutOfTime):
            yield
    finally:
        _time_limit.reset(token)


def check_time() -> float:
    """The seconds that `limit_time` has left. Raises OutOfTime if there are none."""
    if (left := _time_limit.get() - time.monotonic()) <= 0:
        raise OutOfTime
    return left


class WorkerLost(Exception):
    """The job did not return. The message says how it ended, as in "crashed (SIGSEGV)"."""

    def __init__(self, kind: Literal["crashed", "timeout"], how: str, stage: str) -> None:
        super().__init__(how)
        self.kind = kind
        self.stage = stage


class JobFailed(Exception):
    """The job raised. The message is that of its exception."""

    def __init__(self, message: str, stage: str) -> None:
        super().__init__(message)
        self.stage = stage


class Worker:
    """Runs functions of `workers`, one at a time. Starts at the first job, and again if lost."""

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self._environment = dict(environment or {})
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.RLock()
        self._owner = os.getpid()
        atexit.register(self.stop)

    @property
    def running(self) -> bool:
        # A forked child inherits this object, but the process behind it is its parent's.
        return self._process is not None and self._owner == os.getpid()

    def call(self, job: str, *arguments: Any, timeout: float) -> Any:
        """Run `job`, which is "module.function" under `workers`."""
        with self._lock:
            try:
                return self._exchange((job, arguments), timeout)
            except JobFailed:
                raise
            except BaseException:  # Ctrl-C too: the worker is in the middle of a job.
                self.stop()
                raise

    def stop(self) -> None:
        process, ours = self._process, self.running
        self._process = None
        if process is None or not ours:
            return
        process.kill()
        process.wait()
        for stream in (process.stdin, self._log):
            with contextlib.suppress(OSError):
                if stream:
                    stream.close()

    def _start(self) -> subprocess.Popen[bytes]:
        self.stop()
        self._owner = os.getpid()
        try:
            self._log = tempfile.TemporaryFile()  # noqa: SIM115  It lives as long as the process.
        except OSError as error:
            raise make_scratch_error(error) from None
        self._replies: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self._process = process = subprocess.Popen(
            [sys.executable, "-c", _START, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | self._environment,
        )
        threading.Thread(target=_relay, args=(process.stdout, self._replies), daemon=True).start()
        return process

    def _exchange(self, request: object, timeout: float) -> Any:
        process = self._process
        if process is None or not self.running or process.poll() is not None:
            process = self._start()
        assert process.stdin
        log_start = os.fstat(self._log.fileno()).st_size
        with contextlib.suppress(OSError):  # If it is dead, the relay says so below.
            pickle.dump(request, process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
        stage, deadline = "", time.monotonic() + _START_SECONDS + timeout
        while (left := deadline - time.monotonic()) > 0:
            try:
                kind, value = self._replies.get(timeout=min(left, _POLL_SECONDS))
            except queue.Empty:
                check_time()
                continue
            if kind == "stage":
                stage = value
            elif kind == "clock":
                check_time()  # Only now: a job that merely cleans up must still get through.
                deadline = time.monotonic() + timeout
            elif kind == "ended":
                raise WorkerLost("crashed", self._describe_crash(process, log_start), stage)
            elif kind == "raised":
                raise JobFailed(value, stage)
            elif kind == "unwritten":
                raise WriteFailed(value)
            else:
                return value
        raise WorkerLost("timeout", f"did not finish in {timeout:g} s", stage)

    def _describe_crash(self, process: subprocess.Popen[bytes], log_start: int) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)
        size = os.fstat(self._log.fileno()).st_size
        self._log.seek(max(log_start, size - _MAX_LOG_TAIL_BYTES))
        return describe_exit(process.returncode, self._log.read().decode(errors="replace"))


def describe_exit(code: int | None, output: str) -> str:
    """How a process ended, from its exit code and what it printed last."""
    lines = output.strip().splitlines()
    last_line = f": {lines[-1].strip()}" if lines else ""
    if "bad_alloc" in output or "out of memory" in output.lower():
        return f"ran out of memory{last_line}"
    name = f"exit code {code:#x}" if code and code > 0xFFFF else f"exit code {code}"
    if code is not None and code < 0:
        with contextlib.suppress(ValueError):
            name = signal.Signals(-code).name
    if name == "SIGKILL":
        return "was killed (SIGKILL), most likely for lack of memory"
    return f"crashed ({name}){last_line}"


def _relay(stream: IO[bytes], replies: queue.SimpleQueue[tuple[str, Any]]) -> None:
    with stream, contextlib.suppress(Exception):  # A dying worker can leave half a message.
        while True:
            replies.put(pickle.load(stream))
    replies.put(("ended", None))
