from collections.abc import Iterator

from onnxdoctor.analysis.weights import read_chunks
from onnxdoctor.ir import dims, types
from onnxdoctor.rule_api import Context, Effect, Graph, Node, Problem, Severity, Tensor
from onnxdoctor.rules.operators._base import needs_kernel
from onnxdoctor.rules.quantization._base import QuantizationRule
from onnxdoctor.rules.quantization._layouts import Violation, check_layout, has_short_block
from onnxdoctor.targets import ALL, RTX, releases_with, releases_without
from onnxdoctor.transforms.quantization.schemes import DEQUANTIZERS, Scheme


class QdqLimits(QuantizationRule):
    """A QuantizeLinear or DequantizeLinear has a form that the release does not support.

    Scales must be positive. Up to 8.6 the zero point is required, and blocks are unsupported. A
    per-axis scale needs a static dimension, the block size must divide the dimension, and 4-bit
    tensors need an even element count. Up to 10.1 a missing `axis` is 0, where ONNX says 1.

    Fix safety: exact. `fix` keeps the quantization where an equivalent form exists, and else
    emulates it in FLOAT, without the speed of INT8. `--unsafe` allows lossy requantization.
    """

    name = "qdq-limits"
    cure = "Quantize with constant, positive scales per tensor or per output channel."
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
        r"Quantized constant \(.*\) is only allowed before DQ",
    )

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        yield from super().check_node(node, context)
        x = node.input(0)
        is_weight = x and x.is_stored and x.dtype in types.QUANTIZED_ONLY | {types.INT8}
        is_built = is_weight and node.kind in DEQUANTIZERS and needs_kernel(node, context)
        if is_built and (message := _check_weight(node, context)):
            yield Problem(node, message, releases=RTX)

    def check_scheme(self, node: Node, scheme: Scheme) -> Iterator[Problem]:
        for message, where in (*check_layout(node, scheme), *_check_inputs(node, scheme)):
            yield Problem(node, message, releases=where)
        is_per_axis = scheme.scale.rank == 1 and not scheme.is_per_tensor
        if (shape := node.inputs[0].shape) and is_per_axis and "axis" not in node.attrs:
            message = f"{node.op} has no axis, and the parser's default is 0, not ONNX's 1"
            where = releases_without("qdq-default-axis-1")
            effect = Effect.WRONG if (shape[0],) == scheme.scale.shape else None
            yield Problem(node, message, releases=where, effect=effect)
        if has_short_block(node, scheme):
            yield Problem(
                node,
                f"{node.op}'s block size {scheme.block} is ignored, as its last block is shorter",
                releases=releases_with("qdq-blocks"),
                severity=Severity.WARNING,
                effect=Effect.WRONG,
            )


def _differ_in_size(first: Tensor, second: Tensor) -> bool:
    shapes = [first.static_shape, second.static_shape]
    return len({dims.compute_volume(shape) for shape in shapes if shape is not None}) > 1


def _check_inputs(node: Node, scheme: Scheme) -> Iterator[Violation]:
    op, x, scale, zero = node.op, node.inputs[0], scheme.scale, scheme.zero
    if not scale.is_stored and scale.fact.value is not None:
        message = f"{op} needs an initializer as its scale, but '{scale.name}' is computed"
        yield message, releases_without("qdq-computed-scale")
    if scale.is_stored and not all((chunk > 0).all() for chunk in read_chunks(scale)):
        message = f"{op} needs a positive scale, but '{scale.name}' is not positive"
        yield message, releases_with("qdq-needs-positive-scale")
    if zero is None and len(node.inputs) > 2:
        yield f"{op} lists its zero point as an empty name, which the parser rejects", ALL
    elif zero is None:
        message = f"{op} has no zero point, which the parser requires"
        yield message, releases_without("qdq-optional-zero-point")
    elif _differ_in_size(zero, scale):
        yield f"{op}'s zero point {zero} and scale {scale} differ in element count", ALL
    if scheme.is_per_tensor and "axis" in node.attrs and node.attrs["axis"] != x.rank:
        message = f"{op} has an axis but only one scale, which the parser rejects"
        yield message, releases_with("qdq-rejects-axis-with-one-scale")
    if scheme.is_per_tensor and (scale.rank or 0) > 1:
        yield (
            f"Per-tensor {op} does not support a scale of shape {dims.format_shape(scale.shape)}",
            RTX,
        )


def _check_weight(node: Node, context: Context) -> str | None:
    """In these cases the parser puts a layer between the constant and its DQ."""
    weight = node.inputs[0]
    if weight.rank == 0:
        return f"{node.op} does not support the scalar quantized constant '{weight.name}'"
    branch = _get_branch(node)
    readers = (reader for reader in weight.consumers if needs_kernel(reader, context))
    if branch is not None and any(_get_branch(reader) is not branch for reader in readers):
        return f"{node.op} can't share the constant '{weight.name}' with nodes outside this branch"
    return None


def _get_branch(node: Node) -> Graph | None:
    graphs = (each.graph for each in (node, *node.ancestors))
    return next((graph for graph in graphs if graph.owner and graph.owner.op == "If"), None)
