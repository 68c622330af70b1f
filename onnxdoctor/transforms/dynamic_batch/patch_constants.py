"""Patches the constants that hard-code the batch size."""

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
from onnxdoctor.ir.schema import find_schema, get_argument
from onnxdoctor.ir.shape_inference import infer_input, infer_node
from onnxdoctor.ir.shape_inference.shapes import TO_THE_END
from onnxdoctor.ir.traversal import find_downstream
from onnxdoctor.transforms import constant_folding
from onnxdoctor.transforms import helpers as f
from onnxdoctor.transforms.control_flow.loop import Loop
from onnxdoctor.transforms.dynamic_batch.batch_axis import ADVICE, BatchAxisTracker


class ConstantPatcher(BatchAxisTracker):
    def __init__(self, model: Model, size: int, batch: Size, source: tuple[Tensor, int]) -> None:
        super().__init__(model, size, batch)
        self._model, self._source = model, source
        self._patchers: dict[str, Callable[[Builder, Node], None]] = {
            **dict.fromkeys(BROADCASTING, self._patch_broadcasting),
            **dict.fromkeys(RECURRENT, self._patch_recurrent),
            **dict.fromkeys(("Concat", "GatherElements", "ScatterElements"), self._patch_along),
            "Expand": self._patch_expand,
            "Flatten": self._patch_flatten,
            "GridSample": self._patch_grid,
            "Reshape": self._patch_reshape,
            "Resize": self._patch_resize,
            "ScatterND": self._patch_scatter,
            "Slice": self._patch_slice,
            "Squeeze": self._patch_squeeze,
        }

    def run(self) -> None:
        """Call it once the inputs are declared dynamic. Raises CannotFix."""
        for tensor in self._model.inputs:
            tensor.fact = infer_input(tensor)
        self._walk(self._model.graph)

    def _walk(self, graph: Graph) -> None:
        for node in list(graph.nodes):
            batched = [tensor for tensor in node.inputs if self.find_axis(tensor) is not None]
            if batched and node.kind in self._patchers:
                with Builder(graph, node.label) as b:
                    self._patchers[node.kind](b, node)
                constant_folding.fold_nodes(b.nodes)
            if node.removed:
                continue
            infer_node(node)
            if node.bodies:
                loop = Loop.of(node) if node.kind in ("Loop", "Scan") else None
                for state in loop.states if loop else ():  # inference saw a static batch come back
                    state.variable.fact = replace(state.variable.fact, shape=state.initial.shape)
                for body in node.bodies:
                    self._walk(body)
                infer_node(node)
            elif (
                batched and node.kind not in ("Shape", "Size") and find_schema(node.op, node.opset)
            ):
                self.check_node(node, batched[0])

    def _find_batched(self, node: Node) -> tuple[Tensor, int]:
        """The first input that has a batch axis, and that axis."""
        return next((x, axis) for x in node.inputs if (axis := self.find_axis(x)) is not None)

    def _patch_flatten(self, b: Builder, node: Node) -> None:
        x, cut = node.inputs[0], node.attrs.get("axis", 1)
        cut, outer = cut + (x.rank or 0) * (cut < 0), self.outer_volume(x)
        is_in_front = (self.find_axis(x) or 0) < cut
        front = dims.compute_volume(self.old_shape(x)[:cut])
        self.before_batch[node.outputs[0]] = outer if is_in_front else outer // front

    def _patch_reshape(self, b: Builder, node: Node) -> None:
        x, y = node.inputs[0], node.outputs[0]
        require(len(node.inputs) > 1, f"{node} has its shape as an attribute (before opset 5)")
        target, old = node.inputs[1].fact.elements, self.old_shape(y)
        if target is None or None in target:
            return  # computed from something that we can't follow, which is most likely a shape
        outer = self.outer_volume(x)
        follows = [axis for axis, size in enumerate(target) if self.has_batch(size)]
        axis = follows[0] if follows else self.find_reshaped_axis(old, outer, node)
        self.before_batch[y] = outer // dims.compute_volume(old[:axis])
        copies = target[axis] == 0 and axis == self.find_axis(x)
        if follows or target[axis] == -1 or copies:
            return
        inferred = target.index(-1) if -1 in target else None
        if inferred is None or isinstance(old[inferred], int):
            if inferred is not None:
                _set_dim(b, node, 1, inferred, old[inferred])  # type: ignore[arg-type]
            _set_dim(b, node, 1, axis, -1)
        else:
            per_item = b.Gather(node.inputs[1], [axis]) / self.size
            _set_dim(b, node, 1, axis, b.size(*self._source) * per_item)

    def _patch_resize(self, b: Builder, node: Node) -> None:
        axis, sizes = self.find_axis(node.inputs[0]), node.input(3)
        rank = node.inputs[0].rank or 1
        axes = [each % rank for each in node.attrs.get("axes", range(rank))]
        if sizes is not None and axis is not None and axis in axes:
            target = sizes.fact.elements
            if target and not self.has_batch(target[axes.index(axis)]):
                _set_dim(b, node, 3, axes.index(axis), b.size(node.inputs[0], axis))

    def _patch_expand(self, b: Builder, node: Node) -> None:
        x, target = node.inputs[0], node.inputs[1].fact.elements
        position = (self.find_axis(x) or 0) - (x.rank or 0) + len(target or ())
        if target and position >= 0 and isinstance(target[position], int) and target[position] != 1:
            _set_dim(b, node, 1, position, 1)

    def _patch_slice(self, b: Builder, node: Node) -> None:
        x = node.inputs[0]
        axis = self.find_axis(x)
        starts = node.attrs["starts"] if "starts" in node.attrs else node.inputs[1].fact.elements
        ends = node.attrs["ends"] if "ends" in node.attrs else node.inputs[2].fact.elements
        if axis is None or starts is None or ends is None:
            return
        axes = [each % (x.rank or 1) for each in get_argument(node, "axes") or range(len(starts))]
        if axis not in axes:
            return
        position, whole = axes.index(axis), self.old_shape(x)[axis]
        start, end = starts[position], ends[position]
        if self.has_batch(end):
            return
        is_whole = start == 0 and isinstance(end, int) and isinstance(whole, int) and end >= whole
        require(is_whole, f"{node} slices the batch axis; {ADVICE}")
        if "ends" in node.attrs:
            node.attrs["ends"] = [*ends[:position], TO_THE_END, *ends[position + 1 :]]
        else:
            dtype = node.inputs[2].dtype
            edit.set_input(node, 2, b.cast(node.inputs[2], types.INT64))
            _set_dim(b, node, 2, position, TO_THE_END)
            edit.set_input(node, 2, b.cast(node.inputs[2], dtype))

    def _patch_squeeze(self, b: Builder, node: Node) -> None:
        """An output that dropped its batch of 1 keeps it now."""
        x, y = node.inputs[0], node.outputs[0]
        old = self.old_shape(x)
        target = get_argument(node, "axes") or [axis for axis, size in enumerate(old) if size == 1]
        axes = {axis % len(old) for axis in target}
        if self.find_axis(x) in axes:
            can_stay = self.find_axis(x) == 0 and can_keep_batch(node)
            require(can_stay, f"{node} removes the batch axis; {ADVICE}")
        kept = axes - {self.find_axis(x)}
        b.replace(node, f.squeeze(b, x, *kept))
        shape = tuple(dim for axis, dim in enumerate(x.shape or ()) if axis not in kept)
        y.fact = replace(x.fact, shape=shape)

    def _patch_along(self, b: Builder, node: Node) -> None:
        x, axis = self._find_batched(node)
        if axis != f.get_axis(x, node.attrs.get("axis", 0)):
            self._expand_to_batch(b, node, range(len(node.inputs)), axis, b.size(x, axis))

    def _patch_recurrent(self, b: Builder, node: Node) -> None:
        axis = 0 if node.attrs.get("layout") else 1
        require(self.find_axis(node.inputs[0]) == axis, f"{node} uses the batch as its time axis")
        size = b.size(node.inputs[0], axis)
        self._expand_to_batch(b, node, [4], 0, size)
        self._expand_to_batch(b, node, [5, 6], axis, size)

    def _patch_grid(self, b: Builder, node: Node) -> None:
        self._expand_to_batch(b, node, [0, 1], 0, b.size(self._find_batched(node)[0], 0))

    def _expand_to_batch(
        self, b: Builder, node: Node, indices: Iterable[int], axis: int, size: Tensor
    ) -> None:
        """Expand these inputs along the batch axis, where they are the same for every item."""
        for index in indices:
            x = node.input(index)
            if x and x.shape and isinstance(x.shape[axis], int):
                sizes = [size if each == axis else 1 for each in range(len(x.shape))]
                edit.set_input(node, index, b.Expand(_take_one_item(b, x, axis), b.sizes(*sizes)))

    def _patch_broadcasting(self, b: Builder, node: Node) -> None:
        x, axis = self._find_batched(node)
        from_end = axis - (x.rank or 0)
        for index, other in enumerate(node.inputs):
            shape = other.shape or ()
            size = shape[from_end] if len(shape) >= -from_end else 1
            if isinstance(size, int) and size > 1:
                axis = len(shape) + from_end
                if (x.shape or ())[from_end] == self.batch:
                    edit.set_input(node, index, _take_one_item(b, other, axis))
                else:  # such as a mask for each head, where heads and batch share an axis
                    require(self.size == 1, f"{node} broadcasts the batch with '{other.name}'")
                    require(self.before_batch.get(x, 1) == 1, f"{node} reads an interleaved batch")
                    times = [b.size(*self._source) if a == axis else 1 for a in range(len(shape))]
                    edit.set_input(node, index, b.Tile(other, b.sizes(*times)))

    def _patch_scatter(self, b: Builder, node: Node) -> None:
        """x[..., 0:2] = y exports with constant indices, each of which holds a batch index."""
        x, indices, updates = node.inputs
        if indices.origin is not Origin.CONSTANT:
            return
        reason = f"{node} writes to hard-coded batch indices; use Concat in the source model"
        table = constant_folding.evaluate(indices)
        require(self.size == 1 and table.ndim > 1 and table.shape[0] == 1, reason)
        require(all(self.find_axis(t) in (0, None) for t in (x, updates)), reason)
        size = b.size(*self._source)
        self._expand_to_batch(b, node, [0, 2], 0, size)
        first_column = np.eye(1, table.shape[-1], dtype=np.int64)[0]
        numbers = f.trailing(b, f.iota(b, size), table.ndim - 1)
        edit.set_input(node, 1, indices + numbers * first_column)


