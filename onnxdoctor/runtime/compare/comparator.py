"""One comparison of a changed model with the original's outputs."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from onnxdoctor.io import ModelFile
from onnxdoctor.ir.proto import flattened
from onnxdoctor.runtime.arrays import Feed, Value, describe_feed, is_float, sizes_of
from onnxdoctor.runtime.compare.batches import Batching
from onnxdoctor.runtime.compare.noise import Noise
from onnxdoctor.runtime.compare.tolerance import Difference, Tolerance, difference, flat
from onnxdoctor.runtime.feeds.inputs import fitted, inputs_of
from onnxdoctor.runtime.feeds.search import Case
from onnxdoctor.runtime.ort import RunFailed, Session
from onnxdoctor.runtime.randomness import draw_alike, seeded
from onnxdoctor.runtime.reference import Reference, foreign_nodes, without_outputs
from onnxdoctor.text import join_words

# A lossy change may be this far off, as a share of the output's size, or in wrong integers.
_LOSSY_SHARE = 0.1
_LOSSY_ABSOLUTE = 1e-3
_LOSSY_ROUNDING = 2e-2
_RUINED_SHARE = 0.3  # However sensitive the model is, an output this far off is of no use.


@dataclass(frozen=True)
class Comparison:
    status: Literal["same", "different", "not-run"]
    reason: str = ""  # Why it differs or was not run; for "same", what was left out or forgiven.
    largest_difference: float = 0.0
    feeds: tuple[dict[str, tuple[int, ...]], ...] = ()  # The sizes of each.
    untaken_branches: tuple[str, ...] = ()
    relative_difference: float = 0.0  # The worst output's RMS error over its RMS value.


class Differs(Exception):
    """The candidate is not the original's equal. The message says how."""


