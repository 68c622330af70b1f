"""For each operator, the axes along which it treats every slice by itself, and all alike.

The batch can pass through a node only along one of these routes. An operator that is not here, and
not in `reshaping.py`, `positions.py` or `control_flow.py`, lets no batch through.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from onnxdoctor.errors import CannotFix, require
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.op_traits import BROADCASTING, RECURRENT, REDUCTIONS, UNARY
from onnxdoctor.ir.schema import get_argument
from onnxdoctor.ir.shape_inference.contrib import get_matmul_order
from onnxdoctor.transforms.helpers import get_axis, get_rank
from onnxdoctor.transforms.ops.einsum import _parse as parse_equation

_MAX_RANK = 8  # TensorRT's


class Route(NamedTuple):
    """One axis, as each input and output has it. Other inputs serve every slice, whole."""

    inputs: Mapping[int, int]
    outputs: Sequence[int | None] | int  # one number stands for all
    broadcast: Collection[int] = ()  # the inputs in which the axis may have size 1

    def get_output_axis(self, index: int) -> int | None:
        if isinstance(self.outputs, int):
            return self.outputs
        return self.outputs[index] if index < len(self.outputs) else None


Routes = Iterable[Route]
_BY_KIND: dict[str, Callable[[Node], Routes]] = {}


def has_routes(node: Node) -> bool:
    return _get_kind(node) in _BY_KIND


def find_route(node: Node, index: int, axis: int) -> Route | None:
    """The route through that axis of that input. Raises CannotFix if too little is known."""
    routes = _BY_KIND[_get_kind(node)](node) if has_routes(node) else ()
    return next((route for route in routes if route.inputs.get(index) == axis), None)


def _get_kind(node: Node) -> str:
    is_tensorrts = "TRT" in node.op.split("_") or node.op.endswith("Plugin")
    return node.op if is_tensorrts else node.kind  # TensorRT ignores the domain


def _register(
    names: str | Iterable[str] = (), microsoft: str = "", ml: str = ""
) -> Callable[[Callable[[Node], Routes]], Callable[[Node], Routes]]:
    kinds = [*(names.split() if isinstance(names, str) else names)]
    kinds += [f"com.microsoft.{name}" for name in microsoft.split()]
    kinds += [f"ai.onnx.ml.{name}" for name in ml.split()]

    def register(list_routes: Callable[[Node], Routes]) -> Callable[[Node], Routes]:
        _BY_KIND.update(dict.fromkeys(kinds, list_routes))
        return list_routes

    return register


def _get_rank(x: Tensor) -> int:
    """Of a tensor, or of those in a sequence."""
    if x.fact.kind == "sequence" and x.fact.container is not None:
        held = x.fact.container.sequence_type.elem_type.tensor_type
        if held.HasField("shape"):
            return len(held.shape.dim)
    return get_rank(x)


def _list_other_axes(x: Tensor, axes: Iterable[int]) -> list[int]:
    """Only a negative axis needs the rank."""
    taken = {axis + _get_rank(x) if axis < 0 else axis for axis in axes}
    return [axis for axis in range(x.rank or _MAX_RANK) if axis not in taken]


def _keep(node: Node, axes: Iterable[int], inputs: Iterable[int] = (0,)) -> list[Route]:
    """All axes but those, each in its place."""
    inputs = list(inputs)
    others = _list_other_axes(node.inputs[inputs[0]], axes)
    return [Route(dict.fromkeys(inputs, axis), axis) for axis in others]


def _drop(node: Node, axes: Sequence[int]) -> Iterator[Route]:
    """All axes but those, which the output lacks."""
    others = _list_other_axes(node.inputs[0], axes)
    return (Route({0: axis}, place) for place, axis in enumerate(others))


def _align(node: Node, inputs: Iterable[int], skipped: int = 0) -> list[Route]:
    """Broadcasting, of all axes but the last `skipped`."""
    given = {index: x for index in inputs if (x := node.input(index)) and x.rank != 0}
    if len(set(given.values())) == 1 and not skipped:
        return _keep(node, (), given)
    ranks = {index: get_rank(x) for index, x in given.items()}
    rank = max(ranks.values(), default=0)
    return [
        Route({i: axis - rank + r for i, r in ranks.items() if axis >= rank - r}, axis, ranks)
        for axis in range(rank - skipped)
    ]


# Element-wise operators.


@_register(UNARY, "Gelu QuickGelu QLinearLeakyRelu QLinearSigmoid", "Binarizer LabelEncoder")
@_register("BitCast BitwiseNot CastLike Expm1 Log1p Shrink Swish ThresholdedRelu RegexFullMatch")
@_register("Bernoulli Dropout RandomNormalLike RandomUniformLike", ml="CategoryMapper")
@_register("Optional OptionalGetElement SequenceAt SequenceErase Clip_TRT LReLU_TRT ScaledTanh")
def _route_unary(node: Node) -> Routes:
    return _keep(node, ())


_OPERANDS = {"QLinearAdd": (0, 3), "QLinearMul": (0, 3), "QLinearWhere": (0, 1, 4)}


@_register(BROADCASTING | {"PRelu", "StringConcat"}, "BiasGelu FastGelu " + " ".join(_OPERANDS))
def _route_broadcasting(node: Node) -> Routes:
    if not node.domain and node.opset < 7 and ("axis" in node.attrs or node.op == "PRelu"):
        first = node.attrs.get("axis", 1)
        return _keep(node, range(first, first + get_rank(node.inputs[1])))
    return _align(node, _OPERANDS.get(node.op, range(len(node.inputs))), "Gelu" in node.op)


@_register("GeGLU SwiGLU SequenceConstruct SequenceInsert")
def _route_same_shapes(node: Node) -> Routes:
    return _keep(node, (), (0, 1) if node.op == "SequenceInsert" else range(len(node.inputs)))


@_register("DequantizeLinear QuantizeLinear", "DequantizeLinear QuantizeLinear")
@_register("TRT_FP8DequantizeLinear TRT_FP8QuantizeLinear")
def _route_quantization(node: Node) -> Routes:
    scale, axis = node.inputs[1], node.attrs.get("axis", 1)
    if scale.static_shape in ((), (1,)):
        return _keep(node, ())
    if node.attrs.get("block_size"):
        return _keep(node, [axis], range(3))
    axis = get_axis(node.inputs[0], axis)
    return [*_keep(node, [axis]), Route({0: axis, 1: 0, 2: 0}, axis)]


@_register("DynamicQuantizeLinear", "DynamicQuantizeLSTM DynamicQuantizeMatMul")
def _route_dynamic_quantization(node: Node) -> Routes:
    raise CannotFix("it takes one range for the whole batch; quantize the model statically")


# Operators that work along some axes.

_DEFAULT_AXES = {"LpNormalization": -1, "Pack": -1, "TopK": -1, "Unpack": -1}


@_register("CumProd CumSum LogCumSumExp LpNormalization Pack Split TopK Unpack")
def _route_along_axis(node: Node) -> Routes:
    axis = get_argument(node, "axis", _DEFAULT_AXES.get(node.op, 0))
    return _keep(node, axis if isinstance(axis, list) else [axis])


@_register("Hardmax LogSoftmax Softmax", "QLinearSoftmax")
def _route_softmax(node: Node) -> Routes:
    if node.attrs.get("opset", node.opset) >= 13:
        return _keep(node, [node.attrs.get("axis", -1)])
    x, axis = node.inputs[0], node.attrs.get("axis", -1 if node.domain else 1)
    return _keep(node, range(get_axis(x, axis), get_rank(x)))  # it flattens the later axes


@_register(REDUCTIONS | {"ArgMax", "ArgMin"})
def _route_reduction(node: Node) -> Routes:
    axes = get_argument(node, "axes") if node.op in REDUCTIONS else [node.attrs.get("axis", 0)]
    if not axes:
        return _keep(node, ()) if node.attrs.get("noop_with_empty_axes") else ()
    return _keep(node, axes) if node.attrs.get("keepdims", 1) else _drop(node, axes)


@_register("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def _route_layer_normalization(node: Node) -> Routes:
    x = node.inputs[0]
    return _align(node, range(3), get_rank(x) - get_axis(x, node.attrs.get("axis", -1)))


@_register(microsoft="SkipLayerNormalization SkipSimplifiedLayerNormalization")
def _route_skip_normalization(node: Node) -> Routes:
    return _align(node, (0, 1), 1)


@_register("BatchNormalization")
def _route_batch_normalization(node: Node) -> Routes:
    trains = node.attrs.get("training_mode") or any(y.name for y in node.outputs[1:])
    trains = trains or (node.opset < 7 and not node.attrs.get("is_test"))
    require(not trains, "in training mode it takes its statistics from the whole batch")
    return _keep(node, [1]) if node.attrs.get("spatial", 1) else [Route({0: 0}, 0)]


@_register("MeanVarianceNormalization")
def _route_mean_variance(node: Node) -> Routes:
    axes = node.attrs.get("axes", [0, 2, 3])
    return _keep(node, axes) if axes else ()


@_register("Det Trilu", "Trilu")
def _route_matrices(node: Node) -> Routes:
    return _keep(node, [-2, -1])


@_register("DFT")
def _route_fourier(node: Node) -> Routes:
    return _keep(node, [get_argument(node, "axis", 1 if node.opset < 20 else -2), -1])


@_register("CenterCropPad")
def _route_crop(node: Node) -> Routes:
    return _keep(node, node.attrs["axes"]) if node.attrs.get("axes") else ()


@_register("ReverseSequence")
def _route_reversal(node: Node) -> Routes:
    axis = node.attrs.get("batch_axis", 1)
    return [Route({0: axis, 1: 0}, axis), *_keep(node, [0, 1])]


@_register("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def _route_loss(node: Node) -> Routes:
    return [Route({0: 0, 1: 0}, (0 if node.attrs.get("reduction") == "none" else None, 0))]


# Operators that move elements.


@_register("Transpose")
def _route_transpose(node: Node) -> Routes:
    order = node.attrs.get("perm") or reversed(range(get_rank(node.inputs[0])))
    return (Route({0: axis}, place) for place, axis in enumerate(order))


@_register("Squeeze")
def _route_squeeze(node: Node) -> Routes:
    axes = get_argument(node, "axes")
    return _drop(node, axes) if axes else ()  # with none, an item alone loses its batch axis


@_register("Unsqueeze")
def _route_unsqueeze(node: Node) -> Routes:
    axes = get_argument(node, "axes")
    return _insert(node, axes if isinstance(axes, list) else [axes])


@_register("OneHot", ml="OneHotEncoder")
def _route_one_hot(node: Node) -> Routes:
    return _insert(node, [node.attrs.get("axis", -1)])


def _insert(node: Node, axes: Sequence[int]) -> Iterator[Route]:
    x = node.inputs[0]
    new = {axis + _get_rank(x) + len(axes) if axis < 0 else axis for axis in axes}
    places = [place for place in range((x.rank or _MAX_RANK) + len(axes)) if place not in new]
    return (Route({0: axis}, place) for axis, place in enumerate(places))


@_register("Concat", "QLinearConcat")
def _route_concat(node: Node) -> Routes:
    parts = range(2, len(node.inputs), 3) if node.domain else range(len(node.inputs))
    return _keep(node, [node.attrs.get("axis", 1)], parts)


@_register("ConcatFromSequence")
def _route_concat_sequence(node: Node) -> Routes:
    return (_insert if node.attrs.get("new_axis") else _keep)(node, [node.attrs["axis"]])


@_register("SplitToSequence")
def _route_split_sequence(node: Node) -> Routes:
    keeps = node.input(1) or node.attrs.get("keepdims", 1)
    return (_keep if keeps else _drop)(node, [node.attrs.get("axis", 0)])


@_register("Compress")
def _route_compress(node: Node) -> Routes:
    return _keep(node, [node.attrs["axis"]]) if "axis" in node.attrs else ()


@_register("Gather", "GatherBlockQuantized")
def _route_gather(node: Node) -> Iterator[Route]:
    x, indices = node.inputs[:2]
    axis = node.attrs.get("gather_axis" if node.domain else "axis", 0)
    axis = get_axis(x, axis) if axis < 0 else axis
    yield from (Route({1: each}, axis + each) for each in _list_other_axes(indices, ()))
    for each in () if node.domain else _list_other_axes(x, [axis]):
        yield Route({0: each}, each if each < axis else each + get_rank(indices) - 1)


@_register("GatherElements Scatter ScatterElements")
def _route_elements(node: Node) -> Iterator[Route]:
    axis = get_axis(node.inputs[0], node.attrs.get("axis", 0))
    yield from _keep(node, [axis], range(len(node.inputs)))
    if node.op == "GatherElements":
        yield Route({1: axis}, axis)


@_register("GatherND", "GatherND")
def _route_gather_nd(node: Node) -> Iterator[Route]:
    shared, points = node.attrs.get("batch_dims", 0), get_rank(node.inputs[1]) - 1
    yield from (Route({0: axis, 1: axis}, axis) for axis in range(shared))
    yield from (Route({1: axis}, axis) for axis in range(shared, points))
    first = shared + get_point_length(node)
    for axis in range(first, get_rank(node.inputs[0])):
        yield Route({0: axis}, points + axis - first)


@_register("ScatterND")
def _route_scatter_nd(node: Node) -> Routes:
    first, points = get_point_length(node), get_rank(node.inputs[1]) - 1
    axes = range(first, get_rank(node.inputs[0]))
    return (Route({0: axis, 2: points + axis - first}, axis) for axis in axes)


def get_point_length(node: Node) -> int:
    """How many axes the indices of GatherND or ScatterND address."""
    length = (node.inputs[1].shape or (None,))[-1]
    if not isinstance(length, int):
        raise CannotFix(f"the last dimension of '{node.inputs[1].name}' is unknown")
    return length


# Products.

_FACTORS = {"QGemm": (0, 3, 6), "QLinearMatMul": (0, 3)}


@_register("MatMul MatMulInteger QLinearMatMul", "FusedMatMul MatMulIntegerToFloat TransposeMatMul")
def _route_matmul(node: Node) -> Iterator[Route]:
    left, right = _FACTORS.get(node.op, (0, 1))
    a, b = (
        get_matmul_order(node, side, get_rank(node.inputs[index]))
        for side, index in zip("AB", (left, right), strict=True)
    )
    stacked = max(len(a), len(b), 2) - 2
    for back in range(3, stacked + 3):
        axes = {i: order[-back] for i, order in ((left, a), (right, b)) if len(order) >= back}
        yield Route(axes, stacked + 2 - back, axes)
    if len(a) > 1:
        yield Route({left: a[-2]}, stacked)
    if len(b) > 1:
        yield Route({right: b[-1]}, stacked + (len(a) > 1))


@_register("Gemm", "FusedGemm QGemm")
def _route_gemm(node: Node) -> Iterator[Route]:
    left, right, bias = _FACTORS.get(node.op, (0, 1, 2))
    rank = get_rank(node.inputs[bias]) if node.input(bias) else 0
    rows, columns = int(bool(node.attrs.get("transA"))), int(not node.attrs.get("transB"))
    yield Route({left: rows} | ({bias: 0} if rank == 2 else {}), 0, [bias])
    yield Route({right: columns} | ({bias: rank - 1} if rank else {}), 1, [bias])


@_register(microsoft="MatMulBnb4 MatMulNBits", ml="Imputer Normalizer Scaler ZipMap")
@_register(ml="LinearClassifier LinearRegressor SVMClassifier SVMRegressor TreeEnsemble")
@_register(ml="TreeEnsembleClassifier TreeEnsembleRegressor")
def _route_features(node: Node) -> Routes:
    return _keep(node, [-1])


@_register(ml="ArrayFeatureExtractor")
def _route_feature_extractor(node: Node) -> Routes:
    x, indices = node.inputs
    picks_labels = x.rank == 1 and indices.shape and set(indices.shape[1:]) <= {1}
    return [Route({1: 0}, 1)] if picks_labels else _keep(node, [-1])


@_register("Einsum")
def _route_einsum(node: Node) -> Iterator[Route]:
    terms, result = parse_equation(node)
    for place, label in enumerate(result):
        if all(labels.count(label) < 2 for _, labels in terms):
            axes = {i: own.index(label) for i, (_, own) in enumerate(terms) if label in own}
            yield Route(axes, place)  # ONNX's inference does not broadcast a label


# Operators that have a batch axis of their own.


@_register(RECURRENT)
def _route_recurrent(node: Node) -> Routes:
    if node.attrs.get("layout"):
        return [Route({0: 0, 4: 0, 5: 0, 6: 0}, 0)]
    return [Route({0: 1, 4: 0, 5: 1, 6: 1}, (2, 1, 1))]


@_register("AveragePool GlobalAveragePool GlobalLpPool GlobalMaxPool LpPool MaxPool")
def _route_pool(node: Node) -> Routes:
    return [Route({0: 0}, 0), Route({0: 1}, [1])]


@_register("Attention")
def _route_attention(node: Node) -> Routes:
    has_mask = (mask := node.input(3)) and get_rank(mask) == 4
    return [Route(dict.fromkeys((0, 1, 2, 4, 5, 6, *[3] * bool(has_mask)), 0), 0, [3])]


@_register("RotaryEmbedding", "RotaryEmbedding")
def _route_rotary_embedding(node: Node) -> Routes:
    if node.domain:  # one position is where every item starts
        return [Route({0: 0, 1: 0} if get_rank(node.inputs[1]) == 2 else {0: 0}, 0)]
    return [Route({0: 0, 3: 0} if node.input(3) else {0: 0, 1: 0, 2: 0}, 0)]


def _route_first_axes(*inputs: int, broadcast: Sequence[int] = ()) -> Route:
    return Route(dict.fromkeys((0, *inputs, *broadcast), 0), 0, broadcast)


_FIRST_AXIS = """Col2Im Conv ConvInteger ConvTranspose DepthToSpace GroupNormalization LRN
InstanceNormalization Multinomial QLinearConv STFT SpaceToDepth
GroupNormalizationPlugin ImageScaler InstanceNormalization_TRT"""
_FIXED = {
    **dict.fromkeys(_FIRST_AXIS.split(), _route_first_axes()),
    "BatchedNMSDynamic_TRT": _route_first_axes(1),
    "CausalConvWithState": _route_first_axes(3),
    "DeformConv": _route_first_axes(2, 4),
    "EfficientNMS_TRT": _route_first_axes(1, broadcast=[2]),
    "GridSample": _route_first_axes(1),
    "GroupedMatMul": _route_first_axes(2),
    "LinearAttention": _route_first_axes(1, 2, 3, 4, 5),
    "MultiscaleDeformableAttnPlugin_TRT": _route_first_axes(3, 4),
    "TensorScatter": _route_first_axes(1, 2),
    "com.microsoft.Attention": Route({0: 0, 3: 0, 4: 1, 5: 0}, (0, 1), [5]),
    "com.microsoft.EmbedLayerNormalization": _route_first_axes(1, 7, broadcast=[8]),
    "com.microsoft.FusedConv": _route_first_axes(3),
    "com.microsoft.GridSample": _route_first_axes(1),
    "com.microsoft.GroupNorm": _route_first_axes(),
    "com.microsoft.GroupQueryAttention": _route_first_axes(1, 2, 3, 4, 5, 9, broadcast=[10]),
    "com.microsoft.MultiHeadAttention": _route_first_axes(1, 2, 4, 6, 7, broadcast=[5]),
    "com.microsoft.QAttention": Route({0: 0, 5: 0, 8: 1}, (0, 1)),
    "com.microsoft.QEmbedLayerNormalization": _route_first_axes(1, 7),
    "com.microsoft.QLinearAveragePool": _route_first_axes(),
    "com.microsoft.QLinearGlobalAveragePool": _route_first_axes(),
    "com.microsoft.CDist": _route_first_axes(),
}


@_register(_FIXED)
def _route_fixed(node: Node) -> Routes:
    return [_FIXED[_get_kind(node)]]
