"""Build and run the fixed models, with TensorRT's default settings."""

import functools
import multiprocessing
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.gpu.folder import add_result, read_records, read_results
from onnxdoctor.core.profile import Profile
from onnxdoctor.runtime.compare.tolerance import Tolerance, measure_error
from onnxdoctor.runtime.engines import Bindings

# TF32 and FLOAT16 both keep 10 bits.
TOLERANCE = Tolerance(relative=5e-3, absolute=3e-3)


def run_all(folder: Path, seconds: float, jobs: int) -> None:
    """In the order of their digests, so that a run cut short is a fair sample of each group."""
    done, deadline = read_results(folder), time.monotonic() + seconds
    records = sorted(read_records(folder), key=lambda r: (r.group != "known wrong", r.digest))
    waiting = [record.digest for record in records if record.digest not in done]
    with multiprocessing.get_context("spawn").Pool(jobs) as pool:
        for result in pool.imap_unordered(functools.partial(_run_one, folder), waiting):
            add_result(folder, *result)
            if time.monotonic() > deadline:
                break


def _run_one(folder: Path, digest: str) -> tuple[str, str, str]:
    with np.load(folder / f"{digest}.npz") as arrays:
        feed = {key[3:]: arrays[key] for key in arrays if key.startswith("in:")}
        expected = {key[4:]: arrays[key] for key in arrays if key.startswith("out:")}
    backend = Bindings(timeout=60)
    with tempfile.TemporaryDirectory() as scratch:
        engine = Path(scratch, "model.engine")
        build = backend.build(folder / f"{digest}.onnx", Profile(), [feed], engine)
        if build.status != "built":
            return digest, "not built", build.reason[:300]
        runs = backend.run(engine, [feed])
    if runs.status != "ran":
        return digest, "did not run", runs.reason[:300]
    for name, wanted in expected.items():
        got = runs.outputs[0][0][name]
        if not (found := measure_error(wanted, got, TOLERANCE)).close:
            shown = f"{got.ravel()[:6]}, not {wanted.ravel()[:6]}"
            return digest, "differs", f"'{name}' {found.describe()}: {shown}"
    return digest, "matches", ""
