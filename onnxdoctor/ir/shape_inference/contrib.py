"""Output facts where ONNX has no schema: com.microsoft's operators and TensorRT's NMS plugins."""

from collections.abc import Callable, Sequence

from onnxdoctor.ir import dims, types
from onnxdoctor.ir.dims import Dim, Shape
from onnxdoctor.ir.facts import Fact, Origin
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.plugins import ANY_DOMAIN, has_default_keys, read_field
from onnxdoctor.ir.shape_inference.shapes import NotInferable, require_shape

# The output shape of a standard ONNX operator, given the node's attributes and these input shapes.
Standard = Callable[[str, Sequence[Shape | None]], Shape | None]
Inference = Callable[[Node, Standard], list[Fact]]

_BY_KIND: dict[str, Inference] = {}


def infer_outputs(node: Node, standard: Standard) -> list[Fact] | None:
    """None for an operator that we don't know, and for a node that lacks what it must have."""
    if (inference := _BY_KIND.get(node.kind) or _BY_KIND.get(ANY_DOMAIN + node.op)) is None:
        return None
    try:
        return inference(node, standard)
    except (NotInferable, LookupError, TypeError, ValueError, ZeroDivisionError):
        return None


def get_matmul_order(node: Node, side: str, rank: int) -> list[int]:
    """How FusedMatMul transposes its input "A" or "B"."""
    order = list(range(rank))
    if node.attrs.get(f"transBatch{side}") and rank > 2:
        order = [*order[1:-1], 0, rank - 1]
    if node.attrs.get(f"trans{side}") and rank > 1:
        order[-2:] = order[:-3:-1]
    return order


def _register(names: str, domain: str = "com.microsoft.") -> Callable[[Inference], Inference]:
    def register(inference: Inference) -> Inference:
        _BY_KIND.update({domain + name: inference for name in names.split()})
        return inference

    return register


def _fact_like(tensor: Tensor, dtype: int = 0) -> Fact:
    return Fact(dtype or tensor.dtype, tensor.shape)


# The ONNX operator whose shape each has, the inputs that go to it, and the one that has its type.
_LIKE_STANDARD = {
    "DynamicQuantizeMatMul": ("MatMul", (0, 1), 2),
    "FusedConv": ("Conv", (0, 1), 0),
    "FusedGemm": ("Gemm", (0, 1), 0),
    "MatMulIntegerToFloat": ("MatMul", (0, 1), 2),
    "QLinearAdd": ("Add", (0, 3), 0),
    "QLinearMul": ("Mul", (0, 3), 0),
    "QLinearWhere": ("Sum", (0, 1, 4), 1),
}


@_register(" ".join(_LIKE_STANDARD))
def _infer_like_standard(node: Node, standard: Standard) -> list[Fact]:
    op, operands, typed = _LIKE_STANDARD[node.op]
    shapes = [node.inputs[index].shape for index in operands]
    return [Fact(node.inputs[typed].dtype, standard(op, shapes))]


@_register("BiasGelu FastGelu Gelu QuickGelu RotaryEmbedding Trilu")
@_register("QLinearLeakyRelu QLinearSigmoid QLinearSoftmax")
def _infer_elementwise(node: Node, standard: Standard) -> list[Fact]:
    return [_fact_like(node.inputs[0])]


# onnxruntime has these in ONNX's domain, the first before opset 17.
@_register("LayerNormalization SimplifiedLayerNormalization", domain="")
def _infer_normalization(node: Node, standard: Standard) -> list[Fact]:
    statistic = Fact(node.attrs.get("stash_type", types.FLOAT))
    return [_fact_like(node.inputs[0], node.inputs[1].dtype), statistic, statistic]


@_register("SkipLayerNormalization SkipSimplifiedLayerNormalization")
def _infer_skip_normalization(node: Node, standard: Standard) -> list[Fact]:
    like_input, statistic = _fact_like(node.inputs[0]), Fact(types.FLOAT)
    return [like_input, statistic, statistic, like_input]


