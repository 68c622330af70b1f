"""Builds and runs through the user's own trtexec, for releases with no bindings for this Python."""

import math
import re
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from onnxdoctor.core.profile import BOUNDS, Profile
from onnxdoctor.errors import UsageError
from onnxdoctor.io import read
from onnxdoctor.ir.proto import inline_functions
from onnxdoctor.runtime.arrays import Feed, cast, describe_feed, pack
from onnxdoctor.runtime.engines import NO_GPU, Runs
from onnxdoctor.runtime.feeds.generator import FeedConstraints, FeedGenerator, FeedPlan
from onnxdoctor.runtime.process import check_time, describe_exit
from onnxdoctor.runtime.tensorrt import (
    DEFAULT_TIMEOUT,
    Build,
    Plugins,
    Precision,
    list_libraries,
    read_settings,
    to_ranges,
)
from onnxdoctor.runtime.timing import QUICK_SECONDS, WARM_UP_SHARE, Timing
from onnxdoctor.runtime.trt_errors.lines import find_banner_version, split_lines
from onnxdoctor.runtime.trt_errors.messages import Message, read_messages
from onnxdoctor.runtime.trt_errors.nodes import locate_errors
from onnxdoctor.runtime.trtexec_exports import (
    Exported,
    parse_output_types,
    parse_outputs,
    parse_profile,
    parse_times,
    read_layer_times,
    read_raw_outputs,
)
from onnxdoctor.runtime.workers.trt_builder import Range, compute_range
from onnxdoctor.targets import find_release, releases_with
from onnxdoctor.targets.trtexec import (
    build_arguments,
    format_input_files,
    format_shapes,
    list_plugin_flags,
)

_NO_DEVICE = re.compile(
    r"no CUDA-capable device|driver version is insufficient|Cannot find any available devices",
    re.IGNORECASE,
)
# These say nothing of the model or the engine.
_CANNOT_START = re.compile(
    r"(?:error while loading shared libraries|Unknown option|Unable to open library"
    r"|Could not load plugin library|Unexpected file size for input file):.*"
)
_CANNOT_LOAD = re.compile(r"Engine set up failed|Engine deserialization failed|Got invalid engine")
_CANNOT_PRINT = re.compile(r'Assertion failure: .*"(\w+) is not supported"')
_UNFIT_FEED = re.compile(r"Inference set up failed|\[E\].*profile", re.IGNORECASE)
_SINGLE_RUN_FLAGS = ("--iterations=1", "--warmUp=0", "--duration=0")
_EXPORT, _DUMP = "--exportOutput=outputs.json", "--dumpRawBindingsToFile"
# Each is given where the program has it, so that it measures what the bindings do.
_TIMING_FLAGS = ("--noDataTransfers", "--noCudaGraph", "--specializeStrategyDS=eager")
_LAYER_FLAGS = (
    "--exportProfile=profile.json",
    "--exportLayerInfo=layers.json",
    "--separateProfileRun",
)


@dataclass(frozen=True)
class _TrtexecOutput:
    code: int | None  # None where the time ran out.
    log: str
    timeout: float = 0

    @cached_property
    def errors(self) -> list[Message]:
        """The parser's, or else all."""
        errors = [each for each in read_messages(split_lines(self.log)) if each.level == "error"]
        return [error for error in errors if error.function] or errors

    @property
    def reason(self) -> str:
        if self.code is None:
            return f"trtexec did not finish in {self.timeout:g} s"
        if self.errors or self.code == 0:
            return self.errors[0].text if self.errors else "trtexec wrote no result"
        return f"trtexec {describe_exit(self.code, self.log)}"

    @property
    def obstacle(self) -> str:
        """What kept the program from trying, if anything."""
        if self.code and _NO_DEVICE.search(self.log):
            return NO_GPU
        found = _CANNOT_START.search(self.log) if self.code else None
        return f"trtexec could not be used: {found[0].strip()}" if found else ""

    def find_default(self, name: str) -> str:
        """The shape, or the values, that it gave an input which was left out of the flags."""
        said = f"input: {name}, but no shapes were provided. Automatically overriding shape to: "
        return "".join(self.log.partition(said)[2].split(maxsplit=1)[:1])


