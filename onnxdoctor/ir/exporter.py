"""Export of the IR to a ModelProto. Whatever was not edited is written as it was read."""

from copy import deepcopy

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, ValueInfoProto
from onnx.helper import make_tensor_type_proto

from onnxdoctor.io.wire import copy_fields
from onnxdoctor.ir import attributes
from onnxdoctor.ir.facts import fact_to_type
from onnxdoctor.ir.graph import Graph, Model, Node, Tensor
from onnxdoctor.ir.proto import walk_nodes
from onnxdoctor.ir.schema import normalize_domain

_FREE_INITIALIZERS_IR = 4  # before it, every initializer had to be an input too


def export_model(model: Model) -> ModelProto:
    """A light proto: hand it to `model.file.write` or `model.file.filled`."""
    source = model.file.proto
    proto = ModelProto()
    copy_fields(source, proto, "graph", "functions", "opset_import")
    write_graph(model.graph, proto.graph)
    proto.functions.extend(model.functions)
    _write_opsets(model, proto)
    listed = {declared.name for declared in proto.graph.input}
    graphs = model.graphs()
    if any(t.name not in listed for graph in graphs for t in graph.initializers):
        proto.ir_version = max(proto.ir_version, _FREE_INITIALIZERS_IR)
    return proto


def write_graph(graph: Graph, proto: GraphProto) -> None:
    source = graph.proto or GraphProto(name=graph.name)
    copy_fields(source, proto, "node", "initializer", "input", "output", "value_info")
    for node in graph.nodes:
        if not node.removed:
            write_node(node, proto.node.add())
    for tensor in graph.initializers:
        assert tensor.stored is not None
        stored = proto.initializer.add()
        stored.CopyFrom(tensor.stored)
        stored.name = tensor.name
    proto.input.extend(_make_value_info(tensor) for tensor in _list_inputs(graph, source))
    proto.output.extend(_make_value_info(tensor) for tensor in graph.outputs)
    if graph.owner is not None and graph.owner.kind == "Scan":
        _declare_ranks(graph, proto)
    inner = {t.name: t for node in graph.nodes for t in node.outputs}
    inner |= {t.name: t for t in graph.initializers}
    proto.value_info.extend(
        declared
        for declared in source.value_info
        if declared.name in inner and is_up_to_date(declared, inner[declared.name])
    )


def write_node(node: Node, proto: NodeProto) -> None:
    if node.proto is not None:
        copy_fields(node.proto, proto, "input", "output", "attribute")
    for field, text in (("op_type", node.op), ("name", node.name), ("domain", node.domain)):
        if getattr(proto, field) != text:
            setattr(proto, field, text)
    proto.input.extend(tensor.name for tensor in node.inputs)
    proto.output.extend(tensor.name for tensor in node.outputs)
    for name, value in node.attrs.items():
        if isinstance(value, Graph):
            write_graph(value, proto.attribute.add(name=name, type=AttributeProto.GRAPH).g)
        else:
            proto.attribute.append(attributes.encode(node, name))


def _write_opsets(model: Model, proto: ModelProto) -> None:
    missing = {node.domain for node in model.graph.walk()}
    obsolete = _find_obsolete_domains(model, missing)
    for entry in model.file.proto.opset_import:
        domain = normalize_domain(entry.domain)
        missing.discard(domain)
        if domain in model.opsets and domain not in obsolete:
            proto.opset_import.append(entry)
            proto.opset_import[-1].version = model.opsets[domain]
    for domain in sorted(missing):
        proto.opset_import.add(domain=domain, version=model.opsets.get(domain, 1))


def _find_obsolete_domains(model: Model, used: set[str]) -> set[str]:
    """Those whose nodes were all inlined or replaced."""
    unused = set(model.opsets) - used - {""}
    if not unused:
        return unused
    replaced = {node.domain for node in walk_nodes(model.file.proto)}
    for function in model.functions:
        replaced -= {function.domain, *(entry.domain for entry in function.opset_import)}
    return unused & (replaced | {call.domain for call in model.inlined_calls})


def _list_inputs(graph: Graph, source: GraphProto) -> list[Tensor]:
    """The inputs, with the initializers that the file listed among them in their old places."""
    weights = {t.name for t in source.initializer}
    place = {declared.name: index for index, declared in enumerate(source.input)}
    listed = [t for t in graph.initializers if t.name in place and t.name in weights]
    if not listed:
        return graph.inputs
    return sorted([*graph.inputs, *listed], key=lambda t: place.get(t.name, len(place)))


def _make_value_info(tensor: Tensor) -> ValueInfoProto:
    declared = deepcopy(tensor.declared) or ValueInfoProto()
    declared.name = tensor.name
    if tensor.declared is None:
        if tensor.dtype or tensor.fact.container is not None:
            declared.type.CopyFrom(fact_to_type(tensor.fact, {}))
    elif tensor.dtype and declared.type.tensor_type.elem_type not in (0, tensor.dtype):
        declared.type.tensor_type.elem_type = tensor.dtype
    return declared


def _declare_ranks(graph: Graph, proto: GraphProto) -> None:
    """onnxruntime needs them of a Scan's body, and can't infer them through every rewrite."""
    for tensor, declared in zip(graph.outputs, proto.output, strict=True):
        hint = declared.type.tensor_type
        if tensor.dtype and tensor.shape is not None and not hint.HasField("shape"):
            declared.type.CopyFrom(make_tensor_type_proto(tensor.dtype, [None] * len(tensor.shape)))


def is_up_to_date(declared: ValueInfoProto, tensor: Tensor) -> bool:
    """A stale value_info makes onnxruntime reject the model, and none is needed."""
    hint = declared.type.tensor_type
    if tensor.dtype and hint.elem_type != tensor.dtype:
        return False
    if tensor.shape is None or not hint.HasField("shape"):
        return True
    return len(hint.shape.dim) == len(tensor.shape) and all(
        not dim.HasField("dim_value") or dim.dim_value == size
        for dim, size in zip(hint.shape.dim, tensor.shape, strict=True)
    )
