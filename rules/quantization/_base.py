"""The cure for any Q or DQ that TensorRT can't take: the fastest form that keeps its results."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from onnxdoctor.ir import types
from onnxdoctor.rule_api import (
    CannotFix,
    Context,
    Fix,
    Node,
    Origin,
    Problem,
    Rule,
    Stage,
    plan_replacement,
    require,
    select_rewrite,
)
from onnxdoctor.rules.quantization._layouts import has_short_block, layout_faults
from onnxdoctor.transforms.quantization import emulation, symmetric
from onnxdoctor.transforms.quantization.schemes import DEQUANTIZERS, QUANTIZERS, Scheme, chain_of


class QuantizationRule(Rule):
    operators = (*QUANTIZERS, *DEQUANTIZERS)
    stage = Stage.AFTER_REWRITES

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        if node.input(0) and node.input(1):
            yield from self.check_scheme(node, Scheme.of(node))

    def check_scheme(self, node: Node, scheme: Scheme) -> Iterator[Problem]:
        raise NotImplementedError

    def fix(self, problem: Problem, context: Context) -> Fix:
        node = problem.node
        left = (each.releases or self.releases for each in self.check_node(node, context))
        require(any(each & context.targets for each in left), "the fix of its chain cured it")
        for plan in _quantized_forms(node, context):
            with suppress(CannotFix):
                return plan()
        if node.kind in DEQUANTIZERS and _is_bias(node):
            return plan_replacement(node, emulation.values_of, "dequantize biases ahead of time")
        chain = chain_of(node)
        fixes = [
            select_rewrite(each, context.targets) for each in (chain.ends if chain else [node])
        ]
        return replace(fixes[0], apply=partial(emulation.emulate, chain)) if chain else fixes[0]


def _quantized_forms(node: Node, context: Context) -> Iterator[Callable[[], Fix]]:
    chain, targets = chain_of(node), context.targets
    nodes = chain.ends if chain else [node]
    if any(where & targets for each in nodes for _, where in layout_faults(each, Scheme.of(each))):
        return
    if any(has_short_block(each, Scheme.of(each)) for each in nodes):
        return
    if chain:
        yield partial(symmetric.restating_fix, chain, targets)
        if context.unsafe:
            yield partial(symmetric.requantizing_fix, chain)
    elif node.kind in DEQUANTIZERS and node.inputs[0].origin is Origin.CONSTANT:
        yield partial(symmetric.weight_fix, node, targets, context.unsafe)
    elif Scheme.of(node).dtype not in (types.UINT8, types.UINT4):  # others read the levels too
        yield partial(symmetric.restating_fix, node, targets)


def _is_bias(node: Node) -> bool:
    x = node.inputs[0]
    return x.origin is Origin.CONSTANT and (x.dtype == types.INT32 or x.rank == 0)
