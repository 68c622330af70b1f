"""Poolings and convolutions, over seeded draws of their attributes."""

import random

import numpy as np
import pytest

from onnxdoctor.errors import CannotFix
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

seeds = pytest.mark.parametrize("seed", range(16))


def draw_window(seed, axes=(1, 2, 2, 3), automatic=True):
    """A random generator, the input's spatial sizes, and a window that fits them."""
    rng = random.Random(seed)
    count = rng.choice(axes)
    kernel = [rng.randint(1, 3) for _ in range(count)]
    attrs = {"kernel_shape": kernel, "strides": [rng.randint(1, 3) for _ in kernel]}
    if automatic and rng.random() < 0.25:
        attrs["auto_pad"] = rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
        attrs["strides"] = list(map(min, attrs["strides"], kernel))
    else:
        attrs["dilations"] = [rng.randint(1, 2) for _ in kernel]
        attrs["pads"] = [rng.randrange(width) for width in kernel * 2]
    return rng, [rng.randint(5, 7) for _ in kernel], attrs


@seeds
@pytest.mark.parametrize("op", ["AveragePool", "LpPool", "MaxPool"])
def test_pooling(op, seed):
    rng, sizes, attrs = draw_window(seed)
    attrs["ceil_mode"] = rng.randrange(2) if "pads" in attrs else 0
    attrs |= {
        "AveragePool": {"count_include_pad": rng.randrange(2)},
        "LpPool": {"p": rng.randint(1, 3)},
        "MaxPool": {"outputs": rng.randint(1, 2), "storage_order": rng.randrange(2)},
    }[op]
    changed = check_rewrite(op, sample(2, 3, *sizes), opset=22, dynamic=seed % 2 == 1, **attrs)
    assert op not in operators(changed) or len(sizes) == 1


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.float16])
@pytest.mark.parametrize("opset", [12, 22])
def test_max_pool_finds_the_first_of_equal_maxima(dtype, opset):
    x = sample(1, 2, 5, 5, dtype=dtype, low=0, high=1)
    check_rewrite("MaxPool", x, outputs=2, kernel_shape=[3, 2], pads=[1, 1, 1, 1], opset=opset)


@both_shapes
def test_ceil_mode_gives_no_window_to_an_input_that_is_too_short(dynamic):
    attrs = {"kernel_shape": [3], "dilations": [2], "strides": [2], "ceil_mode": 1}
    for size in (2, 3, 4, 5):
        check_rewrite("MaxPool", sample(1, 1, size), dynamic=dynamic, **attrs)


def test_pooling_at_an_old_opset_and_of_an_empty_batch():
    check_rewrite("MaxPool", sample(1, 2, 6, 6), kernel_shape=[2, 2], dilations=[2, 2], opset=10)
    check_rewrite("MaxPool", sample(0, 2, 6, 6), kernel_shape=[2, 2], dynamic=True, outputs=2)


@pytest.mark.parametrize("p", [1, 2, 3])
def test_global_norm(p):
    check_rewrite("GlobalLpPool", sample(2, 3, 4, 2), p=p, dynamic=True)


@both_shapes
@pytest.mark.parametrize("shape", [None, [2, 2, 6, 6]])
@pytest.mark.parametrize("opset", [9, 22])
def test_unpooling_with_repeated_indices(opset, shape, dynamic):
    window = {"kernel_shape": [2, 2], "strides": [1, 2], "opset": opset}
    model, feed = one_node("MaxPool", sample(2, 2, 4, 6), outputs=2, **window)
    [(values, indices)] = run(model, [feed])
    operands = [values, indices, shape] if shape else [values, indices]
    check_rewrite("MaxUnpool", *operands, dynamic=dynamic, **window)


@pytest.mark.parametrize("size", [1, 3, 17])
def test_lrn(size):
    check_rewrite("LRN", sample(2, 9, 2, 3), size=size, alpha=0.3, beta=0.6, dynamic=size == 3)


