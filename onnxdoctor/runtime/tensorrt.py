"""Build a model with the installed TensorRT. A crash or a hang there is a result like any other."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from onnxdoctor.core.plugins import is_library
from onnxdoctor.core.profile import Profile
from onnxdoctor.errors import UnreadableModel
from onnxdoctor.runtime.process import JobFailed, Worker, WorkerLost
from onnxdoctor.runtime.trt_errors import BuildError
from onnxdoctor.runtime.workers.building import Attempt, Range, Sample, Settings, Sizing
from onnxdoctor.targets.installed import Installation, installations

if TYPE_CHECKING:
    from onnxdoctor.runtime.arrays import Feed

DEFAULT_TIMEOUT = 600.0
NOT_INSTALLED = "no TensorRT is installed (pip install tensorrt-rtx; it builds without a GPU)"
_LARGEST_SHAPE_TENSOR = 64
_ABOUT_SIZES = re.compile(r"reshape|volume|broadcast|out of bounds|(?:dimension|shape)s? ", re.I)
# TensorRT-RTX 1.4 asks for the device when a model is quantized.
_WANTS_DEVICE = "Cuda Runtime (In generateForCurrent"

Precision = Literal["fp32", "tf32", "fp16"]
Plugins = Sequence[str | os.PathLike[str]]


@dataclass(frozen=True)
class Build:
    """What TensorRT made of a model."""

    status: Literal["built", "refused", "crashed", "timeout", "not-run"]
    stage: str = ""  # Where it stopped: "parse", "profile" or "build".
    runtime: str = ""  # "TensorRT-RTX 1.7.1"
    release: str = ""  # The target of that runtime.
    reason: str = ""  # One line. Empty where it built without more to say.
    errors: tuple[BuildError, ...] = ()
    sizes: dict[str, Range] = field(default_factory=dict)  # Input -> (min, opt, max).
    guessed: bool = False  # Whether the failure may be due to sizes that nothing has confirmed.
    tf32: bool = False


@dataclass(frozen=True)
class Runtime:
    """One installed TensorRT, with the plugin libraries to load into it."""

    installation: Installation
    libraries: tuple[str, ...] = ()

    @property
    def module(self) -> str:
        return "tensorrt_rtx" if self.installation.rtx else "tensorrt"

    @property
    def name(self) -> str:
        version = ".".join(self.installation.version.split(".")[:3])
        return f"TensorRT{'-RTX' if self.installation.rtx else ''} {version}"

    @property
    def worker(self) -> Worker:
        if self not in _workers:
            rtx = str(int(self.installation.rtx))
            _workers[self] = Worker({"POLYGRAPHY_USE_TENSORRT_RTX": rtx})
        return _workers[self]


_workers: dict[Runtime, Worker] = {}


def installed(release: str | None = None) -> Installation | None:
    """The TensorRT that `build` tries first: that of the release's product line, else any."""
    return next((runtime.installation for runtime in runtimes(release)), None)


def runtimes(release: str | None = None, plugins: Plugins = ()) -> list[Runtime]:
    wants_rtx = bool(release and release.startswith("rtx"))
    found = sorted(installations(), key=lambda installation: installation.rtx != wants_rtx)
    return [Runtime(installation, libraries(plugins)) for installation in found]


def libraries(plugins: Plugins) -> tuple[str, ...]:
    """Of what `--plugin` names, the libraries; the rest are operator names."""
    return tuple(str(Path(plugin).resolve()) for plugin in plugins if is_library(os.fspath(plugin)))


def build(
    path: str | os.PathLike[str],
    *,
    profile: Profile | None = None,
    plugins: Plugins = (),
    timeout: float | None = None,
    release: str | None = None,
    feeds: Sequence["Feed"] = (),
    precision: Precision | None = None,
    engine: Path | None = None,
    parse_only: bool = False,
) -> Build:
    """Parse and build a protobuf ONNX file, and write the result to `engine` if that is given.

    Inputs that `profile` leaves out get the range of `feeds`. With no feeds either, several sizes
    are tried, so that an unlucky one does not count against the model.
    """
    result = Build("not-run", reason=NOT_INSTALLED)
    settings = Settings(precision, str(engine.absolute()) if engine else None, parse_only)
    for runtime in runtimes(release, plugins):
        job = _Job(runtime, Path(path).absolute(), timeout or DEFAULT_TIMEOUT, settings)
        result = job.build(profile or Profile(), feeds)
        if result.status != "not-run":  # Mainline does not start without a GPU; RTX does.
            break
    return result


