"""Parse and build with TensorRT or TensorRT-RTX. Imports neither onnx nor numpy, for speed."""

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

Numbers = tuple[int, ...]
Range = tuple[Numbers, Numbers, Numbers]

_ONNX_LAYER = re.compile(r"\[ONNX Layer: (.+?)(?: \| |\]$)")


@dataclass(frozen=True)
class Sample:
    """One input of a feed that the engine must take."""

    shape: Numbers
    values: Numbers | None


@dataclass(frozen=True)
class Sizing:
    """Where each dynamic input gets its range from, in order of preference."""

    given: dict[str, Range] = field(default_factory=dict)
    samples: dict[str, list[Sample]] = field(default_factory=dict)
    batch: int = 1
    other: int = 64


@dataclass(frozen=True)
class Settings:
    precision: str | None = None
    engine: str | None = None  # Where to write it.
    parse_only: bool = False


@dataclass
class Attempt:
    stage: str = "start"  # The stage that failed, or "done".
    errors: list[Message] = field(default_factory=list)  # The parser's, or else the logger's.
    layers: dict[str, str] = field(default_factory=dict)  # Layer name -> ONNX node name.
    ranges: dict[str, Range] = field(default_factory=dict)
    guessed: bool = False
    tf32: bool = False


class Library:
    """The TensorRT module, set up once: it keeps the first logger and plugins for good."""

    def __init__(self, module: str, plugins: tuple[str, ...]) -> None:
        self.trt = trt = importlib.import_module(module)
        self.errors = errors = list[str]()

        class Logger(trt.ILogger):  # type: ignore[name-defined, misc]
            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(trt.ILogger.Severity.ERROR):
                    errors.append(message)

        self.logger = Logger()
        if hasattr(trt, "init_libnvinfer_plugins"):
            trt.init_libnvinfer_plugins(self.logger, "")
        for plugin in plugins:
            self._load(plugin)

    @functools.cached_property
    def runtime(self) -> Any:
        return self.trt.Runtime(self.logger)

    def _load(self, path: str) -> None:
        try:
            # Most plugin libraries register themselves as they load.
            library = ctypes.CDLL(path, winmode=0)
        except OSError as error:
            raise RuntimeError(f"the plugin library does not load: {error}") from None
        if hasattr(library, "getCreators") or hasattr(library, "getPluginCreators"):
            self.trt.get_plugin_registry().load_library(path)


library = functools.cache(Library)


def build(
    module: str,
    plugins: tuple[str, ...],
    model: str,
    sizing: Sizing,
    settings: Settings,
) -> Attempt:
    announce("start")
    loaded = library(module, plugins)
    loaded.errors.clear()
    start_clock()
    attempt = Attempt()
    try:
        _build(loaded, attempt, model, sizing, settings)
    except MemoryError:
        loaded.errors.append("out of memory")
    except (RuntimeError, ValueError, TypeError) as error:  # How the bindings report C++ errors.
        loaded.errors.append(str(error))
    attempt.errors = attempt.errors or [Message(text) for text in loaded.errors]
    return attempt


def _build(
    loaded: Library,
    attempt: Attempt,
    model: str,
    sizing: Sizing,
    settings: Settings,
) -> None:
    def enter(stage: str) -> None:
        attempt.stage = stage
        loaded.errors.clear()
        announce(stage)

    trt = loaded.trt
    builder = trt.Builder(loaded.logger)
    explicit_batch = getattr(trt.NetworkDefinitionCreationFlag, "EXPLICIT_BATCH", None)
    network = builder.create_network(0 if explicit_batch is None else 1 << int(explicit_batch))

    enter("parse")
    parser = trt.OnnxParser(network, loaded.logger)
    parsed = parser.parse_from_file(model)
    layers = [network.get_layer(index) for index in range(network.num_layers)]
    if not parsed:
        attempt.errors = [_to_message(parser.get_error(i)) for i in range(parser.num_errors)]
        attempt.layers = _origins(layers)
        return
    if settings.parse_only:
        enter("done")
        return

    enter("profile")
    config = builder.create_builder_config()
    _set_precision(trt, config, settings.precision, layers)
    # TensorRT-RTX lets the flag be cleared, and uses TF32 all the same.
    attempt.tf32 = config.get_flag(trt.BuilderFlag.TF32) or "rtx" in trt.__name__
    inputs = [network.get_input(index) for index in range(network.num_inputs)]
    attempt.ranges = _ranges(inputs, sizing)
    attempt.guessed = not attempt.ranges.keys() <= sizing.given.keys()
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
        attempt.layers = _origins(layers)
        return
    if settings.engine:
        Path(settings.engine).write_bytes(plan)
    enter("done")


