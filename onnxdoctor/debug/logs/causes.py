"""The known causes of TensorRT's messages: the rules, and the entries of catalogue.toml."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Literal

import onnx.defs
import tomli

from onnxdoctor.core.rule import Rule
from onnxdoctor.targets import Releases

# error: the run can't succeed. background: an error that matters only where there is no other.
# follow-on: only ever the result of an earlier error. caution: outputs may be wrong.
Kind = Literal["error", "background", "follow-on", "caution", "harmless"]

_compile = cache(re.compile)


@dataclass(frozen=True)
class Cause:
    name: str
    kind: Kind
    messages: Sequence[str]  # regular expressions
    why: str = ""
    cure: str = ""
    command: str = ""  # the onnxdoctor command to run next
    rule: Rule | None = None


@cache
def load_catalogue() -> list[Cause]:
    text = resources.files(__package__).joinpath("catalogue.toml").read_text(encoding="utf-8")
    return [Cause(name, **entry) for name, entry in tomli.loads(text).items()]


def to_cause(rule: Rule) -> Cause:
    command = "fix" if rule.has_fix() else "check"
    return Cause(rule.name, "error", rule.messages, rule.summary(), rule.cure, command, rule)


def match_causes(texts: Sequence[str], causes: Iterable[Cause]) -> list[Cause]:
    """The causes with a pattern that matches one of the texts, the most specific first."""
    scored = []
    for cause in causes:
        score = 0
        for pattern in cause.messages:
            for text in texts:
                if found := _compile(pattern).search(text):  # What `.*` swallows does not count.
                    score = max(score, min(len(found[0]), len(pattern)))
        if score:
            scored.append((score, cause))
    return [cause for _, cause in sorted(scored, key=lambda each: each[0], reverse=True)]


def select_likeliest(causes: list[Cause], operator: str | None, releases: Releases) -> list[Cause]:
    """The causes that best suit the release and the operator."""
    # The parser says "plugin not found" of every operator that it lacks, ONNX's own included.
    excluded = "missing-plugin" if onnx.defs.has(operator or "") else "unsupported-operator"

    def list_mismatches(cause: Cause) -> tuple[bool, ...]:
        if cause.rule is None:
            return False, False, False
        operators = {name.rpartition(".")[2] for name in cause.rule.operators}
        return (
            not cause.rule.releases & releases,
            bool(operator and operators) and operator not in operators,
            bool(operator) and cause.name == excluded,
        )

    fewest = min(map(list_mismatches, causes), default=None)
    return [cause for cause in causes if list_mismatches(cause) == fewest]
