"""What the rules on INT64 share."""

from functools import cached_property

from onnxdoctor.ir.op_traits import COMPARISONS, SIMPLE_DATA_MOVEMENT
from onnxdoctor.ir.types import INT64
from onnxdoctor.rule_api import Context, Node, Tensor
from onnxdoctor.transforms import int32

# A clamped value that passes through these is still the clamped value.
_PASS_THROUGH = SIMPLE_DATA_MOVEMENT | {"Clip", "Concat", "Max", "Min", "Where"}
# Inputs for which any huge number means "no limit".
_LIMITS = {("Loop", 0), ("NonMaxSuppression", 2)}


class Int64Usage:
    """How a model uses INT64. Get it with `context.shared`."""

    def __init__(self, context: Context) -> None:
        self._model = context.model
        stored = [tensor for graph in context.model.graphs() for tensor in graph.initializers]
        stored += [tensor for node in context.nodes("Constant") for tensor in node.outputs]
        self.constants = [tensor for tensor in stored if tensor.dtype == INT64 and tensor.is_used]
        values = [(tensor, int32.scan_weight(tensor)) for tensor in self.constants]
        values += [
            (n.outputs[0], int32.get_fill_value(n)) for n in context.nodes("ConstantOfShape")
        ]
        # For each tensor that overflows INT32: its worst value, and a node that is affected.
        self.clamped = {
            tensor: (max(int(value.min()), int(value.max()), key=abs), _find_affected(tensor))
            for tensor, value in values
            if value is not None and int32.overflows(value)
        }

    @cached_property
    def narrowable(self) -> int32.Narrowing:
        return int32.plan_narrowing(self._model)


def _find_affected(source: Tensor) -> Node | None:
    reached, seen = [source], {source}
    for tensor in reached:
        if tensor.is_output and tensor.producer is not None:
            return tensor.producer
        for node in tensor.consumers:
            if all(_is_only_a_limit(node, i) for i, t in enumerate(node.inputs) if t is tensor):
                continue
            keeps_type = node.kind == "Cast" and node.attrs.get("to") == INT64
            if node.kind not in _PASS_THROUGH and not keeps_type:
                return node
            result = node.outputs[0]
            gone = result.fact.value is not None and not int32.overflows(result.fact.value)
            if result not in seen and not gone:
                seen.add(result)
                reached.append(result)
    return None


def _is_only_a_limit(node: Node, index: int) -> bool:
    """Whether the node does the same with INT32's limit, given data that fits INT32."""
    if int32.is_slice_bound(node, index) or (node.kind, index) in _LIMITS:
        return True
    value = node.inputs[index].fact.value
    if value is not None and node.kind in ("Clip", "Max", "Min"):
        upper = node.kind == "Min" or (node.kind, index) == ("Clip", 2)
        lower = node.kind == "Max" or (node.kind, index) == ("Clip", 1)
        too_high, too_low = value.max() > int32.LIMITS.max, value.min() < int32.LIMITS.min
        return (upper and not too_low) or (lower and not too_high)
    return node.kind in COMPARISONS or node.kind in ("Shape", "Size")
