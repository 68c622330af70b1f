"""Three feeds of a fixed-batch model, joined into one feed for its dynamic-batch form."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from onnxdoctor.runtime.arrays import Feed, Value
from onnxdoctor.runtime.compare.golden import ReferenceRunner
from onnxdoctor.runtime.feeds.input_specs import InputSpec

_COUNT = 3


class Batch:
    """`runs` are the original's three, and `feed` joins their inputs along `axes`."""

    def __init__(self, runner: ReferenceRunner, batched_inputs: Sequence[InputSpec]) -> None:
        fixed = {spec.name: spec.dims or () for spec in runner.inputs}
        self.axes = axes = dict[str, int]()
        for spec in batched_inputs:
            pairs = zip(fixed.get(spec.name, ()), spec.dims or (), strict=False)
            freed = [i for i, (old, new) in enumerate(pairs) if type(old) is int and old != new]
            if freed or (spec.dims and isinstance(spec.dims[0], str)):
                axes[spec.name] = freed[0] if freed else 0
        first = runner.golden.runs[0]
        # Inputs without a batch axis are shared by the whole batch.
        feeds = [first.feed | {n: feed[n] for n in axes} for feed in _make_feeds(runner, axes)]
        self.runs = [replace(runner.run(feed), plan=first.plan) for feed in feeds]
        self.feed = first.feed | {
            name: np.concatenate([feed[name] for feed in feeds], axis)
            for name, axis in axes.items()
        }
        self._names = runner.golden.names

    def split(self, outputs: Feed) -> list[Feed]:
        """The batch's outputs, as those of the three runs."""
        parts = {n: _split(outputs[n], [run.outputs[n] for run in self.runs]) for n in self._names}
        return [{name: values[i] for name, values in parts.items()} for i in range(_COUNT)]


def _make_feeds(runner: ReferenceRunner, names: Collection[str]) -> list[Feed]:
    """Feeds of the same shapes, and different values so that a mix-up of items shows."""
    first, feeds = runner.golden.runs[0], [run.feed for run in runner.golden.runs]
    if runner.search:
        return runner.search.reseed(first, _COUNT)
    feeds = [feed for feed in feeds if all(feed[n].shape == first.feed[n].shape for n in names)]
    rng = np.random.default_rng(0)
    while len(feeds) < _COUNT:  # Shuffled, the user's own values are still in range.
        arrays = {name: first.feed[name] for name in names}
        feeds.append({n: rng.permutation(a.ravel()).reshape(a.shape) for n, a in arrays.items()})
    return feeds[:_COUNT]


def _split(joined: Value, singles: list[Value]) -> list[Value]:
    if isinstance(joined, np.ndarray) and all(np.ndim(one) == joined.ndim for one in singles):
        for axis, size in enumerate(joined.shape):
            sizes = [one.shape[axis] for one in singles]
            if size and size == sum(sizes):
                return np.split(joined, np.cumsum(sizes[:-1]), axis)
    if isinstance(joined, np.ndarray) and joined.shape == (_COUNT, *np.shape(singles[0])):
        return [np.asarray(item) for item in joined]  # The original squeezed its batch away.
    return [joined] * _COUNT  # Correct only if it does not depend on the batch.
