"""The values of small tensors: constants, and arithmetic on shapes.

Folding trusts these values, so an operator is here only where numpy gives exactly ONNX's result.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnxdoctor.ir import dims, types
from onnxdoctor.ir.dims import Dim, Size
from onnxdoctor.ir.facts import Array, Fact, Origin
from onnxdoctor.ir.graph import Node
from onnxdoctor.ir.op_traits import REDUCTIONS, RESHAPES, SIMPLE_DATA_MOVEMENT
from onnxdoctor.ir.schema import NotConstant, get_argument

_MAX_INTEGERS = 256
_MAX_FLOATS = 16
_MAX_EMPTY_ROWS = 2**16  # an empty array still lists a row for each of its other dimensions
_SYMBOLIC_TYPES = frozenset({types.INT32, types.INT64, types.BOOL})
_NUMPY_FLOATS = frozenset({types.FLOAT, types.FLOAT16, types.DOUBLE})


@functools.lru_cache(maxsize=1024)
def keeps_value(dtype: int, shape: tuple[Any, ...] | None) -> bool:
    if shape is None or not dims.is_static(shape):
        return False
    count: Any = dims.compute_volume(shape)
    if not count and math.prod(filter(None, shape)) > _MAX_EMPTY_ROWS:
        return False
    if dtype in _NUMPY_FLOATS:
        return bool(count <= _MAX_FLOATS)
    return (dtype in types.INTEGERS or dtype == types.BOOL) and count <= _MAX_INTEGERS


def evaluate(node: Node, facts: list[Fact]) -> list[Fact]:
    """Add values to `facts`, where the inputs allow."""
    if not all(keeps_value(fact.dtype, fact.shape) for fact in facts):
        return facts
    try:
        with np.errstate(all="raise"):
            results = _compute(node, facts[0])
            if results is None:
                return facts
            return [_add_value(f, np.asarray(r)) for f, r in zip(facts, results, strict=True)]
    except (NotConstant, LookupError, TypeError, ValueError, ArithmeticError):
        return facts  # the model fails here at run time, if it gets here


def _compute(node: Node, fact: Fact) -> Sequence[Any] | None:
    if node.op in ("Shape", "Size"):
        return _read_shape(node)
    if node.op == "ConstantOfShape":
        filler = node.attrs.get("value")
        value = 0 if filler is None else node.graph.model.file.array(filler).item()
        return [np.full(_to_symbolic(fact).shape, value, types.to_numpy(fact.dtype))]
    inputs = [tensor.fact for tensor in node.inputs[: 1 if node.op in _ONE_DATA_INPUT else None]]
    if all(each.value is not None for each in inputs):
        arrays = [each.value for each in inputs]
        compute = MOVES.get(node.op) or _EXACT.get(node.op)
    elif any(each.elements is not None for each in inputs) and all(
        each.dtype in _SYMBOLIC_TYPES and keeps_value(each.dtype, each.shape) for each in inputs
    ):
        arrays = [_to_symbolic(each) for each in inputs]
        compute = MOVES.get(node.op) or _SYMBOLIC.get(node.op)
    else:
        return None
    if compute is None or (node.opset < 7 and node.op not in MOVES):
        return None
    result = compute(node, *arrays)
    return result if node.op == "Split" else [result]


def _read_shape(node: Node) -> list[Array] | None:
    shape = node.inputs[0].shape
    if shape is None:
        return None
    if node.op == "Size":
        return [np.array(dims.compute_volume(shape), object)]
    return [np.array(shape[node.attrs.get("start", 0) : node.attrs.get("end")], object)]


def _to_symbolic(fact: Fact) -> Array:
    shape: Any = fact.shape
    elements = fact.elements
    return np.full(shape, None) if elements is None else np.array(elements, object).reshape(shape)


def _add_value(fact: Fact, result: Array) -> Fact:
    shape: Any = fact.shape
    result = result.reshape(shape)
    elements = result.ravel().tolist() if result.dtype == object else []
    if not any(element is None or isinstance(element, Size) for element in elements):
        value = result.astype(types.to_numpy(fact.dtype))
        value.flags.writeable = False
        return replace(fact, value=value, origin=Origin.CONSTANT)
    if all(element is None for element in elements):
        return fact
    if None not in elements:
        origin = Origin.DATA if any(map(dims.depends_on_data, elements)) else Origin.SHAPE
        fact = replace(fact, origin=origin)
    return replace(fact, symbolic=result)


def _slice(node: Node, data: Array) -> Array:
    starts, ends = get_argument(node, "starts"), get_argument(node, "ends")
    axes = get_argument(node, "axes") or range(len(starts))
    steps = get_argument(node, "steps") or [1] * len(starts)
    index = [slice(None)] * data.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        index[axis] = slice(max(start, -data.shape[axis]), end, step)  # ONNX clamps a start to 0
    return data[tuple(index)]


def _split(node: Node, data: Array) -> list[Array]:
    axis, parts = node.attrs.get("axis", 0), len(node.outputs)
    sizes = get_argument(node, "split") or [-(-data.shape[axis] // parts)] * parts
    return np.split(data, np.cumsum(sizes)[:-1], axis)


def _cast(node: Node, data: Array) -> Array:
    to = types.to_numpy(node.attrs["to"])
    if data.dtype.kind == "f" and to.kind in "iu":
        limits = np.iinfo(to)
        if not np.all((data.astype(float) > limits.min - 1) & (data.astype(float) < limits.max)):
            raise ValueError("undefined in ONNX")
    return data.astype(to)


def _divide(node: Node, left: Array, right: Array) -> Any:
    return left / right if left.dtype.kind == "f" else (left - np.fmod(left, right)) // right


def _wrap_reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    def reduce(node: Node, data: Array) -> Any:
        axes = get_argument(node, "axes")
        if not axes and node.attrs.get("noop_with_empty_axes"):
            return data
        return function(data, axis=tuple(axes) if axes else None)

    return reduce


def _wrap(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda node, *arrays: function(*arrays)


def _wrap_variadic(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda node, *arrays: functools.reduce(function, arrays)


def _wrap_symbolic(function: Callable[..., Any]) -> Callable[..., Any]:
    def each(left: Dim | None, right: Dim | None) -> Any:
        return None if left is None or right is None else function(left, right)

    return lambda node, left, right: np.frompyfunc(each, 2, 1)(left, right)


def _divide_dims(left: Dim, right: Dim) -> Dim | None:
    # Div truncates, which equals floor division only where neither side is negative.
    return left // right if dims.is_non_negative(left) and dims.is_non_negative(right) else None


def _compare_dims(left: Dim, right: Dim) -> bool | None:
    difference = left - right
    if isinstance(difference, int):
        return difference == 0
    gaps = difference - 1, -difference - 1
    return False if any(isinstance(gap, Size) and gap.non_negative for gap in gaps) else None


def _choose(condition: bool | None, chosen: Any, other: Any) -> Any:
    return None if condition is None else chosen if condition else other


def _cast_dims(node: Node, data: Array) -> Array:
    if node.attrs["to"] not in (types.INT32, types.INT64):
        raise ValueError("no longer a dimension")
    return data


# Only their first input holds data; the others are arguments, which must be fully known.
_ONE_DATA_INPUT = SIMPLE_DATA_MOVEMENT | REDUCTIONS | {"Split"}

# Operators that only move elements, and so work on numbers and symbols alike.
MOVES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(RESHAPES, lambda node, x: x),
    "Concat": lambda node, *parts: np.concatenate(parts, node.attrs["axis"]),
    "Expand": lambda node, x: np.broadcast_to(
        x, np.broadcast_shapes(x.shape, tuple(get_argument(node, "shape")))
    ),
    "Gather": lambda node, x: np.take(x, get_argument(node, "indices"), node.attrs.get("axis", 0)),
    "Slice": _slice,
    "Split": _split,
    "Tile": lambda node, x: np.tile(x, get_argument(node, "repeats")),
    "Transpose": lambda node, x: np.transpose(x, node.attrs.get("perm")),
}

_EXACT: dict[str, Callable[..., Any]] = {
    "Abs": _wrap(np.abs),
    "Add": _wrap(np.add),
    "And": _wrap(np.logical_and),
    "Cast": _cast,
    "CastLike": lambda node, x, like: x.astype(like.dtype, casting="same_kind"),
    "Ceil": _wrap(np.ceil),
    "Div": _divide,
    "Equal": _wrap(np.equal),
    "Floor": _wrap(np.floor),
    "Greater": _wrap(np.greater),
    "GreaterOrEqual": _wrap(np.greater_equal),
    "Less": _wrap(np.less),
    "LessOrEqual": _wrap(np.less_equal),
    "Max": _wrap_variadic(np.maximum),
    "Min": _wrap_variadic(np.minimum),
    "Mod": lambda node, a, b: np.fmod(a, b) if node.attrs.get("fmod") else np.mod(a, b),
    "Mul": _wrap(np.multiply),
    "Neg": _wrap(np.negative),
    "Not": _wrap(np.logical_not),
    "Or": _wrap(np.logical_or),
    "Range": lambda node, start, limit, step: np.array(range(start, limit, step)),
    "Reciprocal": _wrap(np.reciprocal),
    "ReduceMax": _wrap_reduction(np.max),
    "ReduceMin": _wrap_reduction(np.min),
    "ReduceProd": _wrap_reduction(np.prod),
    "ReduceSum": _wrap_reduction(np.sum),
    "Round": _wrap(np.rint),
    "Sqrt": _wrap(np.sqrt),
    "Sub": _wrap(np.subtract),
    "Where": _wrap(np.where),
    "Xor": _wrap(np.logical_xor),
}

_SYMBOLIC: dict[str, Callable[..., Any]] = {
    "Add": _wrap_symbolic(operator.add),
    "Cast": _cast_dims,
    "Div": _wrap_symbolic(_divide_dims),
    "Equal": _wrap_symbolic(_compare_dims),
    "Mul": _wrap_symbolic(operator.mul),
    "ReduceProd": _wrap_reduction(np.prod),
    "Sub": _wrap_symbolic(operator.sub),
    "Where": _wrap(np.frompyfunc(_choose, 3, 1)),
}
