"""An axis of a padded tensor: which of its positions hold the original's elements.

An index counts the original's elements, and a position those of the padded tensor. The elements
keep their order, but need not come first: most selections then change only a mask.
"""

import functools
import itertools
import operator
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from onnxdoctor.ir import dims, types
from onnxdoctor.ir.builder import Builder
from onnxdoctor.ir.facts import Origin
from onnxdoctor.ir.graph import Tensor
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.bounded_shapes.intervals import Intervals

_MAX_SUMMED_COUNTS = 8  # of more parts than these, the mask is summed


def identify(size: Tensor) -> Hashable:
    """Equal for dimensions that are known to be equal."""
    known = (size.fact.elements or [None])[0]
    return size if known is None else known


class Axis:
    """Equal axes are one object: get them from `Axes`. Each tensor is emitted at first need."""

    is_padded = True
    is_prefix = False  # whether every index is its own position

    def __init__(self, axes: "Axes", length: Tensor) -> None:
        self.axes, self.b, self.length = axes, axes.b, length

    @cached_property
    def mask(self) -> Tensor:
        raise NotImplementedError

    @cached_property
    def count(self) -> Tensor:
        """A dimension. Its symbol leads back here from any shape that is computed from it."""
        count = self.b.Identity(self._count())
        if count.fact.elements in (None, [None]):
            symbol = np.array([dims.make_unknown(from_data=True)], object)
            count.fact = replace(count.fact, symbolic=symbol, origin=Origin.DATA)
        if count.fact.value is None:
            self.axes.by_count.setdefault(identify(count), self)
            self.axes.intervals.declare(count, self.length)
        return count

    @property
    def positions(self) -> Tensor:
        return self.axes.iota(self.length)

    def to_indices(self, positions: Tensor) -> Tensor:
        """Of any shape. `Axes.origins` remembers them, so that a Gather need not convert back."""
        indices = positions if self.is_prefix else self._to_indices(positions)
        self.axes.origins[indices, self] = positions
        return indices

    def to_positions(self, indices: Tensor) -> Tensor:
        """They lie on the axis, whatever the indices are."""
        positions = indices if self.is_prefix else self._to_positions(indices)
        return h.clamp(self.b, positions, 0, self.axes.scalar(self.length) - 1)

    def list_positions(self, rows: Tensor) -> Tensor:
        """Those of the first `rows` elements."""
        return self.to_positions(self.axes.iota(rows))

    def _count(self) -> Tensor:
        return self.b.ReduceSum(self.b.cast(self.mask, types.INT64))

    def _to_indices(self, positions: Tensor) -> Tensor:
        return self.b.Gather(self._running_count, positions) - 1

    def _to_positions(self, indices: Tensor) -> Tensor:
        inside = h.clamp(self.b, indices, 0, self.axes.scalar(self.length) - 1)
        return self.b.Gather(self._all_positions, inside)

    @cached_property
    def _running_count(self) -> Tensor:
        return self.b.CumSum(self.b.cast(self.mask, types.INT64), self.b.constant(0))

    @cached_property
    def _all_positions(self) -> Tensor:
        return self._compact(self.length)

    def _compact(self, rows: Tensor) -> Tensor:
        b, wanted, length = self.b, h.get_static_value(rows), h.get_static_value(self.length)
        if wanted and length and wanted <= min(length, h.MAX_K) and length < 2**24:
            keys = b.Where(self.mask, b.cast(self.length - self.positions, types.FLOAT), 0)
            best = b.multi_op("TopK", h.unsqueeze(b, keys, 0), [wanted], axis=1, outputs=2)[1]
            return h.squeeze(b, best, 0)
        slots = h.at_most(b, b.Where(self.mask, self._running_count - 1, rows), rows)
        empty = h.full(b, [rows + 1], 0, types.INT64)
        return h.take(b, b.ScatterND(empty, h.trailing(b, slots, 1), self.positions), 0, 0, rows)


class Whole(Axis):
    """An axis with no padding."""

    is_padded, is_prefix = False, True

    @cached_property
    def mask(self) -> Tensor:
        return self.positions > -1

    @cached_property
    def count(self) -> Tensor:
        return self.length


class WindowAxis(Axis):
    """The elements lie side by side, from `start` or from the front."""

    def __init__(
        self, axes: "Axes", length: Tensor, count: Tensor, start: Tensor | None = None
    ) -> None:
        super().__init__(axes, length)
        self._given, self.start, self.is_prefix = count, start, start is None

    @cached_property
    def mask(self) -> Tensor:
        if self.start is None:
            return self.positions < self.count
        return h.within(self.positions - self.start, self.count)

    def _count(self) -> Tensor:
        return self._given

    def _to_indices(self, positions: Tensor) -> Tensor:
        return positions - self.axes.scalar(self.start or self.length * 0)

    def _to_positions(self, indices: Tensor) -> Tensor:
        return indices + self.axes.scalar(self.start or self.length * 0)


class SelectedAxis(Axis):
    def __init__(self, axes: "Axes", length: Tensor, mask: Tensor) -> None:
        super().__init__(axes, length)
        self.mask = mask

    def list_positions(self, rows: Tensor) -> Tensor:
        return self._compact(rows)


