"""Building blocks for rewrites. All of them work on dynamic shapes.

A dimension is a tensor of one INT64, as `Builder.size` gives it. Arithmetic on static ones is
folded when the fix is applied, so one decomposition works for static and dynamic models.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from onnxdoctor.errors import CannotFix, require
from onnxdoctor.ir import dims, types
from onnxdoctor.ir.builder import Builder, Operand
from onnxdoctor.ir.facts import Origin
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.shape_inference.shapes import TO_THE_END

MAX_ELEMENTS = 2**31 - 1  # in one tensor, up to TensorRT 10.10
MAX_K = 3840  # of TopK
IN_TRAINING_MODE = "the layer stays in training mode; export in eval mode if that is not intended"
_MIN_NOTICE_ELEMENTS = 2**20


def get_rank(x: Tensor) -> int:
    if x.rank is None:
        raise CannotFix(f"the rank of '{x.name}' is unknown; set the inputs' shapes with --shape")
    return x.rank


def get_axis(x: Tensor, axis: int) -> int:
    """`axis`, counted from the front."""
    rank = get_rank(x)
    require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def get_static_size(x: Tensor, axis: int, reason: str = "") -> int:
    size = (x.shape or ())[get_axis(x, axis)]
    if not isinstance(size, int):
        raise CannotFix(reason or f"axis {axis} of '{x.name}' is dynamic; set it with --shape")
    return size


def get_static_value(size: Tensor | int) -> int | None:
    """The value of a dimension, where it is static."""
    if not isinstance(size, Tensor):
        return size
    return None if size.fact.value is None else int(size.fact.value.item())


def get_sizes(b: Builder, x: Tensor) -> list[Tensor]:
    return [b.size(x, axis) for axis in range(get_rank(x))]


def as_size(b: Builder, x: Tensor) -> Tensor:
    """A scalar, or a vector of one element, as a dimension."""
    return b.cast(x if x.rank == 1 else b.Reshape(x, [1]), types.INT64)


def product(b: Builder, sizes: Iterable[Tensor]) -> Tensor:
    return functools.reduce(operator.mul, list(sizes) or [b.constant([1])])


def reshape(b: Builder, x: Tensor, *sizes: int | Tensor) -> Tensor:
    """A dimension of 0 means 0, from opset 14 on, where ONNX can say so."""
    return b.Reshape(x, b.sizes(*sizes), allowzero=1 if b.model.opset >= 14 else None)


def unsqueeze(b: Builder, x: Tensor, *axes: int) -> Tensor:
    """Negative axes are resolved here, since opsets before 11 lack them."""
    rank = get_rank(x) + len(axes)
    return b.Unsqueeze(x, sorted(axis % rank for axis in axes)) if axes else x


def squeeze(b: Builder, x: Tensor, *axes: int) -> Tensor:
    return b.Squeeze(x, sorted(get_axis(x, axis) for axis in axes)) if axes else x


def trailing(b: Builder, x: Tensor, count: int) -> Tensor:
    """With `count` more axes of size 1 at the end, so that it broadcasts against earlier ones."""
    return unsqueeze(b, x, *range(-count, 0))


def transpose(b: Builder, x: Tensor, order: Iterable[int]) -> Tensor:
    order = list(order)
    return x if order == sorted(order) else b.Transpose(x, perm=order)


def move_axis(b: Builder, x: Tensor, source: int, target: int) -> Tensor:
    order = list(range(get_rank(x)))
    order.insert(get_axis(x, target), order.pop(source))
    return transpose(b, x, order)


def swap_with_last(b: Builder, x: Tensor, axis: int) -> Tensor:
    """It is its own inverse."""
    order, axis = list(range(get_rank(x))), get_axis(x, axis)
    order[axis], order[-1] = order[-1], order[axis]
    return transpose(b, x, order)


def take(
    b: Builder, x: Tensor, axis: int, start: int | Tensor, stop: int | Tensor = TO_THE_END
) -> Tensor:
    """`x[start:stop]` along one axis."""
    first, last = (bound if isinstance(bound, Tensor) else [bound] for bound in (start, stop))
    return b.Slice(x, first, last, [get_axis(x, axis)])


def reduce(b: Builder, op: str, x: Tensor, *axes: int, keep: bool = False) -> Tensor:
    """`op` is what follows "Reduce" in the operator's name."""
    resolved = [get_axis(x, axis) for axis in axes]
    return b.op(f"Reduce{op}", x, resolved, keepdims=keep) if axes else x


