"""Alternatives that leave a node as it is, and keep the builder from fusing it with the next."""

from onnxdoctor.core.context import Context
from onnxdoctor.core.rule import Fix
from onnxdoctor.errors import require
from onnxdoctor.ir import types
from onnxdoctor.ir.builder import Builder, Results
from onnxdoctor.ir.facts import Origin
from onnxdoctor.ir.graph import Node
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.alternatives.registry import alternative
from onnxdoctor.transforms.data_dependent_shapes import keep_off_host
from onnxdoctor.transforms.replacement import plan_replacement
from onnxdoctor.transforms.workarounds.fusions import plan_max

# CumSum keeps these exactly, in their own type or in FLOAT.
_SUMMED = types.HALF_FLOATS | {types.BOOL, types.FLOAT, types.INT32, types.INT64}


def _require_computed(node: Node) -> None:
    require(not node.bodies and not node.domain, "the node can't be repeated")
    require(node.outputs[0].origin is Origin.DATA, "the builder folds it")


@alternative()
def append_max(node: Node, context: Context) -> Fix:
    """Cheap, since it is fused itself: it only hides a pattern."""
    _require_computed(node)
    require(len(node.outputs) == 1, "the node has several outputs")
    return plan_max(node)


@alternative()
def append_cumsum(node: Node, context: Context) -> Fix:
    """A layer of its own, so the tensor is written to memory."""
    _require_computed(node)
    require(all(tensor.dtype in _SUMMED for tensor in node.outputs), "CumSum lacks the type")

    def decompose(b: Builder, node: Node) -> Results:
        return [keep_off_host(b, y) for y in h.repeat_op(b, node, *node.inputs)]

    return plan_replacement(node, decompose, "prevent a fusion with a CumSum that changes nothing")


@alternative()
def mark_as_output(node: Node, context: Context) -> Fix:
    tensor = node.outputs[0]
    require(node.graph is context.model.graph, "the node is in a subgraph")
    require(tensor.origin is Origin.DATA and not tensor.is_output, "that changes nothing")
    require(tensor.dtype in _SUMMED, "an engine may not return that type")
    notice = "your program must give each new output a buffer, and can ignore its values"
    summary = "prevent a fusion by making a tensor an output"
    return Fix(summary, lambda: context.model.outputs.append(tensor), notice=notice)
