"""Keeping only the fixes that leave the outputs as they were."""

import bisect
from collections.abc import Callable
from dataclasses import dataclass

from onnxdoctor.linter.fixer import Kind, Prescription, Step, StepFailed, Treatment
from onnxdoctor.runtime.compare.equivalence import Comparison

Compare = Callable[[Treatment], Comparison]


@dataclass(frozen=True)
class Outcome:
    treatment: Treatment
    comparison: Comparison | None  # None if nothing changed, or nothing was to be compared
    rolled_back: list[tuple[Step, str]]  # each with the reason


def treat(prescription: Prescription, compare: Compare | None) -> Outcome:
    """Every step of a kind goes with the one that failed: it is the same code."""
    rolled_back: dict[Kind, tuple[Step, str]] = {}
    while True:
        try:
            treatment = Treatment(prescription, set(rolled_back)).run()
            comparison = _judge(treatment, compare) if compare and treatment.steps else None
            return Outcome(treatment, comparison, list(rolled_back.values()))
        except StepFailed as failure:
            rolled_back[failure.step.kind] = failure.step, str(failure)


def _judge(treatment: Treatment, compare: Compare) -> Comparison:
    """Raises StepFailed for the first step that changes the outputs."""
    steps = treatment.steps
    verdicts = {len(steps): compare(treatment)}

    def differs_after(count: int) -> bool:
        if count not in verdicts:
            verdicts[count] = compare(
                Treatment(treatment.prescription, treatment.banned, count).run()
            )
        return verdicts[count].status == "different"

    # The loose bounds of a lossy step must not cover for a wrong exact one before it.
    exact = next((index for index, step in enumerate(steps) if step.loss), len(steps))
    for end in (exact, len(steps)):
        if end and differs_after(end):
            count = bisect.bisect_left(range(end + 1), True, lo=1, key=differs_after)
            differs_after(count)
            raise StepFailed(steps[count - 1], verdicts[count].reason)
    return verdicts[len(steps)]
