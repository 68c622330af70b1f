from collections.abc import Iterator

from onnxdoctor.ir import types
from onnxdoctor.rule_api import Effect, Node, Problem
from onnxdoctor.rules.quantization._base import QuantizationRule
from onnxdoctor.rules.quantization._layouts import EXPLICIT
from onnxdoctor.targets import ALL, releases
from onnxdoctor.targets.element_types import releases_with_type
from onnxdoctor.transforms.quantization.schemes import QUANTIZERS, Scheme, quantizer_of


class QdqType(QuantizationRule):
    """A QuantizeLinear or DequantizeLinear has levels of a type that TensorRT does not quantize to.

    It has INT8 and, in later releases, FP8, INT4 and FP4. onnxruntime's quantizer also writes
    INT32 biases and UINT8 weights, which are refused. A Q to UINT8 is worse: the parser makes it
    a Q to INT8, so the upper half of the range is cut off and negative values pass.

    `fix` dequantizes biases ahead of time, which costs no speed, and shifts UINT8 to INT8 where
    that is exact. The rest it emulates in FLOAT or, with --unsafe, requantizes.
    """

    name = "qdq-type"
    cure = (
        "Quantize to INT8 and leave the biases in FLOAT: in onnxruntime, QInt8 for activations and "
        "weights, and QuantizeBias=False."
    )
    messages = (
        r"must have type FP8, FP4, Int4, Int8, or UInt8",
        r"only activation types allowed as input to this layer",
        r"output_dtype specifies an (unsupported|invalid) data type",
        r"checkQuantizationDatatype",
        r"isOutputDtypeSet",
        r"operator: (Dequantize|Quantize)Linear .*unsupported input type of UINT8",
    )

    def check_scheme(self, node: Node, scheme: Scheme) -> Iterator[Problem]:
        name, x = types.type_name(scheme.dtype), node.inputs[0]
        is_quantizer = node.kind in QUANTIZERS
        message = f"it quantizes to {name}" if is_quantizer else f"its input '{x.name}' is {name}"
        if scheme.dtype == types.UINT8 and is_quantizer:
            yield from _uint8_quantizer(node, scheme, message)
        elif scheme.dtype == types.INT32 or (scheme.dtype == types.UINT8 and not _is_from_q(node)):
            yield Problem(node, message, releases=EXPLICIT)
        elif scheme.dtype not in (types.UNKNOWN, types.UINT8):
            yield Problem(node, message, releases=ALL - releases_with_type(name))


def _uint8_quantizer(node: Node, scheme: Scheme, message: str) -> Iterator[Problem]:
    zeros = scheme.zeros
    refusing = releases("10.0-, rtx" if node.attrs.get("output_dtype") else "")
    if scheme.zero is None and node.outputs[0].is_output:
        refusing |= releases("rtx-1.4")
    yield Problem(node, message, releases=refusing)
    if zeros is not None and not zeros.any():  # `qdq-zero-point` has the others
        yield Problem(
            node,
            f"{message}, and TensorRT to INT8: values are cut off at 127 steps, not at 0 and 255",
            releases=EXPLICIT - refusing,
            effect=Effect.WRONG,
        )


def _is_from_q(node: Node) -> bool:
    """The parser has then made the levels INT8. A plugin or a subgraph may have too."""
    source = node.inputs[0].producer
    if source is not None and (source.bodies or source.kind == "Concat"):
        return any(map(quantizer_of, source.inputs)) or bool(source.bodies)
    return quantizer_of(node.inputs[0]) is not None
