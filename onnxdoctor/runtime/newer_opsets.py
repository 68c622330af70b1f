"""A model of a newer opset than onnxruntime has: which of its nodes mean the same in an older one.

This goes by ONNX's schemas alone. `transforms.opset` is not used, since it is under test.
"""

import functools
from collections.abc import Iterable, Mapping

from onnx import ModelProto, NodeProto, defs

from onnxdoctor.ir.proto import copy
from onnxdoctor.ir.schema import normalize_domain

Opsets = Mapping[str, int]


def get_opsets(model: ModelProto) -> dict[str, int]:
    return {normalize_domain(entry.domain): entry.version for entry in model.opset_import}


def restamp(model: ModelProto, newest: Opsets) -> ModelProto:
    """A copy that claims no opset past `newest`. Its nodes are as they were."""
    result = copy(model)
    for entry in (*result.opset_import, *(e for f in result.functions for e in f.opset_import)):
        limit = newest.get(normalize_domain(entry.domain), entry.version)
        entry.version = min(entry.version, limit)
    return result


def list_changed(nodes: Iterable[NodeProto], opsets: Opsets, newest: Opsets) -> list[str]:
    """The operators that `newest` lacks, or defines in other words. More types are no change."""
    kinds = dict.fromkeys((node.op_type, normalize_domain(node.domain)) for node in nodes)
    return [
        op
        for op, domain in kinds
        if domain in newest and domain in opsets
        if _read_definition(op, domain, opsets[domain])
        != _read_definition(op, domain, min(opsets[domain], newest[domain]))
    ]


@functools.cache
def _read_definition(op: str, domain: str, opset: int) -> object:
    if not defs.has(op, opset, domain):
        return None
    schema = defs.get_schema(op, opset, domain)
    defaults = {name: attribute.default_value for name, attribute in schema.attributes.items()}
    return schema.doc, defaults, [value.name for value in (*schema.inputs, *schema.outputs)]
