"""Times an engine on the GPU with CUDA events, and its layers with TensorRT's profiler."""

import contextlib
import ctypes
import itertools
import statistics
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from onnxdoctor.runtime.arrays import Feed, cast
from onnxdoctor.runtime.timing import (
    LEAST_RUNS,
    WARM_UP_SHARE,
    LayerTime,
    Timing,
    add_metadata,
    repeat_for,
    summarize_runs,
)
from onnxdoctor.runtime.workers import announce, start_clock, trt_runner
from onnxdoctor.runtime.workers.trt_builder import LoadedTensorRT, load_tensorrt
from onnxdoctor.targets.plugin_libraries import PluginLibraries


def measure(
    module: str, plugins: PluginLibraries, path: str, feed: Feed, seconds: float, layers: bool
) -> Timing:
    announce("load")
    with contextlib.closing(BoundEngine(module, plugins, path, feed)) as engine:
        timing = engine.measure(seconds)
        if not layers:
            return timing
        try:  # In a run of its own, since the profiler slows the engine down.
            return replace(timing, layers=engine.time_layers(seconds * WARM_UP_SHARE))
        except RuntimeError as error:
            return replace(timing, reason=f"the profiler failed: {error}")


class BoundEngine:
    """An engine with a feed on the device. Its first inference binds every tensor."""

    def __init__(self, module: str, plugins: PluginLibraries, path: str, feed: Feed) -> None:
        self._loaded = load_tensorrt(module, plugins)
        start_clock()
        self._engine = trt_runner._load(self._loaded, path)
        trt_runner._load_cuda_runtime(module)
        from polygraphy.backend.trt import TrtRunner

        announce("run")
        with _explain_failure(self._loaded):
            self._context = self._create_context()
            self._runner = TrtRunner(self._context)
            self._runner.activate()
            self._bind_inputs(feed)
            self._bind_outputs()

    def _create_context(self) -> Any:
        trt = self._loaded.trt
        context, self._config = trt_runner.create_eager_context(self._loaded, self._engine)
        if self._engine.profiling_verbosity == trt.ProfilingVerbosity.DETAILED:
            # The details would go to NVTX at every launch, which takes time.
            context.nvtx_verbosity = trt.ProfilingVerbosity.LAYER_NAMES_ONLY
        return context

    def _bind_inputs(self, feed: Feed) -> None:
        engine = self._engine
        inputs = trt_runner._list_inputs(engine)
        types = {name: trt_runner._onnx_type(engine, name) for name in inputs}
        trt_runner._infer(self._loaded, self._runner, feed, types)
        # Kept, since TensorRT reads a shape tensor from the host at every inference.
        self._shape_tensors = {
            name: np.array(cast(feed[name], trt_runner._dtype(types[name])), order="C")
            for name in filter(engine.is_shape_inference_io, inputs)
        }
        for name, array in self._shape_tensors.items():
            self._context.set_tensor_address(name, array.ctypes.data)

    def _bind_outputs(self) -> None:
        """Polygraphy's allocator is in Python, and takes some 30 microseconds for each output."""
        context, device = self._context, self._loaded.trt.TensorLocation.DEVICE
        for name, buffer in self._runner.output_allocator.buffers.items():
            depends_on_data = any(size < 0 for size in context.get_tensor_shape(name))
            if not depends_on_data and self._engine.get_tensor_location(name) == device:
                buffer.resize((max(context.get_max_output_size(name), 1),))
                context.set_output_allocator(name, None)
                context.set_tensor_address(name, buffer.ptr)

    def measure(self, seconds: float) -> Timing:
        with _explain_failure(self._loaded):
            self._time_runs(seconds * WARM_UP_SHARE, 2)
            return self._time_runs(seconds, LEAST_RUNS)

    def _time_runs(self, seconds: float, least: int) -> Timing:
        """As in trtexec, a run is enqueued while the last computes, so the GPU need not wait."""
        stream, device_ms, enqueue_ms = self._runner.stream.ptr, [], []
        with _create_events(5) as (first, *events):
            pairs, previous = itertools.cycle([events[:2], events[2:]]), None
            first.record(stream)
            for _ in repeat_for(seconds, least):
                start, end = next(pairs)
                start.record(stream)
                launched = time.perf_counter()
                self._enqueue()
                enqueue_ms.append(1000 * (time.perf_counter() - launched))
                end.record(stream)
                if previous:
                    device_ms.append(previous[1].wait_since(previous[0]))
                previous = start, end
            device_ms.append(end.wait_since(start))
            return summarize_runs(device_ms, enqueue_ms, end.wait_since(first))

    def time_layers(self, seconds: float) -> tuple[LayerTime, ...]:
        """A profiler can't be taken off again, so this comes last."""
        trt, runs = self._loaded.trt, list[dict[str, float]]()

        class Profiler(trt.IProfiler):  # type: ignore[name-defined, misc]
            def report_layer_time(self, name: str, ms: float) -> None:
                runs[-1][name] = runs[-1].get(name, 0.0) + ms  # A loop runs a layer many times.

        with _explain_failure(self._loaded):
            self._context.profiler = self._profiler = Profiler()
            for _ in repeat_for(seconds, LEAST_RUNS):
                runs.append({})
                self._enqueue()
                self._runner.stream.synchronize()
        names = dict.fromkeys(name for run in runs for name in run)
        layers = [
            LayerTime(name, statistics.median(run.get(name, 0.0) for run in runs)) for name in names
        ]
        return add_metadata(layers, self._inspect())

    def _inspect(self) -> str:
        inspector = self._engine.create_engine_inspector()
        inspector.execution_context = self._context
        try:
            return str(
                inspector.get_engine_information(self._loaded.trt.LayerInformationFormat.JSON)
            )
        except UnicodeDecodeError:
            return ""

    def _enqueue(self) -> None:
        if not self._context.execute_async_v3(self._runner.stream.ptr):
            raise RuntimeError("TensorRT gave no error message")

    def close(self) -> None:
        with contextlib.suppress(Exception):  # After a CUDA error, this would hide it.
            for buffer in self._runner.output_allocator.buffers.values():
                buffer.free()  # Polygraphy frees only the inputs.
            self._runner.deactivate()
        del self._runner, self._context  # before their engine


