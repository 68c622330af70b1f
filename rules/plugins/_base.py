"""How the parser finds the code for a node: a built-in by its name alone, else a plugin.

Sources: 7.0 and 7.2 parseGraph, 10.10 parseNode, 7.1 to 11.0 FallbackPluginImporter.
"""

from typing import Any

from onnx import defs

from onnxdoctor import targets
from onnxdoctor.core.plugins import DeclaredPlugins
from onnxdoctor.rule_api import Context, Node
from onnxdoctor.targets import ALL, NONE, Releases, releases

WITH_PLUGIN_LOOKUP = releases("7.1-, rtx")
_TRY_THE_DOMAIN = releases("10.10-, rtx")  # as the namespace, after a miss


def declared_plugins(context: Context) -> DeclaredPlugins:
    return DeclaredPlugins(context.plugins)


def is_standard(node: Node) -> bool:
    return not node.domain and defs.has(node.op)


def unmatched(context: Context) -> list[tuple[Node, Releases]]:
    """The nodes for which some releases find nothing, with those releases."""
    declared = context.shared(declared_plugins)
    everywhere = {op for op, having in targets.operators().items() if having == ALL}
    found = []
    for node in context.nodes():
        if node.op not in everywhere:
            plugin = ALL if node.op in declared else _stock_plugin(node)
            having = targets.releases_with_operator(node.op) | (plugin & WITH_PLUGIN_LOOKUP)
            found.append((node, ALL - having))
    return [(node, lacking) for node, lacking in found if lacking]


def plugin_version(node: Node) -> str:
    return _text(node.attrs.get("plugin_version", "1"))


def plugin_namespace(node: Node) -> str:
    return _text(node.attrs.get("plugin_namespace", ""))


def _stock_plugin(node: Node) -> Releases:
    """trtexec and Polygraphy register TensorRT's own plugins in the empty namespace."""
    having = targets.releases_with_plugin(node.op, plugin_version(node))
    if plugin_namespace(node):
        return NONE if node.domain else having & _TRY_THE_DOMAIN
    return having


def _text(attribute: Any) -> str:
    """The parser reads the string field, whatever the attribute's type."""
    return attribute if isinstance(attribute, str) else ""