class Judge:
    """One comparison in progress."""

    def __init__(
        self, reference: Reference, tolerance: Tolerance, lossy: bool, generated: bool
    ) -> None:
        self._tolerance = replace(tolerance, rounding=_LOSSY_ROUNDING) if lossy else tolerance
        self._reference, self._lossy, self._generated = reference, lossy, generated
        self._left_out = dict(reference.left_out)
        self._differences: list[Difference] = []
        self._sizes: list[dict[str, tuple[int, ...]]] = []
        self._forgiven: dict[str, float] = {}  # With the worst relative error of each.
        self._compared = 0
        self._batched = False
        self._seeded = False

    def examine(self, file: ModelFile, batched: bool) -> None:
        self._batched = batched
        reference, inputs = self._reference, inputs_of(file.proto.graph)
        known = {spec.name for spec in reference.inputs}
        if added := [spec.name for spec in inputs if spec.name not in known]:
            raise Differs(f"the result has a new input '{added[0]}'")
        outputs = {value.name for value in file.proto.graph.output}
        if lost := [v.name for v in reference.file.proto.graph.output if v.name not in outputs]:
            raise Differs(f"the result has no output '{lost[0]}'")
        cases = reference.cases
        if self._lossy:  # A frozen shape is a loss that the user asked for.
            sizes = [sizes_of(case.feed) for case in cases]
            takes = [all(i.takes(s[i.name]) for i in inputs if i.name in s) for s in sizes]
            cases = [case for case, ok in zip(cases, takes, strict=True) if ok] or cases
        model, doing = flattened(file.proto), "load the result"
        variant = None
        if self._left_out and reference.outputs and foreign_nodes(model):
            variant = without_outputs(model, self._left_out)
        elif draw_alike(reference.model, model) and not self._lossy:
            variant, self._seeded = seeded(model), True
        try:
            with Session(file, variant) as run:
                for number, case in enumerate(cases):
                    doing = f"run the result on {describe_feed(case.feed)}"
                    self._sizes.append(sizes_of(case.feed))
                    results = run.run(fitted(case.feed, inputs))
                    self._weigh(case, results)
                    if self._seeded:
                        self._weigh_random(reference.seeded_outputs[number], results)
                if batched:
                    batching = Batching(reference, inputs)
                    doing = f"run the result on {describe_feed(batching.feed)}"
                    self._sizes.append(sizes_of(batching.feed))
                    if batching.obstacle:
                        raise Differs(batching.obstacle)
                    parts = batching.split(run.run(fitted(batching.feed, inputs)))
                    for case, part in zip(batching.cases, parts, strict=True):
                        self._weigh(case, part, "in a batch of three, ")
        except RunFailed as error:
            raise Differs(f"onnxruntime cannot {doing}: {error}") from None

    def _weigh(self, case: Case, outputs: Feed, context: str = "") -> None:
        suspects: dict[str, tuple[Value, Difference]] = {}
        for name in self._reference.outputs:
            actual = outputs[name]
            if self._lossy or self._batched:
                actual = _with_unit_axes_of(case.outputs[name], actual)
            actual = self._within_domain(case.outputs[name], actual)
            found = difference(case.outputs[name], actual, self._tolerance)
            # How far apart two indices are says nothing, where one of two near ties was taken.
            if is_float(flat(actual).dtype) or flat(actual).dtype.itemsize == 1:
                self._differences.append(found)
            self._compared += found.count - found.expected_nans or not found.count
            if not found.close and not (self._lossy and _tolerable(found, case.outputs[name])):
                suspects[name] = actual, found
        if suspects:
            self._excuse(case, suspects, context)

    def _weigh_random(self, expected: Feed, actual: Feed) -> None:
        """Only a gross difference counts: the noise test cannot run with the same numbers."""
        for name in (name for name in self._left_out if name in expected):
            found = difference(expected[name], actual[name], self._tolerance)
            self._differences.append(found)
            if not found.close and not _tolerable(found, expected[name]):
                raise Differs(f"with the same random numbers, output '{name}' {found.describe()}")

    def _excuse(
        self, case: Case, suspects: dict[str, tuple[Value, Difference]], context: str
    ) -> None:
        noise = Noise(self._reference.file, self._reference.model)
        actual = {name: value for name, (value, _) in suspects.items()}
        explained = noise.explains(case.feed, case.outputs, actual, self._tolerance)
        for name, (_, found) in suspects.items():
            if name not in explained or (self._lossy and found.relative_rms > _RUINED_SHARE):
                where = f" on {describe_feed(case.feed)}" if case.feed else ""
                raise Differs(f"{context}output '{name}' {found.describe()}{where}")
            self._forgiven[name] = max(found.relative_rms, self._forgiven.get(name, 0.0))

    def _within_domain(self, expected: Value, actual: Value) -> Value:
        """A NaN from a feed that we made up says that the feed is at fault, not what is right."""
        arrays = isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray)
        if self._generated and arrays and expected.shape == actual.shape:
            floats = is_float(expected.dtype) and is_float(actual.dtype)
            if floats and (undefined := np.isnan(expected)).any():
                actual = actual.copy()
                actual[undefined] = np.nan
        return actual

    def conclusion(self) -> Comparison:
        remarks = []
        for cause in dict.fromkeys(self._left_out.values()):
            names = [repr(name) for name, why in self._left_out.items() if why == cause]
            verb = "depends" if len(names) == 1 else "depend"
            remarks.append(f"{join_words(names)} {verb} on {cause}")
        if self._seeded and remarks:
            largest = max((found.largest for found in self._differences), default=0.0)
            remarks[-1] += f" (with both models seeded alike, they differ by {largest:.2g} at most)"
        if not self._reference.outputs:
            return self.verdict("not-run", "; ".join(remarks) or "the model has no outputs")
        if not self._compared:
            return self.verdict("not-run", "the original's outputs are NaN on every feed tried")
        for name, error in self._forgiven.items():
            if error > _RUINED_SHARE:
                return self.verdict(
                    "not-run",
                    f"inconclusive: '{name}' differs by {error:.0%}, but rounding alone moves the "
                    "original's as much; give real inputs with --inputs",
                )
        remarks = [f"not compared: {remark}" for remark in remarks]
        if self._forgiven:
            names = list(map(repr, self._forgiven))
            remarks.append(f"rounding alone moves the original's {join_words(names)} as much")
        return self.verdict("same", "; ".join(remarks))

    def verdict(self, status: Literal["same", "different", "not-run"], reason: str) -> Comparison:
        return Comparison(
            status,
            reason,
            max((found.largest for found in self._differences), default=0.0),
            tuple(self._sizes),
            self._reference.untaken_branches,
            max((found.relative_rms for found in self._differences), default=0.0),
        )


def _with_unit_axes_of(expected: Value, actual: Value) -> Value:
    """A lossy fix, or a freed batch, may keep an axis of size 1 that the original drops."""
    if isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray):
        alike = expected.squeeze().shape == actual.squeeze().shape
        return actual.reshape(expected.shape) if alike else actual
    return actual


def _tolerable(found: Difference, expected: Value) -> bool:
    if found.mismatch or found.wrong_nonfinite:
        return False
    if isinstance(expected, np.ndarray) and not is_float(expected.dtype):
        quantized = expected.dtype.itemsize == 1 and found.relative_rms <= _LOSSY_SHARE
        return quantized or found.wrong <= _LOSSY_SHARE * found.count
    return found.relative_rms <= _LOSSY_SHARE or found.largest <= _LOSSY_ABSOLUTE
