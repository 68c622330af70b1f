"""Reads the names of ONNX nodes out of the names that TensorRT gives its layers."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

_FUSED = re.compile(
    r"\{?ForeignNode\[(.+?)(?:\]\}|$)|\{(?:ForeignNode\[)?([^\s{]+\.\.\.[^\s{]+)\}"
    r"|implementation (?:for )?(?:node|layer) (.+?)(?:\.?\)?$|\.\)|[.,] [Tt]ry |\. | due to )"
)
_SEPARATOR = re.compile(r"\.\.\.| \+ | \|\| |PWN\(|, |\)")
_UNNAMED = re.compile(r"\(Unnamed Layer\* \d+\) \[[\w ]+\]\w*")
# Layers of the parser's own, weights, tensors and programs.
_NO_NODE = re.compile(
    r"ONNXTRT_|onnx::|\./|/(?:usr|bin|opt|home)/|.*(?:[._](?:weight|bias)|_output(?:_\d+)?)$"
)
_EXPORTED_TENSOR = re.compile(r"(/.+)_output_\d+")
_ADDED = re.compile(r"_(?:Output|Input)Layer(?:_\d+)?$|_(?:de)?quantize_scale_node$")
_ORIGIN = re.compile(r"\[ONNX Layer: (.*?)\](?=[\x1e\x1f]|\[ONNX Layer: |$)", re.DOTALL)
_SCOPE = re.compile(r"(.*) \| (.*) \(([^()]+)\)", re.DOTALL)
_MYELIN_AFFIX = re.compile(r"^\$\$myelin\$\$.*\^|_myl\d+_\d+$")
# In order of trust. Where only its place suggests a name, it must also look like one.
_NAME = r"((?=[^\s:(]*(?:/|_\d|\.\d))(?![^\s:(]*\.(?:cpp|cu|h|py|so|dll)\b)[^\s:(\[]+)"
_NAMED = [
    re.compile(pattern)
    for pattern in (
        r"Invalid Node - (\S+)",
        r"(?<![^\s(])([^\s(]+_OutputLayer)\b",
        r"failed\. (\S+) has no runners",
        r"\bI[A-Z][\w/]+Layer ([^\s:(]+)(?::| has )",
        r"(?:Error|Miscellaneous) \(([^\s:(\[]+)(?:: | requires (?:bool|foreign|uint8))",
        r"^([^\s:(]+): (?!Error Code)(?<!Error: )(?=.*\b[Ll]ayer\b)",
        r"(?:^|constraints: |consistent\. |^Invalid Node - \S+ )" + _NAME + r":(?!:)",
        r"(?:[lL]ayer|for node) '?" + _NAME + r"(?<![.,'])",
    )
]


class NodeNames(NamedTuple):
    names: list[str]
    fused: bool  # whether they are parts of one layer, of which any, or one between, is at fault


def list_node_names(text: str) -> NodeNames:
    if found := _FUSED.search(text):
        layer = found[found.lastindex or 0]
        if inner := _FUSED.match(layer):
            layer = inner[inner.lastindex or 0]
        parts = _SEPARATOR.split(_UNNAMED.sub("", layer))
        return NodeNames(_keep_nodes(parts), len(parts) > 1)
    matches = (pattern.search(text) for pattern in _NAMED)
    return NodeNames(_keep_nodes([find_producer(m[1]) or m[1] for m in matches if m]), False)


def list_origins(metadata: str, functions: Collection[str]) -> Iterator[tuple[str, str]]:
    """The nodes in a layer's metadata, and the calls that they are in, as (function, name).

    The parser writes each as "mm | body (then_branch) | choice (If) | call (Block)".
    """
    for name in _ORIGIN.findall(metadata):
        function = ""
        while scope := _SCOPE.fullmatch(name):  # From the outermost.
            name, outer, kind = scope.groups()
            if kind in functions:
                yield function, outer
                function = kind
        yield function, name


def split_layer_name(layer: str) -> list[str]:
    """What may be the names of nodes in that of an engine's layer."""
    layer = _MYELIN_AFFIX.sub("", layer)
    fused = _FUSED.match(layer)
    parts = _SEPARATOR.split(fused[fused.lastindex or 0] if fused else layer)
    return [layer, *(part.strip() for part in parts)]


def find_producer(tensor: str) -> str | None:
    """PyTorch's exporter names a tensor after its node."""
    found = _EXPORTED_TENSOR.fullmatch(tensor)
    return found[1] if found else None


def _keep_nodes(layers: list[str]) -> list[str]:
    names = (_ADDED.sub("", layer.strip()) for layer in layers)
    return list(dict.fromkeys(name for name in names if name and not _NO_NODE.match(name)))
