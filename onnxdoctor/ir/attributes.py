"""Conversion of node attributes between protobuf and Python. Callers handle subgraphs."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, SupportsInt, cast

import numpy as np
from onnx import AttributeProto, helper, numpy_helper

from onnxdoctor.ir.graph import Node
from onnxdoctor.ir.schema import get_schema


def _decode_string(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


_DECODERS: dict[int, Callable[[AttributeProto], Any]] = {
    AttributeProto.INT: lambda attribute: attribute.i,
    AttributeProto.INTS: lambda attribute: attribute.ints[:],
    AttributeProto.FLOAT: lambda attribute: attribute.f,
    AttributeProto.FLOATS: lambda attribute: attribute.floats[:],
    AttributeProto.STRING: lambda attribute: _decode_string(attribute.s),
    AttributeProto.STRINGS: lambda attribute: [_decode_string(data) for data in attribute.strings],
    AttributeProto.TENSOR: lambda attribute: attribute.t,
}


def decode(attribute: AttributeProto) -> Any:
    """An attribute of a rarer type stays a proto."""
    decoder = _DECODERS.get(attribute.type)
    return decoder(attribute) if decoder else attribute


def encode(node: Node, name: str) -> AttributeProto:
    value = node.attrs[name]
    if isinstance(value, AttributeProto):
        named = deepcopy(value)
        named.name = name
        return named
    for original in node.proto.attribute if node.proto else ():
        if original.name == name and not original.ref_attr_name and decode(original) == value:
            return original
    definition = get_schema(node)
    declared = definition.attributes.get(name) if definition else None
    kind: Any = int(cast(SupportsInt, declared.type)) if declared else AttributeProto.INTS
    if kind == AttributeProto.FLOAT:
        value = float(value)
    elif kind == AttributeProto.FLOATS:
        value = [float(item) for item in value]
    elif isinstance(value, np.ndarray):
        value = numpy_helper.from_array(value)
    elif isinstance(value, str):
        value = value.encode("utf-8", "surrogateescape")
    return helper.make_attribute(name, value, attr_type=kind if value == [] else None)
