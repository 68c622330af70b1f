"""`fix --fp16`: measure the model, and convert the nodes that can bear it."""

import math
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from onnxdoctor.core.context import Context
from onnxdoctor.core.rule import Fix
from onnxdoctor.errors import require
from onnxdoctor.ir import edit, types
from onnxdoctor.ir.exporter import export_model
from onnxdoctor.ir.graph import Model, Node
from onnxdoctor.ir.importer import load_model
from onnxdoctor.passes.fp16.selection import select, worth_halving
from onnxdoctor.runtime.compare.equivalence import Baseline, Comparison
from onnxdoctor.runtime.feeds.inputs import fitted, inputs_of
from onnxdoctor.text import pluralize
from onnxdoctor.transforms.precision.insert_casts import recast, round_as_half

ERROR_ALLOWED = 0.01  # an output's RMS error over its RMS value
NEGLIGIBLE = 1e-5
MOST_TRIALS = 40
SENSITIVE = "rounding there moves the outputs too far"

Group = Sequence[Node]
Measure = Callable[[Group], Comparison]


def halving(original: Baseline, context: Context) -> Fix | None:
    model = context.model
    if not _computes_in(model, types.FLOAT):
        return None
    # The model as the fixes left it: the original lacks the tensors that they added.
    with tempfile.TemporaryDirectory(prefix="onnxdoctor-") as folder:
        proto, path = export_model(model), Path(folder, "float.onnx")
        model.file.write(proto, path)
        feeds = [fitted(feed, inputs_of(proto.graph)) for feed in original.feeds]
        with Baseline(path, profile=context.profile, feeds=feeds or None) as baseline:
            selection = select(model, baseline.ranges())
            nodes, kept = worth_halving(selection.halved), dict(selection.kept)
            measure = _measurer(model, path, baseline)
            found = measure(nodes) if baseline.feeds and nodes else None
            if found and _error(found) > ERROR_ALLOWED:
                kept |= dict.fromkeys(_sensitive(nodes, _error(found), measure), SENSITIVE)
                nodes = worth_halving([node for node in nodes if node not in kept])
                found = measure(nodes)
    if not nodes:
        is_converted = _computes_in(model, types.FLOAT16)
        require(is_converted or not kept, f"no node can run in FLOAT16: {_reasons(kept)}")
        return None
    summary = f"run {pluralize(len(nodes), 'node')} in FLOAT16"
    return Fix(
        f"{summary}, and keep these {len(kept)} in FLOAT" if kept else summary,
        lambda: recast(nodes, types.FLOAT, types.FLOAT16),
        loss=_loss(found),
        notice=f"kept in FLOAT: {_reasons(kept)}" if kept else "",
        places=tuple(node.label for node in model.graph.nodes if node in kept),
    )


def _computes_in(model: Model, dtype: int) -> bool:
    return any(tensor.dtype == dtype for node in model.graph.nodes for tensor in node.outputs)


def _measurer(model: Model, path: Path, baseline: Baseline) -> Measure:
    """Compares the model with itself with some nodes in FLOAT16, each of their results rounded."""
    places = {node: index for index, node in enumerate(model.graph.nodes)}

    def measure(group: Group) -> Comparison:
        copy, trial = load_model(path), path.with_name("trial.onnx")
        round_as_half([copy.graph.nodes[places[node]] for node in group])
        edit.tidy(copy)
        copy.file.write(export_model(copy), trial)
        return baseline.compare(trial, lossy=True)

    return measure


def _error(found: Comparison) -> float:
    if found.status == "different":
        return math.inf
    # A detector that sees nothing in a feed gives scores near 0, whose ratios mean nothing.
    return 0.0 if found.largest_difference < NEGLIGIBLE else found.relative_difference


def _sensitive(nodes: Group, error: float, measure: Measure) -> list[Node]:
    """Halve the worst group until single nodes stand out. Errors of groups add like noise."""
    groups, kept, trials = [(error, nodes)], list[Node](), 0
    while math.hypot(*(error for error, _ in groups)) > ERROR_ALLOWED * 0.8:
        worst = max(range(len(groups)), key=lambda index: groups[index][0])
        _, group = groups.pop(worst)
        if len(group) == 1 or trials >= MOST_TRIALS:
            kept += group
        else:
            halves = group[: len(group) // 2], group[len(group) // 2 :]
            groups += [(_error(measure(half)), half) for half in halves]
            trials += 2
    return kept


def _reasons(kept: dict[Node, str]) -> str:
    return "; ".join(f"{count} for {reason}" for reason, count in Counter(kept.values()).items())


def _loss(found: Comparison | None) -> str:
    if found is None or found.status == "not-run":
        return "values are rounded to FLOAT16; not measured, as onnxruntime can't run the model"
    moved = (
        f"with every FLOAT16 result rounded, outputs move by up to {found.largest_difference:.2g}"
    )
    if found.largest_difference < NEGLIGIBLE:
        return moved
    return f"{moved} ({found.relative_difference:.2%} RMS)"
