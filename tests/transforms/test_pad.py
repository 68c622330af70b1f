import numpy as np
import pytest

from onnxdoctor.transforms.ops.pad import pad_by_concat
from onnxdoctor.transforms.ops.topk import negate_input
from tests.transforms.harness import check_rewrite, operators, sample


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
@pytest.mark.parametrize("pads", [[1, 0, 3, 0, 2, 1], [0, -1, 2, 1, 1, -1], [0] * 6])
def test_pad_by_concat(pads, mode, dynamic):
    x = sample(2, 4, 5)
    changed = check_rewrite("Pad", x, pads, 1.5, mode=mode, dynamic=dynamic, formula=pad_by_concat)
    assert "Pad" not in operators(changed)


def test_pad_by_concat_in_its_form_with_attributes():
    check_rewrite(
        "Pad", sample(2, 3), opset=10, pads=[1, 0, 0, 2], value=2.0, formula=pad_by_concat
    )


@pytest.mark.parametrize("axis", [0, -1])
def test_smallest_values_keep_the_order_of_ties(axis):
    x = np.round(sample(6, 7))
    check_rewrite("TopK", x, [4], outputs=2, axis=axis, largest=0, formula=negate_input)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("indices", [-1, [[0, -4], [3, -1]]])
def test_negative_indices(indices, dynamic):
    check_rewrite("Gather", sample(2, 4), indices, axis=-1, dynamic=dynamic)


@pytest.mark.parametrize("p", [1, 2])
def test_lp_normalization_of_a_zero_vector(p):
    check_rewrite("LpNormalization", sample(3, 4) * np.float32([1, 0, 1, 1]), p=p, axis=0)
