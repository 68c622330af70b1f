"""The causes that a message can have: a rule's, or one from the catalogue beside this file."""

import re
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Literal

# error: the run can't succeed. background: an error that matters only where there is no other.
# follow-on: only ever the result of an earlier error. caution: outputs may be wrong.
Kind = Literal["error", "background", "follow-on", "caution", "harmless"]


@dataclass(frozen=True)
class Cause:
    name: str
    kind: Kind
    messages: Sequence[str]  # regular expressions
    why: str = ""
    cure: str = ""
    command: str = ""  # the onnxdoctor command that takes the matter further

    def matched_length(self, texts: Iterable[str]) -> int:
        """How much of a text the best pattern accounts for, not counting what `.*` swallows."""
        found = (_compiled(pattern).search(text) for text in texts for pattern in self.messages)
        return max((min(len(m[0]), len(m.re.pattern)) for m in found if m), default=0)


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern)


@cache
def catalogue() -> list[Cause]:
    text = resources.files(__package__).joinpath("catalogue.toml").read_text(encoding="utf-8")
    return [Cause(name, **entry) for name, entry in tomllib.loads(text).items()]


def matching(texts: Sequence[str], causes: Iterable[Cause]) -> list[Cause]:
    """The causes that account for a message, the most specific first."""
    scored = [(cause.matched_length(texts), cause) for cause in causes]
    return [cause for score, cause in sorted(scored, key=lambda pair: -pair[0]) if score]
