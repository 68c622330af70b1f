"""Nodes that don't have the form which ONNX defines for their operator.

Rules and fixes take that form for granted, so that they needn't guard every attribute. When one of
them raises, such a node is the likely cause, and naming it helps the user more than our error.
"""

from typing import Any

from onnx import AttributeProto, defs

from onnxdoctor.ir.graph import Model, Node
from onnxdoctor.ir.schema import find_schema, get_schema


def find_malformed_node(model: Model) -> tuple[Node, str] | None:
    """A node, and what is wrong with it."""
    found = ((node, _find_violation(node)) for node in model.graph.walk())
    return next(((node, violation) for node, violation in found if violation), None)


def _find_violation(node: Node) -> str:
    newest: Any = find_schema(node.op, defs.onnx_opset_version(), node.domain)
    definition: Any = get_schema(node) or newest  # the model's opset may lack the operator
    if definition is None:
        return ""
    if len(node.inputs) > definition.max_input:
        return f"it has {len(node.inputs)} inputs, but takes at most {definition.max_input}"
    for attribute in node.proto.attribute if node.proto else ():
        defined = definition.attributes.get(attribute.name) or newest.attributes.get(attribute.name)
        if defined and attribute.type != int(defined.type):
            given = AttributeProto.AttributeType.Name(attribute.type)
            return f"its attribute '{attribute.name}' is {given}, not {defined.type.name}"
    for role, given_at in (("input", node.input), ("output", node.output)):
        for index, formal in enumerate(getattr(definition, f"{role}s")):
            if formal.option.name == "Single" and given_at(index) is None:
                return f"its required {role} '{formal.name}' is missing"
    return ""
