"""Operators that take sizes, and so can bring the batch in, fold it with other axes, or cut it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from onnxdoctor.errors import require
from onnxdoctor.ir import dims
from onnxdoctor.ir.dims import Dim, Shape, Size
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.schema import get_argument, get_named_input
from onnxdoctor.ir.shape_inference.shapes import TO_THE_END
from onnxdoctor.transforms.dynamic_batch.layout import (
    BatchFacts,
    Layout,
    divide,
    refuse,
    refuse_across,
)
from onnxdoctor.transforms.dynamic_batch.sizes import read_elements
from onnxdoctor.transforms.helpers import get_axis, get_rank


def read_sizes(facts: BatchFacts, node: Node, name: str) -> list[Any]:
    """An argument, in whichever form the opset has it; empty if it is left out."""
    if name in node.attrs:
        return list(node.attrs[name])
    tensor = get_named_input(node, name)
    if tensor is not None and tensor in facts.layouts:
        refuse(node, f"takes its {name} from '{tensor.name}', which differs between batch items")
    return [] if tensor is None else list(read_elements(facts, tensor).ravel().tolist())


def split_volume(shape: Shape, layout: Layout) -> tuple[Dim, Dim]:
    """Flattened, a tensor is [outer, count, inner]."""
    before, after = shape[: layout.axis], shape[layout.axis + 1 :]
    return dims.compute_volume(before) * layout.outer, layout.inner * dims.compute_volume(after)


def _get_shape(x: Tensor) -> Shape:
    get_rank(x)
    return x.shape or ()


def _get_layout(facts: BatchFacts, node: Node) -> Layout:
    """Of the first input, for a node that can't bring the batch in."""
    if node.inputs[0] not in facts.layouts:
        facts.require_shared(node, node.inputs)
    return facts.layouts[node.inputs[0]]


def _require_shared(facts: BatchFacts, node: Node, sizes: Sequence[Any]) -> None:
    if any(map(facts.varies, sizes)):
        refuse(node, "uses the size of the batch for another axis")


def _find_new_axis(facts: BatchFacts, node: Node, sizes: Sequence[Any]) -> Layout | None:
    """The one of `sizes` that is a multiple of the batch size."""
    axis = next((axis for axis, size in enumerate(sizes) if facts.varies(size)), None)
    if axis is None:
        return None
    _require_shared(facts, node, sizes[axis + 1 :])
    if (factors := facts.factor(sizes[axis])) is None:
        refuse(node, "makes an axis whose size depends on the batch size, and is no multiple of it")
    return Layout(axis, factors[0], 1, factors[1], is_uniform=True)


