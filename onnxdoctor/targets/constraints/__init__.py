"""Plain limits on single operators, by release, read from the TOML files of this folder.

docs/constraints.md describes the format. `rtx*.toml` holds what was measured on TensorRT-RTX, and
`mainline*.toml` what was read from the parser's source.
"""

import functools
import tomllib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

from onnxdoctor.targets.ranges import Releases, releases

Value = int | float | str
UNBOUNDED = 2**31


@dataclass(frozen=True, kw_only=True)
class Constraint:
    """What every row has: where it holds, how we know, and which nodes it is about."""

    operators: Sequence[str]
    releases: Releases
    source: str
    effect: Literal["refused", "wrong"] = "refused"
    certain: bool = True
    builder: bool = False
    note: str = ""
    opsets: range = range(UNBOUNDED)
    when: Mapping[str, Sequence[Value]] = field(default_factory=dict)
    unless: Mapping[str, Sequence[Value]] = field(default_factory=dict)
    types: Sequence[str] = ()  # of the first input; any if empty
    with_inputs: Sequence[str] = ()
    without_inputs: Sequence[str] = ()
    without_attributes: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class TypeConstraint(Constraint):
    input: str | None = None
    refused: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class RankConstraint(Constraint):
    input: str | None = None
    allowed: range


@dataclass(frozen=True, kw_only=True)
class AttributeConstraint(Constraint):
    name: str
    allowed: Sequence[Value] | None = None
    refused: Sequence[Value] = ()
    least: float | None = None
    most: float | None = None
    present: bool | None = None


@dataclass(frozen=True, kw_only=True)
class ConstantConstraint(Constraint):
    input: str | None = None
    kind: Literal["initializer", "cast", "build-time"]


@dataclass(frozen=True, kw_only=True)
class InputConstraint(Constraint):
    input: str
    present: bool


@dataclass(frozen=True, kw_only=True)
class OutputConstraint(Constraint):
    most: int


KINDS: dict[str, type[Constraint]] = {
    "type": TypeConstraint,
    "rank": RankConstraint,
    "attribute": AttributeConstraint,
    "constant": ConstantConstraint,
    "input": InputConstraint,
    "output": OutputConstraint,
}
Kind = TypeVar("Kind", bound=Constraint)


def constraints(kind: type[Kind]) -> Mapping[str, Sequence[Kind]]:
    """The rows of one kind, by operator."""
    return _load().get(kind, {})


def parse(text: str) -> list[Constraint]:
    """The rows of one file. A misspelt kind or key raises."""
    return [_row(KINDS[kind], row) for kind, rows in tomllib.loads(text).items() for row in rows]


@functools.cache
def _load() -> dict[type, dict[str, list[Any]]]:
    tables: dict[type, dict[str, list[Any]]] = defaultdict(dict)
    for path in sorted(Path(__file__).parent.glob("*.toml")):
        for row in parse(path.read_text(encoding="utf-8")):
            for operator in row.operators:
                tables[type(row)].setdefault(operator, []).append(row)
    return tables


def _row(kind: type[Constraint], row: dict[str, Any]) -> Constraint:
    row["releases"] = releases(row["releases"])
    if "opsets" in row:
        row["opsets"] = _span(row["opsets"])
    if kind is RankConstraint:
        row["allowed"] = _span(row["allowed"])
    return kind(**row)


def _span(text: str) -> range:
    """Reads "4", "3-5", "13-" or "-12"."""
    first, dash, last = text.partition("-")
    if not dash:
        last = first
    return range(int(first or 0), int(last) + 1 if last else UNBOUNDED)
