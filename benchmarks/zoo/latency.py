"""The latency of one engine or session. It is loaded by one call and timed by the next."""

import functools
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.zoo.feeds import open_session
from benchmarks.zoo.results import Result
from benchmarks.zoo.usage import load_arrays
from onnxdoctor.runtime import tensorrt
from onnxdoctor.runtime.workers.trt_builder import load_tensorrt
from onnxdoctor.runtime.workers.trt_runner import _load_cuda_runtime

_WARM_UP_SECONDS, _SECONDS, _LEAST_RUNS = 0.05, 0.15, 5

_loaded: list["LoadedEngine | LoadedSession"] = []


class LoadedEngine:
    """Polygraphy's first inference binds every tensor. The timed ones only enqueue and wait."""

    def __init__(self, path: Path, feed: dict[str, Any], target: str) -> None:
        runtime = tensorrt.list_runtimes(target)[0]
        os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = str(int(runtime.installation.rtx))
        loaded = load_tensorrt(runtime.module, runtime.libraries)
        self._errors = loaded.errors
        self._errors.clear()
        self._engine = loaded.runtime.deserialize_cuda_engine(path.read_bytes())
        self._expect(self._engine is not None)
        _load_cuda_runtime(runtime.module)
        from polygraphy.backend.trt import TrtRunner

        self._context = self._create_context(loaded.trt)
        self._expect(self._context is not None)
        # Kept, since TensorRT reads a shape tensor from the host at every inference.
        self._feed = self._cast(feed, loaded.trt)
        self._runner = TrtRunner(self._context)
        self._runner.activate()
        self._runner.infer(self._feed, check_inputs=False, return_raw_buffers=True)

    def _create_context(self, trt: Any) -> Any:
        if not hasattr(trt, "DynamicShapesKernelSpecializationStrategy"):
            return self._engine.create_execution_context()
        # By default, TensorRT-RTX runs slower kernels while it compiles those for the shape.
        self._config = self._engine.create_runtime_config()
        eager = trt.DynamicShapesKernelSpecializationStrategy.EAGER
        self._config.dynamic_shapes_kernel_specialization_strategy = eager
        return self._engine.create_execution_context(self._config)

    def _cast(self, feed: dict[str, Any], trt: Any) -> dict[str, Any]:
        engine = self._engine
        names = map(engine.get_tensor_name, range(engine.num_io_tensors))
        return {
            name: np.array(feed[name], trt.nptype(engine.get_tensor_dtype(name)), order="C")
            for name in names
            if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT
        }

    def _expect(self, succeeded: bool) -> None:
        if not succeeded:
            raise RuntimeError(self._errors[0] if self._errors else "TensorRT gave no message")

    def run(self) -> None:
        self._expect(self._context.execute_async_v3(self._runner.stream.ptr))
        self._runner.stream.synchronize()

    def close(self) -> None:
        self._runner.deactivate()
        del self._runner, self._context  # before their engine


class LoadedSession:
    """onnxruntime with its default optimizations, on every core."""

    def __init__(self, path: Path, feed: dict[str, Any]) -> None:
        session = open_session(path, count_cores())
        self.run = functools.partial(session.run, None, feed)

    def close(self) -> None:
        del self.run


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def load(path: Path, feed: Path, target: str) -> None:
    arrays, is_model = load_arrays(feed), path.suffix == ".onnx"
    _loaded.append(LoadedSession(path, arrays) if is_model else LoadedEngine(path, arrays, target))


def measure() -> Result:
    """Of what `load` loaded, which is then released."""
    loaded = _loaded.pop()
    _repeat(loaded.run, _WARM_UP_SECONDS, 1)
    times = _repeat(loaded.run, _SECONDS, _LEAST_RUNS)
    loaded.close()
    median = round(1000 * statistics.median(times), 4)
    return {"milliseconds": median, "runs": len(times), "cores": count_cores()}


def _repeat(run: Callable[[], object], seconds: float, least: int) -> list[float]:
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < least:
        run()
        times.append(time.perf_counter() - start)
    return times
