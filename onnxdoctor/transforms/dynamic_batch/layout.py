"""What is known of how each tensor depends on the batch.

A run on a batch is held against the runs on each of its items alone. A tensor is then one of:

- shared: the same in all these runs;
- batched: the items' own tensors, joined as its `Layout` says;
- computed from the batch size (`sizes.py`), which may decide shapes but no values.

Batched indices may also count from the start of the batch, not of their item (`positions.py`).
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np

from onnxdoctor.errors import CannotFix
from onnxdoctor.ir import dims
from onnxdoctor.ir.dims import Dim, Size
from onnxdoctor.ir.facts import Array
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.transforms.helpers import get_rank


@dataclass(frozen=True)
class Layout:
    """The batch lies in `axis`, which is [outer, count, inner] flattened."""

    axis: int
    # The batch size or, after NonZero and the like, the sum of what each item selected.
    count: Size
    outer: Dim = 1
    inner: Dim = 1
    # All slices along the axis are equal, so that any other outer and inner would do.
    is_uniform: bool = field(default=False, compare=False)

    @property
    def size(self) -> Dim:
        return self.outer * self.count * self.inner

    def move(self, axis: int) -> "Layout":
        return replace(self, axis=axis)


class BatchFacts:
    """A tensor that is in neither `layouts` nor `from_size` is shared."""

    def __init__(self, batch: Size) -> None:
        self.batch = batch
        self.layouts: dict[Tensor, Layout] = {}  # of a sequence: that of each of its tensors
        self.from_size: set[Tensor] = set()
        # Of small tensors that are not batched: numbers and Sizes. None where one depends on the
        # batch size in a way that we can't follow.
        self.elements: dict[Tensor, Array] = {}
        # What indices gain from each item to the next. It broadcasts to the tensor.
        self.offsets: dict[Tensor, Array] = {}
        self.empty: set[Tensor] = set()  # sequences, which then have any layout
        # Counts such as batch * windows // windows, where the division is not known to be exact.
        # Only shared values are repeated that often, and must then meet a tensor of the batch.
        self.quotients: set[Size] = set()
        self._counts: dict[object, Size] = {}
        self._symbols = set(batch.symbols)

    def make_count(self, selection: object) -> Size:
        """How much the whole batch selects. The same selection has the same count."""
        count = self._counts.setdefault(selection, dims.make_unknown(from_data=True))
        self._symbols |= count.symbols
        return count

    def varies(self, size: object) -> bool:
        """Whether a dimension or an element can differ between the batch and an item alone."""
        return size is None or (isinstance(size, Size) and bool(size.symbols & self._symbols))

    def factor(self, size: Dim | None) -> tuple[Size, Dim] | None:
        """`size` as a count times something shared."""
        symbols = size.symbols & self._symbols if isinstance(size, Size) else set()
        if len(symbols) != 1:
            return None
        count = Size([((symbols.pop(),), 1)])
        rest = divide(size, count)
        return None if rest is None or self.varies(rest) else (count, rest)

    def is_shared(self, tensor: Tensor) -> bool:
        return tensor not in self.layouts and tensor not in self.from_size

    def find_batched(self, node: Node) -> list[int]:
        return [index for index, tensor in enumerate(node.inputs) if tensor in self.layouts]

    def set_layout(self, tensor: Tensor, layout: Layout) -> None:
        """Also corrects the tensor's shape, in which inference can lose the batch."""
        self.layouts[tensor] = layout
        if (shape := tensor.shape) is not None and shape[layout.axis] != layout.size:
            shape = (*shape[: layout.axis], layout.size, *shape[layout.axis + 1 :])
            tensor.fact = replace(tensor.fact, shape=shape, value=None, symbolic=None)

    def set_offsets(self, tensor: Tensor, offsets: Array | Sequence[Any]) -> None:
        """They are kept at the tensor's rank, with size 1 in each axis in which they are equal."""
        array = np.array(offsets, object, ndmin=get_rank(tensor))
        for axis in range(array.ndim):
            if array.size and (array == (first := array.take([0], axis))).all():
                array = first
        if (array != 0).any():
            self.offsets[tensor] = array

    def forget(self, tensor: Tensor) -> None:
        for known in (self.layouts, self.elements, self.offsets):
            known.pop(tensor, None)
        self.from_size.discard(tensor)
        self.empty.discard(tensor)

    def copy(self, source: Tensor, target: Tensor) -> None:
        self.forget(target)
        if source in self.layouts:
            self.set_layout(target, self.layouts[source])
        if source in self.offsets:
            self.offsets[target] = self.offsets[source]
        if source in self.from_size:
            self.from_size.add(target)
            self.elements[target] = self.elements[source]
        if source in self.empty:
            self.empty.add(target)

    def require_shared(self, node: Node, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            if tensor in self.layouts:
                refuse_across(node, tensor, self.layouts[tensor])
            if tensor in self.from_size:
                refuse(node, f"reads '{tensor.name}', which depends on the size of the batch")

    def match(self, node: Node, tensors: Sequence[Tensor], *, must_agree: bool = False) -> Layout:
        """The layout of batched tensors whose slices along the batch axis meet, one to one.

        `must_agree`: the node fails where their sizes differ, so that those need not be known.
        """

        def rank(x: Tensor) -> tuple[bool, bool]:
            return self.layouts[x].count in self.quotients, self.layouts[x].is_uniform

        first = min(tensors, key=rank)
        layout = self.layouts[first]
        for tensor in tensors:
            other = self.layouts[tensor]
            fits = other.size == layout.size
            if must_agree and other.count == layout.count:
                fits = fits or "?" in f"{layout.inner}{other.inner}"
            elif must_agree and other.count in self.quotients:
                fits = layout.count == self.batch and layout.outer == 1
            if not fits or not (other.is_uniform or other.outer == layout.outer):
                refuse_pair(node, first, tensor)
        return replace(layout, is_uniform=all(self.layouts[x].is_uniform for x in tensors))


class Unproven(CannotFix):
    """Its message names the node."""


def refuse(node: Node, reason: str) -> NoReturn:
    raise Unproven(f"{node} {reason}; change that in the source model")


def refuse_across(node: Node, x: Tensor, layout: Layout) -> NoReturn:
    refuse(node, f"mixes or indexes the batch, which lies in axis {layout.axis} of '{x.name}'")


def refuse_pair(node: Node, one: Tensor, other: Tensor) -> NoReturn:
    refuse(node, f"mixes items: '{one.name}' and '{other.name}' hold the batch in different places")


def divide(dividend: Dim | None, divisor: Dim | None) -> Dim | None:
    """None unless it is known to leave no remainder."""
    if dividend is None or divisor is None or divisor == 0:
        return None
    quotient = dividend and dividend // divisor
    return quotient if quotient * divisor == dividend else None
