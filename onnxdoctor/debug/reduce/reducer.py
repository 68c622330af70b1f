"""Reduces a model that fails to build, or whose engine fails, to a minimal one."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from onnxdoctor.core.profile import Profile
from onnxdoctor.debug.reduce.delta_debugging import DeltaDebugger
from onnxdoctor.debug.reduce.failures import (
    AnyRunFailure,
    SameBuildFailure,
    SameRunFailure,
    SubsetBuilder,
)
from onnxdoctor.debug.reduce.normal_form import NormalForm
from onnxdoctor.debug.reduce.subsets import Subset, SubsetExtractor
from onnxdoctor.debug.reduce.substitutes import compute_substitutes, name_dimensions
from onnxdoctor.io import ModelFile
from onnxdoctor.ir.proto import find_upstream, list_subgraphs, walk_subgraphs
from onnxdoctor.progress import report_progress
from onnxdoctor.runtime.arrays import Feed, get_shapes
from onnxdoctor.runtime.compare.golden import ReferenceRunner
from onnxdoctor.runtime.compare.tolerance import Tolerance
from onnxdoctor.runtime.engines import Backend, Bindings, to_profile
from onnxdoctor.runtime.feeds.generator import FeedConstraints, FeedGenerator, FeedPlan
from onnxdoctor.runtime.ort import find_ort_problem
from onnxdoctor.runtime.process import OutOfTime
from onnxdoctor.runtime.tensorrt import Build

# Nodes that a failing one often needs around it, and that seldom fail themselves.
_AUXILIARY_OPS = frozenset(
    {"Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Shape", "Transpose"}
)

SameFailure = SameBuildFailure | SameRunFailure | AnyRunFailure


@dataclass(frozen=True)
class ReducedModel:
    subset: Subset
    fails: SameFailure
    nodes: tuple[tuple[str, str], ...]  # The label in the original, and the operator.
    culprit: str
    tries: int


def reduce_build(
    file: ModelFile,
    backend: Backend,
    failure: Build,
    folder: Path,
    stop_if_stalled: bool = False,
    rough: bool = False,
) -> ReducedModel | None:
    """None where the model's normal form does not fail. Under `limit_time`, the best so far."""
    form, profile = NormalForm(file.proto), to_profile(failure.sizes)
    spans = any(low != high for low, _, high in failure.sizes.values())
    if failure.stage == "parse" and isinstance(backend, Bindings):
        backend = replace(backend, parse_only=True)  # Building what parses would take most time.
    builder = SubsetBuilder(file, backend, profile, folder, spans)
    report_progress("Finding the shapes of the model's tensors")
    feeds = _make_feeds(file, form, profile, spans)
    again = builder.build(_to_subset(form, feeds))
    if (again.status, again.stage) != (failure.status, failure.stage):
        return None
    hints = [node for _, node in again.errors[:1] if node]
    return _minimize(
        form, feeds, SameBuildFailure(builder, again), hints, stop_if_stalled or rough, rough
    )


def reduce_run(
    builder: SubsetBuilder, feeds: list[Feed], tolerance: Tolerance | None, hints: Sequence[str]
) -> ReducedModel | None:
    """For an engine that is wrong on the first feed, or with no `tolerance` fails on it."""
    form, fails = NormalForm(builder.file.proto), SameRunFailure(builder, tolerance)
    if not fails(_to_subset(form, feeds)):
        return None
    names = [name for name, original in form.labels.items() if original in hints]
    return _minimize(form, feeds, fails, names, stop_if_stalled=False)


def reduce_roughly(fails: AnyRunFailure, feeds: list[Feed], output: str | None) -> ReducedModel:
    """For an engine that is known to fail on `feeds`. At worst the result is the whole model."""
    form = NormalForm(fails.builder.file.proto)
    graph = form.model.graph
    hints = [graph.node[index].name for index in find_upstream(graph, [output] if output else [])]
    return _minimize(form, feeds, fails, hints, stop_if_stalled=True, rough=True)


def _to_subset(form: NormalForm, feeds: list[Feed]) -> Subset:
    return Subset(
        form.model, [n.name for n in walk_subgraphs(form.model.graph.node)], feeds or [{}]
    )


def _make_feeds(file: ModelFile, form: NormalForm, profile: Profile, spans: bool) -> list[Feed]:
    """Feeds at the failing shapes first. Others show which axes are dynamic, and other branches."""
    if find_ort_problem():
        return []
    feeds = []
    for given in [profile] if spans or not profile else [profile, Profile()]:
        with contextlib.closing(
            ReferenceRunner(file, FeedConstraints(profile=given), None, form.model)
        ) as ran:
            feeds += [case.feed for case in ran.golden.runs]
    maker = FeedGenerator(file, form.model, FeedConstraints(profile=profile))
    if not feeds and all(spec.dtype is not None for spec in maker.inputs):
        return [maker.generate(FeedPlan())]  # The nodes before a plugin can still run.
    distinct: dict[str, Feed] = {}
    for feed in feeds:
        scalars = [value.item() for value in feed.values() if getattr(value, "size", 0) == 1]
        integers = [scalar for scalar in scalars if isinstance(scalar, int)]
        distinct.setdefault(repr((get_shapes(feed), integers)), feed)
    return list(distinct.values())


def _minimize(
    form: NormalForm,
    feeds: list[Feed],
    fails: SameFailure,
    hints: list[str],
    stop_if_stalled: bool,
    rough: bool = False,
) -> ReducedModel:
    """`hints` names the nodes to try alone first."""
    file, all_values = fails.builder.file, not isinstance(fails, SameBuildFailure)
    substitutes = compute_substitutes(file, form.model, feeds, all_values)
    if rough:  # The nodes that compute a dynamic shape stay, so that every feed still runs.
        substitutes = {name: each for name, each in substitutes.items() if not each.is_frozen}
        name_dimensions(substitutes, form.model)
    extractor = SubsetExtractor(file, form.model, substitutes)
    nodes, search = extractor.nodes, DeltaDebugger(extractor, fails, _to_subset(form, feeds), rough)
    with contextlib.suppress(OutOfTime):
        if hinted := [n.name for n in walk_subgraphs(nodes[h] for h in hints if h in nodes)]:
            search.try_nodes(hinted)
        search.minimize(stop_if_stalled)
    left = [nodes[name] for name in search.best.nodes]
    ranked = sorted(
        left, key=lambda n: (n.op_type not in _AUXILIARY_OPS, not any(list_subgraphs(n)))
    )
    named = tuple((form.labels[node.name], node.op_type) for node in left)
    culprit = form.labels[ranked[-1].name] if ranked else ""
    return ReducedModel(search.best, fails, named, culprit, len(search.tried))
