"""Describes where a tensor's value comes from, for messages."""

from onnxdoctor.ir.facts import Origin
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.traversal import find_upstream, list_reads
from onnxdoctor.text import join_words


def list_source_nodes(tensor: Tensor) -> list[Node]:
    """The nodes that compute a value, back to inputs, constants and Shape or Size nodes."""
    return find_upstream([tensor], stop=lambda read: read.is_stored or _is_shape_result(read))


def describe_origin(tensor: Tensor) -> str:
    """ "the shape of the input 'x'", "the values of the input 'sr'" or "constants alone"."""
    leaves = dict.fromkeys(
        [tensor, *(t for node in list_source_nodes(tensor) for t in list_reads(node))]
    )
    measured = [t.producer.inputs[0] for t in leaves if t.producer and _is_shape_result(t)]
    behind = dict.fromkeys(
        [*measured, *(t for node in find_upstream(measured) for t in list_reads(node))]
    )
    parts = []
    for what, tensors in (("the values of", leaves), ("the shape of", behind)):
        if inputs := [_describe_input(t) for t in tensors if _is_input(t)]:
            parts.append(f"{what} {join_words(inputs, most=3)}")
    otherwise = "constants alone" if tensor.origin is Origin.CONSTANT else "data"
    return " and ".join(parts) or otherwise


def _is_shape_result(tensor: Tensor) -> bool:
    return tensor.producer is not None and tensor.producer.kind in ("Shape", "Size")


def _is_input(tensor: Tensor) -> bool:
    return tensor.graph is not None and tensor.producer is None and not tensor.is_stored


def _describe_input(tensor: Tensor) -> str:
    inner = tensor.graph is not None and tensor.graph.owner is not None
    return f"the {'loop variable' if inner else 'input'} '{tensor.name}'"