def _set_dim(b: Builder, node: Node, index: int, position: int, size: Tensor | int) -> None:
    sizes = node.inputs[index]
    if sizes.value is not None:
        parts: list[Any] = sizes.value.tolist()
        parts[position] = size
    else:
        parts = [f.take(b, sizes, 0, 0, position), size, f.take(b, sizes, 0, position + 1)]
    edit.set_input(node, index, b.sizes(*parts))


def _take_one_item(b: Builder, x: Tensor, axis: int) -> Tensor:
    """What `x` holds for one item of the batch."""
    if (x.shape or ())[axis] == 1:
        return x
    reason = f"'{x.name}' has different values for each batch item"
    require(x.origin is Origin.CONSTANT, reason)
    value = constant_folding.evaluate(x)
    first = np.take(value, [0], axis)
    require(np.array_equal(value, np.broadcast_to(first, value.shape)), reason)
    return b.constant(first)


def can_keep_batch(node: Node) -> bool:
    """Whether all that follows the node would also work with a batch axis in front."""
    return all(map(_is_pointwise, find_downstream(node)))


def _is_pointwise(node: Node) -> bool:
    varying = [tensor for tensor in node.inputs if tensor.name and not tensor.is_stored]
    are_numbers = all(set(t.shape or ()) <= {1} for t in node.inputs if t.is_stored)
    return node.kind in ELEMENTWISE and len(varying) == 1 and are_numbers
