import numpy as np
import pytest
from onnx import numpy_helper

from tests.transforms.harness import apply_rewrite, assert_same, check_rewrite, one_node, sample

SAMPLES = sample(40, 3)
SAMPLES[0], SAMPLES[1:4] = 0, np.where(np.eye(3), np.nan, 1)
FINITE = np.nan_to_num(SAMPLES)


def check(op, *operands, version=1, **attrs):
    model, feed = one_node(op, *operands, domain="ai.onnx.ml", dynamic=[0], **attrs)
    next(each for each in model.opset_import if each.domain).version = version
    assert_same(model, apply_rewrite(model), [feed])


def test_model_that_imports_no_standard_operators():
    model, feed = one_node("Binarizer", FINITE, domain="ai.onnx.ml")
    del model.opset_import[1]
    assert_same(model, apply_rewrite(model), [feed])


def test_preprocessing():
    check("Binarizer", FINITE, threshold=1.0)
    check("ArrayFeatureExtractor", FINITE, [2, 0, 2])
    check("ArrayFeatureExtractor", FINITE[5], [[1], [0]])
    check("Scaler", FINITE, offset=[1.0, 2.0, 3.0], scale=[0.5, 1.0, 2.0])
    check("LinearRegressor", FINITE, coefficients=sample(6), intercepts=[1.0, 2.0], targets=2)
    for norm in ("MAX", "L1", "L2"):
        check("Normalizer", FINITE, norm=norm)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize(("shape", "shortest", "skips"), [((30,), 1, 0), ((2, 6), 2, 3)])
def test_n_grams(shape, shortest, skips, mode):
    pool = {"pool_int64s": [0, 2, 0, 1, 2, 2, 1, 0, 1], "ngram_counts": [0, 2, 6]}
    pool |= {"ngram_indexes": [1, 0, 4, 2, 3], "weights": [0.5, 1.0, 2.0, 3.0, 4.0]}
    lengths = {"min_gram_length": shortest, "max_gram_length": 3, "max_skip_count": skips}
    x = sample(*shape, dtype=np.int32, low=0, high=2)
    check_rewrite("TfIdfVectorizer", x, mode=mode, dynamic=mode == "TF", **pool, **lengths)


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("mode", ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"])
def test_tree_regressor(mode, aggregate):
    branch = f"BRANCH_{mode}"
    check(
        "TreeEnsembleRegressor",
        SAMPLES,
        nodes_treeids=[0, 0, 0, 0, 0, 1, 1, 1],
        nodes_nodeids=[0, 1, 2, 3, 4, 0, 1, 2],
        nodes_modes=[branch, "BRANCH_LT", "LEAF", "LEAF", "LEAF", branch, "LEAF", "LEAF"],
        nodes_featureids=[0, 2, 0, 0, 0, 1, 0, 0],
        nodes_values=[1.0, 0, 0, 0, 0, -1, 0, 0],
        nodes_truenodeids=[1, 3, 0, 0, 0, 1, 0, 0],
        nodes_falsenodeids=[2, 4, 0, 0, 0, 2, 0, 0],
        nodes_missing_value_tracks_true=[1, 0, 0, 0, 0, 0, 0, 0],
        target_treeids=[0, 0, 0, 0, 0, 0, 1, 1],
        target_nodeids=[2, 2, 3, 3, 4, 4, 1, 2],
        target_ids=[0, 1, 0, 1, 0, 1, 0, 1],
        target_weights=[1.0, 2, 3, -4, 0, 7, 5, 6],
        n_targets=2,
        base_values=[0.5, 0.25],
        aggregate_function=aggregate,
        post_transform="SOFTMAX" if aggregate == "AVERAGE" else "NONE",
    )


def test_tree_ensemble_with_sets():
    def tensor(values, dtype=np.float32):
        return numpy_helper.from_array(np.array(values, dtype))

    check(
        "TreeEnsemble",
        FINITE.round(),  # onnxruntime truncates a category
        version=5,
        tree_roots=[0],
        nodes_modes=tensor([0, 6, 6], np.uint8),
        nodes_featureids=[0, 1, 2],
        nodes_splits=tensor([0.5, np.nan, np.nan]),
        membership_values=tensor([-2, 0, 1, np.nan, 2, np.nan]),
        nodes_truenodeids=[1, 0, 1],
        nodes_trueleafs=[0, 1, 1],
        nodes_falsenodeids=[2, 2, 3],
        nodes_falseleafs=[0, 1, 1],
        leaf_targetids=[0, 1, 1, 0],
        leaf_weights=tensor([1, 10, 100, 1000]),
        n_targets=2,
    )
