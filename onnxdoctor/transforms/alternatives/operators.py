"""Alternatives that write one node in another way."""

from onnxdoctor.core.context import Context
from onnxdoctor.core.rule import Fix
from onnxdoctor.errors import require
from onnxdoctor.ir import edit
from onnxdoctor.ir.builder import Builder, Results
from onnxdoctor.ir.facts import Origin
from onnxdoctor.ir.graph import Node
from onnxdoctor.ir.schema import get_signature
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.alternatives.registry import alternative
from onnxdoctor.transforms.constant_folding import plan_constant
from onnxdoctor.transforms.data_dependent_shapes import keep_off_host
from onnxdoctor.transforms.ops.normalization import standardize
from onnxdoctor.transforms.replacement import plan_replacement
from onnxdoctor.transforms.shuffles import shuffle_in_steps
from onnxdoctor.transforms.workarounds import fusions, operators


@alternative()
def fold_inputs(node: Node, context: Context) -> Fix:
    computed = (t for t in node.inputs if t.origin is Origin.CONSTANT and not t.is_stored)
    fixes = [plan_constant(tensor) for tensor in computed if tensor.producer]
    require(fixes, "no input is computed from constants")
    return Fix("fold a computed input into a constant", lambda: [fix.apply() for fix in fixes])


@alternative()
def compute_inputs_on_device(node: Node, context: Context) -> Fix:
    """TensorRT then takes none of them for a shape tensor, which has narrower limits."""
    sizes = [t for t in node.inputs if t.origin is Origin.DATA and t.rank in (0, 1)]
    require(sizes, "no input can be a shape tensor")

    def apply() -> None:
        for tensor in dict.fromkeys(sizes):
            with Builder(node.graph, node.label) as b:
                edit.redirect(tensor, keep_off_host(b, tensor), among=[node])

    return Fix("compute a shape while the engine runs, not before", apply)


@alternative()
def drop_omitted_operands(node: Node, context: Context) -> Fix:
    """The last inputs, where they are empty names, and the last outputs, where they are unused."""
    inputs = max((i + 1 for i, tensor in enumerate(node.inputs) if tensor.name), default=0)
    outputs = max((i + 1 for i, tensor in enumerate(node.outputs) if tensor.is_used), default=1)
    definition = get_signature(node)
    # The count of a Split's outputs, or a BatchNormalization's, changes the first.
    if definition is None or node.bodies or node.op in ("BatchNormalization", "Split", "TopK"):
        outputs = len(node.outputs)
    require((inputs, outputs) != (len(node.inputs), len(node.outputs)), "none is omitted")

    def apply() -> None:
        node.inputs, node.outputs = node.inputs[:inputs], node.outputs[:outputs]

    return Fix("drop a node's empty inputs and unused outputs", apply)


@alternative("Add", "Sub")
def broadcast_constant(node: Node, context: Context) -> Fix:
    """The builder takes a constant for the bias of the layer before, and expects one a channel."""
    scalars = [t for t in node.inputs if t.origin is Origin.CONSTANT and t.static_shape is not None]
    result = node.outputs[0]
    require(len(scalars) == 1 and (result.rank or 0) > 2, "no constant is added to channels")
    require(set(scalars[0].static_shape or ()) <= {1}, "the constant is not a scalar")
    shape = [1, h.get_static_size(result, 1), *[1] * (h.get_rank(result) - 2)]

    def decompose(b: Builder, node: Node) -> Results:
        return h.repeat_op(
            b, node, *(b.Expand(t, shape) if t in scalars else t for t in node.inputs)
        )

    return plan_replacement(node, decompose, "repeat a scalar for each channel")


@alternative("Reshape")
def split_shuffle(node: Node, context: Context) -> Fix:
    return shuffle_in_steps(node)


@alternative("Flatten")
def flatten_by_reshape(node: Node, context: Context) -> Fix:
    return operators.plan_flatten_by_reshape(node)


@alternative("Gemm", "MatMul")
def append_row(node: Node, context: Context) -> Fix:
    return fusions.plan_extra_row(node)


@alternative("Conv", "ConvTranspose")
def convolve_in_2d(node: Node, context: Context) -> Fix:
    require(node.inputs[1].rank == 3, "it is not 1-D")
    return operators.plan_conv_in_2d(node)


@alternative("Conv")
def separate_padding(node: Node, context: Context) -> Fix:
    pads = node.attrs.get("pads") or []
    require(any(pads) and node.opset >= 11, "it has no explicit padding")
    starts, ends = pads[: len(pads) // 2], pads[len(pads) // 2 :]

    def decompose(b: Builder, node: Node) -> Results:
        padded = b.Pad(node.inputs[0], [0, 0, *starts, 0, 0, *ends])
        return h.repeat_op(b, node, padded, *node.inputs[1:], pads=None)

    return plan_replacement(node, decompose, "pad a Conv's input with Pad")


@alternative("Conv")
def split_groups(node: Node, context: Context) -> Fix:
    """Two Convs of other shapes get other kernels."""
    groups, weights = node.attrs.get("group", 1), node.inputs[1]
    require(groups > 1, "it has one group")
    made, read = h.get_static_size(weights, 0) // groups, h.get_static_size(weights, 1)

    def decompose(b: Builder, node: Node) -> Results:
        x, *parameters = (tensor for tensor in node.inputs if tensor.name)
        halves = []
        for start, end in ((0, groups // 2), (groups // 2, groups)):
            own = (h.take(b, each, 0, start * made, end * made) for each in parameters)
            part = h.take(b, x, 1, start * read, end * read)
            halves += h.repeat_op(b, node, part, *own, group=end - start)
        return b.Concat(*halves, axis=1)

    return plan_replacement(node, decompose, "split a grouped Conv in two")


@alternative("AveragePool", "MaxPool")
def pad_for_ceil_mode(node: Node, context: Context) -> Fix:
    require(node.attrs.get("ceil_mode"), "it rounds down")
    return operators.plan_padding_for_ceil_mode(node)


@alternative("InstanceNormalization")
def decompose_instance_norm(node: Node, context: Context) -> Fix:
    def decompose(b: Builder, node: Node) -> Results:
        x = node.inputs[0]
        scale, shift = (h.trailing(b, each, h.get_rank(x) - 2) for each in node.inputs[1:])
        return standardize(b, x, 2, node.attrs.get("epsilon", 1e-5))[0] * scale + shift

    return plan_replacement(node, decompose, "replace InstanceNormalization with ReduceMean")


@alternative("Tile")
def remove_tile(node: Node, context: Context) -> Fix:
    repeats = node.inputs[1].value
    require(repeats is not None and (repeats == 1).all(), "it repeats its input")
    return plan_replacement(
        node, lambda b, node: node.inputs[0], "remove a Tile that repeats nothing"
    )


@alternative("Clip")
def clip_by_relu(node: Node, context: Context) -> Fix:
    low = node.inputs[1].value if node.input(1) else node.attrs.get("min")
    require(low is not None and low == 0, "its minimum is not 0")
    require(node.input(2) or "max" in node.attrs, "it has no maximum")
    return fusions.plan_clip_by_relu(node)


@alternative("Clip", "Max", "Min", "Relu")
def pass_on_nan(node: Node, context: Context) -> Fix:
    return operators.plan_nan_passing(node)
