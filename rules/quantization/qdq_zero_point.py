from collections.abc import Iterator

from onnxdoctor.ir import types
from onnxdoctor.rule_api import Effect, Node, Problem, Tensor
from onnxdoctor.rules.quantization._base import QuantizationRule
from onnxdoctor.targets import RTX, releases
from onnxdoctor.transforms.quantization.schemes import Scheme


class QdqZeroPoint(QuantizationRule):
    """A QuantizeLinear or DequantizeLinear has a zero point other than a constant 0.

    TensorRT's quantization is symmetric; onnxruntime's quantizer is not, by default. 7.1 and 7.2
    warn and use 0, and later releases refuse (QuantDequantLinearHelper). For FP8 the zero point is
    never read.

    UINT8 about 128 is INT8 about 0, and `fix` writes it so. Any other zero point it emulates in
    FLOAT, exactly but without the speed of INT8. With --unsafe it requantizes instead.
    """

    name = "qdq-zero-point"
    releases = releases("7.1-, rtx")
    cure = (
        "Quantize symmetrically to INT8: with TensorRT Model Optimizer, or in onnxruntime with "
        "QInt8, ActivationSymmetric=True and QuantizeBias=False."
    )
    messages = (
        r"shiftIsAllZeros",
        r"only supports symmetric quantization",
        r"has `zero_point` which is not an initializer",
    )

    def check_scheme(self, node: Node, scheme: Scheme) -> Iterator[Problem]:
        if (zero := scheme.zero) is None:
            return
        zeros, is_ignored = scheme.zeros, scheme.dtype == types.FP8
        if zeros is not None and zeros.any():
            message = f"its zero point is {zeros[zeros != 0].flat[0]:g}, not 0"
            ignoring = self.releases if is_ignored else releases("7.1-7.2")
            yield Problem(node, message, releases=ignoring, effect=Effect.WRONG)
            yield Problem(node, message, releases=self.releases - ignoring)
        elif not zero.is_stored and not is_ignored:
            where = releases("7.1-7.2") if _is_copied_weight(zero) else releases("7.1-7.2") | RTX
            yield Problem(node, f"its zero point '{zero.name}' is no initializer", releases=where)


def _is_copied_weight(tensor: Tensor) -> bool:
    while (
        (node := tensor.producer) and node.op in ("Cast", "Identity") and not node.graph.model.cycle
    ):
        tensor = node.inputs[0]
    return tensor.is_stored
