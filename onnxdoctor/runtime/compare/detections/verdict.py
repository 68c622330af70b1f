"""Whether groups of outputs hold the same detections as the reference."""

from collections.abc import Iterator, Sequence

import numpy as np

from onnxdoctor.runtime.arrays import Feed
from onnxdoctor.runtime.compare.detections.deviation import Deviation
from onnxdoctor.runtime.compare.detections.groups import RowGroup
from onnxdoctor.runtime.compare.detections.instability import Instability, Symptom
from onnxdoctor.runtime.compare.matches import (
    MAX_LOSSY_SHARE,
    MAX_USEFUL_ERROR,
    MatchStatus,
    OutputMatch,
    RowCounts,
    is_small_loss,
)
from onnxdoctor.runtime.compare.noise import NoiseTest
from onnxdoctor.runtime.compare.tolerance import Difference, Tolerance, measure_error

_RUNS_BEFORE_GIVING_UP = 4


def compare_detections(
    groups: Sequence[RowGroup], actual: Feed, noise: NoiseTest, *, lossy: bool
) -> dict[str, OutputMatch]:
    """The noise runs only as long as it may change the verdict."""
    checks = [
        _GroupCheck(group, noise.expected, actual, noise.tolerance, lossy) for group in groups
    ]
    if any(check.list_open() for check in checks):
        for number, (clean, noisy) in enumerate(noise.run_with_ties(), 1):
            for check in checks:
                check.add_run(clean, noisy)
            left = [symptom for check in checks for symptom in check.list_open()]
            is_hopeless = number >= _RUNS_BEFORE_GIVING_UP and any(s.is_far_off for s in left)
            if is_hopeless or not left:
                break
    return {name: match for check in checks for name, match in check.conclude()}


class _GroupCheck:
    def __init__(
        self, group: RowGroup, expected: Feed, actual: Feed, tolerance: Tolerance, lossy: bool
    ) -> None:
        self._group, self._expected, self._actual = group, expected, actual
        self._images: list[Deviation] = []
        self._unstable: list[Instability] = []
        self._differences: dict[str, Difference] = {}
        self._wrong: list[str] = []  # The outputs that differ in their matched rows.
        self._counts = RowCounts()
        self._faults = group.describe_mismatch(expected, actual)
        if not self._faults:
            pairs = zip(group.split(expected), group.split(actual), strict=True)
            self._images = [Deviation(old, new, tolerance) for old, new in pairs]
            self._measure(tolerance, lossy)

    def _measure(self, tolerance: Tolerance, lossy: bool) -> None:
        names, images = self._group.names, self._images
        self._counts = counts = RowCounts.add_up(image.counts for image in images)
        for name in names:
            old, new = map(np.concatenate, zip(*(i.align(name) for i in images), strict=True))
            self._differences[name] = found = measure_error(old, new, tolerance)
            if found.wrong_nonfinite or (lossy and found.relative_rms > MAX_USEFUL_ERROR):
                self._faults[name] = found.describe()
            if not found.close and not (lossy and is_small_loss(found, old)):
                self._wrong.append(name)
        real = [len(image.actual) for image in images]
        for name in self._group.counts:
            if (given := np.ravel(self._actual[name]).tolist()) != real:
                self._faults[name] = f"is {given}, but '{names[0]}' has {real} real rows"
        fault = next(filter(None, (image.describe_fault() for image in images)), "")
        if fault or (lossy and counts.exceeds(MAX_USEFUL_ERROR)):
            self._faults |= dict.fromkeys(names, fault or self._describe_rows())
        is_small = lossy and not self._wrong and not counts.exceeds(MAX_LOSSY_SHARE)
        for image in () if self._faults or is_small else images:
            in_order = lossy or image.is_order_of_ties
            self._unstable.append(
                Instability(image, self._wrong if in_order else [*self._wrong, None])
            )

    def list_open(self) -> list[Symptom]:
        return [symptom for image in self._unstable for symptom in image.list_open()]

    def add_run(self, clean: Feed, noisy: Feed) -> None:
        group = self._group
        if not self.list_open() or not set(group.names) <= clean.keys():
            return
        if not any(group.describe_mismatch(self._expected, each) for each in (clean, noisy)):
            for image, *rows in zip(
                self._unstable, group.split(clean), group.split(noisy), strict=True
            ):
                if image.list_open():
                    image.add_run(*rows)

    def conclude(self) -> Iterator[tuple[str, OutputMatch]]:
        counts, faults = self._counts, self._faults | self._list_unexplained()
        for name in self._group.names:
            if name in faults and (name in self._faults or faults[name]):
                yield name, OutputMatch("different", Difference(faults[name]), counts)
            elif name in faults:
                yield name, OutputMatch("different", self._differences[name], counts)
            elif self._faults.keys() & set(self._group.names):
                fault = next(iter(self._faults))
                yield name, OutputMatch("different", Difference(f"shares its rows with '{fault}'"))
            else:
                yield name, OutputMatch(self._get_status(name), self._differences[name], counts)
        for name in self._group.counts:
            old, new = (np.ravel(each[name]).tolist() for each in (self._expected, self._actual))
            if name in faults or (faults and old != new):
                yield (
                    name,
                    OutputMatch("different", Difference(faults.get(name, f"is {new}, not {old}"))),
                )
            elif old != new:
                yield name, OutputMatch("rounding", Difference(f"is {new}, not {old}"), counts)
            else:
                yield name, OutputMatch("same", Difference(count=len(old)))

    def _list_unexplained(self) -> dict[str, str]:
        """By output. "" where its own difference says it best."""
        wrong = [
            n for image in self._unstable for n, s in image.errors.items() if not s.is_explained
        ]
        if None in wrong or not all(s.is_explained for i in self._unstable for s in i.strays):
            return dict.fromkeys(self._group.names, self._describe_rows())
        return {name: "" for name in wrong if name}

    def _describe_rows(self) -> str:
        return f"has other detections ({self._counts.describe()})"

    def _get_status(self, name: str) -> MatchStatus:
        if self._unstable and (name in self._wrong or self._counts.unmatched):
            return "rounding"
        return "ties" if self._counts.reordered else "same"
