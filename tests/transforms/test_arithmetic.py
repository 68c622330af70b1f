"""Element-wise operators, CumSum and CumProd, Einsum, Det, losses and Fourier transforms."""

import numpy as np
import pytest
from onnx import TensorProto

from tests.transforms.harness import (
    Static,
    Stored,
    both_shapes,
    check_rewrite,
    one_node,
    operators,
    plan_fix,
    run,
    sample,
)

FINITE = np.array([0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 0.49999997, 1e-9, 8388609, -30], np.float32)
SPECIAL = np.array([*FINITE, np.inf, -np.inf, np.nan, 3.4028235e38], np.float32)


@pytest.mark.parametrize(
    ("op", "x", "attrs"),
    [
        ("Sign", SPECIAL, {}),
        ("Sign", sample(9, dtype=np.int32), {"opset": 11}),
        ("Round", SPECIAL, {"tolerance": 1e-12}),
        ("IsNaN", SPECIAL, {}),
        ("IsInf", SPECIAL, {}),
        ("IsInf", SPECIAL, {"detect_negative": 0}),
        ("IsInf", SPECIAL, {"detect_positive": 0}),
        ("Gelu", sample(40), {}),
        ("Gelu", sample(40), {"approximate": "tanh"}),
        ("Celu", sample(40), {"alpha": 2.0}),
        ("Shrink", sample(40), {"bias": 0.3, "lambd": 1.0}),
        ("Mish", sample(40), {}),
        ("Softplus", sample(40, low=-100, high=100), {}),
        ("HardSwish", sample(40, low=-5, high=5), {}),
        ("LogSoftmax", sample(3, 4, 5) * 100, {"axis": 1}),
        ("LogSoftmax", sample(3, 4, 5) * 100, {"opset": 11}),
        ("ReduceLogSumExp", sample(3, 4, 5) * 100, {"opset": 13, "axes": [0, -1], "keepdims": 0}),
        ("ReduceLogSumExp", np.full((2, 3), -np.inf, np.float32), {}),
    ],
)
def test_one_operand(op, x, attrs):
    assert op not in operators(check_rewrite(op, x, dynamic=True, **attrs))


@pytest.mark.parametrize("op", ["Log1p", "Expm1"])
@pytest.mark.parametrize("x", [1e-9, -1e-4, 0.0, 0.49, 0.51, -1.0, 30.0, np.inf])
def test_precision_near_zero(op, x):
    model = check_rewrite(op, np.array([x], np.float32), opset=29, reference="both")
    [[y]] = run(model, [{"in0": np.array([x], np.float32)}], reference=True)
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(y, getattr(np, op.lower())(x), rtol=2e-6)


def test_xor_and_crossed_bounds():
    check_rewrite("Xor", sample(9, 1, dtype=bool), sample(8, dtype=bool))
    check_rewrite("Clip", sample(9), 2.0, 1.0)
    check_rewrite("Clip", sample(9), None, 1.0)
    check_rewrite("Clip", sample(9), min=-1.0, max=1.0, opset=9)


