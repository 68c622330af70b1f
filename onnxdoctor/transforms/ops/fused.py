"""onnxruntime's FusedMatMul, FusedGemm, FusedConv and CDist."""

from collections.abc import Sequence
from typing import Any

from onnxdoctor.ir.schema import find_schema
from onnxdoctor.ir.shape_inference.contrib import get_matmul_order
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, CannotFix, Node, Results, Tensor, rewrite

_GEMM_ATTRIBUTES = ("alpha", "beta", "transA", "transB")
_PARAMETERS = ("alpha", "beta", "gamma")


@rewrite("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def decompose_fused_matmul(b: Builder, node: Node) -> Results:
    """Replace FusedMatMul with Transpose, MatMul and Mul."""
    x, y = (
        h.transpose(b, tensor, get_matmul_order(node, side, h.get_rank(tensor)))
        for side, tensor in zip("AB", node.inputs, strict=True)
    )
    alpha = node.attrs.get("alpha", 1.0)
    return x @ y if alpha == 1 else (x @ y) * alpha


@rewrite("com.microsoft.FusedGemm")
def decompose_fused_gemm(b: Builder, node: Node) -> Results:
    """Replace FusedGemm with Gemm and its activation."""
    attrs = {name: node.attrs.get(name) for name in _GEMM_ATTRIBUTES}
    y = b.Gemm(node.inputs[0], node.inputs[1], node.input(2), **attrs)
    return _activate(b, node, y, [node.attrs.get(f"activation_{name}") for name in _PARAMETERS])


@rewrite("com.microsoft.FusedConv")
def decompose_fused_conv(b: Builder, node: Node) -> Results:
    """Replace FusedConv with Conv and its activation."""
    attrs = {name: value for name, value in node.attrs.items() if not name.startswith("activation")}
    y = b.Conv(node.inputs[0], node.inputs[1], node.input(2), **attrs)
    y = y + residual if (residual := node.input(3)) else y
    return _activate(b, node, y, node.attrs.get("activation_params", []))


def _activate(b: Builder, node: Node, x: Tensor, parameters: Sequence[float | None]) -> Tensor:
    op = node.attrs.get("activation")
    if not op:
        return x
    if op == "Clip":
        return b.Clip(x, *parameters)
    if op == "HardSwish":
        return x * b.HardSigmoid(x, alpha=1 / 6, beta=0.5)
    if (definition := find_schema(op, b.model.opset)) is None:
        raise CannotFix(f"the activation {op} is not an ONNX operator")
    named = zip(_PARAMETERS, parameters, strict=False)
    attrs: dict[str, Any] = {name: value for name, value in named if name in definition.attributes}
    return b.op(op, x, **attrs)


@rewrite("com.microsoft.CDist")
def decompose_cdist(b: Builder, node: Node) -> Results:
    """Replace CDist with MatMul."""
    x, y = node.inputs
    lengths = h.reduce(b, "Sum", x * x, 1, keep=True)
    lengths = lengths + h.unsqueeze(b, h.reduce(b, "Sum", y * y, 1), 0)
    squared = lengths - (x @ b.Transpose(y)) * 2.0
    return b.Sqrt(b.Relu(squared)) if node.attrs.get("metric") == "euclidean" else squared
