"""Measures which element types and ranks each operator takes in the installed TensorRT-RTX.

    python -m benchmarks.probe

Updates this release's facts in onnxdoctor/targets/constraints/rtx-probed.toml and keeps those of
the others. A type or a rank counts as refused where the operator builds with some other, and none
of many graphs with this one does.
"""

import json
import sys
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import onnx

from benchmarks.builds import Labeller, installed_version
from benchmarks.graphs import OPERATORS, draw, opsets
from benchmarks.graphs.draft import tensor_types
from onnxdoctor import targets
from onnxdoctor.targets import constraints
from onnxdoctor.targets.ranges import to_spec

TABLE = Path(constraints.__file__).with_name("rtx-probed.toml")
HEADER = "# Written by `python -m benchmarks.probe`. Do not edit: rtx.toml is for other facts.\n"
SAMPLES = 32
HIGHEST_RANK = 8

# TensorRT computes in no other types, which the rules on types along the graph already say.
TYPES = ("float", "int64", "bool", "float16", "bfloat16", "double", "int32", "int8")
# Rules of their own know more about these than a table can.
SKIPPED = {"Attention", "DequantizeLinear", "QuantizeLinear"}


class Fact(NamedTuple):
    """A refused type, or the allowed ranks. The fields are those of a row in the table."""

    kind: str
    operator: str
    value: str
    input: str = ""
    opsets: str = ""
    builder: bool = False


class Probe:
    """Experiments on one version of one operator."""

    def __init__(self, labeller: Labeller, operator: str, opset: int) -> None:
        self.labeller, self.operator, self.opset = labeller, operator, opset
        self.schema = onnx.defs.get_schema(operator, opset)
        self.choices = {
            constraint.type_param_str: [name for name in TYPES if name in allowed]
            for constraint in self.schema.type_constraints
            if set(allowed := tensor_types(self.schema, constraint.type_param_str)) & set(TYPES)
        }
        self.usual = {parameter: names[0] for parameter, names in self.choices.items()}

    def furthest(self, types: dict[str, str], rank: int | None = None) -> str:
        """The furthest stage that a graph with these reaches; "" where ONNX has no such graph."""
        stages = set()
        for sample in range(SAMPLES):
            seed = f"probe-{self.operator}-{sample}"
            case = draw(seed, self.operator, opset=self.opset, types=types, rank=rank, plain=True)
            if case is None:
                return ""
            stages.add(self.labeller.verdict(case).stage)
            if "built" in stages:
                return "built"
        return "build" if "build" in stages else "parse"

    def refused_types(self, tried: set[tuple[int, str]]) -> Iterator[Fact]:
        """Skips the pairs of input and type that a newer version has already answered for."""
        parameters = [formal.type_str for formal in self.schema.inputs]
        for parameter in dict.fromkeys(parameters):
            index = parameters.index(parameter)
            for name in self.choices.get(parameter, []):
                if (index, name) in tried:
                    continue
                tried.add((index, name))
                alike = {each: name for each, names in self.choices.items() if name in names}
                stages = {self.furthest(self.usual | alike)}
                if "built" not in stages:
                    stages.add(self.furthest(self.usual | {parameter: name}))
                if "built" not in stages and any(stages):
                    formal = self.schema.inputs[index].name if index else ""
                    yield Fact("type", self.operator, name, formal, builder="build" in stages)

    def allowed_ranks(self) -> Fact | None:
        stages = {rank: self.furthest(self.usual, rank) for rank in range(HIGHEST_RANK + 1)}
        built = [rank for rank, stage in stages.items() if stage == "built"]
        refused = [rank for rank, stage in stages.items() if stage in ("parse", "build")]
        if not built or not refused:
            return None
        lowest = min(built) if min(refused) < min(built) else ""
        highest = max(built) if max(refused) > max(built) else ""
        if not lowest and not highest:
            return None
        span = str(lowest) if lowest == highest else f"{lowest}-{highest}"
        return Fact("rank", self.operator, span, builder="build" in stages.values())


def measure(labeller: Labeller, operator: str, unusable: set[str]) -> Iterator[Fact]:
    versions = {
        onnx.defs.get_schema(operator, each).since_version: each for each in opsets(operator)
    }
    newest, *older = (Probe(labeller, operator, each) for each in sorted(versions.values())[::-1])
    if newest.furthest(newest.usual) != "built":
        return
    tried = {(index, name) for index in range(len(newest.schema.inputs)) for name in unusable}
    for probe in (newest, *older):
        yield from probe.refused_types(tried)
    if ranks := newest.allowed_ranks():
        different = next((probe for probe in older if probe.allowed_ranks() != ranks), None)
        yield ranks._replace(opsets=f"{different.opset + 1}-" if different else "")


def read_table() -> dict[Fact, set[str]]:
    facts: dict[Fact, set[str]] = defaultdict(set)
    table = tomllib.loads(TABLE.read_text(encoding="utf-8")) if TABLE.exists() else {}
    for kind, rows in table.items():
        for row in rows:
            details = {key: row[key] for key in Fact._field_defaults if key in row}
            for operator in row["operators"]:
                for value in row.get("refused") or [row["allowed"]]:
                    fact = Fact(kind, operator, value, **details)
                    facts[fact] |= targets.releases(row["releases"])
    return facts


def format_table(facts: dict[Fact, set[str]]) -> str:
    """Gathers the values of each operator, then the operators that have the same values."""
    values = defaultdict(list)
    for fact, releases in facts.items():
        if releases:
            values[fact._replace(value=""), to_spec(releases)].append(fact.value)
    rows = defaultdict(list)
    for (fact, releases_named), found in values.items():
        rows[fact._replace(operator=""), tuple(sorted(found)), releases_named].append(fact.operator)
    blocks = [HEADER]
    for (fact, limits, releases_named), operators in sorted(rows.items()):
        row: dict[str, object] = {"operators": sorted(operators)}
        row |= {"refused": limits} if fact.kind == "type" else {"allowed": limits[0]}
        row |= {key: getattr(fact, key) for key in Fact._field_defaults if getattr(fact, key)}
        row |= {"releases": releases_named, "source": "measured"}
        lines = [f"{key} = {json.dumps(value)}\n" for key, value in row.items()]
        blocks.append(f"[[{fact.kind}]]\n{''.join(lines)}")
    return "\n".join(blocks)


def main() -> None:
    version = installed_version()
    if version is None:
        sys.exit("The probe needs TensorRT-RTX: pip install 'onnxdoctor[rtx]'")
    release = targets.release_of(version, rtx=True)
    facts = read_table()
    for releases in facts.values():
        releases.discard(release)
    with Labeller() as labeller:
        # A type that fails even in an Identity says nothing about other operators.
        unusable = {fact.value for fact in measure(labeller, "Identity", set())}
        for operator in OPERATORS:
            if operator not in SKIPPED and release in targets.releases_with_operator(operator):
                for fact in measure(labeller, operator, unusable):
                    facts[fact].add(release)
    TABLE.write_text(format_table(facts), encoding="utf-8")
    print(f"Wrote the facts of TensorRT-RTX {version} to {TABLE}")


if __name__ == "__main__":
    main()
