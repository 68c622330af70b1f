"""Rolling back the fixes that change the outputs.

A run is deterministic, so to roll back is to run again from the original, with some kinds of step
banned, or only the first few steps allowed.
"""

import bisect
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
) -> FixOutcome:
    """Every step of a kind is rolled back with the one that failed: it is the same code."""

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

    rolled_back: dict[Kind, tuple[Step, str]] = {}
    while True:
        try:
            fixer = run(set(rolled_back))
            return FixOutcome(fixer, validate(fixer), list(rolled_back.values()))
        except StepFailed as failure:
            rolled_back[failure.step.kind] = failure.step, str(failure)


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
    exact = next((index for index, step in enumerate(steps) if step.loss), len(steps))
    for end in (exact, len(steps)):
        if end and differs_after(end):
            count = bisect.bisect_left(range(end + 1), True, lo=1, key=differs_after)
            raise StepFailed(steps[count - 1], compare_after(count).reason)
    return after_all
