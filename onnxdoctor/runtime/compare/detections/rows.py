"""The detections of one image, and their matching with another's."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from onnxdoctor.runtime.arrays import cast
from onnxdoctor.runtime.compare.tolerance import Tolerance

_MAX_KEY_COLUMNS = 8  # Boxes, scores and labels say which detection a row is; a mask does not.
_SAMPLED_COLUMNS = 32
_BOX_COLUMNS = 4
# Two rows are one detection within this share of each value plus its column's mean.
_NEAR = 0.05


class Rows:
    """Arrays of one length, by output."""

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        self.arrays = arrays

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def take(self, which: np.ndarray | slice) -> "Rows":
        return Rows({name: array[which] for name, array in self.arrays.items()})

    @cached_property
    def samples(self) -> dict[str, np.ndarray]:
        """Each output as a matrix of a few columns."""
        found = {}
        for name, array in self.arrays.items():
            width = math.prod(array.shape[1:])
            columns = np.linspace(0, width - 1, min(width, _SAMPLED_COLUMNS)).astype(int)
            found[name] = cast(array.reshape(len(array), width)[:, columns], np.dtype(np.float64))
        return found

    @cached_property
    def key_names(self) -> list[str]:
        return [
            name
            for name, array in self.arrays.items()
            if math.prod(array.shape[1:]) <= _MAX_KEY_COLUMNS and array.ndim <= 2
        ]

    @cached_property
    def keys(self) -> np.ndarray:
        """The columns that say which detection each row is."""
        return np.hstack([self.samples[name] for name in self.key_names or self.arrays])

    def drop_padding(self) -> "Rows":
        """Without the equal rows at the end that are 0 or -1 in all but one column."""
        keys = self.keys
        if keys.shape[1] <= _BOX_COLUMNS or not len(keys):
            return self
        if not is_whole(keys[-1]).all() or (~np.isin(keys[-1], (0, -1))).sum() > 1:
            return self
        real = np.flatnonzero((keys != keys[-1]).any(1))
        return self.take(slice(real[-1] + 1 if real.size else 0))


class RowPairs(NamedTuple):
    """Positions of rows. The pairs are in the order of `expected`."""

    expected: np.ndarray
    actual: np.ndarray
    missing: np.ndarray
    extra: np.ndarray

    @property
    def moves(self) -> np.ndarray:
        """By how many places each pair is out of order, among the pairs."""
        return np.asarray(np.abs(self.actual.argsort().argsort() - np.arange(len(self.actual))))


def is_whole(array: np.ndarray) -> np.ndarray:
    values = cast(array, np.dtype(np.float64))
    return np.asarray(values == np.round(values))


def match_rows(expected: Rows, actual: Rows, tolerance: Tolerance) -> RowPairs:
    """One to one, the nearest first. Equal rows keep their order."""
    old, new = np.arange(len(expected)), np.arange(len(actual))
    distances = measure_distances(expected, actual, tolerance)
    distances += 1e-9 * np.abs(old[:, None] - new)
    partners = np.full(len(old), -1)
    while distances.size:
        best = distances.argmin(1)
        rows = np.arange(len(old))
        possible = np.isfinite(distances[rows, best])
        mutual = possible & (distances.argmin(0)[best] == rows)
        partners[old[mutual]] = new[best[mutual]]
        left, free = possible & ~mutual, ~np.isin(np.arange(len(new)), best[mutual])
        old, new, distances = old[left], new[free], distances[np.ix_(left, free)]
    paired = partners >= 0
    extra = np.setdiff1d(np.arange(len(actual)), partners)
    return RowPairs(np.flatnonzero(paired), partners[paired], np.flatnonzero(~paired), extra)


def measure_distances(expected: Rows, actual: Rows, tolerance: Tolerance) -> np.ndarray:
    """Between each two rows. Infinite where they are not the same detection."""
    total = np.zeros((len(expected), len(actual)))
    near = max(_NEAR, 2 * tolerance.relative, 8 * tolerance.rounding)
    for name, old in expected.samples.items() if total.size else ():
        new = actual.samples[name]
        old, new = (np.clip(np.nan_to_num(each, nan=1e30), -1e30, 1e30) for each in (old, new))
        size = np.where(np.abs(old) < 1e30, np.abs(old), 0)
        allowed = near * (size + size.mean(0)) + max(tolerance.absolute, 1e-30)
        whole = is_whole(old).all(0) & is_whole(new).all(0)
        # Labels, and not the corners of boxes in whole pixels.
        if whole.sum() < _BOX_COLUMNS and old.shape[1] != _BOX_COLUMNS:
            allowed[:, whole] = 0.5
        is_key, mean = name in expected.key_names, np.zeros_like(total)
        for column in range(old.shape[1]):
            error = np.abs(old[:, column, None] - new[:, column]) / allowed[:, column, None]
            if is_key:
                total[error > 1] = np.inf
            mean += np.minimum(error, 2) / old.shape[1]  # One keypoint that jumps decides nothing.
        total += mean if expected.key_names else np.where(mean > 1, np.inf, mean)
    return total
