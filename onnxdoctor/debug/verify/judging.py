"""Is an engine's output right? And is it the same in each run and each build?"""

import hashlib
import pickle
from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

import numpy as np
from onnx import ModelProto, NodeProto

from onnxdoctor.debug.verify.golden import Answers
from onnxdoctor.debug.verify.results import Behaviour, OutputCheck, Stability, Status
from onnxdoctor.ir.op_traits import RANDOM
from onnxdoctor.ir.proto import label, nested, upstream
from onnxdoctor.runtime.arrays import Feed, Value, cast, is_float
from onnxdoctor.runtime.compare.noise import Noise
from onnxdoctor.runtime.compare.tolerance import Tolerance, difference
from onnxdoctor.runtime.reference import precision_of
from onnxdoctor.targets import releases_with_operator
from onnxdoctor.text import join_words

# Outputs by build, then by repeat, then by the index of the feed.
Outputs = list[list[dict[int, Feed]]]

_DETAILS = {
    "ties": "equal scores are taken in another order",
    "rounding": "rounding moves the reference itself as much",
}
_USE_TF32 = frozenset(
    {"Conv", "ConvTranspose", "DeformConv", "MatMul", "Gemm", "Einsum", "LSTM", "GRU", "RNN"}
    | {"Attention", "DFT", "STFT", "AffineGrid", "CumSum"}
)


def working_precision(model: ModelProto, asked: str | None, tf32: bool) -> str:
    own = precision_of(model)
    if own != "fp32" or asked in ("fp16", "tf32"):
        return own if own != "fp32" else str(asked)
    multiplies = any(n.op_type in _USE_TF32 or n.domain for n in nested(model.graph.node))
    return "tf32" if tf32 and multiplies else "fp32"


class Judge:
    def __init__(self, answers: Answers, model: ModelProto, tolerance: Tolerance) -> None:
        self._answers, self._model, self._tolerance = answers, model, tolerance
        self._names = [value.name for value in model.graph.output]
        self._verdicts: dict[tuple[int, bytes], dict[str, OutputCheck]] = {}

    def worst(self, outputs: Outputs) -> tuple[OutputCheck, ...]:
        checks = [self._check(i, run[i]) for build in outputs for run in build for i in run]
        return tuple(max((c[name] for c in checks), key=_badness) for name in self._names)

    def stability(self, outputs: Outputs) -> Stability:
        wrong = [
            [c.name for c in self.worst([build]) if c.status == "different"] for build in outputs
        ]
        findings: dict[Behaviour, list[str]] = {
            "differs-between-runs": [name for build in outputs for name in self._varying(build)],
            "differs-between-builds": self._varying([build[0] for build in outputs]),
            "always-wrong": [name for names in wrong for name in names],
        }
        behaviour: Behaviour = next((kind for kind in findings if findings[kind]), "stable")
        names = tuple(dict.fromkeys(findings.get(behaviour, ())))
        plugins = tuple(
            label(node)
            for node in self._upstream(names)
            if not releases_with_operator(node.op_type) or node.domain not in ("", "ai.onnx")
        )
        advice = _advice(behaviour, plugins)
        wrong_builds = sum(map(bool, wrong))
        return Stability(
            behaviour, len(outputs), len(outputs[0]), wrong_builds, names, plugins, advice
        )

    def _upstream(self, names: Sequence[str]) -> list[NodeProto]:
        graph = self._model.graph
        return list(nested(graph.node[index] for index in upstream(graph, names)))

    def _varying(self, runs: list[dict[int, Feed]]) -> list[str]:
        """Outputs that two runs disagree on, unless both are right or it is meant to be random."""
        varying = []
        for index, first in runs[0].items():
            for other in (run[index] for run in runs[1:] if index in run):
                for name in first.keys() & other.keys() & set(self._names):
                    statuses = {self._check(index, one)[name].status for one in (first, other)}
                    agree = difference(first[name], other[name], self._tolerance).close
                    one_wrong = "different" in statuses and len(statuses) > 1
                    if one_wrong or (not agree and statuses & {"different", "not-compared"}):
                        varying.append(name)
        return [
            name
            for name in self._names
            if name in varying and not any(n.op_type in RANDOM for n in self._upstream([name]))
        ]

    def _check(self, index: int, outputs: Feed) -> dict[str, OutputCheck]:
        key = index, hashlib.sha256(pickle.dumps(outputs)).digest()
        if key not in self._verdicts:
            self._verdicts[key] = self._first_check(index, outputs)
        return self._verdicts[key]

    def _first_check(self, index: int, outputs: Feed) -> dict[str, OutputCheck]:
        answers, case = self._answers, self._answers.cases[index]
        checks, suspects = {}, {}
        for name in self._names:
            if name not in outputs:
                checks[name] = OutputCheck(name, "different", "is no output of the engine", index)
                continue
            actual = outputs[name]
            if name not in case.outputs:
                why = answers.obstacle or answers.missing.get(name, "the reference lacks it")
                own = difference(actual, actual, self._tolerance)
                checks[name] = OutputCheck(
                    name, "not-compared", why, index, count=own.count, nans=own.nans, infs=own.infs
                )
                continue
            actual = _aligned(case.outputs[name], actual, made_up=case.plan is not None)
            checks[name] = self._measure(name, index, case.outputs[name], actual)
            if checks[name].status == "different":
                suspects[name] = actual
        noise = Noise(answers.file, answers.model)
        status: Status
        for status, excuse in (("ties", noise.ties), ("rounding", noise.explains)):
            for name in excuse(case.feed, case.outputs, suspects, self._tolerance):
                checks[name] = replace(checks[name], status=status, detail=_DETAILS[status])
                del suspects[name]
        return checks

    def _measure(self, name: str, index: int, expected: Value, actual: Value) -> OutputCheck:
        found = difference(expected, actual, self._tolerance)
        if found.mismatch:
            return OutputCheck(name, "different", found.mismatch, index)
        return OutputCheck(
            name,
            "same" if found.close else "different",
            "" if found.close else found.describe(),
            index,
            found.largest,
            found.largest_relative,
            found.cosine,
            found.wrong,
            found.count,
            found.nans,
            found.infs,
            found.expected_nans,
            found.expected_infs,
        )


def _aligned(expected: Value, actual: Value, made_up: bool) -> Value:
    if not isinstance(expected, np.ndarray) or not isinstance(actual, np.ndarray):
        return actual
    if expected.shape == () and actual.shape == (1,):  # Old releases have no scalar outputs.
        actual = actual.reshape(())
    if made_up and expected.shape == actual.shape and is_float(expected.dtype):
        # A NaN from a feed that we made up says that the feed is at fault, not what is right.
        return np.where(np.isnan(expected), np.nan, cast(actual, np.dtype(np.float64)))
    return actual


def _badness(check: OutputCheck) -> tuple[int, float]:
    measured = check.largest_absolute
    return get_args(Status).index(check.status), np.inf if measured is None else measured


def _advice(behaviour: Behaviour, plugins: Sequence[str]) -> str:
    if behaviour == "differs-between-runs":
        where = (
            f"First check the plugin {join_words(map(repr, plugins), joiner='or')}, upstream of it."
            if plugins
            else "No plugin is upstream of it; look for a scatter with duplicate indices."
        )
        return f"One engine gives different outputs: a race, or uninitialized memory. {where}"
    if behaviour == "differs-between-builds":
        return (
            "Each build times the kernels anew and can pick others. Keep the timing cache of a "
            "good build (trtexec --timingCacheFile) and build with it from then on."
        )
    if behaviour == "always-wrong":
        return "Every build and run is wrong in the same way, so building again will not help."
    return ""
