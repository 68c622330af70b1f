"""Three feeds of a fixed-batch model, joined into one for its dynamic-batch form."""

from collections.abc import Sequence

import numpy as np

from onnxdoctor.runtime.arrays import Feed, Value
from onnxdoctor.runtime.feeds.inputs import Input
from onnxdoctor.runtime.reference import Reference

_COUNT = 3


class Batching:
    def __init__(self, reference: Reference, batched_inputs: Sequence[Input]) -> None:
        fixed = {spec.name: spec.dims or () for spec in reference.inputs}
        axes = {}
        for spec in batched_inputs:
            pairs = zip(fixed.get(spec.name, ()), spec.dims or (), strict=False)
            freed = [i for i, (old, new) in enumerate(pairs) if type(old) is int and old != new]
            if freed or (spec.dims and isinstance(spec.dims[0], str)):
                axes[spec.name] = freed[0] if freed else 0
        self.obstacle = "" if axes else "no input of the result has a dynamic batch"
        first = reference.cases[0].feed
        # Inputs without a batch axis are shared by the whole batch.
        feeds = [first | {name: feed[name] for name in axes} for feed in _alike(reference, axes)]
        self.cases = [reference.run(feed) for feed in feeds]
        self.feed = first | {
            name: np.concatenate([feed[name] for feed in feeds], axis)
            for name, axis in axes.items()
        }

    def split(self, outputs: Feed) -> list[Feed]:
        """The batch's outputs, as those of the three runs."""
        parts = {
            name: _parts(outputs[name], [case.outputs[name] for case in self.cases])
            for name in self.cases[0].outputs
        }
        return [{name: values[i] for name, values in parts.items()} for i in range(_COUNT)]


def _alike(reference: Reference, names: dict[str, int]) -> list[Feed]:
    """Feeds of the same sizes, and different values so that a mix-up of items shows."""
    first = reference.cases[0]
    if reference.search:
        return reference.search.reseeded(first, _COUNT)
    feeds = [
        case.feed
        for case in reference.cases
        if all(case.feed[name].shape == first.feed[name].shape for name in names)
    ]
    rng = np.random.default_rng(0)
    while len(feeds) < _COUNT:  # Shuffled, the user's own values are still in range.
        arrays = {name: first.feed[name] for name in names}
        feeds.append({n: rng.permutation(a.ravel()).reshape(a.shape) for n, a in arrays.items()})
    return feeds[:_COUNT]


def _parts(joined: Value, singles: list[Value]) -> list[Value]:
    if isinstance(joined, np.ndarray) and all(np.ndim(one) == joined.ndim for one in singles):
        for axis, size in enumerate(joined.shape):
            sizes = [one.shape[axis] for one in singles]
            if size and size == sum(sizes):
                return np.split(joined, np.cumsum(sizes[:-1]), axis)
    if isinstance(joined, np.ndarray) and joined.shape == (_COUNT, *np.shape(singles[0])):
        return [np.asarray(item) for item in joined]  # The original squeezed its batch away.
    return [joined] * _COUNT  # Right only if it does not depend on the batch.
