"""The rewrites of ONNX's attention and normalizations, against ONNX's reference."""

import random

import numpy as np
import pytest

import onnxdoctor
from tests.transforms.harness import (
    apply_rewrite,
    assert_same,
    check_rewrite,
    operators,
    parse,
    sample,
)


@pytest.mark.parametrize("seed", range(60))
def test_attention(seed):
    rng = random.Random(seed)
    opset, (heads, shared) = rng.choice([23, 24, 25]), rng.choice([(2, 2), (4, 2), (3, 1)])
    length, keys, past = rng.choice([1, 3]), rng.choice([2, 4]), rng.choice([None, None, 0, 2])
    shapes = [(2, heads, length, 4), (2, shared, keys, 4), (2, shared, keys, 6)]
    attrs = {"is_causal": rng.randrange(2), "qk_matmul_output_mode": rng.randrange(4)}
    attrs |= rng.choice([{}, {"scale": 0.3}, {"softcap": 2.0}, {"softmax_precision": 11}])
    if "softcap" in attrs:  # for mode 0 the reference caps the raw scores, unlike ONNX's text
        attrs["qk_matmul_output_mode"] = rng.randint(1, 3)
    if opset == 25:
        attrs |= {"left_window_size": rng.randint(-1, 2)}
        attrs |= {} if attrs["is_causal"] else {"right_window_size": rng.randint(-1, 1)}
    operands = [sample(*shape, seed=index) for index, shape in enumerate(shapes)]
    if rng.random() < 0.4:
        operands = [x.transpose(0, 2, 1, 3).reshape(2, x.shape[2], -1) for x in operands]
        attrs |= {"q_num_heads": heads, "kv_num_heads": shared}
    covered = keys + (past or 0) - (opset > 23 and rng.random() < 0.3)
    front = rng.choice([(), (2, 1), (2, heads)])
    mask = sample(*front, length, covered, dtype=rng.choice([bool, np.float32]), seed=seed)
    operands.append(rng.choice([None, mask]))
    if past is not None:
        operands += [sample(2, shared, past, size) for size in (4, 6)]
    elif opset > 23 and rng.random() < 0.5:
        operands += [None, None, np.array([keys, rng.randrange(keys)])]
    outputs = [True, past is not None, past is not None, True]
    dynamic = rng.choice([False, (0,), (0, 2) if operands[0].ndim == 4 else (0, 1)])
    changed = check_rewrite(
        "Attention",
        *operands,
        opset=opset,
        outputs=outputs,
        dynamic=dynamic,
        reference=True,
        **attrs,
    )
    assert "Attention" not in operators(changed)


def test_plain_attention_is_the_pattern_that_tensorrt_fuses():
    operands = [sample(1, 2, 3, 4, seed=seed) for seed in range(3)]
    changed = check_rewrite("Attention", *operands, opset=23, is_causal=1)
    assert operators(changed) <= {"Mul", "Transpose", "MatMul", "Add", "Softmax"}


def test_attention_with_a_past_and_mixed_types_needs_no_rollback():
    model = parse(
        """g (float16[1,1,3,8] q, float16[1,1,2,8] k, float[1,1,2,8] v, float16[1,1,2,8] pk,
              float[1,1,2,8] pv) => (float16[1,1,3,8] y, float16[1,1,4,8] nk, float[1,1,4,8] nv) {
            y, nk, nv = Attention(q, k, v, "", pk, pv) }""",
        23,
    )
    result = onnxdoctor.fix(model, target="rtx", verify=False)
    assert (result.undone, result.remaining.verdict) == ((), "pass")


def test_flex_attention_inlines_its_subgraphs():
    model = parse(
        """g (float[2,4,3,4] q, float[2,2,5,4] k, float[2,2,5,6] v) => (float[2,4,3,6] y) {
            y = ai.onnx.preview.FlexAttention <
                score_mod = a (float[2,4,3,5] s) => (float[2,4,3,5] t) { t = Tanh (s) },
                prob_mod = b (float[2,4,3,5] p) => (float[2,4,3,5] r) { r = Mul (p, p) }
            > (q, k, v)
        }""",
        opset=26,
        ai_onnx_preview=1,
    )
    assert_same(model, apply_rewrite(model, "ai.onnx.preview.FlexAttention"), reference=True)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("rotary_dim", [0, 4])
def test_rotary_embedding(interleaved, rotary_dim):
    pairs, positions = (rotary_dim or 8) // 2, sample(2, 3, dtype=np.int64, low=0, high=8)
    attrs = {"interleaved": interleaved, "rotary_embedding_dim": rotary_dim, "opset": 23}
    tables, rows = ([sample(*s, pairs, seed=i) for i in (0, 1)] for s in ((9,), (2, 3)))
    check_rewrite("RotaryEmbedding", sample(2, 3, 16), *tables, positions, num_heads=2, **attrs)
    check_rewrite("RotaryEmbedding", sample(2, 5, 3, 8), *rows, dynamic=(0,), **attrs)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_normalizations(axis, dtype):
    x = sample(2, 3, 4, dtype=dtype, low=-900, high=900)  # its squares overflow FLOAT16
    scale, shift = (sample(*x.shape[axis:], dtype=dtype, seed=seed) for seed in (1, 2))
    common = {"axis": axis, "epsilon": 0.1, "dynamic": True}
    check_rewrite("LayerNormalization", x, scale, shift, outputs=3, opset=17, **common)
    check_rewrite("RMSNormalization", x, scale, opset=23, **common)


@pytest.mark.parametrize("shape", [(2, 6), (2, 6, 5), (1, 6, 2, 3)])
def test_group_normalization(shape):
    x, common = sample(*shape), {"num_groups": 2, "dynamic": True}
    check_rewrite("GroupNormalization", x, sample(6), sample(6, seed=1), opset=21, **common)


@pytest.mark.parametrize("p", [1, 2])
def test_lp_normalization_of_a_zero_vector(p):
    check_rewrite("LpNormalization", sample(3, 4) * np.float32([1, 0, 1, 1]), p=p, axis=0)
