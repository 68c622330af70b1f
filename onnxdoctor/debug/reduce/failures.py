"""What "the same failure" means, for a build and for a wrong output."""

from dataclasses import dataclass
from pathlib import Path

from onnxdoctor.core.profile import BOUNDS, Profile
from onnxdoctor.debug.reduce.subsets import Subset
from onnxdoctor.io import ModelFile
from onnxdoctor.runtime.compare.fp32_reference import exact_form
from onnxdoctor.runtime.compare.noise import Noise
from onnxdoctor.runtime.compare.tolerance import Tolerance, difference
from onnxdoctor.runtime.engines import Backend
from onnxdoctor.runtime.feeds.inputs import inputs_of
from onnxdoctor.runtime.ort import RunFailed, Session
from onnxdoctor.runtime.tensorrt import Build
from onnxdoctor.runtime.trt_errors import generalize
from onnxdoctor.runtime.workers.building import Range, span


@dataclass(frozen=True)
class Bench:
    """Where subsets of one model are built."""

    file: ModelFile
    backend: Backend
    profile: Profile
    folder: Path
    spans_feeds: bool  # Whether the new inputs get a range, as the failing build's inputs had.

    @property
    def engine(self) -> Path:
        return self.folder / "subset.engine"

    def sizes(self, subset: Subset) -> dict[str, Range]:
        """The profile that `build` gives the subset's dynamic inputs."""
        feeds = subset.feeds if self.spans_feeds else subset.feeds[:1]
        sizes = {}
        for spec in inputs_of(subset.model.graph):
            if spec.name in self.profile.names:
                low, best, high = (self.profile.at(bound)[spec.name] for bound in BOUNDS)
                sizes[spec.name] = low, best, high
            elif spec.name in feeds[0] and spec.dynamic:
                sizes[spec.name] = span([feed[spec.name].shape for feed in feeds])
        return sizes

    def build(self, subset: Subset, keep_engine: bool = False) -> Build:
        path = self.folder / "subset.onnx"
        self.file.write(subset.model, path, readable_names=True)
        names = {value.name for value in subset.model.graph.input}
        profile = Profile(
            *({n: s for n, s in self.profile.at(b).items() if n in names} for b in BOUNDS)
        )
        feeds = subset.feeds if self.spans_feeds else subset.feeds[:1]
        return self.backend.build(path, profile, feeds, self.engine if keep_engine else None)


@dataclass(frozen=True)
class SameBuildFailure:
    bench: Bench
    original: Build

    def __call__(self, subset: Subset) -> bool:
        build, original = self.bench.build(subset), self.original
        if (build.status, build.stage) != (original.status, original.stage):
            return False
        if not original.errors:  # A crash: the same signal, whatever it printed.
            return build.reason.partition(":")[0] == original.reason.partition(":")[0]
        message, node = original.errors[0]
        # The parser's messages are the same for many nodes, so there the node must match too.
        return any(
            generalize(other) == generalize(message) and (build.stage != "parse" or named == node)
            for other, named in build.errors
        )


@dataclass(frozen=True)
class SameRunFailure:
    """The engine gives wrong outputs or, with no `tolerance`, fails at inference."""

    bench: Bench
    tolerance: Tolerance | None

    def __call__(self, subset: Subset) -> bool:
        bench, feed = self.bench, subset.feeds[0]
        if bench.build(subset, keep_engine=True).status != "built":
            return False
        runs = bench.backend.run(bench.engine, [feed])
        if self.tolerance is None or runs.status != "ran":
            return self.tolerance is None and runs.status == "failed"
        exact = exact_form(subset.model)
        try:
            with Session(bench.file, exact) as session:
                expected = session.run(feed)
        except RunFailed:
            return False
        wrong = {
            name: value
            for name, value in runs.outputs[0][0].items()
            if name in expected and not difference(expected[name], value, self.tolerance).close
        }
        noise = Noise(bench.file, exact)
        excuses = (noise.ties, noise.explains)
        return bool(
            set(wrong).difference(*(e(feed, expected, wrong, self.tolerance) for e in excuses))
        )
