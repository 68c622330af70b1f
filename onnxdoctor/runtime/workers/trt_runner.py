"""Runs an engine on the GPU, through Polygraphy."""

import ctypes
import os
import sys
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from onnxdoctor.runtime.arrays import Feed, cast, pack, unpack
from onnxdoctor.runtime.conditions import Conditions
from onnxdoctor.runtime.workers import announce, start_clock
from onnxdoctor.runtime.workers.trt_builder import LoadedTensorRT, Range, load_tensorrt
from onnxdoctor.targets.plugin_libraries import PluginLibraries

_ONNX_NAMES = {
    "HALF": "FLOAT16",
    "BF16": "BFLOAT16",
    "FP8": "FLOAT8E4M3FN",
    "FP4": "FLOAT4E2M1",
    "E8M0": "FLOAT8E8M0",
}
_STREAM_NON_BLOCKING = 1
_DELAY_MILLISECONDS = 100  # Longer than it takes to enqueue an inference.


def read_profile(module: str, plugins: PluginLibraries, path: str) -> dict[str, Range]:
    """The engine's first profile, for its dynamic inputs and its shape tensor inputs."""
    engine = _load(load_tensorrt(module, plugins), path)
    return {name: bounds for name, (bounds, _) in _read_ranges(engine, 0).items()}


def run(
    module: str,
    plugins: PluginLibraries,
    path: str,
    feeds: list[Feed],
    repeats: Sequence[Conditions | None],
    eager: bool = False,
) -> tuple[list[list[Feed]], dict[str, str]]:
    """The outputs by repeat and feed, and the type that the engine takes for each input."""
    announce("load")
    loaded = load_tensorrt(module, plugins)
    start_clock()
    engine = _load(loaded, path)
    _load_cuda_runtime(module)
    from polygraphy.backend.trt import TrtRunner

    types = {name: _onnx_type(engine, name) for name in _list_inputs(engine)}
    announce("run")
    outputs: list[list[Feed]] = [[] for _ in repeats]
    can_lend_memory = hasattr(loaded.trt, "ExecutionContextAllocationStrategy")  # from 10.0
    try:
        for results, conditions in zip(outputs, repeats, strict=True):
            strategy = {"allocation_strategy": "profile"} if conditions and can_lend_memory else {}
            # A new context each time, so that stale memory differs.
            context, _config = create_eager_context(loaded, engine) if eager else (None, None)
            with TrtRunner(context or engine, **strategy) as runner:
                if conditions:
                    _make_non_blocking(runner.stream)
                for number, feed in enumerate(feeds):
                    announce(f"run {number}")
                    results.append(_infer(loaded, runner, feed, types))
                    if conditions:  # Only now: a first inference allocates, and waits for the GPU.
                        results[-1] = _infer_under(conditions, loaded, runner, feed, types)
            del runner, context  # before their config
    except Exception as error:
        raise RuntimeError(loaded.errors[0] if loaded.errors else str(error)) from None
    return outputs, {name: _dtype(code).name for name, code in types.items()}


def create_eager_context(loaded: LoadedTensorRT, engine: Any) -> tuple[Any, Any]:
    """With its runtime config, which must outlive it.

    By default, TensorRT-RTX runs other kernels while it compiles those for the input shapes.
    """
    config = None
    if strategies := getattr(loaded.trt, "DynamicShapesKernelSpecializationStrategy", None):
        config = engine.create_runtime_config()
        config.dynamic_shapes_kernel_specialization_strategy = strategies.EAGER
    context = engine.create_execution_context(*[] if config is None else [config])
    if context is None:
        raise RuntimeError("TensorRT gave no execution context")
    return context, config


def _load(loaded: LoadedTensorRT, path: str) -> Any:
    loaded.errors.clear()
    engine = loaded.runtime.deserialize_cuda_engine(Path(path).read_bytes())
    if engine is None:
        raise RuntimeError(loaded.errors[0] if loaded.errors else "TensorRT gave no error message")
    return engine


def _infer(loaded: LoadedTensorRT, runner: Any, feed: Feed, types: dict[str, int]) -> Feed:
    from polygraphy.common import FormattedArray

    engine = runner.engine
    if missing := [name for name in types if name not in feed]:
        raise RuntimeError(f"the engine has an input '{missing[0]}' that the model lacks")
    if engine.num_optimization_profiles > 1:
        indices = range(engine.num_optimization_profiles)
        runner.set_profile(next((i for i in indices if _is_in_profile(engine, i, feed)), 0))
    # Everything travels as bytes in the engine's own type: Polygraphy knows no BF16 or INT4, and
    # the model's type can differ, in which case TensorRT would silently reinterpret the bytes.
    inputs = {}
    for name, code in types.items():
        data = pack(cast(feed[name], _dtype(code)))[1]
        inputs[name] = FormattedArray(np.frombuffer(data, np.uint8).copy(), feed[name].shape)
        if engine.is_shape_inference_io(name):  # TensorRT reads these again only when told to.
            runner.context.set_tensor_address(name, 0)
    loaded.errors.clear()
    outputs = runner.infer(inputs, check_inputs=False, return_raw_buffers=True)
    return {
        name: unpack(raw.array.tobytes(), _onnx_type(engine, name), tuple(raw.shape))
        for name, raw in outputs.items()
    }


