"""What a search found. Plain values only, so that `dataclasses.asdict` is the JSON."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Search:
    cause: str  # "build-failed" or "wrong-engine", as in the changes that it made
    reason: str  # how the model failed before
    # "exhausted": nothing that was tried helped. Unless "found", the model was left as it was.
    status: Literal["found", "exhausted", "timeout"]
    regions: tuple[tuple[str, ...], ...] = ()  # for each fault, the nodes that fail on their own
    builds: int = 0
    seconds: float = 0.0
    latency_before_ms: float | None = None  # None where the engine did not run, or was not timed
    latency_after_ms: float | None = None