def iota(b: Builder, size: int | Tensor, dtype: int = types.INT64) -> Tensor:
    """0, 1, ... up to but without `size`."""
    if (count := get_static_value(size)) is not None:
        require(count <= MAX_ELEMENTS, f"the rewrite would need a table of {count:,} indices")
        return b.constant(np.arange(count), dtype)
    assert isinstance(size, Tensor)
    return b.cast(b.Range(0, b.Squeeze(size, [0]), 1), dtype)


def full(b: Builder, sizes: Sequence[int | Tensor], value: Operand, dtype: int) -> Tensor:
    filler = value if isinstance(value, Tensor) else b.constant(value, dtype)
    return b.Expand(filler, b.sizes(*sizes)) if sizes else filler


def at_least(b: Builder, x: Tensor, low: Operand) -> Tensor:
    if x.dtype not in types.FLOATS and b.model.opset < 12:  # no integers in Max yet
        return b.Where(x < low, low, x)
    return b.Max(x, low)


def at_most(b: Builder, x: Tensor, high: Operand) -> Tensor:
    if x.dtype not in types.FLOATS and b.model.opset < 12:
        return b.Where(x > high, high, x)
    return b.Min(x, high)


def clamp(b: Builder, x: Tensor, low: Operand, high: Operand) -> Tensor:
    return at_most(b, at_least(b, x, low), high)


def choose(b: Builder, condition: Tensor, x: Tensor, other: Operand) -> Tensor:
    """Where, for BOOL too, which onnxruntime's lacks."""
    if x.dtype != types.BOOL:
        return b.Where(condition, x, other)
    other = other if isinstance(other, Tensor) else b.constant(bool(other))
    chosen: Tensor = (condition & x) | (~condition & other)
    return chosen


def within(x: Tensor, size: Operand) -> Tensor:
    """Whether each integer of `x` is an index on an axis of this size."""
    inside: Tensor = (x > -1) & (x < size)
    return inside


def from_front(b: Builder, index: Tensor, size: Operand) -> Tensor:
    """Indices as INT64, with negative ones counted from the front."""
    index = b.cast(index, types.INT64)
    size = b.Squeeze(size, [0]) if isinstance(size, Tensor) and index.rank == 0 else size
    return b.Where(index < 0, index + size, index)


def flat_index(b: Builder, points: Tensor, sizes: Sequence[Tensor]) -> Tensor:
    """Row-major positions in a block of these sizes, from coordinates along the last axis."""
    strides = b.sizes(*(product(b, sizes[axis + 1 :]) for axis in range(len(sizes))))
    return reduce(b, "Sum", from_front(b, points, b.sizes(*sizes)) * strides, -1)


def gather_by_row(b: Builder, x: Tensor, indices: Tensor) -> Tensor:
    """`x[i, indices[i]]` for each i, with a plain Gather, which every release has."""
    rows, length, *rest = get_sizes(b, x)
    first = trailing(b, iota(b, rows) * length, get_rank(indices) - 1)
    return b.Gather(reshape(b, x, rows * length, *rest), b.cast(indices, types.INT64) + first)


def lowest(dtype: int) -> float:
    """The identity of Max."""
    return -np.inf if dtype in types.FLOATS else _integer_limits(dtype).min


def highest(dtype: int) -> float:
    return np.inf if dtype in types.FLOATS else _integer_limits(dtype).max


def in_float(b: Builder, x: Tensor) -> Tensor:
    """In at least 32 bits, for sums and coordinates that FLOAT16 is too coarse for."""
    require(x.dtype, f"the type of '{x.name}' is unknown")
    return x if x.dtype == types.DOUBLE else b.cast(x, types.FLOAT)


def note_integers_in_float(b: Builder, node: Node) -> None:
    """For a rewrite whose result has a fraction, which each runtime drops at another step."""
    if node.inputs and {node.inputs[0].dtype, node.outputs[0].dtype} <= types.INTEGERS:
        b.loss = "integers go through FLOAT, so results can be off by one, and by more past 2^24"


