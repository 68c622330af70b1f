"""Mending each constant that holds the old size of the batch."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from onnxdoctor.errors import require
from onnxdoctor.ir import dims, edit, types
from onnxdoctor.ir.builder import Builder
from onnxdoctor.ir.dims import Size
from onnxdoctor.ir.facts import Origin
from onnxdoctor.ir.graph import Graph, Model, Node, Tensor
from onnxdoctor.ir.op_traits import BROADCASTING, ELEMENTWISE, RECURRENT
from onnxdoctor.ir.schema import argument, schema
from onnxdoctor.ir.shape_inference import fact_of_input, infer_node
from onnxdoctor.ir.traversal import downstream
from onnxdoctor.transforms import constant_folding
from onnxdoctor.transforms import helpers as f
from onnxdoctor.transforms.control_flow.loop import Loop
from onnxdoctor.transforms.dynamic_batch.batch_axis import Tracking


class Freeing(Tracking):
    """Make it while the facts are still those of the old batch, and run it once inputs are open."""

    def __init__(self, model: Model, size: int, batch: Size, source: tuple[Tensor, int]) -> None:
        super().__init__(model, size, batch)
        self._model, self._source = model, source
        self._menders: dict[str, Callable[[Builder, Node], None]] = {
            **dict.fromkeys(BROADCASTING, self._broadcasting),
            **dict.fromkeys(RECURRENT, self._recurrent),
            **dict.fromkeys(("Concat", "GatherElements", "ScatterElements"), self._along_axis),
            "Expand": self._expand,
            "Flatten": self._flatten,
            "GridSample": self._grid,
            "Reshape": self._reshape,
            "Resize": self._resize,
            "ScatterND": self._scatter,
            "Slice": self._slice,
            "Squeeze": self._squeeze,
        }

    def run(self) -> None:
        """Raises CannotFix at the first node that mixes the items of a batch, or picks one."""
        for tensor in self._model.inputs:
            tensor.fact = fact_of_input(tensor)
        self._walk(self._model.graph)

    def _walk(self, graph: Graph) -> None:
        for node in list(graph.nodes):
            batched = [tensor for tensor in node.inputs if self._axis(tensor) is not None]
            if batched and node.kind in self._menders:
                with Builder(graph, node.label) as b:
                    self._menders[node.kind](b, node)
                constant_folding.fold_nodes(b.nodes)
            if node.removed:
                continue
            infer_node(node)
            if node.bodies:
                loop = Loop.of(node) if node.kind in ("Loop", "Scan") else None
                for state in loop.states if loop else ():  # inference saw the batch come back fixed
                    state.variable.fact = replace(state.variable.fact, shape=state.initial.shape)
                for body in node.bodies:
                    self._walk(body)
                infer_node(node)
            elif batched and node.kind not in ("Shape", "Size") and schema(node.op, node.opset):
                self._follow(node, batched[0])

    def _find_batched(self, node: Node) -> tuple[Tensor, int]:
        """The first input that has a batch axis, and that axis."""
        return next((x, axis) for x in node.inputs if (axis := self._axis(x)) is not None)

    def _batch_size(self, b: Builder) -> Tensor:
        return b.size(*self._source)

    def _set_size(self, b: Builder, node: Node, index: int, place: int, size: Tensor | int) -> None:
        sizes = node.inputs[index]
        if sizes.value is not None:
            parts: list[Any] = sizes.value.tolist()
            parts[place] = size
        else:
            parts = [f.take(b, sizes, 0, 0, place), size, f.take(b, sizes, 0, place + 1)]
        edit.set_input(node, index, b.sizes(*parts))

    def _flatten(self, b: Builder, node: Node) -> None:
        x, cut = node.inputs[0], node.attrs.get("axis", 1)
        cut, outer = cut + (x.rank or 0) * (cut < 0), self._outer_volume(x)
        is_in_front = (self._axis(x) or 0) < cut
        front = dims.volume(self._old(x)[:cut])
        self._before_batch[node.outputs[0]] = outer if is_in_front else outer // front

    def _reshape(self, b: Builder, node: Node) -> None:
        x, y = node.inputs[0], node.outputs[0]
        require(len(node.inputs) > 1, f"{node} is older than opset 5")
        asked, old = node.inputs[1].fact.elements, self._old(y)
        if asked is None or None in asked:
            return  # computed from something that we can't follow, which is most likely a shape
        outer = self._outer_volume(x)
        follows = [axis for axis, size in enumerate(asked) if self._has_batch(size)]
        axis = follows[0] if follows else self._place_of_batch(old, outer, node)
        self._before_batch[y] = outer // dims.volume(old[:axis])
        copies = asked[axis] == 0 and axis == self._axis(x)
        if follows or asked[axis] == -1 or copies:
            return
        wild = asked.index(-1) if -1 in asked else None
        if wild is None or isinstance(old[wild], int):
            if wild is not None:
                self._set_size(b, node, 1, wild, old[wild])  # type: ignore[arg-type]
            self._set_size(b, node, 1, axis, -1)
        else:
            per_item = b.Gather(node.inputs[1], [axis]) / self._size
            self._set_size(b, node, 1, axis, self._batch_size(b) * per_item)

    def _resize(self, b: Builder, node: Node) -> None:
        axis, sizes = self._axis(node.inputs[0]), node.input(3)
        rank = node.inputs[0].rank or 1
        axes = [each % rank for each in node.attrs.get("axes", range(rank))]
        if sizes is not None and axis is not None and axis in axes:
            asked = sizes.fact.elements
            if asked and not self._has_batch(asked[axes.index(axis)]):
                self._set_size(b, node, 3, axes.index(axis), b.size(node.inputs[0], axis))

    def _expand(self, b: Builder, node: Node) -> None:
        x, asked = node.inputs[0], node.inputs[1].fact.elements
        place = (self._axis(x) or 0) - (x.rank or 0) + len(asked or ())
        if asked and place >= 0 and isinstance(asked[place], int) and asked[place] != 1:
            self._set_size(b, node, 1, place, 1)

    def _slice(self, b: Builder, node: Node) -> None:
        x = node.inputs[0]
        axis = self._axis(x)
        starts = node.attrs["starts"] if "starts" in node.attrs else node.inputs[1].fact.elements
        ends = node.attrs["ends"] if "ends" in node.attrs else node.inputs[2].fact.elements
        if axis is None or starts is None or ends is None:
            return
        axes = [each % (x.rank or 1) for each in argument(node, "axes") or range(len(starts))]
        if axis not in axes:
            return
        place, whole = axes.index(axis), self._old(x)[axis]
        start, end = starts[place], ends[place]
        if self._has_batch(end):
            return
        is_whole = start == 0 and isinstance(end, int) and isinstance(whole, int) and end >= whole
        require(is_whole, f"{node} takes part of the batch; change that in the source model")
        if "ends" in node.attrs:
            node.attrs["ends"] = [*ends[:place], f.END, *ends[place + 1 :]]
        else:
            dtype = node.inputs[2].dtype
            edit.set_input(node, 2, b.cast(node.inputs[2], types.INT64))
            self._set_size(b, node, 2, place, f.END)
            edit.set_input(node, 2, b.cast(node.inputs[2], dtype))

    def _squeeze(self, b: Builder, node: Node) -> None:
        """An output that dropped its batch of 1 keeps it now."""
        x, y = node.inputs[0], node.outputs[0]
        old = self._old(x)
        asked = argument(node, "axes") or [axis for axis, size in enumerate(old) if size == 1]
        axes = {axis % len(old) for axis in asked}
        if self._axis(x) in axes:
            can_stay = self._axis(x) == 0 and is_last(node)
            require(can_stay, f"{node} drops the batch; change that in the source model")
        kept = axes - {self._axis(x)}
        b.replace(node, f.squeeze(b, x, *kept))
        shape = tuple(dim for axis, dim in enumerate(x.shape or ()) if axis not in kept)
        y.fact = replace(x.fact, shape=shape)

    def _along_axis(self, b: Builder, node: Node) -> None:
        x, axis = self._find_batched(node)
        if axis != f.axis_of(x, node.attrs.get("axis", 0)):
            self._widen(b, node, range(len(node.inputs)), axis, b.size(x, axis))

    def _recurrent(self, b: Builder, node: Node) -> None:
        axis = 0 if node.attrs.get("layout") else 1
        require(self._axis(node.inputs[0]) == axis, f"{node} takes the batch for its time axis")
        size = b.size(node.inputs[0], axis)
        self._widen(b, node, [4], 0, size)
        self._widen(b, node, [5, 6], axis, size)

    def _grid(self, b: Builder, node: Node) -> None:
        self._widen(b, node, [0, 1], 0, b.size(self._find_batched(node)[0], 0))

    def _widen(
        self, b: Builder, node: Node, indices: Iterable[int], axis: int, size: Tensor
    ) -> None:
        """Give these inputs the batch, where they are the same for every item."""
        for index in indices:
            x = node.input(index)
            if x and x.shape and isinstance(x.shape[axis], int):
                sizes = [size if each == axis else 1 for each in range(len(x.shape))]
                edit.set_input(node, index, b.Expand(self._one(b, x, axis), b.sizes(*sizes)))

    def _broadcasting(self, b: Builder, node: Node) -> None:
        x, axis = self._find_batched(node)
        from_end = axis - (x.rank or 0)
        for index, other in enumerate(node.inputs):
            shape = other.shape or ()
            size = shape[from_end] if len(shape) >= -from_end else 1
            if isinstance(size, int) and size > 1:
                axis = len(shape) + from_end
                if (x.shape or ())[from_end] == self._batch:
                    edit.set_input(node, index, self._one(b, other, axis))
                else:  # such as a mask for each head, where heads and batch share an axis
                    require(self._size == 1, f"{node} pairs the batch with '{other.name}'")
                    require(self._before_batch.get(x, 1) == 1, f"{node} interleaves the batch")
                    times = [self._batch_size(b) if a == axis else 1 for a in range(len(shape))]
                    edit.set_input(node, index, b.Tile(other, b.sizes(*times)))

    def _one(self, b: Builder, x: Tensor, axis: int) -> Tensor:
        """What `x` holds for one item of the batch."""
        if (x.shape or ())[axis] == 1:
            return x
        obstacle = f"'{x.name}' differs between the items of the batch"
        require(x.origin is Origin.CONSTANT, obstacle)
        value = constant_folding.evaluate(x)
        first = np.take(value, [0], axis)
        require(np.array_equal(value, np.broadcast_to(first, value.shape)), obstacle)
        return b.constant(first)

    def _scatter(self, b: Builder, node: Node) -> None:
        """x[..., 0:2] = y exports with a constant list of places, each with its item's number."""
        x, places, updates = node.inputs
        if places.origin is not Origin.CONSTANT:
            return
        obstacle = f"{node} writes to fixed items of the batch; use Concat in the source model"
        table = constant_folding.evaluate(places)
        require(self._size == 1 and table.ndim > 1 and table.shape[0] == 1, obstacle)
        require(all(self._axis(t) in (0, None) for t in (x, updates)), obstacle)
        size = self._batch_size(b)
        self._widen(b, node, [0, 2], 0, size)
        first_column = np.eye(1, table.shape[-1], dtype=np.int64)[0]
        numbers = f.trailing(b, f.iota(b, size), table.ndim - 1)
        edit.set_input(node, 1, places + numbers * first_column)


def is_last(node: Node) -> bool:
    """Whether what follows the node would work as well with one more axis in front."""
    return all(map(_is_pointwise, downstream(node)))


def _is_pointwise(node: Node) -> bool:
    varying = [tensor for tensor in node.inputs if tensor.name and not tensor.is_stored]
    are_numbers = all(set(t.shape or ()) <= {1} for t in node.inputs if t.is_stored)
    return node.kind in ELEMENTWISE and len(varying) == 1 and are_numbers
