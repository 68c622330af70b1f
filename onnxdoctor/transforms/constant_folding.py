"""Constant folding."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
from onnx import ModelProto, helper

from onnxdoctor.core.rule import Fix
from onnxdoctor.errors import CannotFix, require
from onnxdoctor.ir import dims, edit, types
from onnxdoctor.ir.builder import Builder
from onnxdoctor.ir.exporter import write_node
from onnxdoctor.ir.facts import Array, Origin
from onnxdoctor.ir.graph import Model, Node, Tensor
from onnxdoctor.ir.schema import get_schema
from onnxdoctor.ir.traversal import find_upstream
from onnxdoctor.transforms.control_flow.branch_inlining import (
    find_taken_branch,
    inline_decided_branches,
)

# A fold may make this many elements more than it reads, so that the file stays small.
MAX_GROWTH = 2**16
# And however many folds double it, a tensor may have this many more than the whole file.
MAX_TOTAL_GROWTH = 2**22
# `check` plans every fix, so a plan holds no more elements than this.
MAX_PLANNED = 2**20

# Folding these would turn INT8 weights into floats, and the engine would lose its speed.
_QUANTIZATION = frozenset({"QuantizeLinear", "DequantizeLinear"})


def can_fold(model: Model) -> bool:
    return any(find_taken_branch(node) or _is_foldable(node) for node in model.graph.walk())


def fold_model(model: Model) -> None:
    """Fold constants, shape arithmetic and decided Ifs, until none is left."""
    while inline_decided_branches(model) or fold_nodes(list(model.graph.walk())):
        edit.clean_up(model)


def fold_nodes(nodes: Iterable[Node]) -> bool:
    """Replace with initializers those of `nodes`, given in order, that read only what is known."""
    changed = False
    for node in nodes:
        if _is_foldable(node):
            with suppress(CannotFix):  # then the node stays
                _store_outputs(node, _get_inferred_values(node) or _compute(node, {}))
                changed = True
    return changed


def plan_constant(tensor: Tensor) -> Fix:
    """Turn a computed tensor into an initializer. Raises CannotFix if its value can vary."""
    require_constant(tensor)

    def apply() -> None:
        if tensor.producer and not tensor.is_stored:
            with Builder(tensor.producer.graph, tensor.name) as b:
                edit.redirect(tensor, b.constant(evaluate(tensor)))

    return Fix("fold a computed input into a constant", apply)


def require_constant(tensor: Tensor) -> None:
    if tensor.origin is Origin.SHAPE:
        raise CannotFix(f"'{tensor.name}' depends on dynamic dimensions; set them with --shape")
    if tensor.origin is Origin.DATA:
        raise CannotFix(f"'{tensor.name}' depends on data; if an input never varies, give --value")
    for node in find_upstream([tensor], stop=_is_known):
        require(_can_compute(node), f"{node} is too large to fold, or is unsupported by folding")


def evaluate(tensor: Tensor) -> Array:
    """The value of any CONSTANT tensor. Raises CannotFix for another."""
    require_constant(tensor)
    values: dict[Tensor, Array] = {}
    for node in find_upstream([tensor], stop=_is_known):
        values |= _compute(node, values)
    value = values.get(tensor, tensor.value)
    assert value is not None
    return value


def is_costly(tensor: Tensor) -> bool:
    """Whether `evaluate` must compute it with tensors so large that a plan should not ask."""
    nodes = find_upstream([tensor], stop=_is_known)
    return any(_count_elements([*n.inputs, *n.outputs]) > MAX_PLANNED for n in nodes)


def _is_known(tensor: Tensor) -> bool:
    return tensor.is_stored or tensor.fact.value is not None


def _is_foldable(node: Node) -> bool:
    if node.removed or node.op in _QUANTIZATION or all(t.is_stored for t in node.outputs):
        return False
    if node.op == "Identity" and node.inputs[0].is_stored and node.outputs[0].is_output:
        return False  # as `_store_outputs` leaves a graph's output
    if _get_inferred_values(node):
        return True
    return all(tensor.is_stored for tensor in node.inputs if tensor.name) and _can_compute(node)


def _get_inferred_values(node: Node) -> dict[Tensor, Array]:
    """Empty unless inference knows them all."""
    outputs = [tensor for tensor in node.outputs if tensor.name]
    known = {tensor: tensor.fact.value for tensor in outputs if tensor.fact.value is not None}
    return known if len(known) == len(outputs) else {}


def _can_compute(node: Node) -> bool:
    outputs = [tensor for tensor in node.outputs if tensor.name]
    if node.bodies or node.fault or get_schema(node) is None:
        return False
    if any(t.origin is not Origin.CONSTANT or t.static_shape is None for t in outputs):
        return False
    made = _count_elements(outputs)
    return made <= _count_elements(node.inputs) + MAX_GROWTH and (
        made <= MAX_TOTAL_GROWTH or made <= node.graph.model.file.elements + MAX_TOTAL_GROWTH
    )


def _count_elements(tensors: Iterable[Tensor]) -> int:
    volumes = (dims.compute_volume(tensor.shape or ()) for tensor in tensors)
    return sum(volume for volume in volumes if isinstance(volume, int))


def _compute(node: Node, known: dict[Tensor, Array]) -> dict[Tensor, Array]:
    from onnx.reference import ReferenceEvaluator

    inputs = {t.name: known.get(t, t.value) for t in node.inputs if t.name}
    if node.op == "CastLike":
        inputs[node.inputs[1].name] = np.zeros(0, types.to_numpy(node.inputs[1].dtype))
    outputs = [tensor for tensor in node.outputs if tensor.name]
    model = node.graph.model
    opsets = dict(model.opsets)
    if node.op in _QUANTIZATION:  # the reference lacks their forms before opset 19
        opsets[""] = max(model.opset, 19)
    proto = ModelProto(opset_import=[helper.make_opsetid(*entry) for entry in opsets.items()])
    write_node(node, proto.graph.node.add())
    proto.graph.input.extend(  # with their types, which some function bodies depend on
        helper.make_tensor_value_info(tensor.name, tensor.dtype, tensor.static_shape)
        for tensor in dict.fromkeys(node.inputs)
        if tensor.name
    )
    proto.graph.output.extend(helper.make_empty_tensor_value_info(t.name) for t in outputs)
    try:
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(proto).run(None, inputs)
    except Exception as error:  # the reference runtime has no error type of its own
        raise CannotFix(f"ONNX's reference runtime can't fold {node}: {error}") from error
    values = {}
    for tensor, result in zip(outputs, results, strict=False):
        values[tensor] = np.asarray(result).astype(types.to_numpy(tensor.dtype), copy=False)
        require(values[tensor].shape == tensor.shape, f"folding {node} gives the wrong shape")
    return values


def _store_outputs(node: Node, values: dict[Tensor, Array]) -> None:
    edit.remove(node)
    for tensor, value in values.items():
        if tensor.is_output:  # old parsers can't return an initializer
            with Builder(node.graph, tensor.name) as b:
                Node(node.graph, "Identity", [b.constant(value)], [tensor], {}, node.name)
        else:
            edit.store(tensor, value)
