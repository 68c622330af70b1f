"""Walks the graph, and emits for each node that meets a data-dependent size its padded form."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from onnxdoctor.errors import CannotFix, require
from onnxdoctor.ir import dims, types
from onnxdoctor.ir.builder import Builder, Operand
from onnxdoctor.ir.facts import Origin
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.op_traits import RANDOM
from onnxdoctor.ir.shape_inference.shapes import SHAPE_OPERANDS
from onnxdoctor.ir.traversal import list_reads, walk_nodes
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.bounded_shapes.axes import Axes, Axis, identify
from onnxdoctor.transforms.bounded_shapes.extents import Extent, list_extents
from onnxdoctor.transforms.bounded_shapes.gathering import Gatherer
from onnxdoctor.transforms.suppression import Kept

SELECTIONS = frozenset({"Compress", "NonMaxSuppression", "NonZero", "Unique"})
# These fail on values that the original would not have given them.
_FRAGILE = frozenset({"Div", "Gather", "GatherElements", "GatherND", "Mod"})
_REDUNDANT = frozenset({"Cast", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Not"})


class _Unpaddable(CannotFix):
    """It names the node already."""


class Padded(NamedTuple):
    tensor: Tensor
    axes: dict[int, Axis]  # the padded ones, by number

    @property
    def rank(self) -> int:
        return h.get_rank(self.tensor)


Handler = Callable[["Padder", Node], Padded | Sequence[Padded | None]]
_HANDLERS: dict[str, Handler] = {}
_PLUGINS: set[str] = set()


def pads(*operators: str, plugins: bool = False) -> Callable[[Handler], Handler]:
    """Register `pad(p, node)`, which reads its inputs with `p.read`."""

    def decorate(handler: Handler) -> Handler:
        _HANDLERS.update(dict.fromkeys(operators, handler))
        _PLUGINS.update(operators if plugins else ())
        return handler

    return decorate


class Padder:
    """It only adds nodes, to the main graph. Branches and loop bodies are flattened into that."""

    def __init__(
        self,
        b: Builder,
        static_nms: bool = False,
        static_rows: int | None = None,
        pads_every_size: bool = False,
    ) -> None:
        self.b, self.static_nms, self.static_rows = b, static_nms, static_rows
        self.pads_every_size = pads_every_size  # and not only those that follow a selection
        self.padded_nodes: set[Node] = set()
        self.axes = Axes(b)
        self.intervals, self.gatherer = self.axes.intervals, Gatherer(self.axes)
        self.values: dict[Tensor, Padded] = {}
        self.suppressions: list[Kept] = []
        self.is_speculating = False  # in nodes that the original might have skipped

    def read(self, tensor: Tensor) -> Padded:
        return self.values.get(tensor) or Padded(tensor, {})

    def read_plain(self, node: Node, start: int = 0) -> list[Tensor]:
        """The inputs from `start` on, which must have no padding."""
        given = [self.read(tensor) for tensor in node.inputs[start:]]
        require(not any(x.axes for x in given), "an input has a data-dependent shape")
        return [x.tensor for x in given]

    def read_extents(self, node: Node, index: int) -> list[Extent]:
        given = self.read(node.inputs[index])
        require(not given.axes, "its rank is data-dependent")
        return list_extents(self.axes, given.tensor)

    def visit(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self.b.prefix = node.name or node.op
            try:
                self._visit(node)
            except _Unpaddable:
                raise
            except CannotFix as error:
                raise _Unpaddable(f"{node} can't run on padded tensors: {error}") from None

    def _visit(self, node: Node) -> None:
        is_inner = node.graph is not self.b.graph
        is_reached = is_inner or any(tensor in self.values for tensor in list_reads(node))
        if self._must_pad(node):
            return self.pad(node)
        if (is_reached or self.pads_every_size) and self._is_sized_by_data(node):
            try:
                return self.pad(node)
            except CannotFix:  # other fixes, or TensorRT itself, may take it as it is
                if is_inner or (self.static_rows and not node.bodies):
                    raise
        if is_reached:
            self._copy(node)
        return None

    def pad(self, node: Node) -> None:
        handler = _HANDLERS.get(node.op if node.op in _PLUGINS else node.kind)
        if handler is None:
            raise CannotFix(f"that is not implemented for {node.op}")
        results = handler(self, node)
        results = [results] if isinstance(results, Padded) else results
        pairs = [(y, x) for y, x in zip(node.outputs, results, strict=False) if y.name and x]
        for _, result in pairs:
            _check_volume(result.tensor)
        self.values.update(pairs)
        self.padded_nodes.update(walk_nodes([node]))

    def _must_pad(self, node: Node) -> bool:
        if any(self.read(tensor).axes for tensor in list_reads(node)):
            return True
        if self.is_speculating and (node.bodies or node.kind in _FRAGILE):
            return node.outputs[0].fact.value is None
        return any(
            (each.kind in SELECTIONS and each.outputs[0].origin is not Origin.CONSTANT)
            or (each.op in _PLUGINS and self.static_nms)
            for each in walk_nodes([node])
        )

    def _is_sized_by_data(self, node: Node) -> bool:
        if not node.bodies:
            return any(self._holds_data(node.input(i)) for i in SHAPE_OPERANDS.get(node.kind, ()))
        if self.static_nms and node.kind == "Loop" and runs_over_batch(node):
            return True  # not needed, but a batch is faster, and CUDA graphs can hold it
        shapes = (y.shape or () for each in walk_nodes([node]) for y in each.outputs)
        return any(dims.depends_on_data(size) for shape in shapes for size in shape)

    def _holds_data(self, tensor: Tensor | None) -> bool:
        return tensor is not None and self.intervals.holds_data(self.read(tensor).tensor)

    def _copy(self, node: Node) -> None:
        b = self.b
        require(node.op not in RANDOM or not self.is_speculating, "it is random")
        copies = {tensor: self.read(tensor).tensor for tensor in list_reads(node)}
        b.repeat([node], copies)
        for tensor in (tensor for tensor in node.outputs if tensor.name):
            self.values[tensor] = Padded(self._detach(copies[tensor]), {})

    def _detach(self, x: Tensor) -> Tensor:
        """A dimension that lay beside a count in some shape must not seem to depend on data."""
        b, known = self.b, x.fact.elements
        if x.fact.value is not None and not x.is_stored:
            return b.constant(x.fact.value)
        if known is None or (x.rank or 0) > 1 or x.dtype != types.INT64:
            return x
        if not self.intervals.holds_data(x) or any(each in self.axes.by_count for each in known):
            return x
        extents = list_extents(self.axes, x)
        if any(extent.holds_data for extent in extents):
            return x
        sizes = b.sizes(*(extent.value for extent in extents))
        return sizes if x.rank else self.axes.scalar(sizes)

    def repeat(self, node: Node, *inputs: Tensor | None) -> list[Tensor]:
        """The node's operator on other inputs. A mask that is computed twice becomes one."""
        if node.op not in _REDUNDANT:
            return h.repeat_op(self.b, node, *inputs)
        values = (x if x is None or x.fact.value is None else repr(x.fact.value) for x in inputs)
        key = node.op, *node.attrs.items(), *values
        found: list[Tensor] = self.axes.once(key, lambda: h.repeat_op(self.b, node, *inputs))
        return found

    def axis(self, x: Padded, number: int) -> Axis:
        number = h.get_axis(x.tensor, number)
        if number in x.axes:
            return x.axes[number]
        size = (x.tensor.shape or ())[number]
        found: Axis = self.axes.once(
            ("size", size), lambda: self.axes.whole(self.b.size(x.tensor, number))
        )
        return found

    def list_axes(self, x: Padded) -> list[Axis]:
        return [self.axis(x, number) for number in range(x.rank)]

    def fill(self, x: Padded, value: Operand, numbers: Iterable[int] | None = None) -> Tensor:
        """With `value` in the padding of these axes, or of all."""
        mask = self.mask(x, numbers)
        return x.tensor if mask is None else h.choose(self.b, mask, x.tensor, value)

    def mask(self, x: Padded, numbers: Iterable[int] | None = None) -> Tensor | None:
        chosen = [n for n in (x.axes if numbers is None else numbers) if n in x.axes]
        masks = [h.trailing(self.b, x.axes[n].mask, x.rank - 1 - n) for n in chosen]
        return functools.reduce(operator.and_, masks) if masks else None

    def move(self, x: Padded, number: int, target: Axis) -> Padded:
        """With its elements along one axis at the positions of `target`, as far as that reaches."""
        axis, tensor = self.axis(x, number), x.tensor
        if axis is not target:
            lengths = [h.get_static_value(each.length) for each in (target, axis)]
            if not (axis.is_prefix and target.is_prefix):
                tensor = self.gatherer.gather(tensor, number, axis, self._match(axis, target))
            elif identify(axis.length) != identify(target.length):
                if lengths[0] and lengths[1] and lengths[0] < lengths[1]:
                    tensor = h.take(self.b, tensor, number, 0, target.length)
                else:
                    tensor = self.gatherer.gather(tensor, number, axis, self._match(axis, target))
        return with_axes(tensor, x.axes | {number: target})

    def _match(self, axis: Axis, target: Axis) -> Tensor:
        def find() -> Tensor:
            if target.is_prefix:
                return axis.list_positions(target.length)
            return axis.to_positions(target.to_indices(target.positions))

        found: Tensor = self.axes.once(("match", axis, target), find)
        return found

    def align(self, operands: Sequence[tuple[Padded, int]]) -> list[Padded]:
        """For axes that have equal counts, or else the model would fail."""
        axes = [self.axis(x, number) for x, number in operands]
        if not any(axis.is_padded for axis in axes):
            return [x for x, _ in operands]
        target = next((axis for axis in axes if not axis.is_padded), axes[0])
        return [self.move(x, number, target) if number in x.axes else x for x, number in operands]

    def concatenate(self, parts: Sequence[Padded], number: int) -> Padded:
        b = self.b
        for other in sorted({n for x in parts for n in x.axes} - {number}):
            parts = self.align([(x, other) for x in parts])
        parts = [x for x in parts if (x.tensor.shape or ())[number] != 0] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        tensor = b.Concat(*(x.tensor for x in parts), axis=number)
        if not any(number in x.axes for x in parts):
            return Padded(tensor, parts[0].axes)
        joined = self.axes.join([self.axis(x, number) for x in parts])
        result = with_axes(tensor, parts[0].axes | {number: joined})
        total = h.get_static_value(joined.count)  # as in Pad to a fixed length
        return result if total is None else self.move(result, number, self.axes.whole(total))


def with_axes(tensor: Tensor, axes: dict[int, Axis] | Sequence[Axis]) -> Padded:
    pairs = axes.items() if isinstance(axes, dict) else enumerate(axes)
    return Padded(tensor, {number: axis for number, axis in pairs if axis.is_padded})


def runs_over_batch(loop: Node) -> bool:
    """As `tf.map_fn` does."""
    count = loop.inputs[0].fact.elements if loop.inputs else None
    batches = [x.shape[0] for x in loop.graph.model.inputs if x.shape]
    return count is not None and isinstance(count[0], dims.Size) and count[0] in batches


def _check_volume(x: Tensor) -> None:
    count = dims.compute_volume(x.shape or ())
    is_too_large = isinstance(count, int) and count > h.MAX_ELEMENTS
    require(not is_too_large, f"its result would be {dims.format_shape(x.shape)}")