@seeds
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_convolution(op, seed):
    rng, sizes, attrs = draw_window(seed, axes=(1, 2, 2, 3, 4) if op == "Conv" else (1, 2, 2, 3))
    group = rng.randint(1, 2)
    channels = (3 * group, 2) if op == "Conv" else (2 * group, 3)
    weights = Stored(sample(*channels, *attrs["kernel_shape"]))
    bias = rng.choice([None, Stored(sample(3 * group))])
    if op == "ConvTranspose":
        attrs["output_padding"] = [rng.randrange(stride) for stride in attrs["strides"]]
    x = sample(2, 2 * group, *sizes)
    changed = check_rewrite(op, x, weights, bias, group=group, dynamic=seed % 2 == 1, **attrs)
    assert op not in operators(changed) or "auto_pad" in attrs


@pytest.mark.parametrize("shape", [[9, 6], [8, 5], [10, 8], [11, 7]])
def test_transposed_convolution_to_a_given_shape(shape):
    x, weights = sample(1, 1, 3, 3), Stored(sample(1, 2, 3, 3))
    check_rewrite("ConvTranspose", x, weights, strides=[3, 2], output_shape=shape)


def test_bias_of_a_transposed_convolution_that_shrinks_its_input():
    operands = sample(1, 1, 4, 4), Stored(sample(1, 3, 1, 1)), sample(3, ties=False)
    assert "Add" in operators(check_rewrite("ConvTranspose", *operands, output_shape=[3, 3]))


def test_computed_bias_is_added_afterwards():
    changed = check_rewrite("Conv", sample(1, 2, 5), Stored(sample(3, 2, 2)), sample(3))
    assert {"Conv", "Add"} <= operators(changed)


def compute_output_shape(sizes, attrs):
    pads, rest = attrs["pads"], (attrs[key] for key in ("kernel_shape", "dilations", "strides"))
    return [
        (size + before + after - (width - 1) * dilation - 1) // stride + 1
        for size, before, after, width, dilation, stride in zip(
            sizes, pads, pads[len(sizes) :], *rest, strict=False
        )
    ]


@seeds
def test_col2im(seed):
    rng, sizes, attrs = draw_window(seed, automatic=False)
    count, kernel = np.prod(compute_output_shape(sizes, attrs)), attrs.pop("kernel_shape")
    shapes = [rng.choice([each, Static(np.array(each))]) for each in (sizes, kernel)]
    x = sample(2, 3 * np.prod(kernel), count)
    # In three dimensions, onnxruntime departs from ONNX's reference.
    check_rewrite("Col2Im", x, *shapes, dynamic=seed % 2 == 1, reference=len(sizes) > 2, **attrs)


@pytest.mark.parametrize("seed", range(8))
def test_deformable_convolution(seed):
    rng, sizes, attrs = draw_window(seed, axes=[2], automatic=False)
    group, offset_group, kernel = rng.randint(1, 2), rng.randint(1, 2), attrs["kernel_shape"]
    taps, out = offset_group * np.prod(kernel), compute_output_shape(sizes, attrs)
    x, weights = sample(2, 4, *sizes), Stored(sample(6, 4 // group, *kernel))
    extras = [Stored(sample(6)), sample(2, taps, *out)][: seed % 3]
    attrs |= {"group": group, "offset_group": offset_group, "dynamic": seed % 2 == 1}
    check_rewrite("DeformConv", x, weights, sample(2, 2 * taps, *out), *extras, **attrs)


def test_growth_is_announced_or_rejected():
    def fix_at(side):
        x = np.broadcast_to(np.float32(0), (1, 64, side, side))
        model, _ = one_node("MaxPool", x, kernel_shape=[3, 3], dilations=[2, 2])
        return plan_fix(model)

    assert not fix_at(8).notice
    assert "more memory" in fix_at(256).notice
    with pytest.raises(CannotFix, match="elements"):
        fix_at(4096)
