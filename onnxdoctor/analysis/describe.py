"""Describes where a tensor's value comes from, for messages."""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from onnxdoctor.ir.facts import Origin
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.traversal import find_upstream, list_reads
from onnxdoctor.text import join_words


def list_source_nodes(tensor: Tensor) -> list[Node]:
    """The nodes that compute a value, back to inputs, constants and Shape or Size nodes."""
    return find_upstream([tensor], stop=lambda read: read.is_stored or _is_shape_result(read))


def describe_origin(tensor: Tensor) -> str:
    """ "the shape of the input 'x'", "the values of the input 'sr'" or "constants alone"."""
    parts = [
        f"{what} {join_words(map(_describe_input, inputs), most=3)}"
        for what, inputs in zip(
            ("the values of", "the shape of"), _find_inputs(tensor), strict=False
        )
        if inputs
    ]
    otherwise = "constants alone" if tensor.origin is Origin.CONSTANT else "data"
    return " and ".join(parts) or otherwise


class _Origins(NamedTuple):
    """The inputs, of the model or of a loop's body, that a tensor is computed from."""

    by_value: tuple[Tensor, ...] = ()
    by_shape: tuple[Tensor, ...] = ()  # those behind a Shape or Size node
    either: tuple[Tensor, ...] = ()


def _find_inputs(tensor: Tensor) -> _Origins:
    """Each node is traced once, however many conditions follow from it."""
    traced: dict[Node, _Origins] = {}
    if tensor.graph is not None:
        traced = tensor.graph.model.remember(_find_inputs, dict)

    def get(read: Tensor) -> _Origins:
        if read.producer is not None:
            return traced.get(read.producer, _Origins())
        return _Origins((read,), (), (read,)) if _is_input(read) else _Origins()

    for node in find_upstream([tensor], stop=lambda read: read.producer in traced):
        reads = sorted(list_reads(node), key=_is_input)
        found = _Origins(*map(_unite, zip(*map(get, reads), strict=True)))
        is_measuring = any(map(_is_shape_result, node.outputs))
        traced[node] = _Origins((), found.either, found.either) if is_measuring else found
    return get(tensor)


def _unite(groups: Iterable[tuple[Tensor, ...]]) -> tuple[Tensor, ...]:
    filled = [group for group in groups if group]
    return filled[0] if len(filled) == 1 else tuple(dict.fromkeys(chain(*filled)))


def _is_shape_result(tensor: Tensor) -> bool:
    return tensor.producer is not None and tensor.producer.kind in ("Shape", "Size")


def _is_input(tensor: Tensor) -> bool:
    return tensor.graph is not None and tensor.producer is None and not tensor.is_stored


def _describe_input(tensor: Tensor) -> str:
    inner = tensor.graph is not None and tensor.graph.owner is not None
    return f"the {'loop variable' if inner else 'input'} '{tensor.name}'"
