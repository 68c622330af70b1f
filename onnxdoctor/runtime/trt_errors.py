"""Which node each of TensorRT's errors is about."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnx import ModelProto, NodeProto

from onnxdoctor.errors import UnreadableModel
from onnxdoctor.io import read
from onnxdoctor.ir.proto import all_nodes, label, nested
from onnxdoctor.runtime.workers.building import Attempt, ParserError

# Where TensorRT's own source raised the error: of no use to anyone without that source.
_SOURCE_TRAIL = re.compile(r"\s*In \w+ at \S*:\d+")
# Without a driver, every real error is followed by this one.
_NO_DRIVER = re.compile(r"\s*\[checkMacros\.cpp::catchCudaError.*")
# The places where a message names a layer or a tensor. A name such as "input" or "4" would match
# TensorRT's own words if it were looked for anywhere else.
_BEFORE_NAME = re.compile(
    r"(?:Layer |[Tt]ensor |Node - |[Nn]ode |[Ii]nput |[Oo]utput |failed\. |ForeignNode\[|\.\.\.|"
    r"Error \(|constant \(|\]: |^)['\"]?"
)
_NAME_END = re.compile(r"[\s:,;)\]'\"+]|\.\.\.|\.\s|\.?$|_(?:\d+|OutputLayer|InputLayer)\b")
_LONGEST_NAME = 1000


@dataclass(frozen=True)
class BuildError:
    message: str
    node: str | None

    def __iter__(self) -> Iterator[Any]:
        return iter((self.message, self.node))


def errors_of(attempt: Attempt, path: Path) -> tuple[BuildError, ...]:
    try:
        model = read(path).proto
    except UnreadableModel:
        model = ModelProto()
    names = _known_names(model, attempt.layers)
    errors = [
        BuildError(_worded(error), _parsed_node(error, model, attempt, names))
        for error in attempt.parser_errors
    ]
    if not errors:
        messages = [_tidy(line) for line in attempt.log]
        real = [line for line in messages if line] or attempt.log
        errors = [BuildError(line, _mentioned(line, names)) for line in real]
    return tuple(dict.fromkeys(errors))


def _worded(error: ParserError) -> str:
    """For an operator that it lacks, the parser's whole message is the assertion `false`."""
    message = _tidy(error.message)
    return f"the parser does not support {error.operator}" if message == "false" else message


def _tidy(message: str) -> str:
    return " ".join(_SOURCE_TRAIL.sub("", _NO_DRIVER.sub("", message)).split())


def _layer_name(node: NodeProto) -> str:
    """What the parser calls the node's layers."""
    return node.name or f"node_of_{node.output[0] if node.output else ''}"


def _known_names(model: ModelProto, layers: dict[str, str]) -> dict[str, str]:
    """Every name that a message can use for a node, with the node's label."""
    nodes = list(all_nodes(model))
    names: dict[str, str] = {}
    for node in reversed(nodes):  # A tensor stands for its producer, else its first reader.
        names.update((name, label(node)) for name in node.input)
    for node in nodes:
        names.update((name, label(node)) for name in node.output)
    by_layer = {_layer_name(node): label(node) for node in nodes}
    latest = None
    for layer, origin in layers.items():
        # Helper layers carry no origin, but are added along with the layers that do.
        latest = by_layer.get(origin) or by_layer.get(layer) or latest
        if latest:
            names[layer] = names[f"{layer}_output"] = latest
    names.update(by_layer)
    names.pop("", None)
    return names


def _mentioned(message: str, names: dict[str, str]) -> str | None:
    """The node that the message names. A range of fused nodes is no answer."""
    found = list(dict.fromkeys(_mentions(message, names)))
    return found[0] if found and (len(found) == 1 or "ForeignNode[" not in message) else None


def _mentions(message: str, names: dict[str, str]) -> Iterator[str]:
    for start in _BEFORE_NAME.finditer(message):
        rest = message[start.end() :][:_LONGEST_NAME]
        ends = [end.start() for end in _NAME_END.finditer(rest)]
        if name := next((rest[:end] for end in reversed(ends) if rest[:end] in names), None):
            yield names[name]


def _parsed_node(
    error: ParserError, model: ModelProto, attempt: Attempt, names: dict[str, str]
) -> str | None:
    if error.name and any(node.name == error.name for node in all_nodes(model)):
        return error.name
    mentioned = _mentioned(error.message, names)
    if not 0 <= error.index < len(model.graph.node) or (mentioned and "Node - " in error.message):
        return mentioned
    # For an error inside a subgraph or a function, the index is that of the outermost node.
    outer = model.graph.node[error.index]
    called = [f for f in model.functions if (f.domain, f.name) == (outer.domain, outer.op_type)]
    inside = nested([outer, *(node for function in called for node in function.node)])
    suspects = [node for node in inside if node.op_type == error.operator]
    parsed = set(attempt.layers.values())
    unparsed = [node for node in suspects if _layer_name(node) not in parsed]
    return label((unparsed or suspects or [outer])[0])
