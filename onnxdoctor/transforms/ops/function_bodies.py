"""ONNX's function bodies, which define many operators by simpler ones: the last resort."""

from onnx import FunctionProto, NodeProto, TypeProto, defs

from onnxdoctor.ir import attributes, types
from onnxdoctor.ir.facts import fact_to_type
from onnxdoctor.ir.schema import find_schema, get_schema
from onnxdoctor.ir.traversal import walk_nodes
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, CannotFix, Node, Results, require, rewrite
from onnxdoctor.transforms.rewrite import ANY_OPERATOR

# Range's is a Loop, which avoids none of TensorRT's limits on Range. ReduceLogSumExp's overflows.
_UNFIT = ("Range", "ReduceLogSumExp")


def _has_function_body(node: Node) -> bool:
    definition = None if node.op in _UNFIT else get_schema(node)
    return definition is not None and bool(_list_body_opsets(definition))


@rewrite(ANY_OPERATOR, priority=90, when=_has_function_body)
def expand_function_body(b: Builder, node: Node) -> Results:
    """Replace the operator with its ONNX function body."""
    outputs = b.expand(_get_body(node), node)
    for added in walk_nodes(b.nodes):
        exists = find_schema(added.op, added.opset, added.domain) is not None
        require(exists, f"the function body needs {added.op}, which opset {added.opset} lacks")
    for added in b.nodes:
        require(not added.fault, f"{added.op} in the function body is invalid: {added.fault}")
    if any(added.op == "Cast" and added.attrs["to"] in types.FLOATS for added in b.nodes):
        h.note_integers_in_float(b, node)
    return outputs


def _list_body_opsets(definition: defs.OpSchema) -> list[int]:
    versions = definition.function_opset_versions  # type: ignore[attr-defined]
    return sorted({*versions, *definition.context_dependent_function_opset_versions})  # type: ignore[attr-defined]


def _get_body(node: Node) -> FunctionProto:
    definition = get_schema(node)
    assert definition is not None
    opsets = _list_body_opsets(definition)
    # Some operators are older than their bodies; the caller then tests each node.
    opset = max((each for each in opsets if each <= node.opset), default=opsets[0])
    defaults = [a.default_value for a in definition.attributes.values() if a.default_value.name]
    if opset in definition.function_opset_versions:  # type: ignore[attr-defined]
        written = definition.get_function_with_opset_version(opset)  # type: ignore[attr-defined]
    else:
        call = NodeProto(
            op_type=node.op,
            domain=node.domain,
            input=[tensor.name for tensor in node.inputs],
            output=[tensor.name for tensor in node.outputs],
            attribute=[attributes.encode(node, name) for name in node.attrs],
        )
        call.attribute.extend(a for a in defaults if a.name not in node.attrs)
        given = [fact_to_type(t.fact, {}) if t.name else TypeProto() for t in node.inputs]
        try:
            written = definition.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                opset, call.SerializeToString(), [each.SerializeToString() for each in given]
            )
        except Exception as error:  # ONNX's C++ raises many kinds for an invalid node
            raise CannotFix(f"ONNX has no function body for this node: {error}") from error
    body = FunctionProto.FromString(written)
    require(body.node, "ONNX has no function body for these types, ranks and attributes")
    body.attribute_proto.extend(defaults)
    return body
