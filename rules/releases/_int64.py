"""What the rules on INT64 share. Sources: 7.2 convertINT64, 8.6 convertDtype."""

from collections.abc import Iterator

from onnxdoctor.ir import dims
from onnxdoctor.ir.facts import Array
from onnxdoctor.ir.op_traits import COMPARISONS, SIMPLE_DATA_MOVEMENT
from onnxdoctor.ir.types import INT64
from onnxdoctor.rule_api import Context, Node, Tensor
from onnxdoctor.targets import releases_without
from onnxdoctor.transforms import int32

WITHOUT_INT64 = releases_without("int64")


# A clamped value that passes through these is still the clamped value.
_CARRIERS = SIMPLE_DATA_MOVEMENT | {"Clip", "Concat", "Max", "Min", "Where"}
# Inputs for which any huge number means "no limit".
_LIMITS = {("Loop", 0), ("NonMaxSuppression", 2)}


def weights(context: Context) -> list[Tensor]:
    """The INT64 initializers and Constant nodes."""
    stored = [tensor for graph in context.model.graphs() for tensor in graph.initializers]
    stored += [tensor for node in context.nodes("Constant") for tensor in node.outputs]
    return [tensor for tensor in stored if tensor.dtype == INT64 and tensor.is_used]


def clamped(context: Context) -> dict[Tensor, tuple[int, Node | None]]:
    """Each tensor with a value that INT32 can't hold: that value, and a node that it harms."""
    found = {}
    sources = [(tensor, _small_value(tensor)) for tensor in context.shared(weights)]
    sources += [(n.outputs[0], int32.fill_value(n)) for n in context.nodes("ConstantOfShape")]
    for tensor, value in sources:
        if value is not None and int32.overflows(value):
            found[tensor] = max(int(value.min()), int(value.max()), key=abs), _first_harmed(tensor)
    return found


def narrowing(context: Context) -> int32.Narrowing:
    return int32.narrowing(context.model)


def _small_value(tensor: Tensor) -> Array | None:
    if tensor.fact.value is not None:
        return tensor.fact.value
    size = dims.volume(tensor.shape or ())
    return tensor.value if isinstance(size, int) and size <= int32.MOST_SCANNED else None


def _first_harmed(source: Tensor) -> Node | None:
    reached, seen = [source], {source}
    for tensor in reached:
        if tensor.is_output and tensor.producer is not None:
            return tensor.producer
        for node, index in _uses(tensor):
            if _only_limits(node, index):
                continue
            keeps_type = node.kind == "Cast" and node.attrs.get("to") == INT64
            if node.kind not in _CARRIERS and not keeps_type:
                return node
            result = node.outputs[0]
            gone = result.fact.value is not None and not int32.overflows(result.fact.value)
            if result not in seen and not gone:
                seen.add(result)
                reached.append(result)
    return None


def _uses(tensor: Tensor) -> Iterator[tuple[Node, int]]:
    for node in tensor.consumers:
        yield from ((node, index) for index, each in enumerate(node.inputs) if each is tensor)


def _only_limits(node: Node, index: int) -> bool:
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
