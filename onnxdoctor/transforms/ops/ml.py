"""The numeric ai.onnx.ml operators, and TfIdfVectorizer, as skl2onnx exports them."""

import numpy as np

from onnxdoctor.ir import types
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, Node, Results, Tensor, require, rewrite


def to_rows(b: Builder, x: Tensor) -> Tensor:
    """A vector is one sample."""
    require(x.dtype != types.STRING, "the input is STRING, which TensorRT lacks")
    return h.unsqueeze(b, x, 0) if h.get_rank(x) == 1 else x


@rewrite("ai.onnx.ml.Binarizer")
def decompose_binarizer(b: Builder, node: Node) -> Results:
    """Replace Binarizer with Greater."""
    x = node.inputs[0]
    return b.cast(b.cast(x, types.FLOAT) > node.attrs.get("threshold", 0.0), x.dtype)


@rewrite("ai.onnx.ml.ArrayFeatureExtractor")
def decompose_feature_extractor(b: Builder, node: Node) -> Results:
    """Replace ArrayFeatureExtractor with Gather."""
    x = to_rows(b, node.inputs[0])
    return b.Gather(x, b.Reshape(node.inputs[1], [-1]), axis=h.get_rank(x) - 1)


@rewrite("ai.onnx.ml.Scaler")
def decompose_scaler(b: Builder, node: Node) -> Results:
    """Replace Scaler with Sub and Mul."""
    x = b.cast(node.inputs[0], types.FLOAT)
    return b.Mul(x - node.attrs.get("offset", 0.0), node.attrs.get("scale", 1.0))


@rewrite("ai.onnx.ml.Normalizer")
def decompose_normalizer(b: Builder, node: Node) -> Results:
    """Replace Normalizer with a reduction and Div."""
    x, kind = b.cast(node.inputs[0], types.FLOAT), node.attrs.get("norm", "MAX")
    norm = h.reduce(b, "Max" if kind == "MAX" else kind, x, -1, keep=True)
    return x / b.Where(b.Abs(norm) > 0, norm, 1)


@rewrite("ai.onnx.ml.LinearRegressor")
def decompose_linear_regressor(b: Builder, node: Node) -> Results:
    """Replace LinearRegressor with MatMul."""
    transform = node.attrs.get("post_transform", "NONE")
    require(transform == "NONE", f"post_transform={transform} is not supported")
    weights = np.reshape(node.attrs["coefficients"], (node.attrs.get("targets", 1), -1))
    x = b.cast(to_rows(b, node.inputs[0]), types.FLOAT)
    return b.Add(x @ np.ascontiguousarray(weights.T), node.attrs.get("intercepts", 0.0))


@rewrite("TfIdfVectorizer")
def count_n_grams(b: Builder, node: Node) -> Results:
    """Replace TfIdfVectorizer with a comparison of all input and pool n-grams."""
    attrs, x = node.attrs, b.cast(to_rows(b, node.inputs[0]), types.INT64)
    require("pool_int64s" in attrs, "the n-grams are STRING, which TensorRT lacks")
    pool, places = attrs["pool_int64s"], np.array(attrs["ngram_indexes"])
    bounds, rows, found = [*attrs["ngram_counts"], len(pool)], b.size(x, 0), []
    for length in range(1, len(bounds)):
        grams = np.array(pool[bounds[length - 1] : bounds[length]], np.int64).reshape(-1, length)
        total = h.full(b, [rows, len(grams)], 0, types.FLOAT)
        if len(grams) and attrs["min_gram_length"] <= length <= attrs["max_gram_length"]:
            for gap in range(1, attrs["max_skip_count"] + 2 if length > 1 else 2):
                total = _add_matches(b, total, x, grams, gap)
        found += [total] * bool(len(grams))
    # Output columns that no n-gram has stay zero: they read one more count, which is zero.
    sources = np.full(places.max() + 1, len(places))
    sources[places] = np.arange(len(places))
    counts = b.Concat(*found, axis=1)
    if attrs["mode"] != "TF":
        counts = (b.Min(counts, 1) if attrs["mode"] == "IDF" else counts) * attrs.get("weights", 1)
    y = b.Gather(b.Concat(counts, h.full(b, [rows, 1], 0, types.FLOAT), axis=1), sources, axis=1)
    return h.squeeze(b, y, 0) if node.inputs[0].rank == 1 else y


def _add_matches(b: Builder, total: Tensor, x: Tensor, grams: np.ndarray, gap: int) -> Tensor:
    length = grams.shape[1]
    count = h.at_least(b, b.size(x, 1) - (length - 1) * gap, 0)
    if h.get_static_value(count) == 0:
        return total
    seen = b.Gather(x, h.trailing(b, h.iota(b, count), 2) + np.arange(length) * gap, axis=1)
    equal = b.cast(b.Equal(seen, grams), types.FLOAT)
    h.announce_growth(b, equal, "every pair of an input position and a pool n-gram")
    return total + h.reduce(b, "Sum", h.reduce(b, "Min", equal, 3), 1)
