from collections.abc import Iterator

from onnxdoctor import targets
from onnxdoctor.core.plugins import DeclaredPlugins
from onnxdoctor.rule_api import Context, Node, Problem, RewritingRule, Severity
from onnxdoctor.rules.plugins import _base
from onnxdoctor.targets import ALL, Releases, describe
from onnxdoctor.text import join_words, suggest

_CURE_BY_DOMAIN = {
    "com.microsoft": "Use the model as it was exported, before onnxruntime optimized it.",
    "ai.onnx.ml": "Export with tensor operators only, or do this step in your own code.",
    "org.pytorch.aten": "Export without the ATen fallback, or write the operator with others.",
}
_SUCCESSORS = dict.fromkeys(
    (
        "BatchedNMS_TRT",
        "BatchedNMSDynamic_TRT",
        "NMS_TRT",
        "NMSDynamic_TRT",
        "EfficientNMS_ONNX_TRT",
    ),
    "Where it is gone, mainline has EfficientNMS_TRT and ONNX's NonMaxSuppression.",
)


class MissingPlugin(RewritingRule):
    """A custom operator has no plugin.

    For an operator that it does not know, the parser looks up a plugin by the node's operator name
    and its string attributes `plugin_version` (default "1") and `plugin_namespace` (default empty).
    onnxdoctor knows the plugins that come with each release. Declare yours with `--plugin NAME`, or
    with `--plugin LIBRARY`: `check` searches a library for the name, and `--build`, `fix` and
    `verify` load it. `fix` rewrites many of onnxruntime's `com.microsoft` operators.
    """

    name = "missing-plugin"
    cure = (
        "If you have a plugin for it, declare it with --plugin. Else export it as ONNX operators."
    )
    messages = (
        r"No importer registered for op",
        r"getPluginCreator could not find plugin",
        r"Cannot find plugin: ",
        r"Plugin not found, are the plugin name",
    )

    def check(self, context: Context) -> Iterator[Problem]:
        declared = context.shared(_base.declared_plugins)
        hints: dict[str, str] = {}
        for node, lacking in context.shared(_base.unmatched):
            if _base.is_standard(node):
                continue
            if lacking.isdisjoint(_base.WITH_PLUGIN_LOOKUP):
                message = f"{node.kind} needs a plugin, and the parser of 7.0 looks for none"
                yield Problem(node, message, releases=lacking, cure="Use TensorRT 7.1 or later.")
                continue
            if node.op not in hints:
                hints[node.op] = _near_miss(node.op, declared)
            for where, message in _reasons(node, lacking, hints[node.op]):
                cure = _CURE_BY_DOMAIN.get(node.domain) or _SUCCESSORS.get(node.op)
                if declared.libraries:  # one can load another, or put the name together
                    names = join_words(library.name for library in declared.libraries)
                    message += f" Its name was not found in {names}; --build tells for sure."
                severity = Severity.WARNING if declared.libraries else Severity.ERROR
                yield Problem(
                    node, message.rstrip("."), releases=where, severity=severity, cure=cure
                )


def _reasons(node: Node, lacking: Releases, hint: str) -> Iterator[tuple[Releases, str]]:
    stock = targets.releases_with_plugin(node.op)
    if misnamed := lacking & stock & _base.WITH_PLUGIN_LOOKUP:
        yield misnamed, _wrong_key(node)
    if stock:
        message = f"the plugin {node.op} comes only with TensorRT {describe(stock)}."
    elif having := ALL - lacking:
        message = f"TensorRT has {node.kind} only in {describe(having)}."
    else:
        message = f"TensorRT has neither an operator nor a plugin for {node.kind}.{hint}"
    yield lacking - misnamed, message


def _wrong_key(node: Node) -> str:
    if namespace := _base.plugin_namespace(node):
        return f"plugin_namespace is '{namespace}', but TensorRT's own {node.op} has none."
    version = node.attrs.get("plugin_version", "1")
    if not isinstance(version, str):
        return f"plugin_version must be a string, not the number {version}."
    versions = [f"'{v}' in {describe(where)}" for v, where in targets.plugins()[node.op].items()]
    return (
        f"plugin_version is '{version}', but {node.op} has version {join_words(versions, most=8)}."
    )


def _near_miss(name: str, declared: DeclaredPlugins) -> str:
    return suggest(name, [*declared.names, *targets.plugins()], cutoff=0.8)
