"""Parses and builds with TensorRT or TensorRT-RTX. Imports neither onnx nor numpy, for speed."""

import contextlib
import ctypes
import functools
import importlib
import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnxdoctor.runtime.trt_errors.messages import Message, NodeRef
from onnxdoctor.runtime.workers import announce, start_clock
from onnxdoctor.targets.build_settings import BuildSettings
from onnxdoctor.targets.plugin_libraries import PluginLibraries

Numbers = tuple[int, ...]
Range = tuple[Numbers, Numbers, Numbers]

_ONNX_LAYER = re.compile(r"\[ONNX Layer: (.+?)(?: \| |\]$)")


@dataclass(frozen=True)
class InputSample:
    """One input of a feed that the engine must take."""

    shape: Numbers
    values: Numbers | None


@dataclass(frozen=True)
class ProfileHints:
    """Where each dynamic input gets its range from, in order of preference."""

    given: dict[str, Range] = field(default_factory=dict)
    samples: dict[str, list[InputSample]] = field(default_factory=dict)
    batch: tuple[int, int, int] = (1, 2, 4)  # A guess for the first dimension,
    other: tuple[int, int, int] = (32, 64, 128)  # and for the others.


@dataclass(frozen=True)
class BuildOptions:
    precision: str | None = None
    engine: Path | None = None  # Where to write it.
    parse_only: bool = False
    detailed: bool = False  # Whether the engine keeps each layer's metadata.


@dataclass
class BuildAttempt:
    stage: str = "start"  # The stage that failed, or "done".
    errors: list[Message] = field(default_factory=list)  # The parser's, or else the logger's.
    layers: dict[str, str] = field(default_factory=dict)  # Layer name -> ONNX node name.
    ranges: dict[str, Range] = field(default_factory=dict)
    guessed: bool = False
    tf32: bool = False


class LoadedTensorRT:
    """The TensorRT module, set up once: it keeps the first logger and plugins for good."""

    def __init__(self, module: str, plugins: PluginLibraries) -> None:
        self.trt = trt = importlib.import_module(module)
        self.errors = errors = list[str]()

        class Logger(trt.ILogger):  # type: ignore[name-defined, misc]
            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(trt.ILogger.Severity.ERROR):
                    errors.append(message)

        self.logger = Logger()
        if hasattr(trt, "init_libnvinfer_plugins"):
            trt.init_libnvinfer_plugins(self.logger, "")
        for path in (*plugins.static, *plugins.dynamic):
            try:
                ctypes.CDLL(path, winmode=0)  # Unlike the registry, it says why one does not load.
            except OSError as error:
                raise RuntimeError(f"the plugin library does not load: {error}") from None
        for path in plugins.dynamic:
            trt.get_plugin_registry().load_library(path)

    @functools.cached_property
    def runtime(self) -> Any:
        runtime = self.trt.Runtime(self.logger)
        if hasattr(runtime, "engine_host_code_allowed"):
            runtime.engine_host_code_allowed = (
                True  # A version-compatible engine holds its runtime.
            )
        return runtime


load_tensorrt = functools.cache(LoadedTensorRT)


def build(
    module: str,
    plugins: PluginLibraries,
    model: str,
    hints: ProfileHints,
    options: BuildOptions,
    settings: BuildSettings,
) -> BuildAttempt:
    announce("start")
    loaded = load_tensorrt(module, plugins)
    loaded.errors.clear()
    start_clock()
    attempt = BuildAttempt()
    try:
        _build(loaded, attempt, model, hints, options, settings)
    except MemoryError:
        loaded.errors.append("out of memory")
    except (RuntimeError, ValueError, TypeError) as error:  # How the bindings report C++ errors.
        loaded.errors.append(str(error))
    attempt.errors = attempt.errors or [Message(text) for text in loaded.errors]
    return attempt


