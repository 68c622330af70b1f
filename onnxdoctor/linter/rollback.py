"""Rolling back the fixes that change the outputs, or make TensorRT reject the model.

A run is deterministic, so to roll back is to run again from the original, with some kinds of step
banned, or only the first few steps allowed.
"""

import bisect
import contextlib
import functools
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple

from onnxdoctor.core.context import Context
from onnxdoctor.linter.fixer import Fixer, Kind, Step, StepFailed, StepLimitReached
from onnxdoctor.runtime.compare.comparator import Comparison


class FixOutcome(NamedTuple):
    fixer: Fixer
    comparison: Comparison | None  # None if nothing changed, or nothing was to be compared
    rolled_back: list[tuple[Step, str]]  # each with the reason


def fix_with_rollback(
    load: Callable[[], Context],
    pipeline: Callable[[Fixer], None],
    compare: Callable[[Fixer], Comparison] | None,
    find_rejection: Callable[[Fixer], str] = lambda _: "",
) -> FixOutcome:
    """Every step of a kind is rolled back with the one that failed: it is the same code.

    `find_rejection` says why TensorRT rejects a result, if it takes the original.
    """

    def run(banned: Collection[Kind], max_steps: int | None = None) -> Fixer:
        context = load()
        # After a rollback, a fix that has both a lossy and an exact way takes the exact one.
        fixer = Fixer(replace(context, unsafe=context.unsafe and not banned), banned, max_steps)
        try:
            pipeline(fixer)
        except StepLimitReached:
            fixer.clean_up()
        return fixer

    def validate(fixer: Fixer) -> Comparison | None:
        if compare is None or not fixer.steps:
            return None
        return _bisect(fixer.steps, compare(fixer), lambda n: compare(run(fixer.banned, n)))

    def blame(fixer: Fixer) -> Step:
        def is_rejected_after(count: int) -> bool:
            return bool(find_rejection(run(fixer.banned, count)))

        counts = range(len(fixer.steps))
        return fixer.steps[bisect.bisect_left(counts, True, lo=1, key=is_rejected_after) - 1]

    rolled_back: dict[Kind, tuple[Step, str]] = {}
    rejected: list[Kind] = []
    while True:
        try:
            fixer = run(set(rolled_back))
            comparison = validate(fixer)
            if not (reason := fixer.steps and find_rejection(fixer)):
                break
            step = blame(fixer)
            rolled_back[step.kind] = step, reason
            rejected.append(step.kind)
        except StepFailed as failure:
            rolled_back[failure.step.kind] = failure.step, str(failure)
    # One step may leave what only a later one makes buildable, so the search can blame a right one.
    for kind in rejected[:-1]:
        with contextlib.suppress(StepFailed):
            again = run(set(rolled_back) - {kind})
            if not find_rejection(again):
                fixer, comparison = again, validate(again)
                del rolled_back[kind]
    return FixOutcome(fixer, comparison, list(rolled_back.values()))


def _bisect(
    steps: list[Step], after_all: Comparison, compare_first: Callable[[int], Comparison]
) -> Comparison:
    """Raises StepFailed for the first step that changes the outputs."""

    @functools.cache
    def compare_after(count: int) -> Comparison:
        return after_all if count == len(steps) else compare_first(count)

    def differs_after(count: int) -> bool:
        return compare_after(count).status == "different"

    # The loose bounds of a lossy step must not cover for a wrong exact one before it.
    exact = next((index for index, step in enumerate(steps) if step.is_approximate), len(steps))
    for end in (exact, len(steps)):
        if end and differs_after(end):
            count = bisect.bisect_left(range(end + 1), True, lo=1, key=differs_after)
            raise StepFailed(steps[count - 1], compare_after(count).reason)
    return after_all
