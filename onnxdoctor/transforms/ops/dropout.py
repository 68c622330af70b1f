"""Dropout."""

import numpy as np

from onnxdoctor.core.rule import Fix
from onnxdoctor.ir import types
from onnxdoctor.ir.schema import may_train
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, Node, Results, require, rewrite
from onnxdoctor.transforms.opset import plan_lowering
from onnxdoctor.transforms.rewrite import ConversionTarget, planner

_MAX_RANDOM_OPSET = 21  # onnxruntime can't load the random operators of later ones


@rewrite("Dropout", priority=2, when=lambda node: not may_train(node), lowering_only=True)
def remove_inactive_dropout(b: Builder, node: Node) -> Results:
    """Remove Dropout, which is not in training mode."""
    return [node.inputs[0], b.Expand(b.constant(np.True_), b.Shape(node.inputs[0]))]


def _may_drop(node: Node) -> bool:
    ratio = node.input(1)
    return may_train(node) and not (ratio and ratio.fact.elements == [0])


@planner("Dropout", priority=10, when=lambda n, _: _may_drop(n) and n.opset > _MAX_RANDOM_OPSET)
def plan_older_opset(node: Node, target: ConversionTarget) -> Fix:
    return plan_lowering(node.graph.model, _MAX_RANDOM_OPSET)


@rewrite("Dropout", when=lambda node: not _may_drop(node) or node.opset <= _MAX_RANDOM_OPSET)
def decompose_dropout(b: Builder, node: Node) -> Results:
    """Replace Dropout with a random mask, or with none outside training mode."""
    if not _may_drop(node):
        require(node.opset >= 7 or node.attrs.get("is_test"), "Dropout is in training mode")
        return _pass_through(b, node)
    x, ratio, mode = node.inputs[0], node.input(1), node.inputs[2]
    b.notice = f"{h.IN_TRAINING_MODE}. TensorRT's random numbers differ from onnxruntime's"
    share = b.cast(ratio or b.constant(0.5), types.FLOAT) * b.cast(mode, types.FLOAT)
    draws = b.RandomUniformLike(x, dtype=types.FLOAT, seed=node.attrs.get("seed"))
    kept = ~(draws < share)
    return [x * b.cast(b.cast(kept, types.FLOAT) / (1 - share), x.dtype), kept]


@rewrite("Dropout", priority=60, loss="nothing is dropped any more, as in eval mode")
def remove_dropout(b: Builder, node: Node) -> Results:
    """Remove Dropout."""
    return _pass_through(b, node)


def _pass_through(b: Builder, node: Node) -> Results:
    x = node.inputs[0]
    # Before opset 12 ONNX leaves the mask open, and onnxruntime gives zeros.
    mask = h.full(b, [b.Shape(x)], node.opset >= 12, types.BOOL if node.opset >= 10 else x.dtype)
    return [x, mask]
