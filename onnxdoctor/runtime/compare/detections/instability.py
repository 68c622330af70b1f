"""Whether the reference's own rows come, go and move as a candidate's do, under rounding noise.

Totals would not do: where noise loses ten rows at the cut, the loss of the best one would pass. So
each row that differs must be one that noise disturbs too, and as much.
"""

from collections.abc import Iterable

import numpy as np

from onnxdoctor.runtime.compare.detections.deviation import Deviation
from onnxdoctor.runtime.compare.detections.rows import Rows, match_rows, measure_distances

_SIZE_MARGIN = 1.25
_COUNT_MARGIN = 3
# A flip that takes several near ties at once is rare in any one run.
_UNEXPLAINED_SHARE = 0.1
_SETTLING_RUNS = 4


class Symptom:
    """Rows that differ in one way, and which of them the noise has accounted for so far."""

    def __init__(self, count: int) -> None:
        self._open = np.ones(count, bool)
        self._most = 0  # The most rows that one run disturbed in this way.
        self._allowed = _UNEXPLAINED_SHARE * count

    def allow(self, unexplained: int) -> None:
        self._allowed = max(self._allowed, unexplained)

    def explain(self, which: np.ndarray, disturbed: int) -> None:
        self._open &= ~which
        self._most = max(self._most, disturbed)

    @property
    def is_explained(self) -> bool:
        count, left = len(self._open), self._open.sum()
        return bool(left <= self._allowed and count <= _COUNT_MARGIN * self._most)

    @property
    def is_far_off(self) -> bool:
        """So far that more runs, of seconds each, are not worth their time."""
        return len(self._open) > 3 * _COUNT_MARGIN * (self._most + 1)


class Instability:
    """For one image. `wrong` are the outputs whose matched rows differ, and None for the order."""

    def __init__(self, found: Deviation, wrong: Iterable[str | None]) -> None:
        self._found = found
        # A wrong label gets its own symptom, so that it can't hide among rows that are new anyway.
        self._strays = *found.list_strays(), found.list_relabelled()
        self._gained: list[Rows] = []  # By each run.
        self.strays = _, self._extra, _ = [Symptom(len(rows)) for rows in self._strays]
        self.errors: dict[str | None, Symptom] = {}
        self._sizes: dict[str | None, tuple[np.ndarray, np.ndarray]] = {}
        for name in wrong:
            is_wrong, sizes = found.measure(name)
            self._sizes[name] = found.pairs.expected[is_wrong], sizes[is_wrong]
            self.errors[name] = Symptom(int(is_wrong.sum()))

    def list_open(self) -> list[Symptom]:
        return [each for each in (*self.strays, *self.errors.values()) if not each.is_explained]

    def add_run(self, clean: Rows, noisy: Rows) -> None:
        """`clean` need not be the expected rows, which may come from another framework."""
        found, tolerance = self._found, self._found.tolerance
        noise = Deviation(clean, noisy, tolerance)
        self._explain_strays(noise)
        same = match_rows(found.expected, noise.expected, tolerance)
        for name, (rows, sizes) in self._sizes.items():
            if self.errors[name].is_explained:
                continue
            is_wrong, noise_sizes = noise.measure(name)
            by_clean, by_expected = (
                np.full(len(noise.expected), np.inf),
                np.zeros(len(found.expected)),
            )
            by_clean[noise.pairs.expected] = noise_sizes
            by_expected[same.expected] = by_clean[same.actual]
            disturbed = int(is_wrong.sum()) + noise.counts.missing
            self.errors[name].explain(sizes <= _SIZE_MARGIN * by_expected[rows], disturbed)

    def _explain_strays(self, noise: Deviation) -> None:
        lost, gained = noise.list_strays()
        for symptom, strays in zip(self.strays, self._strays, strict=True):
            seen = self._find_among(strays, [lost, gained])
            symptom.explain(seen, noise.counts.unmatched)
        # Only so many rows can go, but any candidate can come. Where noise keeps bringing up new
        # ones, so may an engine.
        if len(self._gained) >= _SETTLING_RUNS:
            self._extra.allow(int((~self._find_among(gained, self._gained)).sum()))
        self._gained.append(gained)

    def _find_among(self, rows: Rows, others: Iterable[Rows]) -> np.ndarray:
        seen = np.zeros(len(rows), bool)
        for each in others:
            seen |= np.isfinite(measure_distances(each, rows, self._found.tolerance)).any(0)
        return seen
