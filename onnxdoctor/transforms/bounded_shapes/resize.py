"""Resize to a size that depends on data, as Mask R-CNN does for each of its detections."""

from onnxdoctor.errors import require
from onnxdoctor.ir import types
from onnxdoctor.ir.graph import Node
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.bounded_shapes.axes import identify
from onnxdoctor.transforms.bounded_shapes.extents import Extent, to_axis
from onnxdoctor.transforms.bounded_shapes.gathering import Resized
from onnxdoctor.transforms.bounded_shapes.padder import Padded, Padder, pads, with_axes
from onnxdoctor.transforms.ops.resize import emit_resize_matrix

_ALONG = "it resizes the data-dependent axis"


@pads("Resize", "Upsample")
def pad_resize(p: Padder, node: Node) -> Padded:
    b, x, rest = p.b, p.read(node.inputs[0]), p.read_plain(node, 1)
    numbers = [h.get_axis(x.tensor, axis) for axis in node.attrs.get("axes", range(x.rank))]
    if not node.input(3):
        scales = dict(zip(numbers, rest[:2][-1].fact.elements or (), strict=False))
        require(scales and all(scales.get(number, 1) == 1 for number in x.axes), _ALONG)
        return Padded(p.repeat(node, x.tensor, *rest)[0], x.axes)
    wanted, axes = dict(zip(numbers, p.read_extents(node, 3), strict=True)), p.list_axes(x)
    changed = [n for n in wanted if identify(wanted[n].value) != identify(axes[n].count)]
    require(x.axes.keys().isdisjoint(changed), _ALONG)
    require(
        node.attrs.get("keep_aspect_ratio_policy", "stretch") == "stretch", "it keeps the aspect"
    )
    if not any(wanted[number].holds_data for number in changed):
        sizes = (wanted[n].value if n in changed else axes[n].length for n in wanted)
        return Padded(p.repeat(node, x.tensor, *rest[:2], b.sizes(*sizes))[0], x.axes)
    last = [x.rank - 2, x.rank - 1]
    is_image = x.rank >= 2 and set(changed) <= set(last) and x.axes.keys().isdisjoint(last)
    require(is_image and x.tensor.dtype in types.FLOATS, "it does not resize an image of floats")
    matrices = []
    for number in last:
        old = axes[number].length
        new = to_axis(p.axes, wanted.get(number, Extent(old, False)))
        steps = b.cast(new.to_indices(new.positions), types.FLOAT)
        matrices.append(b.cast(emit_resize_matrix(b, node, old, new.count, steps), x.tensor.dtype))
        axes[number] = new
    factors = Resized(matrices[0], x.tensor, h.transpose(b, matrices[1], [1, 0]))
    return with_axes(p.gatherer.resize(factors), axes)
