"""Which nodes of a FLOAT model can run in FLOAT16, by their kind and the values that they see."""

from collections.abc import Iterator, Mapping

import numpy as np

from onnxdoctor.ir import types
from onnxdoctor.ir.facts import Origin
from onnxdoctor.ir.graph import Model, Node, Tensor
from onnxdoctor.ir.op_traits import DATA_MOVEMENT
from onnxdoctor.transforms.precision.insert_casts import can_recast, list_operands
from onnxdoctor.transforms.precision.overflow import find_overflow_span

Ranges = Mapping[str, tuple[float, float]]

MAX_FLOAT16 = 65504.0
HEADROOM = 4  # real inputs may give larger values than the feeds did
MIN_NORMAL_FLOAT16 = 2.0**-14

TOO_LARGE = "values too large for FLOAT16"
TOO_SMALL = "values too small for FLOAT16"
SUMS = "sums of squares or of exponentials"
INTEGERS = "shapes, indices or integer values"
QUANTIZED = "quantized layers"
UNSUPPORTED = "subgraphs, or operators without FLOAT16 support"

_MASK_ARITHMETIC = DATA_MOVEMENT | {"Add", "Concat", "Max", "Min", "Mul", "Sub", "Where"}
_ROUNDINGS = ("Ceil", "Floor", "Round")
_IDLE = ("Cast", "Constant", "ConstantOfShape", "Shape", "Size")  # they follow their neighbours


def partition_nodes(model: Model, ranges: Ranges) -> tuple[list[Node], dict[Node, str]]:
    """Those that are safe in FLOAT16, in order; and the others, each with the reason."""
    nodes = [
        node
        for node in model.graph.nodes
        if node.kind not in _IDLE
        and any(t.dtype == types.FLOAT for t in (*node.inputs, *node.outputs))
    ]
    reasons: dict[Node, str] = {}
    for node, reason in _find_reasons(model, nodes, ranges):
        reasons.setdefault(node, reason)
    safe = [node for node in nodes if node not in reasons]
    return safe, {node: reasons[node] for node in nodes if node in reasons}


def drop_data_movement(nodes: list[Node]) -> list[Node]:
    """Without those that only move FLOAT values about: that would round them for nothing."""
    chosen: dict[Node, None] = {}
    for node in nodes:
        if (
            node.kind not in DATA_MOVEMENT
            or node.inputs[0].is_stored
            or node.inputs[0].producer in chosen
        ):
            chosen[node] = None
    return list(chosen)


def _find_reasons(model: Model, nodes: list[Node], ranges: Ranges) -> Iterator[tuple[Node, str]]:
    masks = _find_masks(model)
    for node in nodes:
        tensors = [node.inputs[index] for index in list_operands(node, types.FLOAT)]
        tensors += [tensor for tensor in node.outputs if tensor.dtype == types.FLOAT]
        sizes = [_get_magnitude(tensor, ranges) for tensor in tensors]
        if any("Quant" in each.op for each in (node, *(p for t in node.inputs for p in t.inputs))):
            yield node, QUANTIZED
        elif not can_recast(node, types.FLOAT, types.FLOAT16):
            yield node, UNSUPPORTED
        elif any(map(_is_too_large, tensors, sizes)) or not masks.isdisjoint(tensors):
            yield node, TOO_LARGE
        elif _has_tiny(sizes) and not _has_only_tiny_bias(node, ranges):
            yield node, TOO_SMALL
        elif _holds_integers(node):
            yield node, INTEGERS
        yield from ((each, SUMS) for each in find_overflow_span(node))


def _get_magnitude(tensor: Tensor, ranges: Ranges) -> float:
    """0 where it is unknown."""
    if (value := tensor.value) is not None:
        return float(max(np.nanmax(value, initial=0), -np.nanmin(value, initial=0)))
    return max(map(abs, ranges.get(tensor.name, (0.0,))))


def _is_too_large(tensor: Tensor, size: float) -> bool:
    return size > MAX_FLOAT16 / (1 if tensor.is_stored else HEADROOM)


def _has_tiny(sizes: list[float]) -> bool:
    return any(0 < size < MIN_NORMAL_FLOAT16 for size in sizes)


def _has_only_tiny_bias(node: Node, ranges: Ranges) -> bool:
    """A bias of next to nothing does a layer no harm, unlike an epsilon that guards a division."""
    has_bias = node.kind in ("Conv", "ConvTranspose", "Gemm", "LayerNormalization")
    sizes = [_get_magnitude(tensor, ranges) for tensor in (*node.inputs[:2], *node.outputs)]
    return has_bias and not _has_tiny(sizes)


def _find_masks(model: Model) -> set[Tensor]:
    """What a huge constant can reach before a Softmax, even if no feed made it do so."""
    found = {t for t in model.graph.initializers if _is_huge(t)}
    for node in model.graph.nodes:
        is_passed_on = node.kind in _MASK_ARITHMETIC or node.kind == "Cast"
        is_bound = node.kind in ("Max", "Min") and any(t.is_stored for t in node.inputs)
        if is_passed_on and not is_bound and not found.isdisjoint(node.inputs):
            found.update(tensor for tensor in node.outputs if tensor.dtype == types.FLOAT)
        elif node.outputs and _is_huge(node.outputs[0]):
            found.add(node.outputs[0])
        elif node.kind == "ConstantOfShape" and "value" in node.attrs:
            value = model.file.array(node.attrs["value"])
            found.update(node.outputs if _is_huge_value(value) else ())
    return found


def _is_huge(tensor: Tensor) -> bool:
    return tensor.fact.value is not None and _is_huge_value(tensor.fact.value)


def _is_huge_value(value: np.ndarray) -> bool:
    return value.dtype == np.float32 and bool((np.abs(value) > MAX_FLOAT16).any())


def _holds_integers(node: Node) -> bool:
    """FLOAT16 holds integers exactly only up to 2048."""
    if node.kind in _ROUNDINGS or node.kind == "Range":
        return True
    if any(tensor.origin is Origin.SHAPE for tensor in node.outputs):
        return True
    consumers = [consumer for tensor in node.outputs for consumer in tensor.consumers]
    is_geometry = any(
        tensor in consumer.inputs[1:] and consumer.kind in ("Resize", "Upsample")
        for tensor in node.outputs
        for consumer in consumers
    )
    return is_geometry or any(
        consumer.kind in _ROUNDINGS
        or (consumer.kind == "Cast" and consumer.outputs[0].dtype in types.INTEGERS)
        for consumer in consumers
    )
