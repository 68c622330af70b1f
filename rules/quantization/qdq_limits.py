from collections.abc import Iterator

from onnxdoctor.ir import dims, types
from onnxdoctor.rule_api import Context, Effect, Graph, Node, Problem, Severity, Tensor
from onnxdoctor.rules.operators._base import needs_kernel
from onnxdoctor.rules.quantization._base import QuantizationRule
from onnxdoctor.rules.quantization._layouts import Fault, has_short_block, layout_faults
from onnxdoctor.targets import ALL, RTX, releases
from onnxdoctor.transforms.quantization.schemes import DEQUANTIZERS, Scheme
from onnxdoctor.transforms.type_legalization.regions import QUANTIZED_ONLY


class QdqLimits(QuantizationRule):
    """A QuantizeLinear or DequantizeLinear has a form that the release does not take.

    Scales must be positive. Up to 8.6 the zero point can't be left out, and blocks are unknown. A
    per-axis scale needs a static axis, blocks must be whole, and 4-bit levels come in pairs. Up to
    10.1 a missing `axis` is taken for 0, where ONNX says 1 (QuantDequantLinearHelper).

    `fix` keeps the quantization where another form says the same, and else emulates it in FLOAT.
    """

    name = "qdq-limits"
    cure = "Quantize with constant, positive scales for each tensor or each output channel."
    messages = (
        r"Scale coefficients must all be positive",
        r"ScaleMode is illegal",
        r"quantization axis must divide into whole blocks",
        r"Only a single blocking dimension is allowed",
        r"blocking dimension must be the last or second to last",
        r"4-bit quantization requi\w+ an even number of elements",
        r"scale and zero point must have the same volume",
        r"number of scales is not equal to the number of output channels",
        r"inputSize % 2 == 0",
    )

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        yield from super().check_node(node, context)
        x = node.input(0)
        is_weight = x and x.is_stored and x.dtype in QUANTIZED_ONLY | {types.INT8}
        is_built = is_weight and node.kind in DEQUANTIZERS and needs_kernel(node, context)
        if is_built and (message := _weight_fault(node, context)):
            yield Problem(node, message, releases=RTX)

    def check_scheme(self, node: Node, scheme: Scheme) -> Iterator[Problem]:
        for message, where in (*layout_faults(node, scheme), *_form_faults(node, scheme)):
            yield Problem(node, message, releases=where)
        shape = node.inputs[0].shape
        if (
            shape
            and scheme.scale.rank == 1
            and not scheme.is_per_tensor
            and "axis" not in node.attrs
        ):
            fits = (shape[0],) == scheme.scale.shape
            yield Problem(
                node,
                "it leaves out `axis`, which the parser then takes for 0, not 1",
                releases=releases("7.0-10.1"),
                effect=Effect.WRONG if fits else None,
            )
        if has_short_block(node, scheme):
            message = f"its last block is short of {scheme.block}, and the parser evens the blocks"
            yield Problem(
                node,
                message,
                releases=releases("10.0-, rtx"),
                severity=Severity.WARNING,
                effect=Effect.WRONG,
            )


def _differ_in_size(first: Tensor, second: Tensor) -> bool:
    shapes = [first.static_shape, second.static_shape]
    return len({dims.volume(shape) for shape in shapes if shape is not None}) > 1


def _form_faults(node: Node, scheme: Scheme) -> Iterator[Fault]:
    x, scale, zero = node.inputs[0], scheme.scale, scheme.zero
    if not scale.is_stored and scale.fact.value is not None:
        yield f"its scale '{scale.name}' is no initializer", releases("7.0-7.2")
    if scale.is_stored and (value := scale.value) is not None and not (value > 0).all():
        yield f"its scale '{scale.name}' is not positive", releases("8.0-, rtx")
    if zero is None and len(node.inputs) > 2:
        yield "it lists its zero point as an empty name", ALL
    elif zero is None:
        yield "it has no zero point", releases("7.0-8.6")
    elif _differ_in_size(zero, scale):
        yield f"its zero point {zero} and its scale {scale} differ in size", ALL
    if scheme.is_per_tensor and "axis" in node.attrs and node.attrs["axis"] != x.rank:
        yield "it has an `axis`, but only one scale", releases("8.0")
    if scheme.is_per_tensor and (scale.rank or 0) > 1:
        yield f"its one scale has the shape {dims.show(scale.shape)}", RTX


def _weight_fault(node: Node, context: Context) -> str | None:
    """In these cases the parser puts a layer between the constant and its DQ."""
    weight = node.inputs[0]
    if weight.rank == 0:
        return f"its weight '{weight.name}' is a scalar"
    branch = _branch_of(node)
    readers = (reader for reader in weight.consumers if needs_kernel(reader, context))
    if branch is not None and any(_branch_of(reader) is not branch for reader in readers):
        return f"its weight '{weight.name}' is also read outside this branch"
    return None


def _branch_of(node: Node) -> Graph | None:
    graphs = (each.graph for each in (node, *node.ancestors))
    return next((graph for graph in graphs if graph.owner and graph.owner.op == "If"), None)
