"""Sizes that depend on data, carried as an upper bound and a mask, as XLA's dynamic padder does.

`padder` walks the graph with the handlers that the other modules register. `axes` says which
positions of a padded tensor are real, and `intervals` finds the bounds.
"""

import contextlib
import functools
from dataclasses import dataclass
from typing import NamedTuple

from onnxdoctor.core.rule import Fix
from onnxdoctor.errors import CannotFix, require
from onnxdoctor.ir.builder import Builder, Results
from onnxdoctor.ir.graph import Model, Node, Tensor
from onnxdoctor.ir.traversal import find_upstream
from onnxdoctor.targets import Releases
from onnxdoctor.text import join_words
from onnxdoctor.transforms.bounded_shapes import (  # noqa: F401  They register their handlers.
    arithmetic,
    control_flow,
    indexing,
    layout,
    nms,
    resize,
    selections,
)
from onnxdoctor.transforms.bounded_shapes.outputs import FLAG, finish_output, replace_outputs
from onnxdoctor.transforms.bounded_shapes.padder import SELECTIONS, Padder, runs_over_batch
from onnxdoctor.transforms.constant_folding import fold_nodes
from onnxdoctor.transforms.data_dependent_shapes import WITHOUT_DATA_SIZES
from onnxdoctor.transforms.long_top_k import split_long_top_k
from onnxdoctor.transforms.replacement import plan_replacement
from onnxdoctor.transforms.vectorization import merge_repeats

_SUMMARY = "carry data-dependent shapes as their upper bounds, with masks"
_PADDING_COST = "the nodes after a selection now run on the padding too"


@dataclass(frozen=True)
class _Form:
    targets: Releases
    static_nms: bool
    static_rows: int | None
    pads_every_size: bool


class _Plan(NamedTuple):
    fix: Fix | None
    nodes: set[Node]  # those that it pads


def plan_bounded_shapes(node: Node, targets: Releases) -> Fix:
    """Pads the whole model, if that takes care of `node`.

    It is exact, except for NMS on releases without data-dependent shapes, which get no Loop.
    """
    is_old = bool(targets & WITHOUT_DATA_SIZES)
    form = _Form(targets, is_old, None, is_old or node.kind not in SELECTIONS)
    fix, padded = _plan(node.graph.model, form)
    if fix is None or node not in padded:
        raise CannotFix
    return fix


def plan_static_outputs(model: Model, rows: int, targets: Releases) -> Fix | None:
    """None where nothing depends on data."""
    return _plan(model, _Form(targets, True, rows, True)).fix


def decompose_selection(b: Builder, node: Node, targets: Releases) -> Tensor:
    """One node alone, for a model in which what follows can't be padded."""
    p = Padder(b)
    p.visit([node])
    return finish_output(p, node.outputs[0], targets).tensor


def plan_batched_loop(loop: Node) -> Fix:
    """For a Loop over the items of the batch, each by itself."""

    def decompose(b: Builder, node: Node) -> Results:
        p = Padder(b)
        p.pad(node)
        results = [p.values.get(y) for y in node.outputs]
        require(not p.suppressions and not any(x and x.axes for x in results), "")
        return [x and x.tensor for x in results]

    require(runs_over_batch(loop), "the trip count is not a constant")
    return plan_replacement(loop, decompose, "run the iterations of a Loop as one batch")


def _plan(model: Model, form: _Form) -> _Plan:
    """One dry run serves every node that asks."""

    def try_it() -> _Plan | str:
        serial, names = model._serial, model.names.copy()
        try:
            with Builder(model.graph, "") as b:
                b.is_trial = True
                plan = _pad_model(b, form)
                b.discard()
        except CannotFix as error:
            return str(error)
        finally:
            model._serial, model.names = serial, names
        return plan

    found = model.remember(form, try_it)
    if isinstance(found, str):
        raise CannotFix(found)
    return found


def _apply(model: Model, form: _Form) -> None:
    with Builder(model.graph, "") as b:
        _pad_model(b, form)
        fold_nodes(b.nodes)
        own = set(b.nodes)
        for node in find_upstream(model.outputs):
            if node.kind == "Concat" and node in own:
                b.prefix = node.name
                with contextlib.suppress(CannotFix):
                    merge_repeats(b, node, own)
        own = set(b.nodes)
        live = (node for node in find_upstream(model.outputs) if node in own)
        split_long_top_k(b, [node for node in live if node.kind == "TopK"])
    fold_nodes(b.nodes)


def _pad_model(b: Builder, form: _Form) -> _Plan:
    p, outputs = Padder(b, form.static_nms, form.static_rows, form.pads_every_size), b.model.outputs
    p.visit(node for node in find_upstream(outputs) if node.graph is b.graph)
    results = {y: finish_output(p, y, form.targets) for y in outputs}
    if not p.padded_nodes:
        return _Plan(None, set())
    require(b.model.opset >= 11, "the fix needs opset 11 or later")
    bound = join_words(dict.fromkeys(kept.bound for kept in p.suppressions if kept.bound))
    if not b.is_trial:
        replace_outputs(p, {y: results[y] for y in results if y in p.values}, bound)
    summary, losses, costs = _SUMMARY, [b.loss], [b.notice or _PADDING_COST]
    if any(result.padding for result in results.values()):
        summary = f"pad the outputs to {form.static_rows} rows, and leave no data-dependent shape"
        costs.append(f"rows past the first {form.static_rows} are dropped")
    if bound:
        losses.append(f"NMS is exact only within {bound}; '{FLAG}' is 1 where that falls short")
    waits = ["at each iteration of the Loop that NMS becomes"] * bool(p.suppressions and not bound)
    if any(result.is_cut for result in results.values()):
        waits.append("to learn the outputs' length, which needs an IOutputAllocator")
    if waits:
        costs.append(
            f"the engine synchronizes {' and '.join(waits)}, so it can't run as a CUDA graph; "
            "--static-outputs N avoids that"
        )
    apply, loss = functools.partial(_apply, b.model, form), "; ".join(filter(None, losses))
    fix = Fix(summary, apply, loss=loss, notice="; ".join(costs), whole_graph=True)
    return _Plan(fix, p.padded_nodes)
