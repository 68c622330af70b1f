"""The outputs of a model with static shapes, read as those of its original."""

from collections.abc import Mapping

import numpy as np
from onnx import GraphProto

from onnxdoctor.ir.static_outputs import Padding, read_bounds, read_padding
from onnxdoctor.runtime.arrays import Feed, Value
from onnxdoctor.text import join_words, pluralize


class StaticOutputs:
    """A graph's padded outputs, their counts, and the outputs that say that a bound was passed."""

    def __init__(self, graph: GraphProto | None = None) -> None:
        self.padding = read_padding(graph) if graph else {}
        self.bounds = read_bounds(graph) if graph else {}
        self.counts = list(dict.fromkeys(padding.count for padding in self.padding.values()))
        self.added = [*self.counts, *self.bounds]

    def describe_passed_bounds(self, expected: Feed, actual: Feed) -> str:
        """Empty unless the outputs may differ. A reference with the same bound has no excuse."""
        passed = [
            f'the bound "{bound}" was passed'
            for name, bound in self.bounds.items()
            if name not in expected and _read_number(actual.get(name)) == 1
        ]
        return join_words(passed)

    def strip(self, outputs: Feed) -> Feed:
        """With only the real rows of each padded output, where its count is there to tell."""
        counts = {name: _read_number(outputs.get(p.count)) for name, p in self.padding.items()}
        return self._truncate(outputs, {n: max(c, 0) for n, c in counts.items() if c is not None})

    def view(self, padded: Feed, reference: Feed) -> Feed:
        """The rows of `reference`, which may be padded itself, that `padded` has room for."""
        return self._truncate(self.strip(reference), self.measure_lengths(padded))

    def _truncate(self, outputs: Feed, lengths: Mapping[str, int]) -> Feed:
        """With no more than the first `lengths` rows of the padded outputs."""
        return outputs | {
            name: np.split(outputs[name], [lengths[name]], padding.axis)[0]
            for name, padding in self._list_present(outputs).items()
            if name in lengths
        }

    def measure_lengths(self, outputs: Feed) -> dict[str, int]:
        return {
            name: outputs[name].shape[p.axis] for name, p in self._list_present(outputs).items()
        }

    def list_full(self, outputs: Feed) -> list[str]:
        """The padded outputs with no padding left, which may have had more rows."""
        real = self.measure_lengths(self.strip(outputs))
        return [name for name, rows in self.measure_lengths(outputs).items() if rows == real[name]]

    def find_faults(self, outputs: Feed) -> dict[str, str]:
        """What is wrong whatever the reference says, by output."""
        faults = {
            name: f"is {np.ravel(outputs[name]).tolist()}, not 0 or 1"
            for name in self.bounds
            if name in outputs and _read_number(outputs[name]) not in (0, 1)
        }
        for name, padding in self._list_present(outputs).items():
            if padding.count not in outputs:
                continue
            count, length = _read_number(outputs[padding.count]), outputs[name].shape[padding.axis]
            if count is None or not 0 <= count <= length:
                given = np.ravel(outputs[padding.count]).tolist()
                faults[padding.count] = f"is {given}, not a count from 0 to {length}"
            elif np.split(outputs[name], [count], padding.axis)[1].any():
                faults[name] = f"is not zero after its {pluralize(count, 'real row')}"
        return faults

    def _list_present(self, outputs: Feed) -> dict[str, Padding]:
        return {
            name: padding
            for name, padding in self.padding.items()
            if isinstance(value := outputs.get(name), np.ndarray) and padding.axis < value.ndim
        }


def _read_number(value: Value) -> int | None:
    is_one = isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind in "iub"
    return int(value.item()) if is_one else None
