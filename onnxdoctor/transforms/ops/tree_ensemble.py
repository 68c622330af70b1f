"""Ensembles of regression trees. All samples walk down all trees together, a level at a time."""

from typing import Any, NamedTuple

import numpy as np

from onnxdoctor.ir import types
from onnxdoctor.ir.facts import Array
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, Node, Results, Tensor, require, rewrite
from onnxdoctor.transforms.ops.ml import to_rows

_MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
_MEMBER = len(_MODES)
# By mode, whether a test holds for a value below, at, above, and not comparable to the threshold.
_HOLDS = np.array([[int(c) for c in row] for row in "1100 1000 0110 0010 0100 1011 0100".split()])
_AGGREGATES = {"AVERAGE": "Mean", "SUM": "Sum", "MIN": "Min", "MAX": "Max"}
_TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
_MAX_DEPTH = 128


class _Forest(NamedTuple):
    """Tables by node. A leaf is a node whose children are itself."""

    roots: Array
    features: Array
    modes: Array
    thresholds: Array  # [nodes, members]: more than one only for a test of membership
    follows_missing: Array
    children: Array  # [nodes, 2]: if the test fails, and if it holds
    scores: Array  # [nodes, targets]: NaN where a leaf gives nothing to a target


def _read_array(node: Node, name: str) -> Array:
    """An attribute that may be a list or a tensor."""
    value: Any = node.attrs.get(f"{name}_as_tensor", node.attrs.get(name, []))
    return np.array(value) if isinstance(value, list) else node.graph.model.file.array(value)


@rewrite("ai.onnx.ml.TreeEnsembleRegressor")
def decompose_tree_regressor(b: Builder, node: Node) -> Results:
    """Replace the tree ensemble with Gather and Where."""
    attrs = node.attrs
    trees, modes = attrs["nodes_treeids"], attrs["nodes_modes"]
    require(set(modes) <= {*_MODES, "LEAF"}, "a tree node has an unknown mode")
    rows = {key: row for row, key in enumerate(zip(trees, attrs["nodes_nodeids"], strict=True))}
    links = zip(trees, modes, attrs["nodes_falsenodeids"], attrs["nodes_truenodeids"], strict=True)
    children = [
        (row, row) if mode == "LEAF" else (rows[tree, no], rows[tree, yes])
        for row, (tree, mode, no, yes) in enumerate(links)
    ]
    scores = np.full((len(rows), attrs.get("n_targets", 1)), np.nan)
    leaves = zip(attrs["target_treeids"], attrs["target_nodeids"], strict=True)
    weights = zip(attrs["target_ids"], _read_array(node, "target_weights"), strict=True)
    for leaf, (target, weight) in zip(leaves, weights, strict=True):
        scores[rows[leaf], target] = np.nan_to_num(scores[rows[leaf], target]) + weight
    forest = _Forest(
        np.unique(trees, return_index=True)[1],
        np.array(attrs["nodes_featureids"]),
        np.array([0 if mode == "LEAF" else _MODES.index(mode) for mode in modes]),
        _read_array(node, "nodes_values")[:, None],
        np.array(attrs.get("nodes_missing_value_tracks_true") or [0] * len(rows)),
        np.array(children),
        scores,
    )
    y = _compute_scores(b, node, forest, attrs.get("aggregate_function", "SUM"))
    y = y + base if len(base := _read_array(node, "base_values")) else y
    return b.cast(_post_transform(b, y, attrs.get("post_transform", "NONE")), types.FLOAT)