@dataclass
class _Engine:
    """What is known of one. trtexec tells the rest only by its warnings, as it runs."""

    path: Path
    ranges: dict[str, Range] | None = None  # None for the user's own engine.
    output_types: dict[str, int] | None = None
    dynamic_inputs: set[str] = field(default_factory=set)
    shape_inputs: set[str] = field(default_factory=set)

    def takes_shape(self, name: str, array: np.ndarray) -> bool:
        """Whether --shapes is to give its dimensions. For a shape tensor they would be values."""
        may_be_shape_tensor = array.ndim == 0 or (array.ndim == 1 and array.dtype.kind == "i")
        return name in self.dynamic_inputs or (self.ranges is None and not may_be_shape_tensor)

    def learn_inputs(self, output: _TrtexecOutput, feed: Feed) -> bool:
        """Whether the run showed a dynamic input or a shape tensor that was not known as one."""
        known = len(self.dynamic_inputs), len(self.shape_inputs)
        for name, array in feed.items():
            if name in self.shape_inputs:
                continue
            default = output.find_default(name)  # Up to 8.4, the words are the same for both.
            is_shape_tensor = (
                f"input shape tensor: {name}Automatically" in output.log
                or f"Set input shape tensor {name} to:" in output.log
                or (default and (self.ranges is not None or "x" in default or not array.ndim))
            )
            if is_shape_tensor and array.dtype.kind == "i":
                self.shape_inputs.add(name)
            elif default or f"with dynamic shape: {name}Automatically" in output.log:
                self.dynamic_inputs.add(name)
        return known != (len(self.dynamic_inputs), len(self.shape_inputs))


class _RunStopped(Exception):
    def __init__(self, status: Literal["failed", "not-run"], reason: str) -> None:
        self.runs = Runs(status, reason)