def round_by_floor(b: Builder, x: Tensor) -> Tensor:
    """Round, with ties to even. Not Floor(x + 0.5), whose sum is rounded itself."""
    down = b.Floor(x)
    excess, is_odd = x - down, b.Floor(down * 0.5) * 2 < down
    return b.Where((excess > 0.5) | (is_odd & ~(excess < 0.5)), down + 1, down)


def round_away(b: Builder, x: Tensor) -> Tensor:
    """As C's `round`: ties go away from zero."""
    down = b.Floor(b.Abs(x))
    size = b.Where(b.Abs(x) - down < 0.5, down, down + 1)
    return b.Where(x < 0, -size, size)


def round_down(b: Builder, x: Tensor, grid: float = 1024) -> Tensor:
    """To a multiple of 1 / `grid`."""
    return b.Floor(x * grid) / grid


def split_quotient(b: Builder, x: Tensor, y: Tensor, *grids: int) -> list[Tensor]:
    """Terms of `x / y`: multiples of 4, 1/1024 and 1 over each of `grids`, and what is left over.

    This is long division, with digits so short that their products are exact, up to 8192.
    """
    heads = [b.Floor(y), round_down(b, y), round_down(b, y, 2**20), y]
    parts, digits = [heads[0], *map(operator.sub, heads[1:], heads)], []
    for grid in (1 / 4, 1024, *grids):
        digits.append(round_down(b, x / y + 0.5 / grid, grid))
        for part in parts:
            x = x - digits[-1] * part
    return [*digits, x / y]


def exact_quotient(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """`x / y`, rounded as a CPU rounds it.

    A GPU multiplies by the reciprocal, which can land on the other side of a tie.
    """
    if x.origin is y.origin is Origin.CONSTANT:
        return x / y
    return functools.reduce(b.Add, split_quotient(b, x, y))


def announce_growth(b: Builder, x: Tensor, what: str) -> None:
    """Tell the user of a tensor far larger than the node's own, unless it is known to be small."""
    count = dims.compute_volume(x.shape) if x.shape is not None else None
    if isinstance(count, int):
        require(count <= MAX_ELEMENTS, f"the rewrite would need {what}: {count:,} elements")
    if not isinstance(count, int) or count >= _MIN_NOTICE_ELEMENTS:
        b.notice = f"more memory and time: the rewrite holds {what}"


def _integer_limits(dtype: int) -> np.iinfo:
    require(dtype in types.INTEGERS, f"the rewrite does not support {types.format_type(dtype)}")
    return np.iinfo(types.to_numpy(dtype))


def read_per_axis(node: Node, name: str, count: int, default: int = 1) -> list[int]:
    values = node.attrs.get(name) or [default] * count
    require(len(values) == count, f"{name}={values} doesn't match the input's rank")
    return values


def repeat_op(b: Builder, node: Node, *inputs: Operand, **attrs: Any) -> list[Tensor]:
    """The node's operator on other inputs, with these attributes changed. None removes one."""
    operands = [None if isinstance(x, Tensor) and not x.name else x for x in inputs]
    return b.multi_op(node.op, *operands, outputs=len(node.outputs), **node.attrs | attrs)


def has_rank(rank: int) -> Callable[[Node], bool]:
    """A rewrite's condition on the first input."""
    return lambda node: bool(node.inputs) and node.inputs[0].rank == rank


def locate_axes(x: Tensor, axes: list[int]) -> list[int | None]:
    """For each axis of `x`, its index in `axes`."""
    indices = {get_axis(x, axis): index for index, axis in enumerate(axes)}
    return [indices.get(axis) for axis in range(get_rank(x))]


def iota_along(b: Builder, x: Tensor, axis: int) -> Tensor:
    """0, 1, 2... along one axis of `x`, shaped to broadcast against it."""
    line = b.Range(b.constant(0), b.Squeeze(b.size(x, axis), [0]), b.constant(1))
    return b.Reshape(line, [-1 if each == axis else 1 for each in range(get_rank(x))])


def list_tensors(node: Node) -> list[Tensor]:
    """The inputs and outputs of a node, and of its subgraphs."""
    inner = (t for body in node.bodies for t in (*body.inputs, *body.outputs))
    return [*node.inputs, *node.outputs, *inner]