def _infer_under(
    conditions: Conditions, loaded: LoadedTensorRT, runner: Any, feed: Feed, types: dict[str, int]
) -> Feed:
    context, stream = runner.context, ctypes.c_void_p(runner.stream.ptr)

    def prepare() -> None:
        _call_cuda("cudaDeviceSynchronize")
        if not conditions.synchronous:
            _delay(stream)
        # After the delay, so that it wipes out what a kernel on another stream wrote meanwhile.
        for buffer in (runner.context_memory_buffer, *runner.output_allocator.buffers.values()):
            if buffer is not None and buffer.allocated_nbytes:
                address, size = buffer.ptr, ctypes.c_size_t(buffer.allocated_nbytes)
                _call_cuda(
                    "cudaMemsetAsync", ctypes.c_void_p(address), conditions.fill, size, stream
                )
        if conditions.synchronous:
            _call_cuda("cudaDeviceSynchronize")

    runner.context = _PreparedContext(context, prepare)
    try:
        return _infer(loaded, runner, feed, types)
    finally:
        runner.context = context


class _PreparedContext:
    """An execution context that calls `prepare` once Polygraphy has copied the inputs."""

    def __init__(self, context: Any, prepare: Callable[[], None]) -> None:
        vars(self).update(_context=context, _prepare=prepare)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._context, name, value)

    def execute_async_v3(self, stream: int) -> bool:
        self._prepare()
        return bool(self._context.execute_async_v3(stream))


def _make_non_blocking(stream: Any) -> None:
    """Polygraphy's stream takes turns with the default stream, which hides a launch on that one."""
    created = ctypes.c_void_p()
    _call_cuda("cudaStreamCreateWithFlags", ctypes.byref(created), _STREAM_NON_BLOCKING)
    stream.free()
    stream.ptr = created.value


def _delay(stream: ctypes.c_void_p) -> None:
    """The stream runs the system's sleep: a Python callback could deadlock on the GIL."""
    if os.name == "nt":
        sleep, duration = ctypes.CDLL("kernel32").Sleep, _DELAY_MILLISECONDS
    else:
        sleep, duration = ctypes.CDLL(None).usleep, _DELAY_MILLISECONDS * 1000
    _call_cuda("cudaLaunchHostFunc", stream, sleep, ctypes.c_void_p(duration))


def _call_cuda(function: str, *arguments: Any) -> None:
    from polygraphy import cuda

    cuda.wrapper().check(getattr(cuda.wrapper().handle, function)(*arguments))


def _list_inputs(engine: Any) -> list[str]:
    names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
    return [name for name in names if engine.get_tensor_mode(name).name == "INPUT"]


def _read_ranges(engine: Any, index: int) -> dict[str, tuple[Range, bool]]:
    """Each input's range, and whether it bounds values rather than dimensions."""
    ranges = {}
    for name in _list_inputs(engine):
        dynamic = any(size < 0 for size in engine.get_tensor_shape(name))
        if dynamic:
            low, best, high = engine.get_tensor_profile_shape(name, index)
        elif engine.is_shape_inference_io(name):
            read = getattr(engine, "get_tensor_profile_values", None)  # from 10.0
            low, best, high = (read or engine.get_profile_shape_input)(index, name)
        else:
            continue
        ranges[name] = (tuple(low), tuple(best), tuple(high)), not dynamic
    return ranges


def _is_in_profile(engine: Any, index: int, feed: Feed) -> bool:
    return all(
        least <= number <= most
        for name, ((low, _, high), of_values) in _read_ranges(engine, index).items()
        for least, number, most in zip(
            low, feed[name].flat if of_values else feed[name].shape, high, strict=False
        )
    )


def _onnx_type(engine: Any, name: str) -> int:
    kind = engine.get_tensor_dtype(name).name
    return TensorProto.DataType.Value(_ONNX_NAMES.get(kind, kind))


def _dtype(code: int) -> np.dtype:
    return np.dtype(helper.tensor_dtype_to_np_dtype(code))


def _load_cuda_runtime(module: str) -> None:
    """Polygraphy does not look where the CUDA 13 wheels keep the library that it needs."""
    variable = "PATH" if os.name == "nt" else "LD_LIBRARY_PATH"
    patterns = ("nvidia/cu*/lib/libcudart.so*", "nvidia/cu*/bin/**/cudart64_*.dll")
    found = [file for entry in sys.path for p in patterns for file in Path(entry).glob(p)]
    known = os.environ.get(variable, "").split(os.pathsep)
    folders = dict.fromkeys([*known, *(str(file.parent) for file in found)])
    os.environ[variable] = os.pathsep.join(filter(None, folders))
    from polygraphy import cuda

    try:
        cuda.wrapper()
    except Exception:
        advice = f"pip install {name_cuda_runtime(module)}"
        raise RuntimeError(f"the CUDA runtime library was not found ({advice})") from None


def name_cuda_runtime(module: str) -> str:
    """The package for the CUDA that TensorRT was built with. From CUDA 13 it has no suffix."""
    for cuda in ("cu12", "cu11"):
        for part in ("", "-bindings"):
            if any(metadata.distributions(name=f"{module}-{cuda}{part}")):
                return f"nvidia-cuda-runtime-{cuda}"
    return "nvidia-cuda-runtime"