@_register("EmbedLayerNormalization QEmbedLayerNormalization")
def _infer_embedding(node: Node, standard: Standard) -> list[Fact]:
    ids, words = require_shape(node.inputs[0]), node.inputs[2]
    dtype = types.FLOAT if node.op.startswith("Q") else words.dtype
    embedded = Fact(dtype, (*ids, require_shape(words)[1]))
    return [embedded, Fact(types.INT32, ids[:1]), embedded]


@_register("DequantizeLinear QuantizeLinear")
def _infer_quantization(node: Node, standard: Standard) -> list[Fact]:
    x, typed = node.inputs[0], node.input(2) if node.op == "QuantizeLinear" else node.inputs[1]
    origin = max((tensor.origin for tensor in node.inputs if tensor.name), default=Origin.DATA)
    return [Fact((typed.dtype or x.dtype) if typed else types.UINT8, x.shape, origin)]


@_register("FusedMatMul TransposeMatMul")
def _infer_fused_matmul(node: Node, standard: Standard) -> list[Fact]:
    shapes = [
        tuple(
            require_shape(x)[axis] for axis in get_matmul_order(node, side, len(require_shape(x)))
        )
        for side, x in zip("AB", node.inputs, strict=True)
    ]
    return [Fact(node.inputs[0].dtype, standard("MatMul", shapes))]


@_register("MatMulBnb4 MatMulNBits")
def _infer_packed_matmul(node: Node, standard: Standard) -> list[Fact]:
    x = node.inputs[0]
    return [Fact(x.dtype, x.shape and (*x.shape[:-1], node.attrs["N"]))]


@_register("GatherBlockQuantized")
def _infer_packed_gather(node: Node, standard: Standard) -> list[Fact]:
    table, indices, scales = node.inputs[:3]
    shape = list(require_shape(table))
    shape[-1] *= 8 // node.attrs.get("bits", 4) if table.dtype == types.UINT8 else 1
    axis = node.attrs.get("gather_axis", 0) % len(shape)
    return [Fact(scales.dtype, (*shape[:axis], *require_shape(indices), *shape[axis + 1 :]))]


@_register("CDist")
def _infer_distances(node: Node, standard: Standard) -> list[Fact]:
    return [Fact(node.inputs[0].dtype, tuple(require_shape(x)[0] for x in node.inputs))]


@_register("QGemm")
def _infer_quantized_gemm(node: Node, standard: Standard) -> list[Fact]:
    zero = node.input(8)
    dtype = zero.dtype if zero else node.inputs[0].dtype if node.input(7) else types.FLOAT
    shapes = [node.inputs[0].shape, node.inputs[3].shape]
    return [Fact(dtype, standard("Gemm", shapes))]


@_register("QLinearConcat")
def _infer_quantized_concat(node: Node, standard: Standard) -> list[Fact]:
    shapes = [x.shape for x in node.inputs[2::3]]
    return [Fact(node.inputs[1].dtype, standard("Concat", shapes))]


@_register("QLinearAveragePool QLinearGlobalAveragePool")
def _infer_quantized_pool(node: Node, standard: Standard) -> list[Fact]:
    x, is_last = node.inputs[0], node.attrs.get("channels_last")
    shape = x.shape and (x.shape[0], x.shape[-1], *x.shape[1:-1]) if is_last else x.shape
    shape = standard(node.op.removeprefix("QLinear"), [shape])
    return [Fact(x.dtype, shape and (shape[0], *shape[2:], shape[1]) if is_last else shape)]


@_register("DynamicQuantizeLSTM")
def _infer_quantized_lstm(node: Node, standard: Standard) -> list[Fact]:
    (length, batch, _), directions = require_shape(node.inputs[0]), require_shape(node.inputs[1])[0]
    state = (directions, batch, node.attrs["hidden_size"])
    return [Fact(types.FLOAT, (length, *state)), *[Fact(types.FLOAT, state)] * 2]


