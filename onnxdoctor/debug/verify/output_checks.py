"""The worst result for each output of an engine, and its stability over runs and builds."""

import hashlib
import pickle
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import get_args

import numpy as np
from onnx import ModelProto, NodeProto

from onnxdoctor.debug.verify.results import Behaviour, OutputCheck, Stability, Status
from onnxdoctor.ir.op_traits import RANDOM
from onnxdoctor.ir.proto import find_upstream, get_label, walk_subgraphs
from onnxdoctor.runtime.arrays import Feed, Value
from onnxdoctor.runtime.compare.evidence import RoundingLog, find_unproven
from onnxdoctor.runtime.compare.golden import GoldenOutputs
from onnxdoctor.runtime.compare.matches import OutputMatch
from onnxdoctor.runtime.compare.outputs import compare_outputs
from onnxdoctor.runtime.compare.padding import StaticOutputs
from onnxdoctor.runtime.compare.tolerance import Tolerance, measure_error
from onnxdoctor.targets import releases_with_operator
from onnxdoctor.text import join_words

# Outputs by build, then by repeat, then by the index of the feed.
Outputs = list[list[dict[int, Feed]]]

INCONCLUSIVE = "inconclusive"
_DETAILS = {
    "same": "",
    "ties": "differs only in the order of tied scores",
    "rounding": "within the reference's rounding noise",
}


class OutputChecker:
    def __init__(
        self,
        golden: GoldenOutputs,
        model: ModelProto,
        tolerance: Tolerance,
        unread: Mapping[str, str],
        left_out: Collection[int] = (),
        release: str = "",
    ) -> None:
        """`left_out` are the feeds that will not be compared. `release` built the engine."""
        self.release = release
        self._unread, self._static = unread, StaticOutputs(model.graph)
        self._golden, self.model, self.tolerance = golden, model, tolerance
        self._names = [value.name for value in model.graph.output]
        self._cache: dict[tuple[int, bytes], dict[str, OutputCheck]] = {}
        runs = [run for index, run in enumerate(golden.runs) if index not in left_out]
        self.unproven = find_unproven(golden.file, runs)
        self._rounding = RoundingLog()

    def find_worst(self, outputs: Outputs) -> tuple[OutputCheck, ...]:
        checks = [self._check(i, run[i]) for build in outputs for run in build for i in run]
        worst = (max((c[name] for c in checks), key=_get_severity) for name in self._names)
        found, added = tuple(map(self._withhold_pass, worst)), self._static.added
        if any(check.status != "not-compared" for check in found if check.name not in added):
            return found
        why = "it tells of outputs that were not compared"
        return tuple(
            replace(check, status="not-compared", detail=why)
            if check.name in added and check.status not in ("different", "not-compared")
            else check
            for check in found
        )

    def _withhold_pass(self, check: OutputCheck) -> OutputCheck:
        """Where agreeing with the reference shows nothing."""
        if check.status in ("different", "not-compared"):
            return check
        if why := self.unproven.get(check.name):
            return replace(check, status="not-compared", detail=f"it is {why}")
        if how := self._rounding.describe_inconclusive(check.name):
            return replace(check, status="not-compared", detail=f"{INCONCLUSIVE}: it {how}")
        return check

    def assess_stability(self, outputs: Outputs) -> Stability:
        wrong = [[c.name for c in self.find_worst([b]) if c.status == "different"] for b in outputs]
        findings: dict[Behaviour, list[str]] = {
            "differs-between-runs": [n for build in outputs for n in self._list_varying(build)],
            "differs-between-builds": self._list_varying([build[0] for build in outputs]),
            "always-wrong": [name for names in wrong for name in names],
        }
        behaviour: Behaviour = next((kind for kind in findings if findings[kind]), "stable")
        names = tuple(dict.fromkeys(findings.get(behaviour, ())))
        plugins = tuple(get_label(n) for n in self._list_upstream(names) if self.is_plugin(n))
        advice = _advise(behaviour, plugins)
        wrong_builds = sum(map(bool, wrong))
        return Stability(
            behaviour, len(outputs), len(outputs[0]), wrong_builds, names, plugins, advice
        )

    def is_plugin(self, node: NodeProto) -> bool:
        return needs_plugin(node, self.release)

    def find_faulty_feed(self, outputs: Outputs) -> int:
        """The first on which an output is wrong or varies."""
        runs = [run for build in outputs for run in build]

        def is_faulty(index: int) -> bool:
            own = [{index: run[index]} for run in runs if index in run]
            wrong = (self.list_with_status(index, run[index], ["different"]) for run in own)
            return any(wrong) or bool(self._list_varying(own))

        return next(filter(is_faulty, runs[0]), min(runs[0]))

    def list_unreferenced(self, index: int) -> list[str]:
        expected = self._golden.runs[index].outputs
        return [name for name in self._names if name not in {*expected, *self._static.added}]

    def list_with_status(self, index: int, outputs: Feed, statuses: Collection[str]) -> list[str]:
        checks = self._check(index, outputs)
        return [name for name, check in checks.items() if check.status in statuses]

    def _list_upstream(self, names: Sequence[str]) -> list[NodeProto]:
        graph = self.model.graph
        return list(walk_subgraphs(graph.node[index] for index in find_upstream(graph, names)))

    def _list_varying(self, runs: list[dict[int, Feed]]) -> list[str]:
        """Outputs that two runs disagree on, unless both pass or it is meant to be random."""
        varying = []
        for index, first in runs[0].items():
            for other in (run[index] for run in runs[1:] if index in run):
                for name in first.keys() & other.keys() & set(self._names):
                    statuses = {self._check(index, one)[name].status for one in (first, other)}
                    agree = measure_error(first[name], other[name], self.tolerance).close
                    one_wrong = "different" in statuses and len(statuses) > 1
                    if one_wrong or (not agree and statuses & {"different", "not-compared"}):
                        varying.append(name)
        return [
            name
            for name in self._names
            if name in varying and not any(n.op_type in RANDOM for n in self._list_upstream([name]))
        ]

    def _check(self, index: int, outputs: Feed) -> dict[str, OutputCheck]:
        key = index, hashlib.sha256(pickle.dumps(outputs)).digest()
        if key not in self._cache:
            run = self._golden.runs[index]
            shared = (name for name in self._names if name in outputs)
            actual = {name: _match_scalar(run.outputs.get(name), outputs[name]) for name in shared}
            matches = compare_outputs(
                self._golden, run, actual, self.tolerance, allow_ties=True, static=self._static
            )
            self._cache[key] = {
                name: self._make_check(name, index, outputs, matches.get(name))
                for name in self._names
            }
        return self._cache[key]

    def _make_check(
        self, name: str, index: int, outputs: Feed, match: OutputMatch | None
    ) -> OutputCheck:
        if name not in outputs and name in self._unread:
            return OutputCheck(name, "not-compared", self._unread[name], index)
        if name not in outputs:
            return OutputCheck(name, "different", "is not an output of the engine", index)
        if match is None:
            why = self._golden.error or "it is not among the reference's outputs"
            if cause := self._golden.skipped.get(name):
                why = f"it depends on {cause}"
            own = measure_error(outputs[name], outputs[name], self.tolerance)
            return OutputCheck(
                name, "not-compared", why, index, count=own.count, nans=own.nans, infs=own.infs
            )
        status, found, rows = match
        self._rounding.add(name, match)
        detail = _DETAILS.get(status, found.describe())
        if status != "different" and rows.describe():
            detail += f": {rows.describe()}"
        if found.mismatch:
            return OutputCheck(name, status, detail, index)
        errors = found.largest, found.largest_relative, found.cosine
        counts = found.wrong, found.count
        nonfinite = found.nans, found.infs, found.expected_nans, found.expected_infs
        return OutputCheck(name, status, detail, index, *errors, *counts, *nonfinite)


