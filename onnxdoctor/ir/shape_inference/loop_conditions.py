"""Whether a Loop's conditions can end it before its trip count does.

tf2onnx gives tf.map_fn and Keras's RNNs both, and the conditions only repeat the count.
"""

from collections.abc import Iterator
from typing import NamedTuple

from onnxdoctor.ir import dims, types
from onnxdoctor.ir.dims import Dim, Size
from onnxdoctor.ir.graph import Graph, Node, Tensor
from onnxdoctor.ir.op_traits import RESHAPES

_COPIES = RESHAPES - {"Flatten"} | {"Cast"}
# Whether the smaller side comes first, and whether the sides may be equal.
_ORDERS = {
    "Less": (True, False),
    "LessOrEqual": (True, True),
    "Greater": (False, False),
    "GreaterOrEqual": (False, True),
}


class Inequality(NamedTuple):
    low: Tensor
    high: Tensor
    may_be_equal: bool


def get_only_value(tensor: Tensor) -> int | None:
    value = tensor.fact.value
    return value.item() if value is not None and value.size == 1 else None


def split_offset(tensor: Tensor) -> tuple[Tensor, int]:
    """An integer tensor as another plus a constant."""
    offset = 0
    while (node := tensor.producer) and not node.graph.model.cycle:
        constants = [get_only_value(each) for each in node.inputs]
        if node.kind in _COPIES and node.inputs and node.inputs[0].dtype in types.INTEGERS:
            if tensor.dtype not in (types.INT32, types.INT64, types.FLOAT, types.DOUBLE):
                break
            tensor = node.inputs[0]
        elif (
            node.kind not in ("Add", "Sub")
            or tensor.dtype not in types.INTEGERS
            or len(constants) != 2
        ):
            break
        elif constants[1] is not None:
            tensor, offset = node.inputs[0], offset + constants[1] * (-1) ** (node.kind == "Sub")
        elif constants[0] is not None and node.kind == "Add":
            tensor, offset = node.inputs[1], offset + constants[0]
        else:
            break
    return tensor, offset


def is_integer(tensor: Tensor) -> bool:
    """Old exporters cast integers to FLOAT to compare them."""
    value = get_only_value(tensor)
    is_integer_constant = value is not None and float(value).is_integer() and abs(value) < 2**62
    return split_offset(tensor)[0].dtype in types.INTEGERS or is_integer_constant


def list_inequalities(
    condition: Tensor, given: Tensor | None = None
) -> Iterator[Inequality | None]:
    """The parts that a condition joins with And; None for one that compares no integers.

    Parts that are constantly true are left out, and so is `given`.
    """
    pending = [(condition, False)]
    for tensor, is_negated in pending:
        node, value = tensor.producer, True if tensor is given else get_only_value(tensor)
        if value is not None and bool(value) != is_negated:
            continue
        if node is None or not node.inputs:
            yield None
        elif node.kind in _ORDERS and len(node.inputs) == 2 and all(map(is_integer, node.inputs)):
            in_order, may_be_equal = (flag != is_negated for flag in _ORDERS[node.kind])
            low, high = node.inputs if in_order else node.inputs[::-1]
            yield Inequality(low, high, may_be_equal)
        elif node.inputs[0].dtype != types.BOOL:
            yield None
        elif node.kind in _COPIES or node.kind == "Not" or (node.kind == "And" and not is_negated):
            for part in node.inputs if node.kind == "And" else node.inputs[:1]:
                if (entry := (part, is_negated != (node.kind == "Not"))) not in pending:
                    pending.append(entry)
        else:
            yield None


def may_not_start(loop: Node) -> bool:
    """Whether the initial condition can be false though the trip count is positive."""
    condition = loop.input(1)
    if condition is None:
        return False
    counters = _Counters(loop)
    return not all(part and counters.holds(part, 0) for part in list_inequalities(condition))


def may_stop_early(loop: Node) -> bool:
    """Whether the body can return a false condition before the last iteration."""
    body, counters = loop.attrs["body"], _Counters(loop)
    parts = list_inequalities(body.outputs[0], body.inputs[1])
    return not all(part and counters.holds(part, 1) for part in parts)


class _Counters:
    """Integers as polynomials in the dimensions, with a symbol for each value that is unknown."""

    def __init__(self, loop: Node) -> None:
        self._loop = loop
        self._body: Graph = loop.attrs["body"]
        self._symbols: dict[Tensor, Size] = {}

    def holds(self, inequality: Inequality, tested_after: int) -> bool:
        """For the test that starts the Loop (0), or all that start a later iteration (1)."""
        count = self._loop.input(0)
        low, high, total = (t and self._find_line(t) for t in (*inequality[:2], count))
        if not (low and high and total):
            return False
        gap, rate = high[0] - low[0] + inequality.may_be_equal - 1, max(low[1] - high[1], 0)
        # The test is only made if at least this many iterations are left after it.
        spare = total[0] - 1 - tested_after
        margins = [gap - rate * spare] if rate else [gap, gap - spare]
        signed = {symbol for each in self._symbols.values() for symbol in each.symbols}
        return any(
            dims.is_non_negative(margin)
            and (isinstance(margin, int) or not margin.symbols & signed)
            for margin in margins
        )

    def _find_line(self, tensor: Tensor) -> tuple[Dim, int] | None:
        """Its value in the first iteration, and what each iteration adds."""
        (base, offset), body = split_offset(tensor), self._body
        elements = base.fact.elements or []
        if len(elements) == 1 and elements[0] is not None and is_integer(base):
            known = elements[0]
            return (known if isinstance(known, Size) else int(known)) + offset, 0
        if base.graph is not body:
            return self._symbols.setdefault(base, dims.make_unknown()) + offset, 0
        if base is body.inputs[0]:
            return offset, 1
        if base not in body.inputs[2:]:
            return None
        index = body.inputs.index(base)
        before, step = split_offset(body.outputs[index - 1])
        first = self._find_line(self._loop.inputs[index]) if before is base else None
        return first and (first[0] + offset, step)
