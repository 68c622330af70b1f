"""What a node says to one of TensorRT's own plugins, which are found by name in any domain."""

from typing import Any

from onnx import TensorProto

from onnxdoctor.ir.graph import Node

ANY_DOMAIN = "*."  # before an operator's name, in a registry that is keyed by `Node.kind`


def has_default_keys(node: Node) -> bool:
    """With another version or namespace, it asks for somebody else's plugin of that name."""
    version = node.attrs.get("plugin_version", "1")
    return version in ("1", 1) and not node.attrs.get("plugin_namespace")


def read_field(node: Node, name: str) -> list[float] | None:
    """The parser passes a number, a list and a tensor alike. None if it is none of these."""
    value = node.attrs.get(name)
    if isinstance(value, TensorProto):
        value = node.graph.model.file.array(value).ravel().tolist()
    values: list[Any] = value if isinstance(value, list) else [value]
    return values if all(isinstance(each, int | float) for each in values) else None
