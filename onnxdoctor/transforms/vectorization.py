"""Runs many copies of a computation as one, along a new first axis."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from onnxdoctor.errors import CannotFix, require
from onnxdoctor.ir import dims, edit
from onnxdoctor.ir.builder import Builder
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.op_traits import ELEMENTWISE, REDUCTIONS, SIMPLE_DATA_MOVEMENT
from onnxdoctor.ir.schema import get_argument
from onnxdoctor.ir.traversal import skip_copies
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.control_flow.scan_outputs import join_iterations

_MIN_COPIES = 8  # fewer are not worth it
_MAX_DEPTH = 100
_CHEAP = ELEMENTWISE | SIMPLE_DATA_MOVEMENT
_DEFAULT_AXES = {"ArgMax": 0, "ArgMin": 0, "Softmax": -1, "Split": 0, "TopK": -1}


class Batched(NamedTuple):
    tensor: Tensor
    varies: bool  # if not, all copies share it, and it lacks the new axis


def vectorize(
    b: Builder, nodes: Iterable[Node], given: Mapping[Tensor, Tensor], count: Tensor
) -> dict[Tensor, Batched]:
    """The outputs of these nodes, in order, where the tensors in `given` have `count` values."""
    found = {old: Batched(new, True) for old, new in given.items()}
    for node in nodes:
        if any(tensor in found for tensor in node.inputs):
            inputs = [found.get(tensor) or Batched(tensor, False) for tensor in node.inputs]
            found.update(zip(node.outputs, _batch(b, node, inputs, count), strict=False))
    return found


def spread(b: Builder, x: Batched, count: Tensor) -> Tensor:
    """With the new axis, whether it varies or not."""
    if x.varies:
        return x.tensor
    ones = [1] * h.get_rank(x.tensor)
    return b.Expand(h.unsqueeze(b, x.tensor, 0), b.sizes(count, *ones))


def merge_repeats(b: Builder, concat: Node, own: set[Node]) -> None:
    """Where a Concat joins one computation on many columns, as SSD's does for its classes.

    Of nodes that are not in `own`, only cheap ones are merged, since they may be needed as they
    are too. Raises CannotFix, and then has added only unused nodes.
    """
    require(len(concat.inputs) >= _MIN_COPIES, "too few")
    count = b.constant([len(concat.inputs)])
    found: dict[tuple[Tensor, ...], Batched] = {}

    def merge(tensors: Iterable[Tensor], depth: int) -> Batched:
        copies = tuple(map(skip_copies, tensors))
        if copies not in found:
            require(depth and len({(t.dtype, t.shape) for t in copies}) == 1, "they differ")
            if ready := _stack(b, copies):
                return found.setdefault(copies, ready)
            nodes = [node for tensor in copies if (node := tensor.producer)]
            require(all(node in own or node.kind in _CHEAP for node in nodes), "too costly")
            require(len(set(nodes)) == len(copies) and _are_alike(nodes), "they differ")
            columns = zip(*(node.inputs for node in nodes), strict=True)
            results = _batch(b, nodes[0], [merge(each, depth - 1) for each in columns], count)
            found.update(zip(zip(*(n.outputs for n in nodes), strict=True), results, strict=True))
            require(copies in found, "they differ")
        return found[copies]

    stacked = spread(b, merge(concat.inputs, _MAX_DEPTH), count)
    axis = h.get_axis(concat.outputs[0], concat.attrs["axis"])
    edit.redirect(concat.outputs[0], join_iterations(b, stacked, 0, axis))


def _stack(b: Builder, copies: Sequence[Tensor]) -> Batched | None:
    """Where they are the same, or constants."""
    if len(set(copies)) == 1:
        return Batched(copies[0], False)
    known = [tensor.fact.elements for tensor in copies]
    is_shape = known[0] and not any(x is None or dims.depends_on_data(x) for x in known[0])
    if is_shape and all(each == known[0] for each in known):
        return Batched(copies[0], False)
    if not all(tensor.is_stored or tensor.fact.value is not None for tensor in copies):
        return None
    values = np.array([tensor.value for tensor in copies])
    is_same = (values == values[0]).all()
    return Batched(copies[0], False) if is_same else Batched(b.constant(values), True)


def _are_alike(nodes: Sequence[Node]) -> bool:
    forms = [(node.kind, node.attrs, len(node.inputs), len(node.outputs)) for node in nodes]
    return not nodes[0].bodies and all(form == forms[0] for form in forms)


def _batch(b: Builder, node: Node, inputs: Sequence[Batched], count: Tensor) -> list[Batched]:
    if not any(x.varies for x in inputs):
        require(not node.bodies and not node.domain, f"{node.op} can't be batched")
        return [Batched(y, False) for y in h.repeat_op(b, node, *(x.tensor for x in inputs))]
    if node.kind == "Shape" and not node.attrs:
        return [Batched(b.sizes(*h.get_sizes(b, inputs[0].tensor)[1:]), False)]
    results = _emit(b, node, inputs, count)
    return [Batched(y, True) for y in ([results] if isinstance(results, Tensor) else results)]


def _emit(
    b: Builder, node: Node, inputs: Sequence[Batched], count: Tensor
) -> Tensor | list[Tensor]:
    op, first, output = node.kind, inputs[0], node.outputs[0]

    def widen(x: Batched) -> Tensor:
        missing = h.get_rank(output) + 1 - h.get_rank(x.tensor) if x.varies else 0
        return h.unsqueeze(b, x.tensor, *range(1, missing + 1))

    def shift(axis: int, of: Tensor = node.inputs[0]) -> int:
        return h.get_axis(of, axis) + 1

    has_matrices = op == "MatMul" and all((tensor.rank or 0) > 1 for tensor in node.inputs)
    if op in ELEMENTWISE - {"Clip"} or has_matrices:
        return h.repeat_op(b, node, *map(widen, inputs))
    if op == "Concat":
        return b.Concat(*(spread(b, x, count) for x in inputs), axis=shift(node.attrs["axis"]))
    if op == "Gather":
        return _gather(b, first, h.get_axis(node.inputs[0], node.attrs.get("axis", 0)), inputs[1])
    if op == "GatherElements":
        pair = (spread(b, x, count) for x in inputs)
        return b.GatherElements(*pair, axis=shift(node.attrs.get("axis", 0)))
    require(not any(x.varies for x in inputs[1:]), f"an argument of {node.op} varies")
    x, rest = first.tensor, [each.tensor for each in inputs[1:]]
    sizes = h.get_sizes(b, x)[1:]
    match op:
        case "Clip":
            return h.repeat_op(b, node, x, *rest)
        case "Reshape":
            shape = b.sizes(count, *(output.static_shape or rest))
            return h.repeat_op(b, node, x, shape)
        case "Flatten":
            split = node.attrs.get("axis", 1)
            return h.reshape(b, x, count, h.product(b, sizes[:split]), h.product(b, sizes[split:]))
        case "Expand":
            missing = h.get_rank(output) - h.get_static_size(rest[0], 0)
            return b.Expand(widen(first), b.sizes(1, *[1] * missing, rest[0]))
        case "Tile":
            return b.Tile(x, b.sizes(1, rest[0]))
        case "Transpose":
            order = node.attrs.get("perm", reversed(range(len(sizes))))
            return h.transpose(b, x, [0, *map(shift, order)])
        case "Squeeze" if axes := get_argument(node, "axes"):
            return h.squeeze(b, x, *map(shift, axes))
        case "Unsqueeze":
            return h.unsqueeze(b, x, *(shift(n, output) for n in get_argument(node, "axes")))
        case "Slice":
            axes = get_argument(node, "axes") or range(h.get_static_size(rest[0], 0))
            shifted = b.constant([*map(shift, axes)], rest[0].dtype)
            return h.repeat_op(b, node, x, *rest[:2], shifted, *rest[3:])
        case "CumSum":
            axis = np.ravel(get_argument(node, "axis")).item()
            return h.repeat_op(b, node, x, b.constant(shift(axis)))
        case _ if op in _DEFAULT_AXES and (op != "Softmax" or node.opset >= 13):
            axis = shift(node.attrs.get("axis", _DEFAULT_AXES[op]))
            return h.repeat_op(b, node, x, *rest, axis=axis)
        case _ if op in REDUCTIONS and not node.attrs.get("noop_with_empty_axes"):
            axes = get_argument(node, "axes") or range(len(sizes))
            name, keep = op.removeprefix("Reduce"), node.attrs.get("keepdims", 1)
            return h.reduce(b, name, x, *map(shift, axes), keep=keep)
        case "Resize" if len(sizes) == 4 and "axes" not in node.attrs:
            return _resize(b, node, x, rest, count)
    raise CannotFix(f"{node.op} can't be batched")


def _gather(b: Builder, x: Batched, axis: int, indices: Batched) -> Tensor:
    if not indices.varies:
        return b.Gather(x.tensor, indices.tensor, axis=axis + 1)
    if not x.varies:
        return h.move_axis(b, b.Gather(x.tensor, indices.tensor, axis=axis), axis, 0)
    # Indices count from the front here, or they would reach into the neighbouring copy.
    places = h.from_front(b, indices.tensor, b.size(x.tensor, axis + 1))
    found = h.gather_by_row(b, h.move_axis(b, x.tensor, axis + 1, 1), places)
    rank = h.get_rank(places)
    before, taken = range(rank, rank + axis), range(1, rank)
    return h.transpose(b, found, [0, *before, *taken, *range(rank + axis, h.get_rank(found))])


def _resize(b: Builder, node: Node, x: Tensor, rest: Sequence[Tensor], count: Tensor) -> Tensor:
    """The copies join the batch."""
    _, batch, *others = h.get_sizes(b, x)
    is_kept = (node.inputs[0].shape or ())[:1] == (node.outputs[0].shape or ())[:1]
    require(is_kept, "Resize may change the batch")
    if node.input(3):
        rest = [*rest[:2], b.sizes(count * batch, h.take(b, rest[2], 0, 1))]
    y = h.repeat_op(b, node, h.reshape(b, x, count * batch, *others), *rest)[0]
    return h.reshape(b, y, count, batch, *h.get_sizes(b, y)[1:])
