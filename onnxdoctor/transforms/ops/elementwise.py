"""Element-wise operators."""

import functools
import operator

import numpy as np

from onnxdoctor.ir import types
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, CannotFix, Node, Results, require, rewrite

_MAX_FACTORS = 8


@rewrite("Sign")
def decompose_sign(b: Builder, node: Node) -> Results:
    """Replace Sign with comparisons."""
    x = node.inputs[0]
    return b.Where(x > 0, 1, x if x.dtype in types.UNSIGNED else b.Where(x < 0, -1, x))


@rewrite("Round")
def decompose_round(b: Builder, node: Node) -> Results:
    """Replace Round with Floor."""
    return h.round_by_floor(b, node.inputs[0])


@rewrite("IsNaN")
def decompose_is_nan(b: Builder, node: Node) -> Results:
    """Replace IsNaN with comparisons."""
    x = node.inputs[0]
    require(x.dtype in types.FLOATS, "the input is not FLOAT, FLOAT16, BFLOAT16 or DOUBLE")
    return ~((x < 1) | (x > 0))


@rewrite("IsInf")
def decompose_is_inf(b: Builder, node: Node) -> Results:
    """Replace IsInf with comparisons to the largest finite number."""
    x = h.in_float(b, node.inputs[0])
    largest = float(np.finfo(types.to_numpy(x.dtype)).max)
    high = largest if node.attrs.get("detect_positive", 1) else np.inf
    low = -largest if node.attrs.get("detect_negative", 1) else -np.inf
    return (x > high) | (x < low)


@rewrite("Xor")
def decompose_xor(b: Builder, node: Node) -> Results:
    """Replace Xor with And, Or and Not."""
    x, y = node.inputs
    return (x | y) & ~(x & y)


@rewrite("Log1p")
def decompose_log1p(b: Builder, node: Node) -> Results:
    """Replace Log1p with Log, and with Atanh near zero for precision."""
    x = h.in_float(b, node.inputs[0])
    y = b.Where(b.Abs(x) < 0.5, 2 * b.Atanh(x / (2 + x)), b.Log(1 + x))
    return b.cast(y, node.inputs[0].dtype)


@rewrite("Expm1")
def decompose_expm1(b: Builder, node: Node) -> Results:
    """Replace Expm1 with Exp, and with Sinh near zero for precision."""
    x = h.in_float(b, node.inputs[0])
    y = b.Where(b.Abs(x) < 0.5, 2 * b.Sinh(x / 2) * b.Exp(x / 2), b.Exp(x) - 1)
    return b.cast(y, node.inputs[0].dtype)


@rewrite("Clip")
def decompose_clip(b: Builder, node: Node) -> Results:
    """Replace Clip with Max and Min."""
    x = node.inputs[0]
    for op, index, name in (("Max", 1, "min"), ("Min", 2, "max")):
        bound = node.input(index) or node.attrs.get(name)
        x = x if bound is None else b.op(op, x, bound)
    return x


@rewrite("Mean")
def decompose_mean(b: Builder, node: Node) -> Results:
    """Replace Mean with Add and Div."""
    total = functools.reduce(operator.add, (h.in_float(b, tensor) for tensor in node.inputs))
    return b.cast(total / len(node.inputs), node.inputs[0].dtype)


def _is_integer(node: Node) -> bool:
    return node.inputs[0].dtype in (types.INT32, types.INT64)


@rewrite("Abs", "Neg", when=_is_integer)
def negate_by_subtraction(b: Builder, node: Node) -> Results:
    """Replace integer Neg and Abs with Sub."""
    x = node.inputs[0]
    negated = b.Sub(0, x)
    return negated if node.op == "Neg" else b.Where(x < 0, negated, x)


@rewrite("Clip", "Max", "Min", "Relu", priority=2, when=_is_integer, lowering_only=True)
def select_integers(b: Builder, node: Node) -> Results:
    """Select among integers with Where."""
    x, *others = node.inputs
    for index, y in enumerate([b.constant(0, x.dtype)] if node.op == "Relu" else others):
        is_upper_bound = node.op == "Min" or (node.op == "Clip" and index == 1)
        if y.name:
            x = b.Where(y < x if is_upper_bound else x < y, y, x)
    return x


rewrite("Relu", when=_is_integer)(select_integers)


def _is_not_one_float_type(node: Node) -> bool:
    base, exponent = (tensor.dtype for tensor in node.inputs)
    return bool(base and exponent) and (base != exponent or base not in types.FLOATS)


@rewrite("Pow", when=_is_not_one_float_type)
def unify_pow_types(b: Builder, node: Node) -> Results:
    """Cast Pow's inputs to one float type, or replace an integer Pow with Mul."""
    x, exponent = node.inputs
    if x.dtype in types.FLOATS:
        wide = types.DOUBLE if x.dtype == types.DOUBLE else types.FLOAT
        return b.cast(b.Pow(b.cast(x, wide), b.cast(exponent, wide)), x.dtype)
    count = exponent.fact.value
    if count is None or count.ndim or count.item() not in range(1, _MAX_FACTORS + 1):
        raise CannotFix(f"an integer Pow needs a constant exponent from 1 to {_MAX_FACTORS}")
    return functools.reduce(b.Mul, [x] * int(count))
