"""Fault by fault: reduce the model, try every alternative on what is left, and take the cheapest.

A reduced model builds in a moment and has one fault, so it tells what helps while the whole model
is still wrong for another. Only the whole model's own build or run decides what is kept.
"""

import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from onnxdoctor.core.context import Context
from onnxdoctor.core.profile import Profile
from onnxdoctor.debug.search.edits import (
    Cost,
    Edit,
    Editor,
    Edits,
    add_neighbours,
    add_repeats,
    list_edits,
)
from onnxdoctor.debug.search.judges import Judge, Region, Trial
from onnxdoctor.debug.search.results import Search
from onnxdoctor.io import ModelFile
from onnxdoctor.ir.exporter import export_model
from onnxdoctor.ir.importer import import_model
from onnxdoctor.linter.fixer import Fixer
from onnxdoctor.progress import prefix_progress, report_progress
from onnxdoctor.runtime.process import check_time, limit_time

_REDUCE_SHARE = 0.4  # of the time that is left
_MAX_FAULTS = 20
_MAX_DEPTH = 3  # edits for one fault, where each leads to another error
_MAX_RIVALS = 5  # tried after the first that works, where their latency can be measured
_MAX_WINNERS = 3  # of a reduced model, that are tried in the whole
_MAX_PRUNING_BUILDS = 12
_NEIGHBOURS = 2
_NEGLIGIBLE = 1.02  # a ratio of latencies


class Attempt(NamedTuple):
    edits: Edits
    trial: Trial


class Found(NamedTuple):
    search: Search
    fixer: Fixer | None  # None unless it found a workaround
    trial: Trial  # of the result