@rewrite("ai.onnx.ml.TreeEnsemble")
def decompose_tree_ensemble(b: Builder, node: Node) -> Results:
    """Replace the tree ensemble with Gather and Where."""
    attrs, modes = node.attrs, _read_array(node, "nodes_modes")
    count, targets = len(modes), attrs["leaf_targetids"]
    leaves = count + np.arange(len(targets))
    sides = [
        np.array(attrs[f"nodes_{side}nodeids"]) + count * np.array(attrs[f"nodes_{side}leafs"])
        for side in ("false", "true")
    ]
    members = _read_array(node, "membership_values").astype(float)
    sets = [each[~np.isnan(each)] for each in np.split(members, np.flatnonzero(np.isnan(members)))]
    thresholds = np.tile(_read_array(node, "nodes_splits")[:, None], max(1, *map(len, sets)))
    for row, values in zip(np.flatnonzero(modes == _MEMBER), sets, strict=False):
        thresholds[row] = np.resize(values, thresholds.shape[1]) if len(values) else np.nan
    scores = np.full((count + len(leaves), attrs.get("n_targets", 1)), np.nan)
    scores[leaves, targets] = _read_array(node, "leaf_weights")

    def with_leaves(table: Any) -> Array:
        return np.concatenate([table, np.zeros_like(table, shape=(len(leaves), *table.shape[1:]))])

    missing = np.array(attrs.get("nodes_missing_value_tracks_true") or [0] * count)
    tables = np.array(attrs["nodes_featureids"]), modes, thresholds, missing
    features, modes, thresholds, missing = map(with_leaves, tables)
    children = np.concatenate([np.stack(sides, 1), np.stack([leaves, leaves], 1)])
    roots = np.array(attrs["tree_roots"])
    forest = _Forest(roots, features, modes, thresholds, missing, children, scores)
    y = _compute_scores(b, node, forest, list(_AGGREGATES)[attrs.get("aggregate_function", 1)])
    y = _post_transform(b, y, _TRANSFORMS[attrs.get("post_transform", 0)])
    return b.cast(y, node.inputs[0].dtype)


def _measure_depth(forest: _Forest) -> int:
    level, depth = forest.roots, 0
    while len(level := level[forest.children[level, 0] != level]):
        level, depth = np.unique(forest.children[level]), depth + 1
        require(depth <= _MAX_DEPTH, f"a tree is more than {_MAX_DEPTH} levels deep")
    return depth


def _compute_scores(b: Builder, node: Node, forest: _Forest, aggregate: str) -> Tensor:
    x = h.in_float(b, to_rows(b, node.inputs[0]))
    holds = _HOLDS[forest.modes]
    holds[:, 3] |= forest.follows_missing
    moves = b.constant(np.take_along_axis(forest.children, holds, 1).ravel(), types.INT64)
    features = b.constant(forest.features, types.INT64)
    thresholds = b.constant(forest.thresholds, x.dtype)
    at = h.full(b, [b.size(x, 0), len(forest.roots)], forest.roots, types.INT64)
    for _ in range(_measure_depth(forest)):
        value = h.trailing(b, b.GatherElements(x, b.Gather(features, at), axis=1), 1)
        limit = b.Gather(thresholds, at)
        unequal = b.Where(value < limit, 0, b.Where(value > limit, 2, b.constant(3)))
        # Among several members, a match must win: it goes below the others, and comes back.
        relation = b.Abs(h.reduce(b, "Min", b.Where(b.Equal(value, limit), -1, unequal), 2))
        at = b.Gather(moves, 4 * at + relation)
    neutral = {"MIN": np.inf, "MAX": -np.inf}.get(aggregate, 0.0)
    table = np.where(np.isnan(forest.scores), neutral, forest.scores)
    scores = b.Gather(b.constant(table, x.dtype), at)
    h.announce_growth(b, scores, "a score for each sample, tree and target")
    y = h.reduce(b, _AGGREGATES[aggregate], scores, 1)
    return b.Where(b.Equal(y, neutral), 0, y) if neutral else y


def _post_transform(b: Builder, y: Tensor, transform: str) -> Tensor:
    require(transform in _TRANSFORMS[:3], f"post_transform={transform} is not supported")
    if transform == "NONE":
        return y
    require(y.shape and y.shape[1] != 1, f"runtimes disagree on {transform} for a single target")
    return b.Softmax(y, axis=1) if transform == "SOFTMAX" else b.Sigmoid(y)
