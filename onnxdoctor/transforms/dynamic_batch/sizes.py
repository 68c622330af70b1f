"""Arithmetic on shapes, element by element, to tell the batch size from the other dimensions.

Inference knows an element or doesn't. Here an unknown one is still either shared or not.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from onnxdoctor.errors import CannotFix
from onnxdoctor.ir import dims, types
from onnxdoctor.ir.dims import Size
from onnxdoctor.ir.facts import Array, Fact, Origin
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.op_traits import ELEMENTWISE, SIMPLE_DATA_MOVEMENT
from onnxdoctor.ir.shape_inference.operators import infer_operator
from onnxdoctor.ir.shape_inference.values import keeps_value
from onnxdoctor.ir.traversal import list_reads
from onnxdoctor.transforms.dynamic_batch.layout import BatchFacts, divide

_MOVES = SIMPLE_DATA_MOVEMENT | {"Concat", "Split"}
_HOLD_SIZES = frozenset({types.INT32, types.INT64, types.FLOAT, types.DOUBLE})
_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Div": divide,
    "Mul": operator.mul,
    "Sub": operator.sub,
}


def is_small(tensor: Tensor) -> bool:
    return keeps_value(types.INT64, tensor.shape)


def read_elements(facts: BatchFacts, tensor: Tensor) -> Array:
    """Of a tensor that is not batched. A shared element that is unknown gets a symbol."""
    if tensor not in facts.elements:
        if not is_small(tensor):
            raise CannotFix(f"the length of '{tensor.name}' is unknown; give --shape")
        known = tensor.fact.elements or [None] * int(np.prod(tensor.static_shape or ()))
        facts.elements[tensor] = _make_array(list(map(_make_shared, known)), tensor)
    return facts.elements[tensor]


def read_shape(facts: BatchFacts, node: Node) -> None:
    """Shape and Size."""
    x, y = node.inputs[0], node.outputs[0]
    if x not in facts.layouts:
        return
    if x.shape is None:
        raise CannotFix(f"the rank of '{x.name}' is unknown; set the inputs' shapes with --shape")
    shape = x.shape[node.attrs.get("start", 0) : node.attrs.get("end")]
    _set_elements(facts, y, [dims.compute_volume(shape)] if node.op == "Size" else shape)


def follow_elements(facts: BatchFacts, node: Node) -> None:
    """For a node that has only small outputs, and reads nothing batched."""
    is_shared = all(map(facts.is_shared, list_reads(node)))
    if all(y.fact.value is not None for y in node.outputs) and is_shared:
        return
    results = _compute(facts, node)
    if results is None and not is_shared:
        results = [np.full(y.static_shape or (), None) for y in node.outputs]
    for y, result in zip(node.outputs, results or (), strict=False):
        _set_elements(facts, y, result.ravel().tolist())


def move_elements(node: Node, arrays: Sequence[Array]) -> list[Array] | None:
    """What a node that moves elements makes of any objects in its first inputs."""
    tensors = list(node.inputs)[: len(arrays)]
    saved, fault, pool = [tensor.fact for tensor in tensors], node.fault, list[Any]()
    for tensor, array in zip(tensors, arrays, strict=True):  # inference moves their numbers
        numbers = np.arange(len(pool), len(pool) + array.size).reshape(array.shape)
        tensor.fact = Fact(types.INT64, array.shape, Origin.CONSTANT, numbers)
        pool += array.ravel().tolist()
    moved = [fact.value for fact in infer_operator(node)]
    for tensor, fact in zip(tensors, saved, strict=True):
        tensor.fact = fact
    node.fault = fault
    results = [np.array(pool, object)[each[None]][0, ...] for each in moved if each is not None]
    return results if len(results) == len(node.outputs) else None


def _compute(facts: BatchFacts, node: Node) -> list[Array] | None:
    given = [x for x in node.inputs if x.name][: 1 if node.op == "CastLike" else None]
    if not given or not all(map(is_small, given)) or node.opset < 7:
        return None
    if node.kind in _MOVES:
        data = given if node.op == "Concat" else given[:1]
        return move_elements(node, [read_elements(facts, x) for x in data])
    if node.kind == "ReduceProd" and node.outputs[0].static_shape in ((), (1,)):
        factors = read_elements(facts, given[0]).ravel().tolist()
        is_known = all(isinstance(factor, int | Size) for factor in factors)
        return [np.array(dims.compute_volume(factors), object)] if is_known else None
    if node.kind not in ELEMENTWISE | {"CastLike"}:
        return None
    y = node.outputs[0]
    columns = [np.broadcast_to(read_elements(facts, x), y.static_shape or ()).flat for x in given]
    inferred = y.fact.elements or [None] * len(columns[0])
    results = map(partial(_compute_element, facts, node), inferred, *columns)
    return [_make_array(list(results), y)]


def _compute_element(facts: BatchFacts, node: Node, inferred: Any, *operands: Any) -> Any:
    first, last = operands[0], operands[-1]
    if node.op == "Where" and isinstance(first, int):
        return operands[1] if first else last
    is_shared = not any(map(facts.varies, operands))
    if is_shared and inferred is not None:
        return _make_shared(inferred)
    result = None
    if all(isinstance(each, int | Size) for each in operands):
        result = _compute_integer(node, *operands)
    if node.op == "Equal" and not is_shared:  # as in Where(shape == -1, 1, shape) before an Expand
        sizes = [each for each in operands if isinstance(each, Size) and facts.factor(each)]
        is_negative = any(isinstance(each, int) and each < 0 for each in operands)
        result = 1 if first is not None and first == last else None
        result = 0 if sizes and sizes[0].non_negative and is_negative else result
    if is_shared:
        return _make_shared(result)
    if node.op == "Div" and result is None and _may_divide_batch(facts, node, first, last):
        facts.quotients.add(quotient := facts.make_count((first, last)))
        return quotient
    # A polynomial that grows too long turns into a new symbol, which would pass for shared.
    known = {symbol for each in operands if isinstance(each, Size) for symbol in each.symbols}
    return None if isinstance(result, Size) and not result.symbols <= known else result


def _may_divide_batch(facts: BatchFacts, node: Node, dividend: Any, divisor: Any) -> bool:
    count, per_item = facts.factor(dividend) or (None, 0)
    if count != facts.batch or facts.varies(divisor) or node.outputs[0].dtype not in types.INTEGERS:
        return False
    return "?" in str(per_item) and "?" in str(divisor)  # they may be equal, for all we know


def _compute_integer(node: Node, *operands: Any) -> Any:
    if node.outputs[0].dtype not in _HOLD_SIZES:
        return None
    if node.op in ("Cast", "CastLike", "Ceil", "Floor", "Round"):
        # A symbol for an unknown float may stand for a fraction.
        is_whole = node.inputs[0].dtype in types.INTEGERS or "?" not in str(operands[0])
        return operands[0] if is_whole else None
    return _ARITHMETIC[node.op](*operands) if node.op in _ARITHMETIC else None


def _make_shared(element: Any) -> Any:
    if isinstance(element, float) and element.is_integer():
        return int(element)
    return dims.make_unknown() if element is None else element


def _make_array(elements: Sequence[Any], like: Tensor) -> Array:
    return np.array(elements, object).reshape(like.static_shape or ())


def _set_elements(facts: BatchFacts, tensor: Tensor, elements: Sequence[Any]) -> None:
    facts.elements[tensor] = _make_array(elements, tensor)
    if any(map(facts.varies, elements)):
        facts.from_size.add(tensor)
