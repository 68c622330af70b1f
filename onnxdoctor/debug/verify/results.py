"""What `verify` found. Plain values only, so that `dataclasses.asdict` is the JSON."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from onnxdoctor.analysis.provenance import Source
    from onnxdoctor.debug.divergence import Divergence
    from onnxdoctor.runtime.compare.comparator import Comparison
    from onnxdoctor.runtime.compare.tolerance import Tolerance
    from onnxdoctor.runtime.tensorrt import Build

Status = Literal["same", "ties", "rounding", "not-compared", "different"]
Behaviour = Literal["stable", "always-wrong", "differs-between-builds", "differs-between-runs"]
PluginFault = Literal[
    "wrong-stream", "unwritten-output", "uninitialized-memory", "wrong-format", "race", "unknown"
]


@dataclass(frozen=True)
class OutputCheck:
    """One output, where it was worst.

    "rounding": beyond the tolerance, but within the reference's rounding noise.
    "ties": differs only in the order of tied scores. Both pass.
    "not-compared": it has no reference, is always empty or NaN, or is drowned in rounding noise.
    """

    name: str
    status: Status
    detail: str = ""
    feed: int = 0  # An index into `Verification.feeds`.
    largest_absolute: float | None = None
    largest_relative: float | None = None
    cosine: float | None = None
    wrong: int = 0
    count: int = 0
    nans: int = 0
    infs: int = 0
    expected_nans: int = 0
    expected_infs: int = 0


@dataclass(frozen=True)
class Stability:
    behaviour: Behaviour
    builds: int
    runs: int  # Of each engine, on each feed.
    wrong_builds: int
    outputs: tuple[str, ...]  # Those with that behaviour.
    plugins: tuple[str, ...]  # The plugin nodes upstream of them; with `fault`, those that have it.
    advice: str
    fault: PluginFault | None = None  # Where the plugins' own outputs were shown to be wrong.


@dataclass(frozen=True)
class LayerNode:
    name: str
    operator: str
    source: "Source | None"


@dataclass(frozen=True)
class TimedLayer:
    name: str  # TensorRT's own.
    ms: float
    share: float  # Of the time of all layers.
    nodes: tuple[LayerNode, ...]  # Those that it came from, as far as the engine tells.


@dataclass(frozen=True)
class Benchmark:
    """How fast the engine is on the device, after a warm-up."""

    status: Literal["measured", "not-run"]
    reason: str = ""  # Why nothing was measured.
    correct: bool | None = None  # Whether the engine passed. None if that is not known.
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # As a profile holds them.
    median_ms: float | None = None
    p99_ms: float | None = None
    throughput: float | None = None  # Inferences a second.
    runs: int = 0
    layers: tuple[TimedLayer, ...] = ()  # The slowest first.
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Verification:
    path: str
    # "unverified": nothing failed on the target, but no output was compared. "not-run": not built.
    verdict: Literal["pass", "fail", "unverified", "not-run"]
    summary: str
    reference: str = ""  # Where the golden outputs came from.
    build: "Build | None" = None  # None for an existing engine.
    device: str | None = None  # The GPU, where an engine ran through the Python bindings.
    precision: str | None = None
    tolerance: "Tolerance | None" = None
    feeds: tuple[dict[str, tuple[int, ...]], ...] = ()  # The shapes of each that the engine ran.
    untaken_branches: tuple[str, ...] = ()
    outputs: tuple[OutputCheck, ...] = ()
    onnxruntime: "Comparison | None" = None  # The model against the reference model.
    stability: Stability | None = None
    divergence: "Divergence | None" = None
    notes: tuple[str, ...] = ()
    engine: str | None = None  # Where it was saved.
    benchmark: Benchmark | None = None  # If one was asked for.
