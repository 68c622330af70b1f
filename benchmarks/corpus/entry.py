"""One model of the corpus, on disk."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx

from benchmarks.builds import Case, Verdict
from onnxdoctor.core.profile import Profile, Sizes


@dataclass(frozen=True)
class Entry:
    """`sizes` are those of its dynamic inputs, and `values` those of inputs that decide a shape.

    `verdict` is what TensorRT-RTX 1.7.1 did at these sizes, where that is on record; a
    `CachedBuilder` gives the installed release's. `known_cure` is model-labelled.
    """

    name: str
    path: Path
    sizes: Sizes = field(default_factory=dict)
    values: Sizes = field(default_factory=dict)
    verdict: Verdict | None = None
    known_cure: str = ""

    def case(self) -> Case:
        return Case(self.name, onnx.load(self.path), Profile(opt=self.sizes), self.values)

    def feed(self) -> dict[str, np.ndarray] | None:
        """The inputs that came with the model, if any did."""
        return self._arrays("in:")

    def expected(self) -> dict[str, np.ndarray] | None:
        """The outputs for `feed`."""
        return self._arrays("out:")

    def _arrays(self, prefix: str) -> dict[str, np.ndarray] | None:
        path = self.path.with_suffix(".npz")
        if not path.exists():
            return None
        with np.load(path) as arrays:
            return {key[len(prefix) :]: arrays[key] for key in arrays if key.startswith(prefix)}


def sizes_and_values(shapes: Mapping[str, Sequence[int]]) -> tuple[Sizes, Sizes]:
    """Splits a label's shapes, in which "NAME:values" holds the values of an input."""
    sizes = {name: tuple(each) for name, each in shapes.items() if not name.endswith(":values")}
    values = {name.removesuffix(":values"): tuple(shapes[name]) for name in shapes.keys() - sizes}
    return sizes, dict(sorted(values.items()))
