import numpy as np
import pytest

from onnxdoctor.transforms.ops.pad import pad_by_concat, pad_by_gather
from tests.transforms.harness import (
    Static,
    both_shapes,
    check_rewrite,
    operators,
    sample,
)


@both_shapes
@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
@pytest.mark.parametrize("pads", [[1, 0, 3, 0, 2, 1], [0, -1, 2, 1, 1, -1], [0] * 6])
def test_pad_by_concat(pads, mode, dynamic):
    x = sample(2, 4, 5)
    changed = check_rewrite(
        "Pad", x, pads, 1.5, mode=mode, dynamic=dynamic, decompose=pad_by_concat
    )
    assert "Pad" not in operators(changed)


@both_shapes
@pytest.mark.parametrize("pads", [[0, -4, 0, 2], [0, 3, 0, -5]])
def test_a_negative_pad_may_be_longer_than_the_axis(pads, dynamic):
    check_rewrite("Pad", sample(2, 3), pads, 1.5, dynamic=dynamic, decompose=pad_by_concat)


def test_pad_by_concat_in_its_form_with_attributes():
    check_rewrite(
        "Pad", sample(2, 3), opset=10, pads=[1, 0, 0, 2], value=2.0, decompose=pad_by_concat
    )


@both_shapes
@pytest.mark.parametrize("mode", ["wrap", "reflect", "edge"])
@pytest.mark.parametrize("pads", [[1, 2, 3, 0], [0, -1, 0, 2], [2, 2, -1, -2]])
def test_padding_that_repeats(pads, mode, dynamic):
    pads = Static(np.array(pads)) if dynamic else pads
    check_rewrite("Pad", sample(4, 5), pads, mode=mode, dynamic=dynamic, decompose=pad_by_gather)
