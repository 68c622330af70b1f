"""A Reshape, Transpose, Reshape sequence through more dimensions than TensorRT supports.

Patch embeddings of video models do this. The same shuffle can be done in steps of four dimensions.
"""

from onnxdoctor.core.rule import Fix
from onnxdoctor.errors import CannotFix, require
from onnxdoctor.ir.builder import Builder, Results
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.replacement import plan_replacement

_ONLY_SHUFFLES = "only a Reshape, Transpose, Reshape sequence can be done at a lower rank"


def shuffle_in_steps(opening: Node) -> Fix:
    """`opening` is the Reshape that raises the rank. Raises CannotFix."""
    require(opening.kind == "Reshape", _ONLY_SHUFFLES)
    require(opening.opset >= 5, "the rewrite needs opset 5 or later")
    transposition = _require_only_consumer(opening.outputs[0], "Transpose")
    closing = _require_only_consumer(transposition.outputs[0], "Reshape")

    def decompose(b: Builder, node: Node) -> Results:
        x = opening.inputs[0]
        sizes = _compute_output_dims(b, opening, h.get_sizes(b, x))
        wanted = transposition.attrs.get("perm") or list(reversed(range(len(sizes))))
        order = list(range(len(sizes)))
        for place, axis in enumerate(wanted):
            start = end = order.index(axis)
            if start == place:
                continue
            while end < len(order) and order[end] == wanted[place + end - start]:
                end += 1
            parts = order[:place], order[place:start], order[start:end], order[end:]
            x = h.reshape(b, x, *(h.product(b, (sizes[each] for each in part)) for part in parts))
            x = b.Transpose(x, perm=[0, 2, 1, 3])
            order = parts[0] + parts[2] + parts[1] + parts[3]
        return h.reshape(b, x, *_compute_output_dims(b, closing, [sizes[axis] for axis in wanted]))

    return plan_replacement(closing, decompose, "split Reshape, Transpose, Reshape into 4-D steps")


def _require_only_consumer(tensor: Tensor, kind: str) -> Node:
    consumers = tensor.consumers
    if len(consumers) != 1 or consumers[0].kind != kind or tensor.is_output:
        raise CannotFix(_ONLY_SHUFFLES)
    return consumers[0]


def _compute_output_dims(b: Builder, node: Node, before: list[Tensor]) -> list[Tensor]:
    """The dimensions that a Reshape gives, without reading its input or its output."""
    shape = node.inputs[1]
    sizes = [h.take(b, shape, 0, axis, axis + 1) for axis in range(h.get_static_size(shape, 0))]
    if not node.attrs.get("allowzero"):
        for axis, old in enumerate(before[: len(sizes)]):
            if not h.get_static_value(sizes[axis]):
                sizes[axis] = b.Where(b.Equal(sizes[axis], 0), old, sizes[axis])
    missing = h.product(b, before) / h.at_least(b, b.Abs(h.product(b, sizes)), 1)
    return [s if (h.get_static_value(s) or -1) > 0 else b.Where(s < 0, missing, s) for s in sizes]
