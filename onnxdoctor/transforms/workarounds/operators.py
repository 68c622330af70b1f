"""Workarounds that write one node in another way."""

from math import isqrt

from onnxdoctor.core.rule import Fix
from onnxdoctor.errors import require
from onnxdoctor.ir.builder import Builder, Results
from onnxdoctor.ir.facts import Origin
from onnxdoctor.ir.graph import Node
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.constant_folding import plan_constant
from onnxdoctor.transforms.replacement import plan_replacement

_MAX_GRID = 2**16 - 1  # CUDA blocks along the second or third axis of a launch
# For a new last axis. Pads are apart, since they list the starts and then the ends.
_NEUTRAL = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_padding": 0, "output_shape": 1}


def plan_folding(node: Node) -> Fix:
    return plan_constant(node.outputs[0])


def plan_flatten_by_reshape(flatten: Node) -> Fix:
    def decompose(b: Builder, node: Node) -> Results:
        x, axis = node.inputs[0], node.attrs.get("axis", 1)
        sizes = h.get_sizes(b, x)
        return h.reshape(b, x, h.product(b, sizes[:axis]), h.product(b, sizes[axis:]))

    return plan_replacement(flatten, decompose, "replace Flatten with Reshape")


def plan_conv_in_2d(conv: Node) -> Fix:
    attrs = {name: [*conv.attrs[name], one] for name, one in _NEUTRAL.items() if name in conv.attrs}
    if pads := conv.attrs.get("pads"):
        attrs["pads"] = [pads[0], 0, pads[1], 0]

    def decompose(b: Builder, node: Node) -> Results:
        x, weights = (h.trailing(b, tensor, 1) for tensor in node.inputs[:2])
        return h.squeeze(b, h.repeat_op(b, node, x, weights, *node.inputs[2:], **attrs)[0], -1)

    return plan_replacement(conv, decompose, f"run {conv.op} in 2-D")


def plan_padding_for_ceil_mode(pool: Node) -> Fix:
    """To round up is to round down after adding the stride less one."""
    kernel, attrs = pool.attrs["kernel_shape"], pool.attrs
    count = len(kernel)
    pads = h.read_per_axis(pool, "pads", 2 * count, 0)
    strides = h.read_per_axis(pool, "strides", count)
    ends = [pad + stride - 1 for pad, stride in zip(pads[count:], strides, strict=True)]
    require(attrs.get("auto_pad", "NOTSET") == "NOTSET", "it has auto_pad")
    require(max(attrs.get("dilations") or [1]) == 1, "it has dilations")
    require(all(map(int.__lt__, ends, kernel)), "a window could lie in the padding")
    require(not (attrs.get("count_include_pad") and any(pads)), "its own padding is counted")
    changed = {"ceil_mode": None, "count_include_pad": None, "pads": [*pads[:count], *ends]}

    def decompose(b: Builder, node: Node) -> Results:
        return h.repeat_op(b, node, *node.inputs, **changed)

    return plan_replacement(pool, decompose, "replace ceil_mode with padding")


def plan_kernel_shape(conv: Node) -> Fix:
    weights = conv.inputs[1]
    kernel = [h.get_static_size(weights, axis) for axis in range(2, h.get_rank(weights))]
    return Fix("set kernel_shape", lambda: conv.attrs.update(kernel_shape=kernel))


def plan_expanded_constant(logic: Node) -> Fix:
    """For an And that is always false, or an Or that is always true."""

    def decompose(b: Builder, node: Node) -> Results:
        result = b.constant(node.op == "Or")
        for operand in node.inputs:
            result = b.Expand(result, b.Shape(operand))
        return result

    return plan_replacement(logic, decompose, f"replace {logic.op} with its constant result")


def plan_nan_passing(bound: Node) -> Fix:
    def decompose(b: Builder, node: Node) -> Results:
        (y,) = h.repeat_op(b, node, *node.inputs)
        for x in node.inputs[:1] if node.op == "Clip" else node.inputs:
            y = b.Where(b.IsNaN(x), x, y) if x.origin is Origin.DATA else y
        return y

    return plan_replacement(bound, decompose, "pass an input's NaN on with IsNaN and Where")


def plan_batch_as_channels(pool: Node) -> Fix:
    """A pooling treats the two axes alike, so they can be split in any other way."""
    count = h.get_static_size(pool.inputs[0], 0) * h.get_static_size(pool.inputs[0], 1)
    batch = next((size for size in range(isqrt(count), 0, -1) if count % size == 0), 1)
    require(count // batch <= _MAX_GRID, "the batch has no small enough factors")

    def decompose(b: Builder, node: Node) -> Results:
        x = node.inputs[0]
        sizes = h.get_sizes(b, x)
        (y,) = h.repeat_op(b, node, h.reshape(b, x, batch, count // batch, *sizes[2:]))
        return h.reshape(b, y, *sizes[:2], *h.get_sizes(b, y)[2:])

    return plan_replacement(pool, decompose, "move a factor of the batch to the channels")
