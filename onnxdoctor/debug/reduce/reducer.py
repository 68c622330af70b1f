"""From a failing model to a minimal one."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from onnxdoctor.core.profile import Profile
from onnxdoctor.debug.reduce.failures import Bench, SameBuildFailure, SameRunFailure
from onnxdoctor.debug.reduce.normal_form import NormalForm
from onnxdoctor.debug.reduce.shrinking import Shrinker
from onnxdoctor.debug.reduce.stand_ins import stand_ins
from onnxdoctor.debug.reduce.subsets import Subset, Subsets
from onnxdoctor.io import ModelFile
from onnxdoctor.ir.proto import nested, subgraphs
from onnxdoctor.progress import report_progress
from onnxdoctor.runtime.arrays import Feed, sizes_of
from onnxdoctor.runtime.compare.tolerance import Tolerance
from onnxdoctor.runtime.engines import Backend, Bindings, as_profile
from onnxdoctor.runtime.feeds.plans import Constraints, FeedMaker, Plan
from onnxdoctor.runtime.ort import onnxruntime_problem
from onnxdoctor.runtime.reference import Reference
from onnxdoctor.runtime.tensorrt import Build

# Nodes that a failing one often needs around it, and that seldom fail themselves.
_GLUE = frozenset({"Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Shape", "Transpose"})


@dataclass(frozen=True)
class Minimal:
    subset: Subset
    fails: Callable[[Subset], bool]
    bench: Bench
    nodes: tuple[tuple[str, str], ...]  # The label in the original, and the operator.
    culprit: str
    tries: int


def reduce_build(
    file: ModelFile, backend: Backend, failure: Build, folder: Path, seconds: float
) -> Minimal | None:
    """None where the failure does not survive the model being put in normal form."""
    form, profile = NormalForm(file.proto), as_profile(failure.sizes)
    spans = any(low != high for low, _, high in failure.sizes.values())
    if failure.stage == "parse" and isinstance(backend, Bindings):
        backend = replace(backend, parse_only=True)  # Building what parses would take most time.
    bench = Bench(file, backend, profile, folder, spans)
    report_progress("Learning the shapes of the model's tensors")
    feeds = _feeds(file, form, profile, spans)
    whole = _whole(form, feeds)
    again = bench.build(whole)
    if (again.status, again.stage) != (failure.status, failure.stage):
        return None
    subsets = Subsets(file, form.model, stand_ins(file, form.model, feeds, all_values=False))
    shrinker = Shrinker(subsets, SameBuildFailure(bench, again), whole, seconds)
    return _shrunk(form, bench, shrinker, [node for _, node in again.errors[:1] if node])


def reduce_run(
    file: ModelFile,
    bench: Bench,
    feeds: list[Feed],
    tolerance: Tolerance | None,
    suspects: Sequence[str],
    seconds: float,
) -> Minimal | None:
    """For an engine that is wrong on the first feed, or with no `tolerance` fails on it."""
    form = NormalForm(file.proto)
    whole, fails = _whole(form, feeds), SameRunFailure(bench, tolerance)
    if not fails(whole):
        return None
    subsets = Subsets(file, form.model, stand_ins(file, form.model, feeds, all_values=True))
    names = [name for name, original in form.labels.items() if original in suspects]
    return _shrunk(form, bench, Shrinker(subsets, fails, whole, seconds), names)


def _whole(form: NormalForm, feeds: list[Feed]) -> Subset:
    return Subset(form.model, [n.name for n in nested(form.model.graph.node)], feeds or [{}])


def _feeds(file: ModelFile, form: NormalForm, profile: Profile, spans: bool) -> list[Feed]:
    """Feeds at the failing sizes first. Others show which axes are dynamic, and other branches."""
    if onnxruntime_problem():
        return []
    feeds = []
    for given in [profile] if spans or not profile else [profile, Profile()]:
        with contextlib.closing(
            Reference(file, Constraints(profile=given), None, form.model)
        ) as ran:
            feeds += [case.feed for case in ran.cases]
    maker = FeedMaker(file, form.model, Constraints(profile=profile))
    if not feeds and all(spec.dtype is not None for spec in maker.inputs):
        return [maker.feed(Plan())]  # The nodes before a plugin can still run.
    distinct: dict[str, Feed] = {}
    for feed in feeds:
        settings = [value.item() for value in feed.values() if getattr(value, "size", 0) == 1]
        whole_numbers = [setting for setting in settings if isinstance(setting, int)]
        distinct.setdefault(repr((sizes_of(feed), whole_numbers)), feed)
    return list(distinct.values())


def _shrunk(form: NormalForm, bench: Bench, shrinker: Shrinker, suspects: list[str]) -> Minimal:
    nodes = shrinker.subsets.nodes
    if hinted := [n.name for n in nested(nodes[name] for name in suspects if name in nodes)]:
        _ = shrinker.attempt(hinted, dynamic=False) or shrinker.attempt(hinted, dynamic=True)
    subset = shrinker.shrink(modes=(False, True))
    left = [nodes[name] for name in subset.nodes]
    ranked = sorted(left, key=lambda node: (node.op_type not in _GLUE, not any(subgraphs(node))))
    return Minimal(
        subset,
        shrinker.fails,
        bench,
        tuple((form.labels[node.name], node.op_type) for node in left),
        form.labels[ranked[-1].name] if ranked else "",
        shrinker.tries,
    )
