"""Does a changed model still compute what the original does? Both run in onnxruntime."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Self

import numpy as np
from onnx import ValueInfoProto

from onnxdoctor.core.profile import Profile, Sizes
from onnxdoctor.errors import UnreadableModel
from onnxdoctor.io import ModelFile, read
from onnxdoctor.ir.proto import extracted
from onnxdoctor.progress import report_progress
from onnxdoctor.runtime.arrays import Feed
from onnxdoctor.runtime.compare.comparator import Comparison, Differs, Judge
from onnxdoctor.runtime.compare.tolerance import TOLERANCES, Tolerance
from onnxdoctor.runtime.feeds.plans import Constraints
from onnxdoctor.runtime.ort import RunFailed, Session, onnxruntime_problem
from onnxdoctor.runtime.reference import Reference

__all__ = ["Baseline", "Comparison"]

Source = str | os.PathLike[str]

_TENSORS_AT_ONCE = 1000


class Baseline:
    """The original's outputs, computed once, to compare any number of candidates with."""

    def __init__(
        self,
        original: Source | ModelFile,
        *,
        shapes: Sizes | None = None,
        profile: Profile | None = None,
        values: Mapping[str, np.ndarray] | None = None,
        input_types: Mapping[str, int] | None = None,
        feeds: Sequence[Feed] | None = None,
    ) -> None:
        self._original = original
        self._own_feeds = feeds
        self._constraints = Constraints(
            shapes or {}, profile or Profile(), values or {}, input_types or {}
        )

    @cached_property
    def _reference(self) -> Reference:
        file = self._original if isinstance(self._original, ModelFile) else read(self._original)
        return Reference(file, self._constraints, self._own_feeds)

    @property
    def feeds(self) -> list[Feed]:
        """The feeds that the original runs with."""
        return [] if onnxruntime_problem() else [case.feed for case in self._reference.cases]

    def compare(
        self, candidate: Source, *, lossy: bool = False, tolerance: Tolerance | None = None
    ) -> Comparison:
        """With `lossy`, the error is measured, and only a gross one makes it "different"."""
        return self._compare(candidate, lossy, batched=False, tolerance=tolerance)

    def compare_batched(self, candidate: Source, *, lossy: bool = False) -> Comparison:
        """`compare`, and also three of the original's feeds as one batch of the candidate."""
        return self._compare(candidate, lossy, batched=True)

    def ranges(self) -> dict[str, tuple[float, float]]:
        """The lowest and highest value of each float tensor of the main graph, over the feeds.

        Empty where onnxruntime cannot run the model. NaNs are passed over.
        """
        feeds = self.feeds
        if not feeds:
            return {}
        model = self._reference.model
        names = [spec.name for spec in self._reference.inputs]
        names += [name for node in model.graph.node for name in node.output if name]
        found: dict[str, tuple[float, float]] = {}
        for start in range(0, len(names), _TENSORS_AT_ONCE):
            part = names[start : start + _TENSORS_AT_ONCE]
            exposed = extracted(model, [ValueInfoProto(name=name) for name in part])
            try:
                with Session(self._reference.file, exposed) as session:
                    for name, (low, high) in (i for f in feeds for i in session.ranges(f).items()):
                        lowest, highest = found.get(name, (low, high))
                        found[name] = min(low, lowest), max(high, highest)
            except RunFailed:
                return {}
        return found

    def close(self) -> None:
        if reference := self.__dict__.pop("_reference", None):
            reference.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _compare(
        self, candidate: Source, lossy: bool, batched: bool, tolerance: Tolerance | None = None
    ) -> Comparison:
        if problem := onnxruntime_problem():
            return Comparison("not-run", problem)
        report_progress("Comparing the two models in onnxruntime")
        reference = self._reference
        if not reference.cases:
            return Comparison("not-run", reference.obstacle)
        tolerance = tolerance or TOLERANCES[reference.precision]
        judge = Judge(reference, tolerance, lossy, generated=not self._own_feeds)
        try:
            judge.examine(read(candidate), batched)
        except UnreadableModel as error:
            return judge.verdict("different", f"the result cannot be read: {error}")
        except Differs as differs:
            return judge.verdict("different", str(differs))
        return judge.conclusion()