@_register("Attention QAttention")
def _infer_attention(node: Node, standard: Standard) -> list[Fact]:
    is_quantized = node.op == "QAttention"
    dtype = node.inputs[2 if is_quantized else 0].dtype
    batch, length, _ = require_shape(node.inputs[0])
    width = node.attrs.get("qkv_hidden_sizes", [require_shape(node.inputs[1])[1] // 3])[-1]
    heads, past = node.attrs["num_heads"], node.input(8 if is_quantized else 4)
    total = require_shape(past)[3] + length if past else length
    if past and node.attrs.get("past_present_share_buffer"):
        total = require_shape(past)[3]
    present = (2, batch, heads, total, width // heads)
    return [Fact(dtype, (batch, length, width)), Fact(dtype, present)]


@_register("MultiHeadAttention")
def _infer_multi_head_attention(node: Node, standard: Standard) -> list[Fact]:
    heads, past, dtype = node.attrs["num_heads"], node.input(6), node.inputs[0].dtype

    def cache(x: Tensor) -> Shape:
        shape = require_shape(x)
        batch, _, length, size = shape if len(shape) == 4 else _split_heads(shape, heads)
        if past:
            length = require_shape(past)[2] + (0 if node.input(8) else length)
        return batch, heads, length, size

    key, value = cache(node.inputs[1]), cache(node.inputs[2])
    result = (*require_shape(node.inputs[0])[:2], heads * value[3])
    return [Fact(dtype, shape) for shape in (result, key, value)]


def _split_heads(shape: Shape, heads: int) -> tuple[Dim, Dim, Dim, Dim]:
    batch, length, width = shape
    return batch, heads, length, width // heads


@_register("GroupQueryAttention")
def _infer_group_query_attention(node: Node, standard: Standard) -> list[Fact]:
    heads, shared, query = node.attrs["num_heads"], node.attrs["kv_num_heads"], node.inputs[0]
    packed = heads if node.input(1) else heads + 2 * shared
    batch, _, length, size = _split_heads(require_shape(query), packed)
    past = node.input(3)
    present = Fact(
        (past or query).dtype, (batch, shared, dims.make_unknown() if past else length, size)
    )
    return [Fact(query.dtype, (batch, length, heads * size)), present, present]


def _read_detections(
    node: Node, outputs: int, field: str, default: int = 0
) -> tuple[Dim, int, int]:
    """The batch size, the rows of each image, and the type of the boxes."""
    [rows] = (read_field(node, field) or [0]) if field in node.attrs else [default]
    is_stock = has_default_keys(node) and len(node.outputs) <= outputs
    if not (is_stock and isinstance(rows, int) and rows > 0 and node.inputs[0].dtype):
        raise NotInferable
    return require_shape(node.inputs[0])[0], rows, node.inputs[0].dtype


@_register("EfficientNMS_TRT", domain=ANY_DOMAIN)
def _infer_efficient_nms(node: Node, standard: Standard) -> list[Fact]:
    batch, rows, dtype = _read_detections(node, 4, "max_output_boxes", 100)
    count, boxes = Fact(types.INT32, (batch, 1)), Fact(dtype, (batch, rows, 4))
    return [count, boxes, Fact(dtype, (batch, rows)), Fact(types.INT32, (batch, rows))]


@_register("EfficientNMS_ONNX_TRT", domain=ANY_DOMAIN)
def _infer_efficient_nms_indices(node: Node, standard: Standard) -> list[Fact]:
    batch, rows, _ = _read_detections(node, 1, "max_output_boxes_per_class")
    return [Fact(types.INT32, (batch * rows, 3))]


@_register("BatchedNMS_TRT BatchedNMSDynamic_TRT", domain=ANY_DOMAIN)
def _infer_batched_nms(node: Node, standard: Standard) -> list[Fact]:
    batch, rows, dtype = _read_detections(node, 4, "keepTopK")
    count = Fact(types.INT32, (batch,) if node.op == "BatchedNMS_TRT" else (batch, 1))
    return [count, Fact(dtype, (batch, rows, 4)), *[Fact(dtype, (batch, rows))] * 2]


@_register("NMS_TRT NMSDynamic_TRT", domain=ANY_DOMAIN)
def _infer_detection_output(node: Node, standard: Standard) -> list[Fact]:
    batch, rows, dtype = _read_detections(node, 2, "keepTopK")
    return [Fact(dtype, (batch, 1, rows, 7)), Fact(types.FLOAT, (batch, 1, 1, 1))]
