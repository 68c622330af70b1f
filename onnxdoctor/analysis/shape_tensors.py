"""Tensors whose values decide a shape, and where those values come from.

TensorRT computes such a "shape tensor" on the host, before the engine runs, and so everything
that it is computed from, as far back as the operators allow. Measured on TensorRT-RTX 1.7.
"""

from collections.abc import Sequence
from typing import NamedTuple

from onnxdoctor.ir import types
from onnxdoctor.ir.facts import Origin
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.op_traits import ELEMENTWISE, REDUCTIONS, SIMPLE_DATA_MOVEMENT
from onnxdoctor.ir.shape_inference.shapes import SHAPE_OPERANDS
from onnxdoctor.ir.traversal import find_downstream, list_reads

SIZE_TYPES = frozenset({types.INT32, types.INT64})
_ON_HOST = (ELEMENTWISE | REDUCTIONS | SIMPLE_DATA_MOVEMENT).union(
    "CastLike Concat Dropout GatherElements GatherND Gemm MatMul Pad Split Trilu".split()
)
# Inputs that must be constants are left out.
_SHAPE_OPERANDS = {
    op: SHAPE_OPERANDS[op]
    for op in "ConstantOfShape Expand OneHot Range Reshape Split Tile TopK Upsample".split()
} | {"Pad": (1,), "Resize": (2, 3), "Slice": (1, 2, 4)}
SIZED_OPERATORS = (*_SHAPE_OPERANDS, "Loop")


class Sources(NamedTuple):
    """What a shape tensor is computed from, apart from constants and other shapes."""

    inputs: list[Tensor]  # of the model, with static shapes
    computed: list[Tensor]  # known only once the engine runs
    loop_variables: list[Tensor]
    branch_results: list[Tensor]
    path: list[Node]


def list_size_inputs(node: Node) -> list[Tensor]:
    """The inputs whose values decide the shape of a node's outputs."""
    indices = _SHAPE_OPERANDS.get(node.kind, ())
    if node.kind == "Resize" and node.opset < 11:
        indices = (1,)
    elif node.kind == "Loop" and len(node.outputs) > len(node.inputs) - 2:
        indices = (0,)  # the length of its scan outputs
    given = filter(None, map(node.input, indices))
    return [tensor for tensor in given if node.kind != "Resize" or tensor.shape != (0,)]


def trace_sources(operands: Sequence[Tensor], plain: set[Tensor]) -> Sources:
    """The sources of some shape operands.

    `plain` gathers the tensors that are only arithmetic on shapes, so that a long chain of it is
    walked once. The path to operands that don't depend on data then stops at them.
    """
    found = Sources([], [], [], [], [])
    pending = list(operands)
    seen = set(pending)
    # TensorRT also computes the elements that the operands then leave out, but only these vary.
    varies = any(tensor.origin is Origin.DATA for tensor in pending)
    for tensor in pending:
        producer, graph = tensor.producer, tensor.graph
        if tensor.is_stored or graph is None or tensor.fact.kind != "tensor":
            continue
        if tensor in plain and not varies:
            continue
        if producer is None and graph.owner is not None:
            found.loop_variables.append(tensor)
        elif producer is None:
            (found.computed if tensor.static_shape is None else found.inputs).append(tensor)
        elif producer.kind == "If" and tensor.dtype in SIZE_TYPES and _may_vary(producer, tensor):
            found.branch_results.append(tensor)
        elif producer.kind in _ON_HOST or producer.kind == "If":
            found.path.append(producer)
            read = _list_operands(producer, tensor)
            pending += [each for each in dict.fromkeys(read) if each not in seen]
            seen.update(read)
        elif producer.kind not in ("Shape", "Size") and tensor.origin is Origin.DATA:
            found.computed.append(tensor)
    leads_to_data = found.inputs or found.computed or found.loop_variables or found.branch_results
    if not leads_to_data and all(each.kind != "Where" for each in found.path):
        plain |= seen
    return found if varies else found._replace(computed=[], loop_variables=[])


def find_data_dependent(nodes: Sequence[Node]) -> dict[Node, Sources]:
    """The nodes whose output shapes are computed from tensors' values."""
    plain: set[Tensor] = set()
    return {
        node: trace_sources(list_size_inputs(node), plain)
        for node in nodes
        if any(not tensor.is_stored for tensor in list_size_inputs(node))
    }


def find_shape_inputs(sized: dict[Node, Sources]) -> dict[Tensor, Node]:
    """The model's inputs for which a profile gives values, each with a node that it shapes."""
    found: dict[Tensor, Node] = {}
    for node, origin in sized.items():
        for tensor in origin.inputs:
            if tensor.dtype in SIZE_TYPES:
                found.setdefault(tensor, node)
    return found


def find_cut_tensors(node: Node) -> list[Tensor]:
    """The tensors that `node`, and all that follows from it, read from the rest of the model."""
    first = (node, *node.ancestors)[-1]
    later = [first, *find_downstream(first)]
    inside = set(later)
    read = dict.fromkeys(t for each in later for t in list_reads(each) if t.producer)
    return [t for t in read if t.producer not in inside and t.origin is not Origin.CONSTANT]


def _may_vary(node: Node, output: Tensor) -> bool:
    """TensorRT folds an output of an If that is the same constant in both branches."""
    if node.is_decided:
        return False
    values = [t.fact.elements for t in _list_operands(node, output) if t.fact.value is not None]
    return len(values) != 2 or values[0] != values[1]


def _list_operands(node: Node, output: Tensor) -> list[Tensor]:
    if node.kind != "If":
        return node.inputs[:1] if node.kind == "CastLike" else node.inputs
    index = node.outputs.index(output)
    return [t for body in node.bodies if not body.never_taken for t in body.outputs[index:][:1]]