class Trtexec:
    """`release` is used only where the program prints none, as before 8.0."""

    def __init__(
        self,
        program: Path,
        release: str | None = None,
        plugins: Plugins = (),
        precision: Precision | None = None,
        timeout: float | None = None,
        detailed: bool = False,
    ) -> None:
        found = shutil.which(program.absolute() if program.is_file() else program)
        if found is None:
            raise UsageError(f"{program} is not a program that can be run.")
        self._program, self._assumed = found, release or "7.2"
        self._plugins, self._libraries = plugins, list_libraries(plugins)
        self._precision, self._timeout = precision, timeout or DEFAULT_TIMEOUT
        self._detailed = detailed
        self._engines: dict[Path, _Engine] = {}

    @cached_property
    def _help(self) -> str:
        return self._execute(["--help"]).log

    @cached_property
    def version(self) -> str | None:
        return find_banner_version(self._help)

    @property
    def release(self) -> str:
        version = self.version
        return find_release(version, rtx=version.startswith("1.")) if version else self._assumed

    def build(
        self, model: Path, profile: Profile, feeds: Sequence[Feed], engine: Path | None
    ) -> Build:
        file = read(model)
        maker = FeedGenerator(file, inline_functions(file.proto), FeedConstraints(profile=profile))
        settings = read_settings(model, self.release, self._plugins, self._precision)

        def attempt(shape_inputs: Collection[str]) -> tuple[dict[str, Range], _TrtexecOutput]:
            ranges = _choose_ranges(maker, feeds, shape_inputs)
            arguments = build_arguments(
                self.release,
                str(model),
                settings,
                engine=str(engine) if engine else None,
                bounds={b: {n: r[i] for n, r in ranges.items()} for i, b in enumerate(BOUNDS)},
                plugins=self._libraries,
                build_only=True,
            )
            if self._detailed:
                arguments += self._keep_known(["--profilingVerbosity=detailed"])
            return ranges, self._execute(arguments[1:])

        # Unlike the bindings, trtexec cannot be asked which inputs are shape tensors. It does
        # say where a guess was wrong.
        static = [s for s in maker.inputs if not s.dynamic and s.dtype in (np.int32, np.int64)]
        vectors = (spec.name for spec in static if len(spec.dims or ()) <= 1)
        guess = [name for name in vectors if maker.samplers[name].decides_shape]
        ranges, output = attempt(guess)
        if missed := [spec.name for spec in static if output.find_default(spec.name)]:
            ranges, output = attempt([*guess, *missed])
        elif guess and "Static model does not take explicit shapes" in output.log:
            ranges, output = attempt([])

        tf32 = self._has("tf32") and not settings.no_tf32
        name = f"trtexec {self.release}"
        result = Build("built", runtime=name, release=self.release, sizes=ranges, tf32=tf32)
        if output.code != 0 or (engine and not engine.exists()):
            return _describe_build_failure(result, output, model)
        if engine:
            types = {v.name: v.type.tensor_type.elem_type for v in file.proto.graph.output}
            dynamic = {spec.name for spec in maker.inputs if spec.dynamic}
            self._engines[engine] = _Engine(engine, ranges, types, dynamic)
        return result

    def run(self, engine: Path, feeds: Sequence[Feed], repeats: int = 1) -> Runs:
        known = self._engines.setdefault(engine, _Engine(engine))
        try:
            results = [[self._infer(known, feed) for feed in feeds] for _ in range(repeats)]
        except _RunStopped as stopped:
            return stopped.runs
        unread = {name: why for each in results for one in each for name, why in one.unread.items()}
        outputs = [[result.outputs for result in repeat] for repeat in results]
        types = {name: self._get_input_type(a.dtype).name for name, a in feeds[0].items()}
        return Runs("ran", outputs=outputs, input_types=types, unread=unread)

    def profile_of(self, engine: Path) -> dict[str, Range]:
        known = self._engines.setdefault(engine, _Engine(engine))
        if known.ranges is not None or not self._has("trtexec-dumps-profile"):
            return known.ranges or {}
        flags = ("--skipInference", "--dumpOptimizationProfile")
        return parse_profile(self._execute([*self._list_load_flags(known), *flags]).log)

    def measure(
        self, engine: Path, feed: Feed, *, seconds: float = QUICK_SECONDS, layers: bool = False
    ) -> Timing:
        known = self._engines.setdefault(engine, _Engine(engine))
        warm_up = round(1000 * seconds * WARM_UP_SHARE)
        flags = ["--exportTimes=times.json", f"--warmUp={warm_up}"]
        flags += [f"--duration={math.ceil(seconds)}"]  # Before 8.4, only whole seconds.
        flags += self._keep_known([*_TIMING_FLAGS, *(_LAYER_FLAGS if layers else ())])
        with tempfile.TemporaryDirectory(prefix="onnxdoctor-") as name:
            folder = Path(name)
            output, times = self._run(known, feed, folder, flags), folder / "times.json"
            try:
                if not times.exists():  # It is written before the profiler's run, which may fail.
                    _require_success(output, known, feed, exported=False)
            except _RunStopped as stopped:
                return Timing("not-run", stopped.runs.reason)
            timing = parse_times(times.read_bytes(), warm_up)
            if timing.status != "measured":
                return timing
            if layers and output.code != 0:
                return replace(timing, reason=f"the profiler failed: {output.reason}")
            if not self._keep_known(["--separateProfileRun"]):  # --exportTimes turns it on.
                timing = replace(
                    timing, reason="this trtexec adds its profiler's time to the latency"
                )
            return replace(
                timing, layers=read_layer_times(folder / "profile.json", folder / "layers.json")
            )

    def _keep_known(self, flags: Sequence[str]) -> list[str]:
        """Those that its help lists, since any other is fatal."""
        return [flag for flag in flags if flag.partition("=")[0] in self._help]

    def _infer(self, engine: _Engine, feed: Feed) -> Exported:
        can_dump = self._has("trtexec-dumps-raw-bindings")
        with tempfile.TemporaryDirectory(prefix="onnxdoctor-") as name:
            folder = Path(name)
            output = self._run_once(engine, feed, folder, _EXPORT)
            if unprintable := _CANNOT_PRINT.search(output.log):
                dumped = self._run_once(engine, feed, folder, _DUMP) if can_dump else output
                if dumped.code != 0:
                    raise _RunStopped("not-run", f"trtexec cannot write {unprintable[1]} outputs")
                return read_raw_outputs(dumped.log, folder)
            _require_success(output, engine, feed, (folder / "outputs.json").exists())
            if engine.output_types is None:
                log = self._run_once(engine, feed, folder, _DUMP).log if can_dump else ""
                engine.output_types = parse_output_types(log)
            data = (folder / "outputs.json").read_bytes()
            return parse_outputs(data, self.release, engine.output_types)

    def _run_once(self, engine: _Engine, feed: Feed, folder: Path, export: str) -> _TrtexecOutput:
        return self._run(engine, feed, folder, [export, *_SINGLE_RUN_FLAGS])

    def _run(self, engine: _Engine, feed: Feed, folder: Path, more: list[str]) -> _TrtexecOutput:
        while True:
            flags = [*self._list_load_flags(engine), *self._write_inputs(engine, feed, folder)]
            output = self._execute([*flags, *more], folder)
            if not engine.learn_inputs(output, feed):
                return output
            for stale in folder.glob("*.json"):
                stale.unlink()

    def _list_load_flags(self, engine: _Engine) -> list[str]:
        may_hold_runtime = engine.ranges is None and self._has("trtexec-version-compatible")
        return [
            f"--loadEngine={engine.path.absolute()}",
            *list_plugin_flags(self.release, self._libraries),
            *(["--versionCompatible"] if may_hold_runtime else []),
        ]

    def _write_inputs(self, engine: _Engine, feed: Feed, folder: Path) -> list[str]:
        """And returns their flags. The files' names are relative: trtexec splits at a colon."""
        files, shapes = {}, {}
        for number, (name, given) in enumerate(feed.items()):
            array = cast(given, self._get_input_type(given.dtype))
            if name in engine.shape_inputs:
                shapes[name] = self._list_shape_values(array)
                if not self._has("trtexec-loads-shape-tensors"):
                    continue
            elif engine.takes_shape(name, array):
                shapes[name] = list(array.shape)
            if array.size:  # An empty input gets a buffer of one byte, which no file would fit.
                files[name] = f"{number}.bin"
                (folder / files[name]).write_bytes(pack(array)[1])
        return [
            *([f"--shapes={format_shapes(shapes)}"] if shapes else []),
            *([f"--loadInputs={format_input_files(self.release, files)}"] if files else []),
        ]

    def _list_shape_values(self, array: np.ndarray) -> list[int]:
        values = np.ravel(array)
        if array.dtype == np.int64 and not self._has("trtexec-widens-shape-values"):
            values = values.view(np.int32)  # Each as its low and its high half.
        return list(map(int, values))

    def _get_input_type(self, dtype: np.dtype) -> np.dtype:
        if dtype == np.int64 and not self._has("int64"):
            return np.dtype(np.int32)
        becomes_float = (
            dtype == np.float64
            or (dtype == np.float16 and not self._has("trtexec-keeps-fp16-inputs"))
            or (dtype == np.int8 and not self._has("trtexec-keeps-int8-inputs"))
        )
        return np.dtype(np.float32) if becomes_float else dtype

    def _has(self, capability: str) -> bool:
        return self.release in releases_with(capability)

    def _execute(self, arguments: list[str], folder: Path | None = None) -> _TrtexecOutput:
        try:  # On a timeout or Ctrl-C, `run` kills the program.
            done = subprocess.run(
                [self._program, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd=folder,
                timeout=min(self._timeout, check_time()),
            )
        except subprocess.TimeoutExpired as expired:
            check_time()
            return _TrtexecOutput(
                None, (expired.output or b"").decode(errors="replace"), self._timeout
            )
        except OSError as error:
            raise UsageError(f"{self._program} cannot be run: {error.strerror}.") from None
        return _TrtexecOutput(done.returncode, done.stdout.decode(errors="replace"))


def _choose_ranges(
    maker: FeedGenerator, feeds: Sequence[Feed], shape_inputs: Collection[str]
) -> dict[str, Range]:
    """The shapes of each dynamic input, and the values of each shape tensor."""
    given, ranges = to_ranges(maker.constraints.profile), {}
    for spec in (spec for spec in maker.inputs if spec.dynamic or spec.name in shape_inputs):
        if spec.name in given:
            ranges[spec.name] = given[spec.name]
        else:
            feeds = feeds or [maker.generate(FeedPlan())]
            arrays = (feed[spec.name] for feed in feeds)
            points = [a.shape if spec.dynamic else tuple(map(int, a.flat)) for a in arrays]
            ranges[spec.name] = compute_range(points)
    return ranges


def _describe_build_failure(blank: Build, output: _TrtexecOutput, model: Path) -> Build:
    stage = "parse" if "Failed to parse" in output.log else "build"
    if output.code is None:
        return replace(blank, status="timeout", stage=stage, reason=output.reason)
    if why := output.obstacle:
        reason = f"{blank.runtime} found {NO_GPU}" if why == NO_GPU else why
        return replace(blank, status="not-run", reason=reason)
    if not output.errors:
        return replace(blank, status="crashed", stage=stage, reason=output.reason)
    errors = locate_errors(output.errors, model)
    return replace(blank, status="refused", stage=stage, reason=errors[0].message, errors=errors)


def _require_success(output: _TrtexecOutput, engine: _Engine, feed: Feed, exported: bool) -> None:
    if output.obstacle:
        raise _RunStopped("not-run", output.obstacle)
    if _CANNOT_LOAD.search(output.log):
        raise _RunStopped("not-run", f"the engine cannot be deserialized: {output.reason}")
    if engine.ranges is None and _UNFIT_FEED.search(output.log):  # 7.0 goes on all the same.
        advice = "give its profile with --min-shape, --opt-shape and --max-shape"
        reason = f"the engine does not take {describe_feed(feed)} ({advice}): {output.reason}"
        raise _RunStopped("not-run", reason)
    if output.code != 0 or not exported:
        raise _RunStopped("failed", f"the engine fails at inference: {output.reason}")
