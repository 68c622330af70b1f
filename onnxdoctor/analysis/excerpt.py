"""A few nodes and their neighbours as plain values, which outlive the model and go into reports."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

from onnxdoctor.analysis.provenance import Source, source_of
from onnxdoctor.ir.graph import Graph, Node, Tensor

_MOST_MARKED = 16
_MOST_PORTS = 8
_MOST_READERS = 3
_MOST_ELEMENTS = 8
_LONGEST_TEXT = 40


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


def excerpt_at(at: Node | Tensor | None, message: str = "") -> Excerpt | None:
    """Around a node or a tensor. A node's culprit is the tensor that `message` quotes first."""
    if not isinstance(at, Node):
        return None if at is None else excerpt_of([], at)
    quoted = {t: message.find(f"'{t.name}'") for t in (*at.inputs, *at.outputs) if t.name}
    named = [tensor for tensor, position in quoted.items() if position >= 0]
    return excerpt_of([at], min(named, key=quoted.__getitem__, default=None))


def excerpt_of(nodes: Sequence[Node], culprit: Tensor | None = None) -> Excerpt:
    """`nodes` marked, with what feeds and reads them. With no nodes, the same for `culprit`."""
    marked = list(nodes[:_MOST_MARKED])
    inputs = [tensor for node in marked for tensor in _ports(node.inputs, culprit)]
    outputs = [tensor for node in marked for tensor in _ports(node.outputs, culprit)]
    if culprit is not None and culprit not in inputs and culprit not in outputs:
        inputs.append(culprit)
        outputs.append(culprit)
    before = [t.producer for t in inputs if t.producer is not None and not t.is_stored]
    after = [reader for tensor in outputs for reader in islice(tensor.outputs, _MOST_READERS)]
    shown = dict.fromkeys([*inputs, *outputs])
    steps = tuple(
        ExcerptNode(
            node.label,
            node.kind,
            _attributes(node) if node in marked else (),
            tuple(dict.fromkeys(tensor.name for tensor in node.inputs if tensor in shown)),
            tuple(tensor.name for tensor in node.outputs if tensor in shown),
            node in marked,
        )
        for node in dict.fromkeys([*before, *marked, *after])
    )
    proto = marked[0].proto if marked else None
    return Excerpt(
        steps,
        {tensor.name: _value(tensor) for tensor in shown},
        None if culprit is None else culprit.name,
        len(nodes) - len(marked),
        None if proto is None else source_of(proto),
    )


def _ports(tensors: Sequence[Tensor], culprit: Tensor | None) -> list[Tensor]:
    named = enumerate(tensor for tensor in tensors if tensor.name)
    return [tensor for index, tensor in named if index < _MOST_PORTS or tensor is culprit]


def _value(tensor: Tensor) -> ExcerptTensor:
    role: Any = "constant" if tensor.is_stored else "computed" if tensor.producer else "input"
    if role == "input" and tensor.graph is None:
        role = "undefined"
    known = tensor.fact.value
    content = None if known is None or known.size > _MOST_ELEMENTS else _brief(known.tolist())
    return ExcerptTensor(tensor.name, str(tensor.fact), role, content, tensor.is_output)


def _attributes(node: Node) -> tuple[str, ...]:
    plain = {key: value for key, value in node.attrs.items() if not isinstance(value, Graph)}
    return tuple(f"{key}={_brief(value)}" for key, value in islice(plain.items(), _MOST_PORTS))


def _brief(value: object) -> str:
    if isinstance(value, list):
        more = ["..."] * (len(value) > _MOST_ELEMENTS)
        return f"[{', '.join([*map(_brief, value[:_MOST_ELEMENTS]), *more])}]"
    if isinstance(value, float):
        return f"{value:g}"
    if isinstance(value, str | bytes):
        return repr(value[:_LONGEST_TEXT]) + "..." * (len(value) > _LONGEST_TEXT)
    return str(value) if isinstance(value, int) else "..."
