"""The PyTorch source location of a node, as far as the exporter recorded it."""

import re
from dataclasses import dataclass
from itertools import pairwise

from onnx import NodeProto

_PYTHON_FRAME = r'File "(.+)", line (\d{1,9}), in .*(?:\n +(?!File ")(\S.*))?'
_TORCHSCRIPT_FRAME = r"(?m)^(.+\.py)\((\d{1,9})\): "
_TORCH_ITSELF = r"[/\\]torch[/\\](nn|jit|onnx|fx|export|_\w+|functional)\b|^<"
_MAX_RECORD_LENGTH = 50_000


@dataclass(frozen=True)
class Source:
    module: str | None = None  # as `named_modules` gives it: "backbone.1"
    module_class: str | None = None
    file: str | None = None  # on the machine that exported the model; we never open it
    line: int | None = None
    code: str | None = None


def find_source(node: NodeProto) -> Source | None:
    recorded = {entry.key: _decode(entry.value) for entry in node.metadata_props}
    module, module_class = _parse_module(recorded.get("namespace", ""), _decode(node.name))
    # The newer exporter lists the innermost frame last, TorchScript's lists it first.
    trace, doc = recorded.get("pkg.torch.onnx.stack_trace"), _decode(node.doc_string)
    frames = re.findall(_PYTHON_FRAME, trace)[::-1] if trace else []
    frames += [(*frame, "") for frame in re.findall(_TORCHSCRIPT_FRAME, doc)] if doc else []
    for file, line, code in frames:
        if not re.search(_TORCH_ITSELF, file):
            return Source(module, module_class, file, int(line), code or None)
    return Source(module, module_class) if module else None


def _parse_module(namespace: str, node_name: str) -> tuple[str | None, str | None]:
    # ": Net/backbone: torch.nn.Sequential/backbone.1: torch.nn.MaxPool2d/pool: aten.max_pool2d"
    scopes = [scope.partition(": ") for scope in namespace.split("/")[1:-1]]
    if scopes:
        return scopes[-1][0] or None, scopes[-1][2].rpartition(".")[2] or None
    # "/backbone/backbone.1/MaxPool": an item of a container repeats the container's name.
    parts = node_name.split("/")[1:-1] if node_name.startswith("/") else []
    own = [part for part, inner in pairwise([*parts, ""]) if not inner.startswith(f"{part}.")]
    return ".".join(own) or None, None


def _decode(value: str | bytes) -> str:
    text = value.decode(errors="replace") if isinstance(value, bytes) else value
    return text[:_MAX_RECORD_LENGTH]