class Joined(Axis):
    """One axis after another, as Concat leaves them."""

    def __init__(self, axes: "Axes", parts: Sequence[Axis]) -> None:
        super().__init__(axes, functools.reduce(operator.add, (part.length for part in parts)))
        self.parts = parts

    @cached_property
    def mask(self) -> Tensor:
        # Old releases don't concatenate BOOL.
        masks = (self.b.cast(part.mask, types.FLOAT) for part in self.parts)
        return self.b.Concat(*masks, axis=0) > 0

    def _count(self) -> Tensor:
        if len(self.parts) > _MAX_SUMMED_COUNTS:
            return super()._count()
        return functools.reduce(operator.add, (part.count for part in self.parts))

    def _to_positions(self, indices: Tensor) -> Tensor:
        if len(self.parts) > _MAX_SUMMED_COUNTS:
            return super()._to_positions(indices)
        found, offset = self.parts[0].to_positions(indices), self.b.constant(0)
        for before, part in itertools.pairwise(self.parts):
            indices = indices - self.axes.scalar(before.count)
            offset += self.axes.scalar(before.length)
            found = self.b.Where(indices < 0, found, part.to_positions(indices) + offset)
        return found


class Product(Axis):
    """Two axes that a Reshape has made into one."""

    def __init__(self, axes: "Axes", outer: Axis, inner: Axis) -> None:
        super().__init__(axes, outer.length * inner.length)
        self.outer, self.inner = outer, inner
        self.is_prefix = outer.is_prefix and not inner.is_padded

    @cached_property
    def mask(self) -> Tensor:
        b = self.b
        outer, inner = (b.cast(axis.mask, types.FLOAT) for axis in (self.outer, self.inner))
        return b.Reshape(h.unsqueeze(b, outer, 1) * inner, [-1]) > 0

    def _count(self) -> Tensor:
        return self.outer.count * self.inner.count

    def _to_indices(self, positions: Tensor) -> Tensor:
        row, column = self._divide(positions, self.inner.length)
        count = self.axes.scalar(self.inner.count)
        return self.outer.to_indices(row) * count + self.inner.to_indices(column)

    def _to_positions(self, indices: Tensor) -> Tensor:
        row, column = self._divide(indices, self.inner.count)
        length = self.axes.scalar(self.inner.length)
        return self.outer.to_positions(row) * length + self.inner.to_positions(column)

    def _divide(self, x: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
        divisor = h.at_least(self.b, self.axes.scalar(size), 1)
        row = x / divisor
        return row, x - row * divisor


class Axes:
    """Makes axes, once each."""

    def __init__(self, b: Builder) -> None:
        self.b, self.intervals = b, Intervals(b)
        self.by_count: dict[Hashable, Axis] = {}
        self.origins: dict[tuple[Tensor, Axis], Tensor] = {}  # indices, and their positions
        self.iotas: dict[Tensor, Hashable] = {}  # each with its length
        self._made: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Any) -> Any:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def scalar(self, size: Tensor) -> Tensor:
        found: Tensor = self.once(("scalar", size), lambda: self.b.Squeeze(size, [0]))
        return found

    def iota(self, length: Tensor) -> Tensor:
        """A Range, since a detector's longest would be a large constant."""
        key = identify(length)
        made: Tensor = self.once(("iota", key), lambda: self.b.Range(0, self.scalar(length), 1))
        self.iotas[made] = key
        return made

    def whole(self, length: Tensor | int) -> Axis:
        key = length if isinstance(length, int) else identify(length)
        size = [key] if isinstance(key, int) else None
        found: Axis = self.once(
            (Whole, key),
            lambda: Whole(self, self.b.constant(size) if size else length),  # type: ignore[arg-type]
        )
        return found

    def prefix(self, length: Tensor, count: Tensor) -> Axis:
        key = WindowAxis, identify(length), identify(count)
        found: Axis = self.once(key, lambda: WindowAxis(self, length, count))
        return found

    def select(self, parent: Axis, chosen: Tensor) -> Axis:
        """`chosen` has one BOOL for each position, or one for all."""

        def make() -> Axis:
            if isinstance(parent, WindowAxis) and not chosen.rank:
                return WindowAxis(
                    self, parent.length, self.b.Where(chosen, parent.count, 0), parent.start
                )
            is_complete = chosen.rank and not parent.is_padded
            return SelectedAxis(
                self, parent.length, chosen if is_complete else parent.mask & chosen
            )

        found: Axis = self.once((SelectedAxis, parent, chosen), make)
        return found

    def join(self, parts: Sequence[Axis]) -> Axis:
        found: Axis = self.once((Joined, *parts), lambda: Joined(self, parts))
        return found

    def multiply(self, factors: Sequence[Axis]) -> Axis:
        factors = [each for each in factors if each is not self.whole(1)]
        if not any(factor.is_padded for factor in factors):
            return self.whole(h.product(self.b, (factor.length for factor in factors)))
        if len(factors) == 1:
            return factors[0]
        outer, inner = self.multiply(factors[:-1]), factors[-1]
        found: Axis = self.once((Product, outer, inner), lambda: Product(self, outer, inner))
        return found
