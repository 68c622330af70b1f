"""Workarounds that regroup a few nodes, so that the builder does not fuse them as before."""

import ml_dtypes

from onnxdoctor.core.rule import Fix
from onnxdoctor.errors import CannotFix, require
from onnxdoctor.ir import types
from onnxdoctor.ir.builder import Builder, Results
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.replacement import plan_replacement


def plan_identity(node: Node) -> Fix:
    def decompose(b: Builder, node: Node) -> Results:
        return b.Identity(h.repeat_op(b, node, *node.inputs)[0])

    return plan_replacement(node, decompose, "put an Identity in front of the model's output")


def plan_max(node: Node) -> Fix:
    """The builder drops an Identity, but keeps a Max with the lowest finite value."""
    dtype = node.outputs[0].dtype
    require(dtype in types.FLOATS, "the tensor is not a float")
    lowest = float(ml_dtypes.finfo(types.to_numpy(dtype)).min)

    def decompose(b: Builder, node: Node) -> Results:
        return b.Max(h.repeat_op(b, node, *node.inputs)[0], lowest)

    return plan_replacement(node, decompose, "prevent a fusion with a Max that changes nothing")


def plan_early_product(product: Node, first: Node, second: Node) -> Fix:
    """Multiply the inputs of two Reshapes, and reshape once."""
    x, y = first.inputs[0], second.inputs[0]
    are_alike = x.shape == y.shape and first.outputs[0].shape == second.outputs[0].shape
    require(x.shape is not None and are_alike, "the two factors may differ in shape")

    def decompose(b: Builder, node: Node) -> Results:
        return h.repeat_op(b, first, x * y, *first.inputs[1:])

    return plan_replacement(product, decompose, "multiply before the Reshape")


def plan_second_row(product: Node) -> Fix:
    """Give a product of one row a second, equal row, and drop it from the result."""
    require(h.get_rank(product.inputs[1]) > 1, "the second operand is a vector")

    def decompose(b: Builder, node: Node) -> Results:
        x = node.inputs[0]
        axis = h.get_axis(x, -1 if node.attrs.get("transA") else -2)
        (doubled,) = h.repeat_op(b, node, b.Concat(x, x, axis=axis), *node.inputs[1:])
        return h.take(b, doubled, -2, 0, 1)

    return plan_replacement(product, decompose, "pad a matrix-vector product to two rows")


def plan_extra_row(product: Node) -> Fix:
    """For a MatMul or Gemm whose rows may be one or many."""
    require(h.get_rank(product.inputs[1]) > 1, "the second operand is a vector")
    require(not product.attrs.get("transA"), "it has transA")
    if bias := product.input(2):
        is_one_row = h.get_rank(bias) < 2 or (bias.shape or ())[0] == 1
        require(is_one_row, "its bias may differ from row to row")

    def decompose(b: Builder, node: Node) -> Results:
        x, *others = node.inputs
        longer = b.Concat(x, h.take(b, x, -2, 0, 1), axis=h.get_axis(x, -2))
        return h.take(b, h.repeat_op(b, node, longer, *others)[0], -2, 0, b.size(x, -2))

    return plan_replacement(product, decompose, f"pad a {product.op} with one more row")


def plan_clip_by_relu(clip: Node) -> Fix:
    """For a min of 0. The builder would make a Max and a Min into a Clip again."""

    def decompose(b: Builder, node: Node) -> Results:
        return b.Min(b.Relu(node.inputs[0]), node.input(2) or node.attrs["max"])

    return plan_replacement(clip, decompose, "replace Clip with Relu and Min")


def plan_single_scale(product: Node, query: Node, key: Node) -> Fix:
    """`query` and `key` are the Muls that scale the two operands of a MatMul."""

    def decompose(b: Builder, node: Node) -> Results:
        (q, first), (k, second) = query.inputs, key.inputs
        return (q * (first * second)) @ k

    return plan_replacement(product, decompose, "scale only the query")


def plan_silu_by_sigmoid(half: Node, tanh: Node) -> Fix:
    """SiLU is h + h * Tanh(h), or h * (Tanh(h) + 1), where h is half of its input."""
    halved, t = half.outputs[0], tanh.outputs[0]
    x = next((each for each in half.inputs if each.fact.elements is None), None)
    step = _get_sole_reader(t)
    last = _get_sole_reader(step.outputs[0])
    factor = _get_other_input(step, t)
    is_sum = (step.kind, last.kind) == ("Mul", "Add") and factor is halved
    is_product = (step.kind, last.kind) == ("Add", "Mul") and factor.fact.elements == [1]
    ends_with_half = _get_other_input(last, step.outputs[0]) is halved
    if x is None or not ((is_sum or is_product) and ends_with_half):
        raise CannotFix("the activation is not SiLU")
    require(x.rank == last.outputs[0].rank, "the activation broadcasts its input")
    return plan_replacement(last, lambda b, _: x * b.Sigmoid(x), "write SiLU with Sigmoid")


def _get_sole_reader(tensor: Tensor) -> Node:
    readers = tensor.outputs
    require(len(readers) == 1 and len(readers[0].inputs) == 2, "the activation is not SiLU")
    return readers[0]


def _get_other_input(node: Node, tensor: Tensor) -> Tensor:
    return node.inputs[node.inputs[0] is tensor]


def plan_static_channels(reshape: Node, conv: Node) -> Fix:
    """Replace the -1 on a Reshape's second axis with the channels that a Conv of it needs."""
    channels = h.get_static_size(conv.inputs[1], 1) * conv.attrs.get("group", 1)

    def decompose(b: Builder, node: Node) -> Results:
        x, shape = node.inputs
        stated = b.sizes(h.take(b, shape, 0, 0, 1), channels, h.take(b, shape, 0, 2))
        return h.repeat_op(b, node, x, stated)

    return plan_replacement(reshape, decompose, "give the Reshape its number of channels")
