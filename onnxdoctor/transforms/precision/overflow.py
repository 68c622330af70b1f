"""Finds chains of nodes whose intermediate values can overflow FLOAT16."""

from onnxdoctor.ir.facts import Origin
from onnxdoctor.ir.graph import Node
from onnxdoctor.ir.op_traits import DATA_MOVEMENT, REDUCTIONS

_SUMS = ("ReduceMean", "ReduceSum", "GlobalAveragePool")
_PROPAGATING = (
    DATA_MOVEMENT | REDUCTIONS | {"Add", "Clip", "Div", "GlobalAveragePool", "Max", "Mul", "Sub"}
)
_SHRINKING = ("Log", "Pow", "Reciprocal", "Sqrt")
_MAX_NODES = 10


def find_overflow_span(node: Node) -> list[Node]:
    """If `node` squares or exponentiates values that are summed and then scaled back: the nodes.

    That is how normalizations, Softmax and LogSumExp look once they are decomposed.
    """
    if node.kind in ("ReduceL2", "ReduceLogSumExp"):
        return [node]
    if node.kind != "ReduceSumSquare" and not _is_square(node) and not _is_unbounded_exp(node):
        return []
    span, is_summed, shrinks = [node], node.kind == "ReduceSumSquare", False
    for each in span:
        if _ends_span(each, span):
            shrinks = True
            continue
        for consumer in each.outputs[0].consumers:
            is_next = consumer.kind in _PROPAGATING or consumer.kind in _SHRINKING
            if is_next and consumer not in span and len(span) < _MAX_NODES:
                span.append(consumer)
                is_summed |= consumer.kind in _SUMS or (node.kind, consumer.kind) == ("Exp", "Add")
                shrinks |= consumer.kind in _SHRINKING
    return span if is_summed and shrinks else []


def _is_square(node: Node) -> bool:
    if node.kind == "Pow":
        return node.inputs[-1].fact.elements == [2]
    return node.kind == "Mul" and node.inputs[0] is node.inputs[-1]


def _is_unbounded_exp(node: Node) -> bool:
    """Not one from whose input its maximum was taken."""
    if node.kind != "Exp":
        return False
    source = node.inputs[0].producer
    shift = source.inputs[-1].producer if source and source.kind == "Sub" else None
    while shift and shift.kind in DATA_MOVEMENT and not node.graph.model.cycle:
        shift = shift.inputs[0].producer
    return shift is None or shift.kind not in ("ReduceMax", "Max")


def _ends_span(node: Node, span: list[Node]) -> bool:
    """Whether the large values end here: as a divisor, a logarithm, or a factor of other data."""
    inside = [tensor.producer in span for tensor in node.inputs]
    if node is span[0] or node.kind not in ("Div", "Log", "Mul"):
        return False
    if node.kind == "Mul":
        pairs = zip(node.inputs, inside, strict=True)
        return any(tensor.origin is Origin.DATA and not is_in for tensor, is_in in pairs)
    return inside[-1]
