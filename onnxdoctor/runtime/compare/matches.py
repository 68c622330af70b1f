"""What comparing one output gives, and how much error is of any use."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from onnxdoctor.runtime.arrays import Value, is_float
from onnxdoctor.runtime.compare.tolerance import Difference
from onnxdoctor.text import pluralize

# However sensitive the model is, an output with a larger relative error is of no use.
MAX_USEFUL_ERROR = 0.3
MAX_LOSSY_SHARE = 0.1  # Of the output's RMS value or, for integers, of its elements.
_MAX_LOSSY_ABSOLUTE = 1e-3

MatchStatus = Literal["same", "ties", "rounding", "different"]


@dataclass(frozen=True)
class RowCounts:
    """Of outputs that were compared as sets of rows."""

    expected: int = 0
    reordered: int = 0
    missing: int = 0
    extra: int = 0

    @classmethod
    def add_up(cls, parts: Iterable["RowCounts"]) -> "RowCounts":
        return cls(*map(sum, zip(*(vars(part).values() for part in parts), strict=True)))

    @property
    def unmatched(self) -> int:
        return max(self.missing, self.extra)

    def exceeds(self, share: float) -> bool:
        """Whether that share of the rows is unmatched. One row, at a cut, is never many."""
        return self.unmatched > max(share * max(self.expected, self.unmatched), 1)

    def describe(self) -> str:
        counts = {"reordered": self.reordered, "missing": self.missing, "extra": self.extra}
        listed = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
        return listed and f"of {pluralize(self.expected, 'row')}, {listed}"


class OutputMatch(NamedTuple):
    status: MatchStatus
    difference: Difference  # For detections, of the rows that were matched.
    rows: RowCounts = RowCounts()


def is_small_loss(found: Difference, expected: Value) -> bool:
    if found.mismatch or found.wrong_nonfinite:
        return False
    if isinstance(expected, np.ndarray) and not is_float(expected.dtype):
        quantized = expected.dtype.itemsize == 1 and found.relative_rms <= MAX_LOSSY_SHARE
        return quantized or found.wrong <= MAX_LOSSY_SHARE * found.count
    return found.relative_rms <= MAX_LOSSY_SHARE or found.largest <= _MAX_LOSSY_ABSOLUTE