@dataclass(frozen=True)
class _Job:
    runtime: Runtime
    path: Path
    timeout: float
    settings: Settings

    def build(self, profile: Profile, feeds: Sequence["Feed"]) -> Build:
        low, best, high = profile.at("min"), profile.at("opt"), profile.at("max")
        given = {name: (low[name], best[name], high[name]) for name in profile.names}
        verdict, guessed = self._attempt(Sizing(given, _samples(feeds)))
        if feeds or not guessed or verdict.status != "refused":
            return verdict
        refused_where_valid = None
        for sizing in itertools.chain(
            self._valid_sizings(profile, given), (Sizing(given, {}, 2, 4), Sizing(given, {}, 1, 1))
        ):
            retry, _ = self._attempt(sizing)
            if retry.status == "built":
                return _with_caveat(retry, refused_where_valid)
            if retry.status != "refused":
                return retry
            if sizing.samples and not refused_where_valid:
                refused_where_valid = retry
        about_sizes = bool(_ABOUT_SIZES.search(verdict.reason))
        return refused_where_valid or replace(verdict, guessed=about_sizes)

    def _valid_sizings(self, profile: Profile, given: dict[str, Range]) -> Iterator[Sizing]:
        """Sizes and values that the model is known to run with, since onnxruntime ran it."""
        from onnxdoctor.runtime.compare.equivalence import Baseline

        try:
            with Baseline(self.path, profile=profile) as baseline:
                feeds = baseline.feeds
        except UnreadableModel:
            return
        seen = []
        for samples in (_samples([feed]) for feed in feeds):
            if samples not in seen:
                seen.append(samples)
                yield Sizing(given, samples)

    def _attempt(self, sizing: Sizing) -> tuple[Build, bool]:
        runtime, worker = self.runtime, self.runtime.worker
        blank = Build("not-run", runtime=runtime.name, release=runtime.installation.release)
        job = (runtime.module, runtime.libraries, str(self.path), sizing, self.settings)
        reused = worker.running
        try:
            attempt: Attempt = worker.call("building.build", *job, timeout=self.timeout)
        except JobFailed as error:
            return replace(blank, reason=f"{runtime.name} could not be used: {error}"), False
        except WorkerLost as lost:
            if reused and lost.kind == "crashed":  # An earlier model may have done the damage.
                return self._attempt(sizing)
            if lost.stage in ("", "start"):
                return replace(blank, reason=f"while starting, {runtime.name} {lost}"), False
            reason = f"{runtime.name} {lost}"
            return replace(blank, status=lost.kind, stage=lost.stage, reason=reason), False
        return self._verdict(blank, attempt), attempt.guessed

    def _verdict(self, blank: Build, attempt: Attempt) -> Build:
        first = attempt.errors[0].text if attempt.errors else "no message"
        if attempt.stage == "start":
            return replace(blank, reason=f"{blank.runtime} does not start here: {first}")
        if attempt.stage == "build" and _WANTS_DEVICE in first:
            return replace(blank, reason=f"{blank.runtime} builds this model only with a GPU")
        result = replace(blank, sizes=attempt.ranges, tf32=attempt.tf32)
        if attempt.stage == "done":
            return replace(result, status="built")
        from onnxdoctor.runtime.trt_errors.nodes import locate_errors

        errors = locate_errors(attempt.errors, self.path, attempt.layers)
        reason = errors[0].message if errors else "it gave no message"
        return replace(result, status="refused", stage=attempt.stage, reason=reason, errors=errors)


def _samples(feeds: Sequence["Feed"]) -> dict[str, list[Sample]]:
    samples: dict[str, list[Sample]] = {}
    for name, array in (item for feed in feeds for item in feed.items()):
        if hasattr(array, "shape"):
            small = array.size <= _LARGEST_SHAPE_TENSOR and array.dtype.kind in "iub"
            values = tuple(int(value) for value in array.flat) if small else None
            samples.setdefault(name, []).append(Sample(array.shape, values))
    return samples


def _with_caveat(built: Build, refused: Build | None) -> Build:
    if refused is None:
        return built
    return replace(
        built, reason=f"it is refused at {describe_sizes(refused.sizes)}: {refused.reason}"
    )


def describe_sizes(sizes: dict[str, Range]) -> str:
    """ "x:1x3..8x3, sr:16000"."""

    def span(bounds: Range) -> str:
        low, _, high = ("x".join(map(str, numbers)) for numbers in bounds)
        return low if low == high else f"{low}..{high}"

    return ", ".join(f"{name}:{span(bounds)}" for name, bounds in sizes.items())
