"""Forms that old releases refuse or misread, written in older ones."""

import functools

import numpy as np

from onnxdoctor.errors import CannotFix, require
from onnxdoctor.ir import types
from onnxdoctor.ir.builder import Builder, Results
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.op_traits import REDUCTIONS
from onnxdoctor.ir.schema import argument
from onnxdoctor.transforms.rewrite import rewrite

# "To the end" in a Slice, in a size that releases without INT64 keep as it is.
END = 2**31 - 1

_MOST_FACTORS = 8


def is_partial_shape(node: Node) -> bool:
    return bool(node.attrs.get("start")) or "end" in node.attrs


@rewrite("Shape", when=is_partial_shape)
def slice_of_shape(b: Builder, node: Node) -> Results:
    """Take Shape's start and end with a Slice."""
    start, end = node.attrs.get("start", 0), node.attrs.get("end", END)
    return b.Slice(b.Shape(node.inputs[0]), [start], [min(end, END)], [0])


def reduces_nothing(node: Node) -> bool:
    axes = node.input(1)
    return bool(node.attrs.get("noop_with_empty_axes")) and (not axes or axes.shape == (0,))


@rewrite(*REDUCTIONS, when=reduces_nothing)
def reduction_over_no_axis(b: Builder, node: Node) -> Results:
    """Write a reduction over no axis element by element."""
    x = node.inputs[0]
    match node.op:
        case "ReduceL1" | "ReduceL2":
            return b.Abs(x)
        case "ReduceSumSquare":
            return x * x
        case "ReduceLogSum":
            return b.Log(x)
    return x


@rewrite("TopK", when=lambda node: node.attrs.get("largest") == 0)
def smallest_as_largest(b: Builder, node: Node) -> Results:
    """Find the smallest values as the largest of their negatives."""
    x = node.inputs[0]
    require(x.dtype in types.FLOATS, "integers can't all be negated")
    values, indices = b.multi_op(
        "TopK", -x, node.inputs[1], outputs=2, **node.attrs | {"largest": None}
    )
    return [-values, indices]


@rewrite("ArgMax", "ArgMin", when=lambda node: node.attrs.get("select_last_index"))
def last_index_from_the_end(b: Builder, node: Node) -> Results:
    """Find the last extreme as the first of the reversed axis."""
    x, axis = node.inputs[0], node.attrs.get("axis", 0)
    last = b.Squeeze(b.size(x, axis), [0]) - 1
    flipped = b.Gather(x, b.Range(last, -1, -1), axis=axis)
    return last - b.op(node.op, flipped, axis=axis, keepdims=node.attrs.get("keepdims"))


def _counts_from_the_end(node: Node) -> bool:
    indices = node.inputs[1].fact.value
    return indices is not None and bool((indices < 0).any())


@rewrite("Gather", when=_counts_from_the_end)
def indices_from_the_start(b: Builder, node: Node) -> Results:
    """Count Gather's negative indices from the start."""
    (x, given), axis = node.inputs, node.attrs.get("axis", 0)
    indices = np.asarray(given.fact.value, np.int64)
    size = b.Squeeze(b.size(x, axis), [0])
    return b.Gather(x, size * (indices < 0).astype(np.int64) + indices, axis=axis)


@rewrite("LpNormalization", when=lambda node: node.attrs.get("p", 2) in (1, 2))
def divide_by_norm(b: Builder, node: Node) -> Results:
    """Write LpNormalization with a reduction."""
    x = node.inputs[0]
    norm = b.op(f"ReduceL{node.attrs.get('p', 2)}", x, [node.attrs.get("axis", -1)], keepdims=1)
    return x / b.Where(norm > 0, norm, 1)  # a vector of zeros stays one


@rewrite("Abs", "Neg", when=lambda node: node.inputs[0].dtype in (types.INT32, types.INT64))
def integer_sign_change(b: Builder, node: Node) -> Results:
    """Negate integers by subtraction."""
    x = node.inputs[0]
    negated = b.Sub(0, x)
    return negated if node.op == "Neg" else b.Where(x < 0, negated, x)


