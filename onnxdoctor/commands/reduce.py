"""`reduce`: the smallest model that fails as the user's does."""

import io
import math
import os
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from onnx import ModelProto

from onnxdoctor.commands.job import Source, name_of
from onnxdoctor.commands.verify import PathLike, Setup, prepare
from onnxdoctor.config.options import Options
from onnxdoctor.debug.locate import scratch
from onnxdoctor.debug.reduce.failures import Bench
from onnxdoctor.debug.reduce.reducer import Minimal, reduce_build, reduce_run
from onnxdoctor.debug.reduce.subsets import with_output_shapes
from onnxdoctor.debug.reduce.weights import without_weights
from onnxdoctor.debug.verify.results import Verification
from onnxdoctor.debug.verify.trial import Trial
from onnxdoctor.errors import OnnxDoctorError, UsageError
from onnxdoctor.io import ModelFile, byte_size
from onnxdoctor.io.atomic import Draft, explaining_failure, write_atomically
from onnxdoctor.ir.proto import all_nodes
from onnxdoctor.progress import report_progress
from onnxdoctor.runtime.arrays import Feed
from onnxdoctor.runtime.workers.building import Range

Failure = Literal["refused", "crashed", "timeout", "wrong", "run-failed"]


@dataclass(frozen=True)
class Reduction:
    path: str
    failure: Failure | None  # None where nothing fails, and nothing was written
    reason: str
    runtime: str = ""
    output: str | None = None
    nodes_before: int = 0
    nodes: tuple[tuple[str, str], ...] = ()  # the name and operator of each that is left
    culprit: str | None = None
    sizes: dict[str, Range] | None = None  # the profile that the result fails with
    feed: str | None = None  # where the inputs that it fails on were written
    replaced_weights: tuple[str, ...] = ()
    kept_weights: tuple[str, ...] = ()  # the user's own, since the failure needs them
    tries: int = 0


def reduce_model(
    source: Source,
    output: PathLike,
    options: Options = Options(),  # noqa: B008
    setup: Setup = Setup(),  # noqa: B008
) -> Reduction:
    """Raises OnnxDoctorError where there is no TensorRT to ask."""
    destination = Path(output)
    if destination.resolve() == Path(name_of(source)).resolve():
        raise UsageError(f"-o would overwrite {destination} with a few of its nodes.")
    with explaining_failure(destination), Draft(destination) as draft, draft.writing():
        pass  # Say now, not after a long search, that it cannot be written.
    with scratch() as folder:
        trial = prepare(source, options, setup, folder)
        trial.locate = False
        found = trial.run()
        build = found.build
        if build is None or found.verdict == "not-run":
            raise OnnxDoctorError(f"reduce needs TensorRT, but the model was {found.summary}.")
        if build.stage == "profile":
            raise UsageError(f"{build.runtime} refuses the profile: {build.reason}")
        result = Reduction(name_of(source), None, found.summary, build.runtime)
        if found.verdict != "fail":
            return result
        failure, minimal = _minimal(trial, found)
        if minimal is None:
            raise OnnxDoctorError(
                "The failure is gone once the model's nodes are sorted and named uniquely, or it "
                "comes and goes; try `onnxdoctor check` and `onnxdoctor verify --builds 5`. "
                f"{found.summary}"
            )
        report_progress("Replacing the weights")
        subset, replaced, kept = without_weights(trial.file, minimal.subset, minimal.fails)
        shaped = with_output_shapes(subset)
        subset = shaped if failure == "timeout" or minimal.fails(shaped) else subset
        sizes = minimal.bench.sizes(subset)
        _write(trial.file, subset.model, destination)
        needs_feed = failure in ("wrong", "run-failed")
        return replace(
            result,
            failure=failure,
            output=os.fspath(output),
            nodes_before=sum(1 for _ in all_nodes(trial.file.proto)),
            nodes=minimal.nodes,
            culprit=minimal.culprit,
            sizes=sizes,
            feed=_write_feed(subset.feeds[0], destination) if needs_feed else None,
            replaced_weights=tuple(replaced),
            kept_weights=tuple(kept),
            tries=minimal.tries,
        )


def _minimal(trial: Trial, found: Verification) -> tuple[Failure, Minimal | None]:
    file, build = trial.file, found.build
    if build and build.status in ("refused", "crashed", "timeout"):
        return build.status, reduce_build(file, trial.backend, build, trial.folder, math.inf)
    wrong = next((check for check in found.outputs if check.status == "different"), None)
    tolerance = found.tolerance if wrong else None
    divergence = trial.divergence(wrong, tolerance) if wrong and tolerance else None
    suspects = divergence.suspects if divergence else ()
    for engine in trial.engines:
        bench = Bench(file, trial.backend, engine.profile, trial.folder, spans_feeds=True)
        for first in (index for index in engine.feeds if not wrong or index == wrong.feed):
            feeds = trial.feeds([first, *(index for index in engine.feeds if index != first)])
            if minimal := reduce_run(file, bench, feeds, tolerance, suspects, math.inf):
                return "wrong" if wrong else "run-failed", minimal
    return "wrong", None


def _write_feed(feed: Feed, model: Path) -> str:
    path, content = model.with_name(f"{model.name}.npz"), io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, array in feed.items():  # numpy.savez takes no input named "file".
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, array, allow_pickle=False)
    write_atomically(path, content.getvalue())
    return os.fspath(path)


def _write(file: ModelFile, model: ModelProto, path: Path) -> None:
    """As one file, to attach to a report, even if the original kept its weights in another."""
    if sum(byte_size(tensor) or 0 for tensor in model.graph.initializer) < 1 << 30:
        write_atomically(path, file.filled(model).SerializeToString(deterministic=True))
    else:
        file.write(model, path)
