"""The bugs of certain releases, read from the TOML files of this folder.

docs/known-bugs.md describes the format.
"""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import tomli

from onnxdoctor.analysis.patterns import Pattern, parse_pattern
from onnxdoctor.targets.evidence import KINDS, Evidence, cite
from onnxdoctor.targets.ranges import Releases, describe, releases


class Bug(NamedTuple):
    id: str
    pattern: Pattern
    at: str  # the pattern's node that is at fault
    releases: Releases  # those that the evidence names
    suspected: Releases
    lifted: Releases  # mainline releases known to lack a bug that was measured on TensorRT-RTX
    evidence: tuple[Evidence, ...]
    effect: Literal["refused", "wrong"]
    message: str
    workaround: str
    certain: bool = False  # that `releases` reject it, on any GPU
    fix: Sequence[str] = ()  # each the name of a workaround, and the nodes that it takes
    messages: Sequence[str] = ()


@functools.cache
def load_bugs() -> Sequence[Bug]:
    # As one document, so that an id in two files is an error.
    paths = sorted(Path(__file__).parent.glob("*.toml"))
    return parse_bugs("".join(path.read_text(encoding="utf-8") for path in paths))


def parse_bugs(text: str) -> list[Bug]:
    """A misspelt or missing key raises."""
    return [_parse_row(name, row) for name, row in tomli.loads(text).items()]


def _parse_row(name: str, row: dict[str, Any]) -> Bug:
    pattern = parse_pattern(row.pop("nodes"))
    seen = releases(row.pop("releases"))
    suspected = releases(row.pop("suspected", "")) - seen
    evidence = cite(**{kind: row.pop(kind) for kind in KINDS if kind in row}, on=seen)
    if suspected:
        origin = f"from {describe(seen)} {evidence[0].link}".strip()
        evidence += cite(inferred=origin, on=suspected)
    at, lifted = row.pop("at", pattern[0].name), releases(row.pop("lifted", ""))
    return Bug(name, pattern, at, seen, suspected, lifted, evidence, **row)