def _is_not_one_float_type(node: Node) -> bool:
    base, exponent = (tensor.dtype for tensor in node.inputs)
    return bool(base and exponent) and (base != exponent or base not in types.FLOATS)


@rewrite("Pow", when=_is_not_one_float_type)
def power_of_one_type(b: Builder, node: Node) -> Results:
    """Write Pow in one float type, or as a product of integers."""
    x, exponent = node.inputs
    if x.dtype in types.FLOATS:
        wide = types.DOUBLE if x.dtype == types.DOUBLE else types.FLOAT
        return b.cast(b.Pow(b.cast(x, wide), b.cast(exponent, wide)), x.dtype)
    count = exponent.fact.value
    if count is None or count.ndim or count.item() not in range(1, _MOST_FACTORS + 1):
        raise CannotFix("only a small constant power of integers can be multiplied out")
    return functools.reduce(b.Mul, [x] * int(count))


def _has_free_sizes(node: Node) -> bool:
    sizes = node.input(1)
    return sizes.value is None if sizes else "num_outputs" in node.attrs


@rewrite("Split", when=_has_free_sizes)
def split_by_slices(b: Builder, node: Node) -> Results:
    """Write out the sizes of a Split's parts."""
    require(_has_free_sizes(node), "")
    x, axis, count = node.inputs[0], node.attrs.get("axis", 0), len(node.outputs)
    if sizes := node.input(1):
        parts = [b.Gather(sizes, [index]) for index in range(count)]
    elif x.shape and isinstance(total := x.shape[axis], int):
        part = -(-total // count)
        known = np.diff(np.minimum(np.arange(count + 1) * part, total))
        return b.multi_op("Split", x, known, axis=axis, outputs=count)
    else:
        parts = [(b.size(x, axis) + (count - 1)) / count] * count
    results, start = [], b.constant([0])
    for size in parts:
        end = start + size
        results.append(b.Slice(x, start, end, [axis]))
        start = end
    return results


@rewrite("Pad", when=lambda node: node.input(3))
def pads_for_every_axis(b: Builder, node: Node) -> Results:
    """Give Pad its amounts for every axis."""
    x, axes = node.inputs[0], argument(node, "axes")
    order = _places(x, axes)
    count = len(axes)
    begins = [2 * count if place is None else place for place in order]
    ends = [2 * count if place is None else count + place for place in order]
    pads = b.Gather(b.Concat(node.inputs[1], [0], axis=0), begins + ends)
    return b.Pad(x, pads, node.input(2), **node.attrs)


def _names_its_axes(node: Node) -> bool:
    stretches = node.attrs.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    return "axes" in node.attrs and stretches


@rewrite("Resize", when=_names_its_axes)
def sizes_for_every_axis(b: Builder, node: Node) -> Results:
    """Give Resize its scales or sizes for every axis."""
    x, axes = node.inputs[0], node.attrs["axes"]
    crops = node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    require(not crops, "it crops along some of its axes")
    attrs = node.attrs | {"axes": None}
    order = _places(x, axes)
    picks = [len(axes) + axis if place is None else place for axis, place in enumerate(order)]
    if (sizes := node.input(3)) and sizes.shape != (0,):
        return b.Resize(
            x, None, None, b.Gather(b.Concat(sizes, b.Shape(x), axis=0), picks), **attrs
        )
    scales = b.Gather(b.Concat(node.inputs[2], [1.0] * len(order), axis=0), picks)
    return b.Resize(x, None, scales, **attrs)


def _places(x: Tensor, axes: list[int]) -> list[int | None]:
    """For each axis of `x`, where it stands in `axes`."""
    if not x.rank:
        raise CannotFix("the rank of its input is unknown")
    places = {axis % x.rank: place for place, axis in enumerate(axes)}
    return [places.get(axis) for axis in range(x.rank)]