class Searcher:
    def __init__(self, editor: Editor, judge: Judge, failure: Trial) -> None:
        self._editor, self._judge, self._first = editor, judge, failure
        self._best: Attempt | None = None
        self._needed: set[str] = set()  # the places where a reduced model showed the need
        self._regions: list[tuple[str, ...]] = []
        self._builds = 0

    def run(self, reason: str, seconds: float) -> Found:
        start, is_done = time.monotonic(), False
        with limit_time(seconds), prefix_progress("Searching for a workaround"):
            self._best = self._cure()
            self._prune()
            is_done = True
        best = self._best
        search = Search(
            self._editor.cause,
            reason,
            "found" if best else "exhausted" if is_done else "timeout",
            tuple(self._regions),
            self._builds,
            round(time.monotonic() - start, 1),
            self._first.latency_ms,
            best and best.trial.latency_ms,
        )
        if best is None:
            return Found(search, None, self._first)
        return Found(search, self._editor.apply(best.edits), best.trial)

    def _cure(self) -> Attempt | None:
        current = Attempt((), self._first)
        region = self._reduce(current)
        for _ in range(_MAX_FAULTS):
            labels = _list_labels(region) if region else _list_named(current.trial)
            self._regions += [labels] if labels else []
            step = region and self._carry_over(current, region)
            if not step:
                return self._try_in_place(current, labels)
            current, region = step
            if current.trial.status == "passed":
                return current
        return None

    def _reduce(self, attempt: Attempt) -> Region | None:
        file, region = _to_file(self._load(attempt.edits)), None
        with limit_time(check_time() * _REDUCE_SHARE):
            region = self._judge.reduce(file, attempt.trial)
        self._builds += region.reduced.tries if region else 0
        return region

    def _carry_over(self, current: Attempt, region: Region) -> tuple[Attempt, Region | None] | None:
        """A workaround of the region that ends this fault in the whole, and the next fault."""
        context, small = self._load(current.edits), region.reduced.subset
        originals = dict(zip(small.nodes, _list_labels(region), strict=True))
        others = {node.label for node in context.nodes()} - set(originals.values())
        file = context.model.file.with_proto(small.model)

        def load() -> Context:
            return Context(
                import_model(file, context.plugins), Profile(), context.plugins, context.targets
            )

        winners = self._find(replace(self._editor, load=load), (), small.nodes, region.test)
        for _, winner in zip(range(_MAX_WINNERS), winners, strict=False):
            own = [
                e._replace(labels=tuple(originals.get(n, n) for n in e.labels))
                for e in winner.edits
            ]
            attempt = self._test((*current.edits, *(add_repeats(context, edit) for edit in own)))
            if attempt.trial.status == "void":
                attempt = self._test((*current.edits, *own))
            if attempt.trial.status == "void":
                continue
            following = self._reduce(attempt) if attempt.trial.status == "failed" else None
            has_moved = following and _is_mostly_in(following, others)
            if attempt.trial.status == "passed" or has_moved:
                self._needed.update(label for edit in own for label in edit.labels)
                return attempt, following
        return None

    def _try_in_place(self, current: Attempt, labels: tuple[str, ...]) -> Attempt | None:
        """For a fault whose workaround needs nodes that the reduced model lacks."""
        context = self._load(current.edits)
        near = add_neighbours(context, labels, _NEIGHBOURS) or [n.label for n in context.nodes()]
        self._needed.update(labels)
        return next(self._find(self._editor, current.edits, near, self._judge.test), None)

    def _find(
        self,
        editor: Editor,
        made: Edits,
        labels: Collection[str],
        test: Callable[[ModelFile], Trial],
    ) -> Iterator[Attempt]:
        """The edits that pass after those `made`, cheapest first."""
        tried: set[bytes] = set()
        errors: set[str] = set()
        starts = [made]
        for start in starts:
            passed: list[Attempt] = []
            tier, rivals = None, 0
            candidates = self._rank(editor, start, labels, tried)
            for number, (cost, edits, file) in enumerate(candidates, 1):
                if passed and (cost[:-1] != tier or rivals > _MAX_RIVALS):
                    yield from _sort_by_latency(passed)
                    passed = []
                report_progress(f"trying change {number} of {len(candidates)}")
                check_time()
                self._builds += 1
                trial = test(file)
                tier, rivals = cost[:-1], rivals + 1 if passed else 1
                if trial.status == "passed":
                    passed.append(Attempt(edits, trial))
                    rivals += _MAX_RIVALS * (trial.latency_ms is None)
                    if editor is self._editor:  # it holds, should the time run out
                        self._best = _sort_by_latency(passed)[0]
                elif trial.status == "failed" and trial.build and trial.build.failed:
                    # Another error may be the next obstacle, which the first one hid.
                    is_new = bool(errors) and trial.reason not in errors
                    errors.add(trial.reason)
                    starts += [edits] * (is_new and len(edits) - len(made) < _MAX_DEPTH)
            yield from _sort_by_latency(passed)

    def _rank(
        self, editor: Editor, start: Edits, labels: Collection[str], tried: set[bytes]
    ) -> list[tuple[Cost, Edits, ModelFile]]:
        report_progress("listing the changes to try")
        fixer = editor.apply(start)
        assert fixer is not None
        old = {node.label for node in editor.load().nodes()}
        added = [node.label for node in fixer.context.nodes() if node.label not in old]
        ranked = []
        for edit in list_edits(fixer.context, [*labels, *added]):
            check_time()
            if result := editor.apply((*start, edit)):
                file = _to_file(result.context)
                if (digest := file.proto.SerializeToString(deterministic=True)) not in tried:
                    tried.add(digest)
                    ranked.append((editor.estimate_cost(result), (*start, edit), file))
        return sorted(ranked, key=lambda each: each[0])

    def _prune(self) -> None:
        """Takes back what the whole model turns out not to need: edits, then places."""
        limit = self._builds + _MAX_PRUNING_BUILDS
        if self._best is None:
            return
        self._try_without(lambda edit, label: label not in self._needed)
        for each in self._best.edits[:-1]:
            self._try_without(lambda edit, label, each=each: edit == each)  # type: ignore[misc]
        places = [(e.alternative, label) for e in self._best.edits for label in e.labels]
        size = len(places) // 2
        while size and not self._is_free():
            for start in range(0, len(places), size):
                if self._builds >= limit:
                    return
                part = places[start : start + size]
                self._try_without(lambda edit, label, part=part: (edit.alternative, label) in part)  # type: ignore[misc]
            size //= 2

    def _try_without(self, is_dropped: Callable[[Edit, str], bool]) -> None:
        assert self._best is not None
        kept = []
        for edit in self._best.edits:
            labels = tuple(label for label in edit.labels if not is_dropped(edit, label))
            kept += [edit._replace(labels=labels)] if labels or not edit.labels else []
        if kept and tuple(kept) != self._best.edits:
            report_progress("trying it with fewer changes")
            attempt = self._test(tuple(kept))
            self._best = attempt if attempt.trial.status == "passed" else self._best

    def _is_free(self) -> bool:
        before, after = self._first.latency_ms, self._best and self._best.trial.latency_ms
        return bool(before and after and after <= before * _NEGLIGIBLE)

    def _test(self, edits: Edits) -> Attempt:
        check_time()
        if (fixer := self._editor.apply(edits)) is None:
            return Attempt(edits, Trial("void"))
        self._builds += 1
        return Attempt(edits, self._judge.test(_to_file(fixer.context)))

    def _load(self, edits: Edits) -> Context:
        fixer = self._editor.apply(edits)
        assert fixer is not None  # they were made before
        return fixer.context


def _to_file(context: Context) -> ModelFile:
    model = context.model
    return model.file.with_proto(export_model(model) if model.edited else model.file.proto)


def _list_labels(region: Region) -> tuple[str, ...]:
    return tuple(label for label, _ in region.reduced.nodes)


def _list_named(trial: Trial) -> tuple[str, ...]:
    return tuple(dict.fromkeys(n for _, n in (trial.build.errors if trial.build else ()) if n))


def _is_mostly_in(region: Region, labels: set[str]) -> bool:
    inside = [label in labels for label in _list_labels(region)]
    return 2 * sum(inside) >= len(inside)


def _sort_by_latency(attempts: list[Attempt]) -> list[Attempt]:
    """Where they are as good as equal, the estimate's order stands."""
    least = min((each.trial.latency_ms or 0 for each in attempts), default=0)
    return sorted(attempts, key=lambda each: max(each.trial.latency_ms or 0, least * _NEGLIGIBLE))
