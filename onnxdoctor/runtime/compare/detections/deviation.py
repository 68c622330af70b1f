"""How the detections of one image differ from the reference's, row by row."""

from functools import cached_property

import numpy as np

from onnxdoctor.runtime.compare.detections.rows import Rows, is_whole, match_rows
from onnxdoctor.runtime.compare.matches import RowCounts
from onnxdoctor.runtime.compare.tolerance import Tolerance, measure_excess
from onnxdoctor.text import pluralize

_MIN_SORTED = 8  # Fewer values may be in order by chance.


class Deviation:
    """`expected` and `actual` are without their padding."""

    def __init__(self, expected: Rows, actual: Rows, tolerance: Tolerance) -> None:
        self._padded = expected, actual
        self.expected, self.actual = expected.drop_padding(), actual.drop_padding()
        self.tolerance = tolerance
        self.pairs = pairs = match_rows(self.expected, self.actual, tolerance)
        moved = int(np.count_nonzero(pairs.moves))
        self.counts = RowCounts(len(self.expected), moved, len(pairs.missing), len(pairs.extra))

    def align(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """The matched rows of one output."""
        pairs = self.pairs
        return self.expected.arrays[name][pairs.expected], self.actual.arrays[name][pairs.actual]

    def list_strays(self) -> tuple[Rows, Rows]:
        return self.expected.take(self.pairs.missing), self.actual.take(self.pairs.extra)

    def list_relabelled(self) -> Rows:
        """The extra rows that equal a missing one but for whole numbers. Scores round the most."""
        missing, extra = self.list_strays()
        fractional = ~is_whole(self.expected.keys).all(0)
        same = np.full((len(missing), len(extra)), fractional.any())
        for column in np.flatnonzero(fractional):
            share = self.tolerance.relative * (10 if column in self._score_columns else 2)
            old, new = missing.keys[:, column, None], extra.keys[:, column]
            same &= np.isclose(new, old, share, self.tolerance.absolute)
        return extra.take(np.flatnonzero(same.any(0)))

    def measure(self, name: str | None) -> tuple[np.ndarray, np.ndarray]:
        """For each pair, whether it is wrong in that output, and how far; with None, in order."""
        if name is None:
            return self.pairs.moves > 0, self.pairs.moves
        excess = measure_excess(*self.align(name), self.tolerance)
        axes = tuple(range(1, excess.ndim))
        is_wrong = np.asarray((excess > 1).any(axes))
        return is_wrong, np.sqrt(np.square(excess, out=excess).sum(axes))

    @property
    def is_order_of_ties(self) -> bool:
        """Whether both are sorted by score, so that only near-equal scores can have swapped."""
        return bool(self._score_columns) and all(map(self._is_sorted, self._score_columns))

    def describe_fault(self) -> str:
        """What no rounding explains."""
        (old, new), expected, actual = self._padded, self.expected, self.actual
        if len(old) > len(expected) or len(new) > len(actual):
            if len(old) != len(new):
                return f"has {pluralize(len(new), 'row')} with its padding, not {len(old)}"
            if len(old) > max(len(expected), len(actual)) and (old.keys[-1] != new.keys[-1]).any():
                return "is padded with other values"
        if np.isfinite(expected.keys).all() and not np.isfinite(actual.keys).all():
            return "has detections with NaN or Inf"
        repeats = [len(rows) - len(np.unique(rows.keys, axis=0)) for rows in (expected, actual)]
        if repeats[1] and not repeats[0] and self.counts.extra:
            return f"has {pluralize(repeats[1], 'detection')} twice"
        for column in self._score_columns if self.counts.reordered else ():
            if len(np.unique(expected.keys[:, column])) >= _MIN_SORTED:
                return "" if self._is_sorted(column) else "has rows that are not in order of score"
        return ""

    @cached_property
    def _score_columns(self) -> list[int]:
        """Those in which the reference descends."""
        return [
            index
            for index, values in enumerate(self.expected.keys.T)
            if (values[1:] <= values[:-1]).all() and not is_whole(values).all()
            if len(np.unique(values)) >= min(_MIN_SORTED, max(len(values) / 2, 2))
        ]

    def _is_sorted(self, column: int) -> bool:
        scores = np.clip(self.actual.keys[:, column], -1e30, 1e30)
        slack = self.tolerance.absolute + self.tolerance.relative * np.abs(scores)
        return bool((scores - slack <= np.minimum.accumulate(scores)).all())
