"""What opset lowering can do with any operator: fold it, or run it in a wider type."""

import functools

from onnxdoctor.core.rule import Fix
from onnxdoctor.ir import types
from onnxdoctor.ir.schema import FormalParameter, find_signature
from onnxdoctor.transforms.ops import Builder, Node, Results, require, rewrite
from onnxdoctor.transforms.opset.legality import find_newer_types
from onnxdoctor.transforms.replacement import plan_replacement
from onnxdoctor.transforms.rewrite import ANY_OPERATOR, ConversionTarget, planner
from onnxdoctor.transforms.type_legalization.single import run_in_types

# Types that hold every value of another, nearest first. Integer sums wrap alike in a wider type.
_WIDER_TYPES = {
    **dict.fromkeys((types.FLOAT16, types.BFLOAT16), (types.FLOAT,)),
    **dict.fromkeys(
        (types.BOOL, types.INT8, types.UINT8, types.INT16, types.UINT16), (types.INT32, types.FLOAT)
    ),
    types.INT32: (types.INT64,),
}
_NOT_WIDENED = frozenset({"BitShift", "Cast", "Constant", "ConstantOfShape", "QuantizeLinear"})


def _has_known_values(node: Node) -> bool:
    return node.op != "Constant" and all(t.fact.value is not None for t in node.outputs)


@rewrite(ANY_OPERATOR, priority=1, when=_has_known_values, lowering_only=True)
def fold_known_values(b: Builder, node: Node) -> Results:
    """Replace the node with its constant outputs."""
    return [b.constant(tensor.fact.value) for tensor in node.outputs]


def _find_newer_inputs(node: Node, target: ConversionTarget) -> dict[int, FormalParameter]:
    """The inputs whose types the operator does not take at the target's opset."""
    old = find_signature(node.op, target.opset)
    if old is None or old.deprecated or node.op in _NOT_WIDENED or node.bodies:
        return {}
    newer, pairs = dict(find_newer_types(node, old)), enumerate(old.pair_inputs(node.inputs))
    return {index: formal for index, (tensor, formal) in pairs if tensor in newer}


@planner(ANY_OPERATOR, priority=9, when=_find_newer_inputs, lowering_only=True)
def plan_wider_types(node: Node, target: ConversionTarget) -> Fix:
    dtypes = {}
    for index, formal in _find_newer_inputs(node, target).items():
        x = node.inputs[index]
        wider = [each for each in _WIDER_TYPES.get(x.dtype, ()) if formal.takes(each)]
        require(wider, f"no type that {node.op} takes at that opset can hold '{x.name}'")
        dtypes[index] = wider[0]
    decompose = functools.partial(run_in_types, dtypes=dtypes)
    return plan_replacement(node, decompose, "run operators in a wider type", check=target.check)
