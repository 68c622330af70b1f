from collections.abc import Iterator

from onnxdoctor.ir import types
from onnxdoctor.rule_api import Effect, Node, Problem
from onnxdoctor.rules.quantization._base import QuantizationRule
from onnxdoctor.targets import ALL, NONE, releases_with
from onnxdoctor.targets.element_types import releases_with_type
from onnxdoctor.transforms.quantization.schemes import QUANTIZERS, Scheme, get_quantizer


class QdqType(QuantizationRule):
    """A QuantizeLinear or DequantizeLinear uses a quantized type that TensorRT does not support.

    TensorRT supports INT8 and, in later releases, FP8, INT4 and FP4. onnxruntime's quantizer also
    writes INT32 biases and UINT8 weights, which are rejected. A Q to UINT8 is worse: the parser
    makes it a Q to INT8, so the upper half of the range is clipped and negative values pass.

    Fix safety: exact. `fix` dequantizes biases ahead of time, which costs no speed, shifts UINT8 to
    INT8 where it can, and emulates the rest in FLOAT. `--unsafe` allows lossy requantization.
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
        name, x = types.format_type(scheme.dtype), node.inputs[0]
        is_quantizer = node.kind in QUANTIZERS
        what = f"quantizing to {name}" if is_quantizer else f"the {name} input '{x.name}'"
        message = f"{node.op} does not support {what}"
        if scheme.dtype == types.UINT8 and is_quantizer:
            yield from _check_uint8_quantizer(node, scheme, message)
        elif scheme.dtype == types.INT32 or (scheme.dtype == types.UINT8 and not _is_from_q(node)):
            yield Problem(node, message, releases=releases_with("qdq-layers"))
        elif scheme.dtype not in (types.UNKNOWN, types.UINT8):
            yield Problem(node, message, releases=ALL - releases_with_type(name))


def _check_uint8_quantizer(node: Node, scheme: Scheme, message: str) -> Iterator[Problem]:
    has_dtype = node.attrs.get("output_dtype")
    rejecting = releases_with("qdq-rejects-uint8-output-dtype") if has_dtype else NONE
    if scheme.zero is None and node.outputs[0].is_output:
        rejecting |= releases_with("qdq-uint8-output-needs-zero-point")
    yield Problem(node, message, releases=rejecting)
    if scheme.is_symmetric:  # `qdq-zero-point` has the others
        message = f"{node.op} to UINT8 runs as INT8, which clips to [-128, 127], not [0, 255]"
        wrong = releases_with("qdq-layers") - rejecting
        yield Problem(node, message, releases=wrong, effect=Effect.WRONG)


def _is_from_q(node: Node) -> bool:
    """The parser has then changed the type to INT8. A plugin or a subgraph may have too."""
    source = node.inputs[0].producer
    if source is not None and (source.bodies or source.kind == "Concat"):
        return any(map(get_quantizer, source.inputs)) or bool(source.bodies)
    return get_quantizer(node.inputs[0]) is not None
