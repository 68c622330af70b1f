"""Graph excerpts for reports: a few nodes and their neighbours, as plain values."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

from onnxdoctor.analysis.provenance import Source, find_source
from onnxdoctor.ir.graph import Graph, Node, Tensor

_MAX_MARKED = 16
_MAX_LISTED = 8
_MAX_CONSUMERS = 3
_MAX_ELEMENTS = 8
_MAX_TEXT_LENGTH = 40


@dataclass(frozen=True)
class ExcerptTensor:
    name: str
    type: str
    role: Literal["input", "constant", "computed", "undefined"]
    content: str | None
    is_output: bool


@dataclass(frozen=True)
class ExcerptNode:
    label: str
    operator: str
    attributes: tuple[str, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    marked: bool


@dataclass(frozen=True)
class Excerpt:
    steps: tuple[ExcerptNode, ...]
    values: dict[str, ExcerptTensor]
    culprit: str | None = None  # the tensor at fault, where it is not the node as a whole
    left_out: int = 0  # how many marked nodes did not fit
    source: Source | None = None


def make_excerpt_at(at: Node | Tensor | None, message: str = "") -> Excerpt | None:
    """Around a node or a tensor. At a node, highlights the tensor that `message` quotes first."""
    if not isinstance(at, Node):
        return None if at is None else make_excerpt([], at)
    quoted = {t: message.find(f"'{t.name}'") for t in (*at.inputs, *at.outputs) if t.name}
    named = [tensor for tensor, position in quoted.items() if position >= 0]
    return make_excerpt([at], min(named, key=quoted.__getitem__, default=None))


def make_excerpt(nodes: Sequence[Node], highlight: Tensor | None = None) -> Excerpt:
    """`nodes` marked, with their producers and consumers. With no nodes, those of `highlight`."""
    marked = list(nodes[:_MAX_MARKED])
    inputs = [tensor for node in marked for tensor in _select_tensors(node.inputs, highlight)]
    outputs = [tensor for node in marked for tensor in _select_tensors(node.outputs, highlight)]
    if highlight is not None and highlight not in inputs and highlight not in outputs:
        inputs.append(highlight)
        outputs.append(highlight)
    before = [t.producer for t in inputs if t.producer is not None and not t.is_stored]
    after = [consumer for tensor in outputs for consumer in islice(tensor.outputs, _MAX_CONSUMERS)]
    shown = dict.fromkeys([*inputs, *outputs])
    steps = tuple(
        ExcerptNode(
            node.label,
            node.kind,
            _format_attributes(node) if node in marked else (),
            tuple(dict.fromkeys(tensor.name for tensor in node.inputs if tensor in shown)),
            tuple(tensor.name for tensor in node.outputs if tensor in shown),
            node in marked,
        )
        for node in dict.fromkeys([*before, *marked, *after])
    )
    values = {tensor.name: _describe_tensor(tensor) for tensor in shown}
    source = find_source(marked[0].proto) if marked and marked[0].proto else None
    name = highlight.name if highlight else None
    return Excerpt(steps, values, name, len(nodes) - len(marked), source)


def _select_tensors(tensors: Sequence[Tensor], highlight: Tensor | None) -> list[Tensor]:
    named = enumerate(tensor for tensor in tensors if tensor.name)
    return [tensor for index, tensor in named if index < _MAX_LISTED or tensor is highlight]


def _describe_tensor(tensor: Tensor) -> ExcerptTensor:
    role: Any = "constant" if tensor.is_stored else "computed" if tensor.producer else "input"
    if role == "input" and tensor.graph is None:
        role = "undefined"
    known = tensor.fact.value
    content = None if known is None or known.size > _MAX_ELEMENTS else _abbreviate(known.tolist())
    return ExcerptTensor(tensor.name, str(tensor.fact), role, content, tensor.is_output)


def _format_attributes(node: Node) -> tuple[str, ...]:
    plain = {key: value for key, value in node.attrs.items() if not isinstance(value, Graph)}
    return tuple(f"{key}={_abbreviate(value)}" for key, value in islice(plain.items(), _MAX_LISTED))


def _abbreviate(value: object) -> str:
    if isinstance(value, list):
        more = ["..."] * (len(value) > _MAX_ELEMENTS)
        return f"[{', '.join([*map(_abbreviate, value[:_MAX_ELEMENTS]), *more])}]"
    if isinstance(value, float):
        return f"{value:g}"
    if isinstance(value, str | bytes):
        return repr(value[:_MAX_TEXT_LENGTH]) + "..." * (len(value) > _MAX_TEXT_LENGTH)
    return str(value) if isinstance(value, int) else "..."
