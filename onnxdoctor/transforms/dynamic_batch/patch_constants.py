"""Patches the constants that hard-code the batch size, each just before the proof reaches it.

A patch changes nothing at the old batch size. Where none fits, the proof refuses the node.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from onnxdoctor.errors import CannotFix, require
from onnxdoctor.ir import dims, edit, types
from onnxdoctor.ir.builder import Builder
from onnxdoctor.ir.dims import Dim, Shape, Size
from onnxdoctor.ir.facts import Origin
from onnxdoctor.ir.graph import Graph, Model, Node, Tensor
from onnxdoctor.ir.op_traits import ELEMENTWISE
from onnxdoctor.ir.schema import get_argument
from onnxdoctor.ir.shape_inference.shapes import TO_THE_END
from onnxdoctor.ir.traversal import find_downstream
from onnxdoctor.transforms import constant_folding
from onnxdoctor.transforms import helpers as f
from onnxdoctor.transforms.dynamic_batch.layout import Layout, divide, refuse
from onnxdoctor.transforms.dynamic_batch.positions import get_index_offsets, is_non_negative
from onnxdoctor.transforms.dynamic_batch.proof import BatchProof
from onnxdoctor.transforms.dynamic_batch.reshaping import read_sizes, split_volume
from onnxdoctor.transforms.dynamic_batch.routes import find_route


class ConstantPatcher(BatchProof):
    """Create it while the facts still hold the old batch size; run it once the inputs don't."""

    def __init__(self, model: Model, size: int, batch: Size, source: tuple[Tensor, int]) -> None:
        super().__init__(model, batch)
        self._size, self._source = size, source
        # For nodes whose first input is batched.
        self._patchers: dict[str, Callable[[Builder, Node, Layout], None]] = {
            **dict.fromkeys(("Gather", "GatherND", "ScatterND"), self._patch_indices),
            "AffineGrid": self._patch_affine_grid,
            "Expand": self._patch_expand,
            "Reshape": self._patch_reshape,
            "Resize": self._patch_resize,
            "Slice": self._patch_slice,
            "Squeeze": self._patch_squeeze,
        }

    def visit(self, node: Node) -> None:
        if self.facts.find_batched(node) and not node.bodies:
            self._patch_shared_inputs(node)
            layout = self.facts.layouts.get(node.inputs[0])
            if layout and layout.count == self.facts.batch and node.kind in self._patchers:
                with self._build(node.graph, node.label) as b:
                    self._patchers[node.kind](b, node, layout)
        elif node.kind in ("Expand", "Reshape") and node.input(1) in self.facts.from_size:
            self._patch_folded_constant(node)
        if not node.removed:
            super().visit(node)

    def expand_to_batch(self, graph: Graph, x: Tensor, layout: Layout) -> Tensor:
        if not self._fits(x, layout):
            return x
        with self._build(graph, x.name) as b:
            one, outer, inner = self._take_one_item(b, x, layout), layout.outer, layout.inner
            size, axes = b.size(*self._source), range(f.get_rank(x))
            if outer == 1:
                sizes = b.sizes(*(size if axis == layout.axis else 1 for axis in axes))
                return (b.Expand if inner == 1 else b.Tile)(one, sizes)
            # Such as a mask for each head, where the heads come before the batch in one axis.
            if not isinstance(outer, int) or not isinstance(inner, int):
                return x
            places = b.constant(np.arange(outer * inner).reshape(outer, 1, inner))
            places = b.Reshape(b.Expand(places, b.sizes(1, size, 1)), [-1])
            return b.Gather(one, places, axis=layout.axis)

    @contextmanager
    def _build(self, graph: Graph, label: str) -> Iterator[Builder]:
        """What a patch adds is proven like any other node."""
        with Builder(graph, label) as b:
            yield b
        constant_folding.fold_nodes(b.nodes)
        for node in b.nodes:
            if not node.removed:
                super().visit(node)

    def _get_old_shape(self, tensor: Tensor) -> Shape:
        shape = self.old_shapes.get(tensor, tensor.shape)
        if shape is None:
            raise CannotFix(f"'{tensor.name}' has an unknown shape; set the inputs with --shape")
        return shape

    def _get_old_size(self, layout: Layout) -> Dim:
        return layout.outer * self._size * layout.inner

    def _fits(self, x: Tensor, layout: Layout) -> bool:
        """Whether a shared tensor has the size that the old batch had."""
        sizes = (x.shape or ())[layout.axis : layout.axis + 1]
        is_batch = layout.count == self.facts.batch
        return self.facts.is_shared(x) and is_batch and sizes == (self._get_old_size(layout),)

    def _take_one_item(self, b: Builder, x: Tensor, layout: Layout) -> Tensor:
        """What a shared tensor holds for each item of the old batch."""
        if self._size == 1:
            return x
        require(x.origin is Origin.CONSTANT, f"'{x.name}' may have different values for each item")
        value = constant_folding.evaluate(x)
        outer: Any = split_volume(value.shape, layout)[0]
        items = value.reshape(outer, self._size, -1)
        require((items == items[:, :1]).all(), f"'{x.name}' has different values for each item")
        shape = [-1 if axis == layout.axis else size for axis, size in enumerate(value.shape)]
        return b.constant(items[:, 0].reshape(shape))

    def _patch_shared_inputs(self, node: Node) -> None:
        """Class tokens, masks, sampling grids and recurrent states: the same for every item."""
        layouts = {i: self.facts.layouts[node.inputs[i]] for i in self.facts.find_batched(node)}
        index, layout = min(layouts.items(), key=lambda each: each[1].is_uniform)
        if node.kind == "Gather" and index == 1:
            self._patch_table(node)
        route = find_route(node, index, layout.axis)
        if route is None and node.kind == "ScatterND" and index == 2 and layout.axis == 0:
            self._expand_input(node, 0, layout)
        for index, axis in route.inputs.items() if route else ():
            x, wanted = node.input(index), layout.move(axis)
            if route is None or x is None or not self._fits(x, wanted):
                continue
            if index not in route.broadcast or layout.size != layout.count:
                self._expand_input(node, index, wanted)
            elif self._size > 1:
                with self._build(node.graph, node.label) as b:
                    edit.set_input(node, index, self._take_one_item(b, x, wanted))

    def _patch_table(self, node: Node) -> None:
        """mask[arange(batch), i], where the mask is folded."""
        offsets = self.facts.offsets.get(node.inputs[1])
        if offsets is not None and offsets.size == 1:
            axis = f.get_axis(node.inputs[0], node.attrs.get("axis", 0))
            self._expand_input(node, 0, Layout(axis, self.facts.batch, 1, offsets.item()))

    def _expand_input(self, node: Node, index: int, layout: Layout) -> None:
        edit.set_input(node, index, self.expand_to_batch(node.graph, node.inputs[index], layout))

    def _patch_reshape(self, b: Builder, node: Node, layout: Layout) -> None:
        require(len(node.inputs) > 1, "its shape is an attribute, as before opset 5")
        x, target = node.inputs[0], read_sizes(self.facts, node, "shape")
        copies = target[layout.axis : layout.axis + 1] == [0] and not node.attrs.get("allowzero")
        if varying := [axis for axis, size in enumerate(target) if self.facts.varies(size)]:
            # Such as Min(batch, 1), which fits only the old batch. The other sizes decide it.
            others = target[: varying[0]] + target[varying[0] + 1 :]
            is_decided = all(size not in (None, -1) and "?" not in str(size) for size in others)
            if is_decided and self.facts.factor(target[varying[0]]) is None:
                _set_dim(b, node, 1, varying[0], -1)
        if copies or varying:
            return
        old = self._get_old_shape(node.outputs[0])
        axis = self._find_reshaped_axis(old, split_volume(self._get_old_shape(x), layout)[0])
        if axis is None:
            refuse(node, f"has no output axis for the batch in '{x.name}'")
        if target[axis] == -1:
            return
        inferred = target.index(-1) if -1 in target else None
        if inferred is None or isinstance(old[inferred], int):
            if inferred is not None:
                _set_dim(b, node, 1, inferred, old[inferred])  # type: ignore[arg-type]
            _set_dim(b, node, 1, axis, -1)
        else:
            per_item = b.Gather(node.inputs[1], [axis]) / self._size
            _set_dim(b, node, 1, axis, b.size(*self._source) * per_item)

    def _find_reshaped_axis(self, shape: Shape, outer: Dim) -> int | None:
        """The axis of a Reshape's result in which the batch lies, given what lies before it."""
        starts = [axis for axis in range(len(shape)) if dims.compute_volume(shape[:axis]) == outer]
        if own := [axis for axis in starts if shape[axis] == self._size]:
            return own[0]
        # With a batch of 1, [time, features] could have it on either side: the last axis won't.
        if starts and not (self._size == 1 and 0 < starts[0] == len(shape) - 1):
            return starts[0]
        volumes = (dims.compute_volume(shape[: axis + 1]) for axis in range(len(shape)))
        return next((a for a, v in enumerate(volumes) if divide(v, outer * self._size)), None)

    def _patch_resize(self, b: Builder, node: Node, layout: Layout) -> None:
        x, target = node.inputs[0], read_sizes(self.facts, node, "sizes")
        axes = [f.get_axis(x, axis) for axis in node.attrs.get("axes", range(len(target)))]
        if target and layout.axis in axes:
            place = axes.index(layout.axis)
            if target[place] == self._get_old_size(layout):
                _set_dim(b, node, 3, place, b.size(x, layout.axis))

    def _patch_affine_grid(self, b: Builder, node: Node, layout: Layout) -> None:
        if read_sizes(self.facts, node, "size")[0] == self._get_old_size(layout):
            _set_dim(b, node, 1, 0, b.size(node.inputs[0], layout.axis))

    def _patch_expand(self, b: Builder, node: Node, layout: Layout) -> None:
        target = read_sizes(self.facts, node, "shape")
        place = layout.axis - f.get_rank(node.inputs[0]) + len(target)
        if place >= 0 and target[place] == self._get_old_size(layout) != 1:
            _set_dim(b, node, 1, place, 1)

    def _patch_folded_constant(self, node: Node) -> None:
        """Recurrent states and queries: the size comes from the input, but the data is folded."""
        x, target = node.inputs[0], read_sizes(self.facts, node, "shape")
        place = next(place for place, size in enumerate(target) if self.facts.varies(size))
        count, inner = self.facts.factor(target[place]) or (None, 0)
        if count != self.facts.batch or x.shape is None or not self.facts.is_shared(x):
            return
        if node.op == "Reshape" and place == 0:
            with self._build(node.graph, node.label) as b:
                edit.set_input(node, 0, b.Reshape(x, [self._size, -1]))
            self._expand_input(node, 0, Layout(0, self.facts.batch))
        elif node.op == "Expand" and (axis := place - len(target) + len(x.shape)) >= 0:
            old = self._size * inner
            if x.shape[axis] == old != 1 and x.origin is Origin.CONSTANT:
                value = constant_folding.evaluate(x)
                is_uniform = (value == (first := value.take([0], axis))).all()
                require(is_uniform, f"'{x.name}' has different values for each item")
                with self._build(node.graph, node.label) as b:
                    edit.set_input(node, 0, b.constant(first))

    def _patch_slice(self, b: Builder, node: Node, layout: Layout) -> None:
        x = node.inputs[0]
        starts, ends = (read_sizes(self.facts, node, name) for name in ("starts", "ends"))
        given = get_argument(node, "axes") or range(len(starts))
        axes = [axis if axis >= 0 else f.get_axis(x, axis) for axis in given]
        if layout.axis not in axes:
            return
        place = axes.index(layout.axis)
        if starts[place] != 0 or self.facts.varies(ends[place]):
            return
        beyond = ends[place] - self._get_old_size(layout)
        if not isinstance(beyond, int) or beyond < 0 or ends[place] == TO_THE_END:
            return
        if "ends" in node.attrs:
            node.attrs["ends"] = [*ends[:place], TO_THE_END, *ends[place + 1 :]]
        else:
            dtype = node.inputs[2].dtype
            edit.set_input(node, 2, b.cast(node.inputs[2], types.INT64))
            _set_dim(b, node, 2, place, TO_THE_END)
            edit.set_input(node, 2, b.cast(node.inputs[2], dtype))

    def _patch_squeeze(self, b: Builder, node: Node, layout: Layout) -> None:
        """An output that dropped its batch of 1 keeps it now."""
        x, given = node.inputs[0], get_argument(node, "axes")
        if given:
            axes = {axis if axis >= 0 else f.get_axis(x, axis) for axis in given}
        else:
            axes = {axis for axis, size in enumerate(self._get_old_shape(x)) if size == 1}
        if layout.axis in axes and not (layout.axis == 0 and can_keep_batch(node)):
            refuse(node, f"removes the batch axis of '{x.name}'")
        if layout.axis in axes or not given:
            b.replace(node, f.squeeze(b, x, *axes - {layout.axis}))

    def _patch_indices(self, b: Builder, node: Node, layout: Layout) -> None:
        """x[..., 0:2] = y, or x[arange(batch), i], exports with the old batch's numbers in it."""
        indices, offsets = node.inputs[1], get_index_offsets(self.facts, node)
        if offsets is None or not dims.is_static(offsets) or indices in self.facts.offsets:
            return
        is_gather = node.op == "Gather"
        if node.op != "ScatterND" and offsets == [1]:  # it picks whole items
            return
        steps, rank = np.array(offsets[0] if is_gather else offsets), f.get_rank(indices)
        like = (self.facts.layouts.get(x) for x in node.inputs[1:])
        wanted = next(filter(None, like), Layout(0, layout.count))
        if wanted.count != layout.count or wanted.axis >= rank - (not is_gather):
            return
        is_folded = wanted.size != wanted.count
        if is_folded and (self._size > 1 or not dims.is_static([wanted.outer, wanted.inner])):
            return
        if indices not in self.facts.layouts and (rank < 2 or not self._fits(indices, wanted)):
            return
        if self._size > 1:
            if indices.origin is not Origin.CONSTANT:
                return
            numbers = np.arange(self._size).reshape(-1, *[1] * (rank - wanted.axis - 1))
            own = b.constant(constant_folding.evaluate(indices) - numbers * steps, indices.dtype)
            indices = self._take_one_item(b, own, wanted)
        if not is_non_negative(indices, steps != 0):
            return
        positions = f.iota(b, b.size(*self._source), indices.dtype)
        if is_folded:
            repeated = b.Expand(f.trailing(b, positions, 1), [wanted.outer, 1, wanted.inner])
            positions = b.Reshape(repeated, [-1])
        positions = f.trailing(b, positions, rank - wanted.axis - 1)
        edit.set_input(node, 1, indices + positions * b.constant(steps, indices.dtype))
        if node.op == "ScatterND":
            self._expand_input(node, 2, wanted)


def _set_dim(b: Builder, node: Node, index: int, position: int, size: Tensor | int) -> None:
    sizes = node.inputs[index]
    if sizes.value is not None:
        parts: list[Any] = sizes.value.tolist()
        parts[position] = size
    else:
        parts = [f.take(b, sizes, 0, 0, position), size, f.take(b, sizes, 0, position + 1)]
    edit.set_input(node, index, b.sizes(*parts))


def can_keep_batch(node: Node) -> bool:
    """Whether all that follows the node would also work with a batch axis in front."""
    is_outermost = node.graph.owner is None  # else more follows, after the If or Loop
    return is_outermost and all(map(_is_pointwise, find_downstream(node)))


def _is_pointwise(node: Node) -> bool:
    varying = [tensor for tensor in node.inputs if tensor.name and not tensor.is_stored]
    are_numbers = all(set(t.shape or ()) <= {1} for t in node.inputs if t.is_stored)
    return node.kind in ELEMENTWISE and len(varying) == 1 and are_numbers
