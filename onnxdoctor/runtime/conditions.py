"""Conditions to run an engine under. A correct engine gives the same outputs under all of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from onnxdoctor.runtime.arrays import Feed

if TYPE_CHECKING:
    from onnxdoctor.runtime.engines import Runs

# As integers they are 0 and -1, the least likely to send a kernel that takes them for indices far
# out of bounds. As floats they are 0 and NaN.
ZEROS, ONES = 0x00, 0xFF


@dataclass(frozen=True)
class Conditions:
    fill: int  # The byte in the outputs and the activation memory as the inference starts.
    # Whether every launch is synchronous. Otherwise the engine's stream is non-blocking and starts
    # late, so that work on any other stream runs too early.
    synchronous: bool = False


@runtime_checkable
class ConditionsBackend(Protocol):
    def run_under(
        self, engine: Path, feeds: Sequence[Feed], conditions: Sequence[Conditions | None]
    ) -> "Runs":
        """One repeat for each; None is an ordinary run. All are synchronous, or none is."""