def _set_precision(trt: Any, config: Any, precision: str | None, layers: list[Any]) -> None:
    """Releases that take precision from the model alone have no FP16 or INT8 flag."""
    if precision == "fp32":
        config.clear_flag(trt.BuilderFlag.TF32)
    if precision == "fp16" and hasattr(trt.BuilderFlag, "FP16"):
        config.set_flag(trt.BuilderFlag.FP16)
    quantizing = ("QUANTIZE", "DEQUANTIZE")
    if hasattr(trt.BuilderFlag, "INT8") and any(layer.type.name in quantizing for layer in layers):
        config.set_flag(trt.BuilderFlag.INT8)


def _to_message(error: Any) -> Message:
    def text(getter: str) -> str:
        try:
            return getattr(error, getter)() or ""
        except (AttributeError, UnicodeDecodeError):  # Before 10.0 there is only the index.
            return ""

    node = NodeRef(text("node_name") or None, text("node_operator") or None, error.node())
    return Message(text("desc"), node)


def _origins(layers: list[Any]) -> dict[str, str]:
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


def _ranges(inputs: list[Any], sizing: Sizing) -> dict[str, Range]:
    """The sizes of each dynamic input, and the values of each input that decides a shape."""
    named: dict[str, tuple[int, int, int]] = {}
    for tensor in filter(_is_dynamic, inputs):
        for axis, sizes in enumerate(zip(*sizing.given.get(tensor.name, ()), strict=False)):
            if axis < len(tensor.shape) and (name := _axis_name(tensor, axis)):
                named[name] = sizes
    ranges = {}
    for tensor in inputs:
        if _is_dynamic(tensor):
            ranges[tensor.name] = sizing.given.get(tensor.name) or _sizes(tensor, sizing, named)
        elif tensor.is_shape_tensor:
            ranges[tensor.name] = sizing.given.get(tensor.name) or _values(tensor, sizing)
    return ranges


def _axis_name(tensor: Any, axis: int) -> str | None:
    return tensor.get_dimension_name(axis) if hasattr(tensor, "get_dimension_name") else None


def _sizes(tensor: Any, sizing: Sizing, named: dict[str, tuple[int, int, int]]) -> Range:
    shapes = [sample.shape for sample in sizing.samples.get(tensor.name, [])]
    if shapes:
        return span(shapes)
    axes = []
    for axis, size in enumerate(tensor.shape):
        guess = sizing.other if axis else sizing.batch
        name = _axis_name(tensor, axis)
        if size >= 0:
            axes.append((size,) * 3)
        else:  # Axes of one name must be equal.
            axes.append(named.setdefault(name, (guess,) * 3) if name else (guess,) * 3)
    low, best, high = zip(*axes, strict=True)
    return low, best, high


def _values(tensor: Any, sizing: Sizing) -> Range:
    values = [s.values for s in sizing.samples.get(tensor.name, []) if s.values is not None]
    return span(values or [(sizing.batch,) * math.prod(tensor.shape)])


def span(points: list[Numbers]) -> Range:
    """The range that holds all the points, with the first as its optimum."""
    columns = list(zip(*points, strict=True))
    return tuple(map(min, columns)), points[0], tuple(map(max, columns))
