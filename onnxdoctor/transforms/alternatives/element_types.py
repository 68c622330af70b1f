"""Alternatives that compute in other types, or quantize in another way."""

from dataclasses import replace
from functools import partial

from onnxdoctor.core.context import Context
from onnxdoctor.core.rule import Fix, first_fix
from onnxdoctor.errors import CannotFix, require
from onnxdoctor.ir import types
from onnxdoctor.ir.facts import Origin
from onnxdoctor.ir.graph import Node
from onnxdoctor.ir.traversal import sort_nodes
from onnxdoctor.transforms.alternatives.registry import alternative
from onnxdoctor.transforms.precision.insert_casts import can_recast, recast
from onnxdoctor.transforms.quantization import emulation, scales, symmetric
from onnxdoctor.transforms.quantization.schemes import DEQUANTIZERS, QUANTIZERS, Chain, get_chain
from onnxdoctor.transforms.replacement import plan_replacement
from onnxdoctor.transforms.type_legalization.regions import plan_storage_type
from onnxdoctor.transforms.type_legalization.single import plan_node_retyping

# Those that storage types are made of, and the halves, which `plan_float` widens.
_COMMON = types.HALF_FLOATS | {types.UNKNOWN, types.BOOL, types.FLOAT, types.INT32, types.INT64}


def plan_float(nodes: list[Node]) -> Fix:
    """All at once, so that the tensors between them are FLOAT too."""
    by_type = {
        half: [node for node in nodes if can_recast(node, half, types.FLOAT)]
        for half in sorted(types.HALF_FLOATS)
    }
    require(any(by_type.values()), "no node computes in FLOAT16 or BFLOAT16")

    def apply() -> None:
        for half, chosen in by_type.items():
            recast(sort_nodes(chosen), half, types.FLOAT)

    places = tuple(node.label for chosen in by_type.values() for node in chosen)
    return Fix("run in FLOAT", apply, places=places)


@alternative()
def use_storage_type(node: Node, context: Context) -> Fix:
    rare = (t for t in (*node.inputs, *node.outputs) if t.name and t.dtype not in _COMMON)
    return first_fix(*(partial(plan_storage_type, tensor, context) for tensor in rare))


@alternative()
def retype_operator(node: Node, context: Context) -> Fix:
    require(node.inputs and node.inputs[0].origin is Origin.DATA, "the builder folds it")
    require(node.inputs[0].dtype not in types.FLOATS and not node.bodies, "it computes in floats")
    return plan_node_retyping(node, node.inputs[0], context.targets)


def _get_chain(node: Node) -> Chain:
    if (chain := get_chain(node)) is None:
        raise CannotFix("the quantized values are read by other nodes than DQ")
    return chain


@alternative(*QUANTIZERS, *DEQUANTIZERS)
def use_signed_type(node: Node, context: Context) -> Fix:
    return symmetric.plan_signed_type(_get_chain(node), context.targets)


@alternative(*DEQUANTIZERS)
def use_symmetric_weights(node: Node, context: Context) -> Fix:
    require(node.inputs[0].origin is Origin.CONSTANT, "it reads no weights")
    return symmetric.plan_symmetric_weights(node, context.targets, unsafe=False)


@alternative(*QUANTIZERS)
def use_nonzero_scales(node: Node, context: Context) -> Fix:
    require(scales.has_zero_scale(node), "no scale is 0")
    return scales.plan_nonzero_scales(_get_chain(node))


@alternative(*QUANTIZERS, *DEQUANTIZERS)
def use_float_scale(node: Node, context: Context) -> Fix:
    require(node.inputs[1].dtype != types.FLOAT or "output_dtype" in node.attrs, "it is in FLOAT")
    return plan_replacement(node, scales.use_float_scale, "run Q and DQ in FLOAT")


@alternative(*QUANTIZERS, *DEQUANTIZERS)
def emulate_chain(node: Node, context: Context) -> Fix:
    chain = _get_chain(node)
    require(not scales.has_zero_scale(chain.quantizer), "emulation would divide by 0")
    fix = plan_replacement(
        chain.quantizer, emulation.emulate_quantize, "emulate quantization in FLOAT"
    )
    return replace(fix, apply=partial(emulation.emulate, chain), notice=emulation.SPEED_LOST)
