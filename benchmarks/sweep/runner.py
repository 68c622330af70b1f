"""One model: every exact change to it, compared with it on every feed."""

import contextlib
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from benchmarks.sweep.changes import list_changes
from benchmarks.sweep.feeds import (
    FINITE,
    KINDS,
    Axes,
    find_free_axes,
    list_dynamic_axes,
    sweep_feeds,
)
from benchmarks.sweep.legality import takes_inputs
from benchmarks.sweep.outputs import TOLERANCES, Runner, describe_difference
from onnxdoctor.ir.op_traits import RANDOM
from onnxdoctor.ir.proto import copy, walk_subgraphs
from onnxdoctor.runtime.arrays import Feed, describe_feed
from onnxdoctor.runtime.compare.tolerance import get_precision

# "onnxruntime": ONNX's reference runtime sides with the change. "limit": docs/fix.md states it.
Blame = Literal["change", "onnxruntime", "limit"]


class Subject(NamedTuple):
    name: str
    model: onnx.ModelProto
    feed: Feed
    targets: tuple[str, ...] = ("rtx", "8.6", "8.2")


class Difference(NamedTuple):
    blame: Blame
    how: str
    kind: str  # of the feed
    text: str


@dataclass
class Tally:
    models: int = 0  # changed ones
    feeds: int = 0
    reached: set[str] = field(default_factory=set)
    differences: list[Difference] = field(default_factory=list)  # one a model and kind of feed


def sweep(subject: Subject, count: int, kinds: Sequence[str] = KINDS) -> Tally:
    """As the model is declared, with its free axes dynamic, and static at other sizes."""
    tally, (_, model, feed, targets) = Tally(), subject
    if any(map(_is_random, _list_nodes(model))) or not _are_arrays(Runner(model)(feed)):
        return tally
    _compare(model, feed, targets, count, kinds, tally)
    every = [[(name, axis)] for name, array in feed.items() for axis in range(array.ndim)]
    run = Runner(_declare(model, feed, every))
    if free := find_free_axes(run, feed, every):
        _compare(_declare(model, feed, free), feed, targets, count, kinds, tally)
        for kind, other, _ in sweep_feeds(run, feed, free, 1, seed=model.ByteSize()):
            if kind != "empty":
                _compare(_declare(model, other, []), other, targets[:1], count // 3, kinds, tally)
    return tally


def drop_repeats(subjects: Iterable[Subject]) -> list[Subject]:
    """Each is swept both static and dynamic, however it is declared."""
    fed = (each for each in subjects if _are_arrays(list(each.feed.values())))
    return list({_declare(s.model, s.feed, []).SerializeToString(): s for s in fed}.values())


def _list_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    called = (node for function in model.functions for node in function.node)
    return list(walk_subgraphs([*model.graph.node, *called]))


def _is_random(node: onnx.NodeProto) -> bool:
    return node.op_type in RANDOM or (node.op_type == "Dropout" and len(node.input) > 2)


def _are_arrays(values: list[Any] | None) -> bool:
    return values is not None and all(isinstance(value, np.ndarray) for value in values)


def _declare(model: onnx.ModelProto, feed: Feed, dynamic: list[Axes]) -> onnx.ModelProto:
    """With the feed's shapes, but for these axes."""
    model = copy(model)
    symbols = {each: f"s{index}" for index, axes in enumerate(dynamic) for each in axes}
    for value in model.graph.input:
        if (array := feed.get(value.name)) is not None:
            dims = [symbols.get((value.name, axis), n) for axis, n in enumerate(array.shape)]
            dtype = value.type.tensor_type.elem_type
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(dtype, dims))
    inner = (a.g for node in walk_subgraphs(model.graph.node) for a in node.attribute if a.g.node)
    for graph in (model.graph, *inner):
        del graph.value_info[:]
        for value in graph.output:
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
    return model


