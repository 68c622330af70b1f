"""Whether the engine of one graph is right.

`verify` spends more time on its feeds and workers than a small engine takes to build. So a screen
with the same builder, runner and tolerances comes first, and `verify` judges what that suspects.
"""

import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from benchmarks.fusions.generator import VOCABULARY, Sample
from onnxdoctor.commands.fix import Validation, fix_model
from onnxdoctor.commands.job import Job
from onnxdoctor.commands.verify import EngineOptions, prepare
from onnxdoctor.config.options import Options
from onnxdoctor.config.resolve import resolve_options
from onnxdoctor.core.profile import Bound, Profile
from onnxdoctor.debug.locate import make_scratch_folder
from onnxdoctor.linter.checker import run_rules
from onnxdoctor.runtime.arrays import Feed
from onnxdoctor.runtime.compare.fp32_reference import widen_to_fp32
from onnxdoctor.runtime.compare.tolerance import TOLERANCES, get_precision, measure_excess
from onnxdoctor.runtime.engines import Backend

Result = dict[str, Any]
FAULTS = ("wrong", "run-failed", "refused", "intermittent")
_ORDER: tuple[Bound, ...] = ("opt", "min", "max")
# A relative error of the whole output that no rounding explains in graphs of this size
_GROSS = 0.05
_SUSPECT = 3  # times the tolerance. Rounding often passes the tolerance itself, by a little.
_OF_LARGE_VALUES = ("fp16-overflow", "log-softmax-underflow")  # which these graphs never have


def make_feeds(sample: Sample) -> list[Feed]:
    """One at each bound. With an If, one at each bound for each value of its condition."""
    rng, inputs = np.random.default_rng(0), sample.model.graph.input
    has_if = any(node.op_type == "If" for node in sample.model.graph.node)

    def fill(value: onnx.ValueInfoProto, bound: Bound, flag: bool) -> np.ndarray:
        declared = value.type.tensor_type
        shape = sample.profile.at(bound).get(value.name, [d.dim_value for d in declared.shape.dim])
        dtype = helper.tensor_dtype_to_np_dtype(declared.elem_type)
        if dtype.kind == "f":
            return np.asarray(rng.standard_normal(shape, np.float32), dtype)
        if dtype.kind != "b":
            return np.asarray(rng.integers(VOCABULARY, size=shape), dtype)
        if not shape:
            return np.array(flag)
        mask = rng.random(shape) < 0.7
        mask[..., 0] = True  # A row that sees nothing has no defined softmax.
        return mask

    return [
        {value.name: fill(value, bound, flag) for value in inputs}
        for bound in _ORDER[: 3 if sample.profile else 1]
        for flag in (True, False)[: 1 + has_if]
    ]


def compute_reference(model: onnx.ModelProto, feeds: list[Feed]) -> list[Feed]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    wide = widen_to_fp32(model).SerializeToString()
    session = onnxruntime.InferenceSession(wide, options, ["CPUExecutionProvider"])
    names = [value.name for value in model.graph.output]
    return [dict(zip(names, session.run(names, feed), strict=True)) for feed in feeds]


def screen(sample: Sample, backend: Backend, folder: Path) -> Result:
    """`errors` has, for each feed, the largest relative error of an output beyond tolerance."""
    feeds, path, engine = make_feeds(sample), folder / "screened.onnx", folder / "screened.engine"
    onnx.save(sample.model, path)
    start = time.monotonic()
    build = backend.build(path, sample.profile, feeds, engine)
    if build.status != "built":
        return {"status": "refused" if build.failed else "not-run", "reason": build.reason[:400]}
    built = time.monotonic()
    runs = backend.run(engine, feeds)
    if runs.status != "ran":
        failed = runs.status == "failed" or "deserialized" in runs.reason
        return {"status": "run-failed" if failed else "not-run", "reason": runs.reason[:400]}
    times = {"build": round(built - start, 2), "run": round(time.monotonic() - built, 2)}
    precision = "fp16" if get_precision(sample.model) == "fp16" else "tf32"
    errors = [
        max(_measure(expected[name], actual[name], precision) for name in expected)
        for expected, actual in zip(
            compute_reference(sample.model, feeds), runs.outputs[0], strict=True
        )
    ]
    return (
        {"status": "suspect", "errors": errors, **times}
        if any(errors)
        else {"status": "right", **times}
    )


def _measure(expected: np.ndarray, actual: np.ndarray, precision: str) -> float:
    if expected.shape != actual.shape:
        return 1.0
    if (
        measure_excess(expected, actual, TOLERANCES[precision]).max() < _SUSPECT
        and np.isfinite(actual).all()
    ):
        return 0.0
    error = np.linalg.norm(actual.astype(np.float64) - expected) / (np.linalg.norm(expected) or 1)
    return float(f"{np.nan_to_num(error, nan=1, posinf=1):.2g}")


def to_options(profile: Profile, target: str) -> Options:
    return Options((target,), {}, profile.min, profile.opt, profile.max)


def write_case(sample: Sample, folder: Path) -> tuple[Path, EngineOptions]:
    onnx.save(sample.model, path := folder / "model.onnx")
    feeds = {folder / f"feed{i}.npz": feed for i, feed in enumerate(make_feeds(sample))}
    for name, feed in feeds.items():
        np.savez(name, **feed)
    return path, EngineOptions(inputs=list(feeds))


def judge(sample: Sample, backend: Backend, target: str) -> Result:
    with make_scratch_folder() as folder:
        result = screen(sample, backend, folder)
        if result["status"] != "suspect":
            return result
        path, setup = write_case(sample, folder)
        verifier = prepare(path, to_options(sample.profile, target), setup, folder)
        verifier.locate, verifier.backend = False, backend
        found = verifier.run()
    if found.verdict == "fail":
        status = "wrong"
    elif found.verdict != "pass":
        status = "inconclusive"
    else:  # It built an engine of its own.
        is_clean = all(check.status == "same" for check in found.outputs)
        status = "intermittent" if is_clean and max(result["errors"]) > _GROSS else "rounding"
    return result | {"status": status, "reason": found.summary[:400]}


def list_warnings(sample: Sample, target: str) -> list[str]:
    """What `check` says will go wrong: the rule, or the row of a known bug."""
    job = Job(sample.model, resolve_options(to_options(sample.profile, target), None))
    return sorted(
        {
            found.problem.detail[0].id if found.rule.name == "known-bug" else found.rule.name
            for found in run_rules(job.load(), job.rules)
            if found.releases & job.releases and found.effect != "other"
            if found.rule.name not in _OF_LARGE_VALUES
        }
    )


def apply_rules(sample: Sample, target: str) -> Sample | None:
    """The graph as the rules alone fix it. None if they change nothing."""
    with make_scratch_folder() as folder:
        path, options = folder / "fixed.onnx", to_options(sample.profile, target)
        if not fix_model(
            sample.model, path, options, validation=Validation(compare=False, build=False)
        ).changes:
            return None
        return Sample(onnx.load(path), sample.profile)
