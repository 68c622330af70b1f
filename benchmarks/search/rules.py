"""What the rule's own fix costs, in the two networks that it was written for."""

from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

import onnxdoctor
from benchmarks.zoo import catalogue
from benchmarks.zoo.export import write_export
from benchmarks.zoo.usage import load_arrays, locate_feed, read_usage, save_arrays
from onnxdoctor.commands.job import Job
from onnxdoctor.config.options import parse_options
from onnxdoctor.runtime.engines import Bindings

EXPORTS = ("timm_pvt_v2_b0", "hf_segformer")
GOAL = 1.1
_ROUNDS = 2


class Engines(NamedTuple):
    name: str
    feed: Path
    original: Path
    fixed: Path
    is_right: bool


def build_engines(name: str, folder: Path, target: str) -> Engines:
    """One `fix`, and then both models at batch 1 to 4."""
    (export,) = catalogue.select(None, [name])
    if not export.is_written(folder):
        write_export(export, folder)
    path, fixed = export.locate(folder), folder / f"{name}.rules.onnx"
    keywords = {"target": target, **read_usage(path).to_keywords()}
    warned = [f.rule for f in onnxdoctor.check(path, **keywords).findings if f.effect == "wrong"]
    result = onnxdoctor.fix(path, fixed, **keywords)
    ((key, image),) = load_arrays(locate_feed(path)).items()
    feeds = [folder / f"{name}.{batch}.npz" for batch in range(1, 5)]
    for batch, feed in enumerate(feeds, 1):
        noise = np.random.default_rng(batch).standard_normal((batch, *image.shape[1:]))
        save_arrays(feed, {key: noise.astype(image.dtype)})
    engines = path.with_suffix(".engine"), fixed.with_suffix(".engine")
    after = onnxdoctor.verify(
        fixed, reference=path, inputs=feeds, save_engine=engines[1], **keywords
    )
    Bindings(target).build(path, Job(path, parse_options(**keywords)).profile, (), engines[0])
    print(f"{name}: check warns of {warned}; {len(result.searches)} searches; {after.summary}")
    is_right = bool(warned) and result.succeeded and after.verdict == "pass"
    return Engines(name, locate_feed(path), *engines, is_right)


def compare_latency(engines: Engines, target: str) -> bool:
    """In turns, on a GPU that nothing else uses."""
    backend, feed, paths = Bindings(target), load_arrays(engines.feed), engines[2:4]
    rounds = [[backend.measure(path, feed).median_ms for path in paths] for _ in range(_ROUNDS)]
    before, after = map(median, zip(*rounds, strict=True))
    print(f"{engines.name}: {after:.3f} ms, from {before:.3f} ms ({after / before - 1:+.1%})")
    return engines.is_right and after <= GOAL * before