@both_shapes
@pytest.mark.parametrize(("exclusive", "reverse"), [(0, 0), (0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize(("op", "length"), [("CumSum", 5), ("CumProd", 8), ("CumSum", 0)])
def test_cumulative(op, length, exclusive, reverse, dynamic):
    attrs = {"exclusive": exclusive, "reverse": reverse, "dynamic": dynamic, "opset": 26}
    assert op not in operators(check_rewrite(op, sample(2, length, 3), -2, **attrs))


@both_shapes
@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk->ik", [(2, 3), (3, 4)]),
        ("nctv,tvw->nctw", [(2, 3, 4, 5), (4, 5, 2)]),
        ("bhid, bhjd", [(2, 3, 4, 5), (2, 3, 2, 5)]),
        ("i,j", [(2,), (3,)]),
        ("i,i", [(3,), (3,)]),
        ("...ii->...i", [(2, 3, 3)]),
        ("iji->", [(3, 2, 3)]),
        ("ji", [(2, 3)]),
        ("...ij,...jk->...ik", [(2, 1, 2, 3), (1, 4, 3, 2)]),
        ("ab,bc,cd,d->da", [(2, 3), (3, 4), (4, 2), (2,)]),
        ("ab,cd,ab->c", [(2, 3), (4, 2), (2, 3)]),
        (",i->i", [(), (3,)]),
        ("ij,jk->ik", [(2, 0), (0, 4)]),
    ],
)
def test_einsum(equation, shapes, dynamic):
    for dtype in (np.float32, np.int64):
        operands = [sample(*shape, dtype=dtype, seed=i) for i, shape in enumerate(shapes)]
        changed = check_rewrite("Einsum", *operands, equation=equation, dynamic=dynamic)
        assert "Einsum" not in operators(changed)


def test_einsum_broadcasts():
    check_rewrite("Einsum", sample(2, 1), sample(3, 4), equation="ij,jk->ik")
    uneven = sample(2, 4, 2, 3), sample(4, 3, 2)
    check_rewrite("Einsum", *uneven, equation="...ij,...jk", reference=True)


@pytest.mark.parametrize("side", [1, 2, 3, 6])
def test_determinant(side):
    x = sample(8, side, side)
    x[0], x[1, 0], x[2] = 0, x[1, -1], np.eye(side)[::-1]
    check_rewrite("Det", x, dynamic=[0], tolerance=1e-4)
    check_rewrite("Det", x[3], tolerance=1e-4)


@both_shapes
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("op", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
def test_loss(op, reduction, dynamic):
    scores, labels = sample(3, 4, 2), sample(3, 2, dtype=np.int64, low=0, high=3)
    check_rewrite(op, scores, labels, reduction=reduction, dynamic=dynamic)
    labels[0] = -100
    attrs = {"reduction": reduction, "dynamic": dynamic, "ignore_index": -100}
    check_rewrite(op, scores, labels, sample(4, low=1), opset=13, **attrs)


@both_shapes
@pytest.mark.parametrize("length", [None, 4, 9])
@pytest.mark.parametrize(
    ("parts", "inverse", "onesided"), [(1, 0, 0), (1, 0, 1), (2, 0, 0), (2, 1, 0), (2, 1, 1)]
)
def test_dft(parts, inverse, onesided, length, dynamic):
    attrs = {"inverse": inverse, "onesided": onesided, "dynamic": [0, 1, 2] if dynamic else False}
    x = sample(2, 6, 5, parts)
    check_rewrite("DFT", x, length, opset=17, reference=True, **attrs)
    check_rewrite("DFT", x, length, opset=20, reference=True, **attrs)


@both_shapes
@pytest.mark.parametrize(("parts", "onesided"), [(1, 1), (1, 0), (2, 0)])
def test_stft(parts, onesided, dynamic):
    x, attrs = sample(2, 40, parts), {"onesided": onesided, "dynamic": [0, 1] if dynamic else False}
    step = Static(np.array(3)) if dynamic else 3
    check_rewrite("STFT", x, step, None, 8, tolerance=1e-4, **attrs)
    check_rewrite("STFT", x, step, Stored(sample(7)), reference=True, **attrs)


@pytest.mark.parametrize("periodic", [0, 1])
@pytest.mark.parametrize("op", ["BlackmanWindow", "HammingWindow", "HannWindow"])
def test_window(op, periodic):
    check_rewrite(op, np.array(11, np.int32), periodic=periodic)
    check_rewrite(op, 10, periodic=periodic, opset=29, reference="both")


@pytest.mark.parametrize(("bands", "length"), [(8, 16), (80, 400), (40, 512)])
def test_mel_weights(bands, length):
    check_rewrite("MelWeightMatrix", np.array(bands), length, 16000, 20.0, 7600.0)
    check_rewrite("MelWeightMatrix", np.array(bands), length, 16000, 7600.0, 20.0)


def test_mel_edges_are_folded_in_double():
    for bands in range(20, 130, 4):
        check_rewrite("MelWeightMatrix", bands, 2048, 16000, 0.0, 8000.0)


def test_a_window_of_integers_is_lossy():
    assert plan_fix(one_node("HannWindow", np.array(8), output_datatype=TensorProto.INT32)[0]).loss