def _compare(
    model: onnx.ModelProto,
    feed: Feed,
    targets: tuple[str, ...],
    count: int,
    kinds: Sequence[str],
    tally: Tally,
) -> None:
    run, feeds, seen = Runner(model), None, set()
    for how, changed, rewrites in list_changes(model, targets):
        if changed is None:
            tally.differences.append(Difference("change", how, "crash", ""))
            continue
        if feeds is None:
            free = find_free_axes(run, feed, list_dynamic_axes(model, feed))
            feeds = list(sweep_feeds(run, feed, free, count if free else count // 3, kinds))
        tally.reached |= rewrites if feeds else set()
        if not feeds or (key := changed.SerializeToString()) in seen:
            continue
        seen.add(key)
        after, found = Runner(changed), set()
        is_coarse = {get_precision(model), get_precision(changed)} != {"fp32"}
        tolerance = TOLERANCES[np.dtype(np.float16)] if is_coarse else 0
        tally.models += 1
        for kind, given, expected in feeds:
            if "int64-" in how and not _fit_int32(*given.values(), *expected):
                continue
            tally.feeds += 1
            actual = after(given)
            text = after.error[-200:]
            if actual is not None:
                text = describe_difference(expected, actual, tolerance)
            if not text or kind in found or not _is_legal(model, feed, given):
                continue
            if kind != "large" or _is_stable(run, given, expected):  # else a tie passes for noise
                found.add(kind)
                blame: Blame = "limit"
                if kind in FINITE or (kind == "extreme" and _are_integers(given)):
                    blame = _blame(model, changed, given, expected, actual)
                text = " ".join(f"{describe_feed(given)}: {text}".split())
                tally.differences.append(Difference(blame, how, kind, text))


def _are_integers(feed: Feed) -> bool:
    return all(array.size and array.dtype.kind in "iub" for array in feed.values())


def _fit_int32(*arrays: np.ndarray) -> bool:
    """A target without INT64 narrows it, with or without the fix."""
    wide = (x for x in arrays if x.dtype in (np.int64, np.uint64, np.uint32))
    return all(np.array_equal(x, x.astype(np.int32)) for x in wide)


def _is_legal(model: onnx.ModelProto, usual: Feed, feed: Feed) -> bool:
    """onnxruntime takes some shapes that ONNX does not, and then reads past their ends."""
    if not all(takes_inputs(node, model, feed) for node in _list_nodes(model)):
        return False
    try:
        onnx.shape_inference.infer_shapes(_declare(model, feed, []), strict_mode=True)
    except onnx.shape_inference.InferenceError:
        return False
    return _run_reference(model, feed) is not None or _run_reference(model, usual) is None


def _run_reference(model: onnx.ModelProto, feed: Feed) -> list[np.ndarray] | None:
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        return ReferenceEvaluator(model).run(None, feed)
    return None


def _is_stable(run: Runner, feed: Feed, expected: list[np.ndarray]) -> bool:
    """Whether the result is more than the inputs' rounding errors."""
    floats = {name: x for name, x in feed.items() if x.dtype.kind == "f" and x.size > 16}
    steps = {name: x.dtype.type(1 + 4 * np.finfo(x.dtype).eps) for name, x in floats.items()}
    moved = run(feed | {name: x * steps[name] for name, x in floats.items()})
    return moved is None or not describe_difference(expected, moved)


def _blame(
    model: onnx.ModelProto,
    changed: onnx.ModelProto,
    feed: Feed,
    expected: list[np.ndarray],
    actual: list[np.ndarray] | None,
) -> Blame:
    """onnxruntime is the odd one out if ONNX's reference bears the change out."""
    if actual is None:
        return "change"
    before, after = _run_reference(model, feed), _run_reference(changed, feed)
    for one, other in ((before, actual), (expected, after), (before, after)):
        if one and other and not describe_difference(one, other):
            return "onnxruntime"
    return "change"
