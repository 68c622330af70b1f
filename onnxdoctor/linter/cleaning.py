"""What writing a model from the IR changes in it, whichever fixes are applied.

`edit.clean_up`, the importer and the exporter make these changes. They are found in the original,
since later on they can't be told from the leftovers of fixes.
"""

from collections import Counter

from onnxdoctor.core.context import Context
from onnxdoctor.ir.exporter import is_up_to_date
from onnxdoctor.ir.graph import Graph, Model, Node
from onnxdoctor.ir.limits import get_call_key
from onnxdoctor.ir.schema import normalize_domain

REMOVE_NODES = "remove nodes that no output depends on"


def list_cleaning(context: Context) -> dict[str, list[str]]:
    """The places, by summary. Where a rule's fix makes the same change, it has the same summary."""
    model, live = context.model, context.live
    kept = [g for g in model.graphs() if g.owner is None or g.owner in live]
    nodes = [node for graph in kept for node in graph.nodes]
    needed = [node for node in nodes if node in live]
    used = {t for node in needed for t in node.inputs} | {t for g in kept for t in g.outputs}
    weights = [tensor for graph in kept for tensor in graph.initializers]
    found = {
        REMOVE_NODES: [node.label for node in nodes if node not in live],
        "remove initializers that no output depends on": [t.name for t in weights if t not in used],
        "remove local functions that nothing calls": _list_uncalled_functions(model),
        "remove value_info that the graph contradicts": [n for g in kept for n in _list_stale(g)],
        "sort the nodes": [node.label for node in model.unsorted if node in live],
        "give nodes unique names": _list_repeated_names(needed),
        "add an Identity where a subgraph returns an outer tensor": [
            tensor.producer.inputs[0].name
            for graph in kept[1:]
            for tensor in graph.outputs
            if tensor.producer and tensor.declared and tensor.declared.name != tensor.name
            if tensor.producer.proto is None
        ],
        "write the domain ai.onnx as the empty one": [
            node.label for node in needed if node.proto and node.proto.domain != node.domain
        ],
        "import the opsets that the nodes use": _list_missing_opsets(model, needed),
    }
    return {summary: places for summary, places in found.items() if places}


def _list_uncalled_functions(model: Model) -> list[str]:
    called = set(map(get_call_key, model.inlined_calls))
    return [
        each.name
        for each in model.file.proto.functions
        if (normalize_domain(each.domain), each.name, each.overload) not in called
        and each not in model.functions
    ]


def _list_stale(graph: Graph) -> list[str]:
    if graph.proto is None or not graph.proto.value_info:
        return []
    inner = [*graph.initializers, *(t for node in graph.nodes for t in node.outputs)]
    tensors = {tensor.name: tensor for tensor in inner}
    return [
        declared.name
        for declared in graph.proto.value_info
        if declared.name in tensors and not is_up_to_date(declared, tensors[declared.name])
    ]


def _list_repeated_names(nodes: list[Node]) -> list[str]:
    counts = Counter((node.graph, node.name) for node in nodes if node.name)
    return [name for (_, name), count in counts.items() if count > 1]


def _list_missing_opsets(model: Model, nodes: list[Node]) -> list[str]:
    imported = {normalize_domain(entry.domain) for entry in model.file.proto.opset_import}
    missing = {node.domain for node in nodes if not node.calls} - imported
    return [domain or "ai.onnx" for domain in sorted(missing)]