def _carry_reshape(facts: BatchFacts, node: Node) -> None:
    x, y, layout = node.inputs[0], node.outputs[0], _get_layout(facts, node)
    shape, target = _get_shape(x), read_sizes(facts, node, "shape")
    if not node.attrs.get("allowzero"):
        target = [shape[axis] if size == 0 else size for axis, size in enumerate(target)]
    varying = [axis for axis, size in enumerate(target) if facts.varies(size)]
    if not varying and -1 not in target:
        refuse(node, "hard-codes the size of the batch")
    axis = varying[0] if varying else target.index(-1)
    _require_shared(facts, node, target[axis + 1 :])
    outer, inner = split_volume(shape, layout)
    count, per_item = facts.factor(target[axis]) or (None, 0)
    if varying and (count not in facts.quotients or -1 in target):
        if count != layout.count:
            refuse(node, f"makes an axis that is no multiple of the batch in '{x.name}'")
        rest = per_item * dims.compute_volume(s for s in target if s != -1 and not facts.varies(s))
        target = [outer * inner // rest if size == -1 else size for size in target]
    else:  # there is only one size with which the volume stays
        per_item = outer * inner // dims.compute_volume((*target[:axis], *target[axis + 1 :]))
    before, after = dims.compute_volume(target[:axis]), dims.compute_volume(target[axis + 1 :])
    new_outer, new_inner = divide(outer, before), divide(inner, after)
    # Where one side is known, the other must be the rest, or an item alone could not be reshaped.
    is_static = dims.is_static([outer, inner, before, after])
    if layout.count == facts.batch and None in (new_outer, new_inner) and not is_static:
        if new_inner is None:
            new_inner = divide(per_item, new_outer)
        else:
            new_outer = divide(per_item, new_inner)
    if new_outer is None or new_inner is None:
        require(is_static, "that depends on dynamic dimensions; set them with --shape")
        refuse(node, f"spreads the batch in '{x.name}' over several axes")
    target[axis] = new_outer * layout.count * new_inner
    y.fact = replace(y.fact, shape=tuple(target))
    facts.set_layout(y, Layout(axis, layout.count, new_outer, new_inner))


def _carry_flatten(facts: BatchFacts, node: Node) -> None:
    x, layout, cut = node.inputs[0], _get_layout(facts, node), node.attrs.get("axis", 1)
    front, back = _get_shape(x)[:cut], _get_shape(x)[cut:]
    is_behind = layout.axis >= len(front)
    part = (back, layout.move(layout.axis - len(front))) if is_behind else (front, layout)
    facts.set_layout(node.outputs[0], Layout(int(is_behind), layout.count, *split_volume(*part)))


def _carry_expand(facts: BatchFacts, node: Node) -> None:
    x, y, target = node.inputs[0], node.outputs[0], read_sizes(facts, node, "shape")
    facts.require_shared(node, {x} & facts.from_size)
    shape, added = _get_shape(x), max(len(target) - get_rank(x), 0)
    shape, target = (*[1] * added, *shape), [*[1] * (len(shape) - len(target)), *target]
    if layout := facts.layouts.get(x):
        layout = layout.move(layout.axis + added)
        if target.pop(layout.axis) not in (1, layout.size):
            refuse_across(node, x, facts.layouts[x])
        _require_shared(facts, node, target)
    elif (layout := _find_new_axis(facts, node, target)) is None or shape[layout.axis] != 1:
        refuse(node, f"expands '{x.name}', which has a size of its own there, to the batch")
    facts.set_layout(y, layout)


def _carry_fill(facts: BatchFacts, node: Node) -> None:
    layout = _find_new_axis(facts, node, read_sizes(facts, node, "input"))
    assert layout is not None
    facts.set_layout(node.outputs[0], layout)


def _carry_tile(facts: BatchFacts, node: Node) -> None:
    x, repeats = node.inputs[0], read_sizes(facts, node, "repeats")
    facts.require_shared(node, [*{x} & facts.from_size, *node.inputs[2:]])
    require(len(repeats) == get_rank(x), "it needs one number of repeats for each axis")
    if layout := facts.layouts.get(x):
        _require_shared(facts, node, repeats)
        layout = replace(layout, outer=repeats[layout.axis] * layout.outer)
    else:
        layout = _find_new_axis(facts, node, repeats)
        assert layout is not None
        size = _get_shape(x)[layout.axis]
        layout = replace(layout, inner=layout.inner * size, is_uniform=size == 1)
    facts.set_layout(node.outputs[0], layout)


def _carry_affine_grid(facts: BatchFacts, node: Node) -> None:
    layout, sizes = _get_layout(facts, node), read_sizes(facts, node, "size")
    _require_shared(facts, node, sizes[1:])
    if layout.axis != 0 or sizes[0] != layout.size:
        refuse_across(node, node.inputs[0], layout)
    facts.set_layout(node.outputs[0], layout)


def _carry_slice(facts: BatchFacts, node: Node) -> None:
    x, layout = node.inputs[0], _get_layout(facts, node)
    starts, ends = read_sizes(facts, node, "starts"), read_sizes(facts, node, "ends")
    steps = read_sizes(facts, node, "steps") or [1] * len(starts)
    axes = get_argument(node, "axes") or range(len(starts))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if (axis if axis >= 0 else get_axis(x, axis)) != layout.axis:
            _require_shared(facts, node, [start, end, step])
            continue
        is_open = isinstance(end, int) and end >= TO_THE_END
        block = layout.count * layout.inner
        first, last = divide(start, block), layout.outer if is_open else divide(end, block)
        if step != 1 or not _is_within(first, last, layout.outer):
            refuse_across(node, x, layout)
        layout = replace(layout, outer=last - first)  # type: ignore[operator]
    facts.set_layout(node.outputs[0], layout)


def _is_within(first: Dim | None, last: Dim | None, size: Dim) -> bool:
    if isinstance(first, int) and isinstance(last, int) and isinstance(size, int):
        return 0 <= first < last <= size
    return first == 0 and last == size


def _carry_pad(facts: BatchFacts, node: Node) -> None:
    x, layout = node.inputs[0], _get_layout(facts, node)
    pads = read_sizes(facts, node, "pads") or node.attrs["paddings"]
    facts.require_shared(node, node.inputs[1:])
    axes = [get_axis(x, a) for a in get_argument(node, "axes") or ()] or range(len(pads) // 2)
    if layout.axis in axes and pads[axes.index(layout.axis) :: len(axes)] != [0, 0]:
        refuse_across(node, x, layout)
    facts.set_layout(node.outputs[0], layout)


def _carry_resize(facts: BatchFacts, node: Node) -> None:
    x, layout = node.inputs[0], _get_layout(facts, node)
    scales, sizes = read_sizes(facts, node, "scales"), read_sizes(facts, node, "sizes")
    mode = node.attrs.get("coordinate_transformation_mode")
    region = read_sizes(facts, node, "roi") if mode == "tf_crop_and_resize" else []
    axes = [get_axis(x, a) for a in node.attrs.get("axes", ())] or range(len(sizes or scales))
    if layout.axis in axes:
        place = axes.index(layout.axis)
        stretches = node.attrs.get("keep_aspect_ratio_policy", "stretch") == "stretch"
        keeps = sizes.pop(place) == layout.size and stretches if sizes else scales[place] == 1
        # That mode samples halfway to the next item.
        is_nearest = node.attrs.get("mode", "nearest") == "nearest"
        rounds_down = is_nearest and "ceil" not in node.attrs.get("nearest_mode", "")
        strays = mode == "tf_half_pixel_for_nn" and not rounds_down
        if not keeps or strays or (region and region[place :: len(axes)] != [0, 1]):
            refuse_across(node, x, layout)
    _require_shared(facts, node, [*scales, *sizes, *region])
    facts.set_layout(node.outputs[0], layout)


def carry_along_batch(facts: BatchFacts, node: Node) -> bool:
    """Concat and Split along the batch axis, of whole batches. False for any other node."""
    x = node.inputs[0]
    if node.kind not in ("Concat", "Split") or (layout := facts.layouts.get(x)) is None:
        return False
    axis = node.attrs.get("axis", 0)
    if (axis if axis >= 0 else axis + (x.rank or 0)) != layout.axis:
        return False
    outers: list[Dim | None]
    if node.op == "Concat":
        parts = [facts.layouts.get(each) for each in node.inputs]
        fitting = [p.outer for p in parts if p and replace(p, outer=layout.outer) == layout]
        outers = [sum(fitting) if len(fitting) == len(parts) else None]
    elif sizes := read_sizes(facts, node, "split"):
        outers = [divide(size, layout.count * layout.inner) for size in sizes]
    else:
        outers = [divide(layout.outer, len(node.outputs))] * len(node.outputs)
    for y, outer in zip(node.outputs, outers, strict=True):
        if outer is None or facts.varies(outer):
            refuse_across(node, x, layout)
        facts.set_layout(y, replace(layout, outer=outer, is_uniform=False))
    return True


def _carry_range(facts: BatchFacts, node: Node) -> None:
    """It numbers the items, or parts of them."""
    (start,), (limit,), (step,) = (read_sizes(facts, node, n) for n in ("start", "limit", "delta"))
    count, stride = facts.factor(limit) or (None, 0)
    inner = divide(stride, step) if isinstance(step, int | Size) else None
    if start != 0 or count != facts.batch or inner is None or facts.varies(inner):
        refuse(node, "counts in a way that depends on the size of the batch")
    if not dims.is_non_negative(stride) or not dims.is_non_negative(step):
        refuse(node, "counts backwards through the batch")
    facts.set_layout(node.outputs[0], Layout(0, facts.batch, 1, inner))
    facts.set_offsets(node.outputs[0], [stride])


CARRIERS: dict[str, Callable[[BatchFacts, Node], None]] = {
    "AffineGrid": _carry_affine_grid,
    "ConstantOfShape": _carry_fill,
    "Expand": _carry_expand,
    "Flatten": _carry_flatten,
    "Pad": _carry_pad,
    "Range": _carry_range,
    "Reshape": _carry_reshape,
    "Resize": _carry_resize,
    "Slice": _carry_slice,
    "Tile": _carry_tile,
    "Upsample": _carry_resize,
}