def _build(
    loaded: LoadedTensorRT,
    attempt: BuildAttempt,
    model: str,
    hints: ProfileHints,
    options: BuildOptions,
    settings: BuildSettings,
) -> None:
    def enter(stage: str) -> None:
        attempt.stage = stage
        announce(stage)

    trt = loaded.trt
    builder = trt.Builder(loaded.logger)
    kinds = trt.NetworkDefinitionCreationFlag
    flags = [kinds.EXPLICIT_BATCH] if hasattr(kinds, "EXPLICIT_BATCH") else []
    flags += [kinds.STRONGLY_TYPED] if settings.strongly_typed else []
    network = builder.create_network(sum(1 << int(flag) for flag in flags))

    enter("parse")
    loaded.errors.clear()
    parser = trt.OnnxParser(network, loaded.logger)
    parsed = parser.parse_from_file(model)
    layers = [network.get_layer(index) for index in range(network.num_layers)]
    if not parsed:
        attempt.errors = [_to_message(parser.get_error(i)) for i in range(parser.num_errors)]
        attempt.layers = _map_layers_to_nodes(layers)
        return
    if options.parse_only:
        enter("done")
        return

    enter("profile")
    config = builder.create_builder_config()
    _configure(trt, config, settings, layers)
    if options.detailed and hasattr(trt.ProfilingVerbosity, "DETAILED"):  # from 8.2
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    # TensorRT-RTX lets the flag be cleared, and uses TF32 all the same.
    attempt.tf32 = config.get_flag(trt.BuilderFlag.TF32) or "rtx" in trt.__name__
    inputs = [network.get_input(index) for index in range(network.num_inputs)]
    attempt.ranges = _choose_ranges(inputs, hints)
    attempt.guessed = not attempt.ranges.keys() <= hints.given.keys()
    loaded.errors.clear()  # a bad profile's errors are kept: the build then says only "no profile"
    if attempt.ranges:
        profile = builder.create_optimization_profile()
        for tensor in inputs:
            if bounds := attempt.ranges.get(tensor.name):
                setter = profile.set_shape if _is_dynamic(tensor) else profile.set_shape_input
                setter(tensor.name, *map(list, bounds))
        config.add_optimization_profile(profile)

    enter("build")
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        attempt.layers = _map_layers_to_nodes(layers)
        return
    if options.engine:
        options.engine.write_bytes(plan)
    enter("done")


def _configure(trt: Any, config: Any, settings: BuildSettings, layers: list[Any]) -> None:
    """As trtexec does with the flags of the same settings."""
    if settings.workspace_mib:
        config.max_workspace_size = settings.workspace_mib << 20
    if settings.no_tf32:
        config.clear_flag(trt.BuilderFlag.TF32)
    for precision in settings.precisions:
        config.set_flag(getattr(trt.BuilderFlag, precision.upper()))
    if pinned := set(settings.fp32_layers):
        config.set_flag(trt.BuilderFlag.PREFER_PRECISION_CONSTRAINTS)
        for layer in layers:
            with contextlib.suppress(UnicodeDecodeError):
                if layer.name in pinned:
                    layer.precision = trt.float32
                    for index in range(layer.num_outputs):
                        layer.set_output_type(index, trt.float32)


def _to_message(error: Any) -> Message:
    def get_text(getter: str) -> str:
        try:
            return getattr(error, getter)() or ""
        except (AttributeError, UnicodeDecodeError):  # Before 10.0 there is only the index.
            return ""

    node = NodeRef(get_text("node_name") or None, get_text("node_operator") or None, error.node())
    return Message(get_text("desc"), node)


def _map_layers_to_nodes(layers: list[Any]) -> dict[str, str]:
    origins = {}
    for layer in layers:
        try:
            match = _ONNX_LAYER.match(getattr(layer, "metadata", ""))
            origins[layer.name] = match[1] if match else ""
        except UnicodeDecodeError:
            continue
    return origins


def _is_dynamic(tensor: Any) -> bool:
    return any(size < 0 for size in tensor.shape)


def _choose_ranges(inputs: list[Any], hints: ProfileHints) -> dict[str, Range]:
    """The shapes of each dynamic input, and the values of each shape tensor input."""
    named: dict[str, tuple[int, int, int]] = {}
    for tensor in filter(_is_dynamic, inputs):
        for axis, sizes in enumerate(zip(*hints.given.get(tensor.name, ()), strict=False)):
            if axis < len(tensor.shape) and (name := _dimension_name(tensor, axis)):
                named[name] = sizes
    ranges = {}
    for tensor in inputs:
        if _is_dynamic(tensor):
            ranges[tensor.name] = hints.given.get(tensor.name) or _choose_shapes(
                tensor, hints, named
            )
        elif tensor.is_shape_tensor:
            ranges[tensor.name] = hints.given.get(tensor.name) or _choose_values(tensor, hints)
    return ranges


def _dimension_name(tensor: Any, axis: int) -> str | None:
    return tensor.get_dimension_name(axis) if hasattr(tensor, "get_dimension_name") else None


def _choose_shapes(
    tensor: Any, hints: ProfileHints, named: dict[str, tuple[int, int, int]]
) -> Range:
    shapes = [sample.shape for sample in hints.samples.get(tensor.name, [])]
    if shapes:
        return compute_range(shapes)
    axes = []
    for axis, size in enumerate(tensor.shape):
        guess = hints.other if axis else hints.batch
        name = _dimension_name(tensor, axis)
        if size >= 0:
            axes.append((size,) * 3)
        else:  # Dimensions with the same name must be equal.
            axes.append(named.setdefault(name, guess) if name else guess)
    low, best, high = zip(*axes, strict=True)
    return low, best, high


def _choose_values(tensor: Any, hints: ProfileHints) -> Range:
    values = [s.values for s in hints.samples.get(tensor.name, []) if s.values is not None]
    return compute_range(values or [hints.batch[:1] * math.prod(tensor.shape)])


def compute_range(points: list[Numbers]) -> Range:
    """The range that holds all the points, with the first as its optimum."""
    columns = list(zip(*points, strict=True))
    return tuple(map(min, columns)), points[0], tuple(map(max, columns))