class _Event:
    """Polygraphy loads the CUDA runtime library, but does not wrap its events."""

    def __init__(self) -> None:
        from polygraphy import cuda

        self._cuda, self._handle = cuda.wrapper().handle, ctypes.c_void_p()
        self._call("cudaEventCreate", ctypes.byref(self._handle))

    def record(self, stream: int) -> None:
        self._call("cudaEventRecord", self._handle, ctypes.c_void_p(stream))

    def wait_since(self, start: "_Event") -> float:
        """The milliseconds from `start` to this event, once the device has reached it."""
        elapsed = ctypes.c_float()
        self._call("cudaEventSynchronize", self._handle)
        self._call("cudaEventElapsedTime", ctypes.byref(elapsed), start._handle, self._handle)
        return elapsed.value

    def close(self) -> None:
        self._cuda.cudaEventDestroy(self._handle)

    def _call(self, function: str, *arguments: object) -> None:
        if code := getattr(self._cuda, function)(*arguments):
            raise RuntimeError(f"CUDA error {code} in {function}")


@contextlib.contextmanager
def _create_events(count: int) -> Iterator[list[_Event]]:
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(contextlib.closing(_Event())) for _ in range(count)]


@contextlib.contextmanager
def _explain_failure(loaded: LoadedTensorRT) -> Iterator[None]:
    loaded.errors.clear()
    try:
        yield
    except Exception as error:
        raise RuntimeError(loaded.errors[0] if loaded.errors else str(error)) from None