def needs_plugin(node: NodeProto, release: str = "") -> bool:
    """The parser takes its own operator of that name, whatever the node's domain."""
    having = releases_with_operator(node.op_type)
    return not having or bool(release and release not in having)


def find_passed_bounds(
    golden: GoldenOutputs, model: ModelProto, outputs: Outputs
) -> dict[int, str]:
    """The feeds on which some run says that it may differ from the reference, each with why."""
    static = StaticOutputs(model.graph)
    return {
        index: passed
        for build in outputs
        for run in build
        for index, actual in sorted(run.items())
        if (expected := golden.runs[index].outputs)
        and (passed := static.describe_passed_bounds(expected, actual))
    }


def _match_scalar(expected: Value, actual: Value) -> Value:
    """Old releases have no scalar outputs."""
    arrays = isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray)
    return actual.reshape(()) if arrays and (expected.shape, actual.shape) == ((), (1,)) else actual


def _get_severity(check: OutputCheck) -> tuple[int, float]:
    measured = check.largest_absolute
    return get_args(Status).index(check.status), np.inf if measured is None else measured


def _advise(behaviour: Behaviour, plugins: Sequence[str]) -> str:
    if behaviour == "differs-between-runs":
        where = (
            f"First check the plugin {join_words(map(repr, plugins), joiner='or')}, upstream of it."
            if plugins
            else "No plugin is upstream of it; look for a scatter with duplicate indices."
        )
        return f"One engine gives different outputs: a race, or uninitialized memory. {where}"
    if behaviour == "differs-between-builds":
        return (
            "Each build times the tactics again and can pick different ones. Keep the timing cache "
            "of a good build (trtexec --timingCacheFile) and build with it from then on."
        )
    if behaviour == "always-wrong":
        return "Every build and run is wrong in the same way, so building again will not help."
    return ""
