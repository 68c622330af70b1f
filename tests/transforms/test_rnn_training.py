"""Recurrent layers, and layers in training mode."""

import numpy as np
import pytest

from tests.transforms.harness import (
    Stored,
    assert_same,
    check_rewrite,
    fixed,
    one_node,
    operators,
    sample,
)

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def weights(op, directions):
    rows = GATES[op] * 3
    shapes = (directions, rows, 2), (directions, rows, 3), (directions, 2 * rows)
    return [Stored(sample(*shape, low=-1, high=1, ties=False)) for shape in shapes]


def outputs(op):
    return 3 if op == "LSTM" else 2


@pytest.mark.parametrize("op", GATES)
def test_batch_first(op):
    attrs = {"hidden_size": 3, "layout": 1, "outputs": outputs(op), "dynamic": [0]}
    check_rewrite(op, sample(4, 5, 2), *weights(op, 1), reference=True, **attrs)
    check_rewrite(
        op, sample(4, 5, 2), *weights(op, 1), None, sample(4, 1, 3), reference=True, **attrs
    )


@pytest.mark.parametrize(
    ("op", "activations"),
    [
        ("RNN", ["Tanh", "Relu"]),
        ("GRU", ["HardSigmoid", "Tanh", "HardSigmoid", "Relu"]),
        ("LSTM", ["HardSigmoid", "Tanh", "Tanh", "HardSigmoid", "Softsign", "Tanh"]),
    ],
)
def test_activations_that_differ_by_direction(op, activations):
    attrs = {"activations": activations, "direction": "bidirectional", "hidden_size": 3}
    if op != "RNN":
        attrs |= {"activation_alpha": [0.2, 0.4], "activation_beta": [0.5, 0.3]}
    lengths, state = np.array([5, 2, 1, 4], np.int32), sample(2, 4, 3)
    operands = sample(5, 4, 2), *weights(op, 2), lengths, state
    check_rewrite(op, *operands, outputs=outputs(op), dynamic=[1], **attrs)


@pytest.mark.parametrize("peepholes", [None, Stored(sample(1, 9))])
def test_coupled_gates(peepholes):
    operands = sample(5, 4, 2), *weights("LSTM", 1), None, None, None, peepholes
    check_rewrite("LSTM", *operands, outputs=3, hidden_size=3, input_forget=1, clip=2.0)


@pytest.mark.parametrize("shape", [(4, 3), (2, 3, 4, 5)])
def test_batch_statistics(shape):
    operands = sample(*shape), *(Stored(sample(3, low=0.5, seed=seed)) for seed in range(4))
    attrs = {"training_mode": 1, "momentum": 0.7, "epsilon": 0.01, "dynamic": True}
    check_rewrite("BatchNormalization", *operands, outputs=3, **attrs)


@pytest.mark.parametrize(
    ("ratio", "mode"),
    [(None, None), (0.5, False), (0.0, True), (0.5, np.array(False)), (0.3, np.array(True))],
)
def test_dropout(ratio, mode):
    keywords = {"seed": 3, "dynamic": True, "sweep": 0}  # a seed holds for a session's first run
    changed = check_rewrite("Dropout", sample(4, 9), ratio, mode, outputs=2, **keywords)
    assert "Dropout" not in operators(changed)


@pytest.mark.parametrize("opset", [8, 11])
def test_dropout_mask_before_it_was_defined(opset):
    check_rewrite("Dropout", sample(4), outputs=2, opset=opset)


def test_training_dropout_stays_loadable_at_a_new_opset():
    model, feed = one_node("Dropout", sample(4, 9), 0.3, True, seed=3, opset=22)
    assert_same(model, fixed(model), [feed])
