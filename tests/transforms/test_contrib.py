"""The rewrites of onnxruntime's own operators, and their facts, against onnxruntime."""

import numpy as np
import onnx
import pytest

from onnxdoctor.errors import CannotFix
from onnxdoctor.ir.importer import load_model
from tests.transforms.harness import (
    Stored,
    apply_rewrite,
    one_node,
    operators,
    run,
    sample,
    sample_quantized,
)

U8, I8, I32 = np.uint8, np.int8, np.int32


def check(op, *operands, off_by=0, tolerance=1e-4, domain="com.microsoft", **keywords):
    """`off_by` is how far an integer may be off, where a product falls on a rounding boundary."""
    model, feed = one_node(op, *operands, domain=domain, **keywords)
    changed = apply_rewrite(model)
    assert not any(kind.startswith("com.") or kind == op for kind in operators(changed) - {"LSTM"})
    (expected,), (actual,) = run(model, [feed]), run(changed, [feed])
    for tensor, wanted, got in zip(load_model(model).outputs, expected, actual, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        assert onnx.helper.tensor_dtype_to_np_dtype(tensor.dtype) == wanted.dtype
        for inferred, size in zip(tensor.shape or (), wanted.shape, strict=bool(tensor.shape)):
            assert not isinstance(inferred, int) or inferred == size
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, tolerance, tolerance * np.abs(wanted).max())
        else:
            assert np.abs(got.astype(int) - wanted).max() <= off_by
            assert np.mean(got != wanted) <= 0.1
    return changed


def weight(*shape, **keywords):
    return Stored(sample(*shape, ties=False, **{"seed": 7} | keywords))


BATCH = {"dynamic": (0, 1)}


@pytest.mark.parametrize("op", ["Gelu", "FastGelu", "BiasGelu"])
@pytest.mark.parametrize("opset", [10, 17])
def test_gelu(op, opset):
    bias = [] if op == "Gelu" else [weight(8)]
    check(op, sample(2, 3, 8, low=-60, high=60), *bias, opset=opset, **BATCH)
    check(op, sample(2, 3, 8), *bias, opset=opset, **BATCH)


@pytest.mark.parametrize("opset", [11, 17, 18])
def test_skip_normalizations(opset):
    x, common = sample(2, 3, 8), {"opset": opset, "outputs": [1, 0, 0, 1], "epsilon": 0.01}
    for skip in (sample(2, 3, 8, seed=1), sample(3, 8)):
        vectors = [weight(8, seed=seed) for seed in range(3)]
        check("SkipLayerNormalization", x, skip, *vectors, **common)
        check("SkipLayerNormalization", x, skip, vectors[0], **common, dynamic=(0,))
        check("SkipSimplifiedLayerNormalization", x, skip, *vectors[:2], **common)
    check("SimplifiedLayerNormalization", x, weight(3, 8), axis=1, opset=opset, domain="")


@pytest.mark.parametrize("with_extras", [False, True])
def test_embed_layer_normalization(with_extras):
    ids, segments = (sample(2, 5, dtype=I32, low=0, high=high) for high in (9, 1))
    tables = [weight(10, 8), weight(7, 8), weight(2, 8), weight(8), weight(8, seed=1)]
    mask = np.array([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]], I32)
    if with_extras:
        positions = sample(2, 5, dtype=I32, low=0, high=6)
        operands = ids, segments, *tables, mask, positions
        check("EmbedLayerNormalization", *operands, outputs=3, opset=12, **BATCH)
    else:
        check("EmbedLayerNormalization", ids, None, *tables[:2], None, *tables[3:], outputs=2)
    stored = [
        Stored(sample_quantized(*table.array.shape, seed=i)) for i, table in enumerate(tables)
    ]
    scales, zeros = [0.01, 0.02, 0.03, 0.04, 0.05], [U8(n) for n in (100, 128, 0, 5, 200)]
    check("QEmbedLayerNormalization", ids, segments, *stored, mask, *scales, *zeros, outputs=2)


@pytest.mark.parametrize("flags", range(16))
def test_fused_matmul(flags):
    names = ("transA", "transB", "transBatchA", "transBatchB")
    attrs = {name: flags >> bit & 1 for bit, name in enumerate(names)}
    check("FusedMatMul", sample(3, 3, 3, 3), sample(3, 3, 3, 3, seed=1), alpha=0.5, **attrs)


def test_fused_layers():
    x, kernel = sample(1, 2, 5, 5), weight(3, 2, 3, 3)
    for activation, parameters in [
        ("Relu", None),
        ("Clip", [-1.0, 6.0]),
        ("LeakyRelu", [0.3]),
        ("HardSigmoid", [0.1, 0.4]),
    ]:
        attrs = {"activation": activation, "activation_params": parameters, "pads": [1, 1, 1, 1]}
        check("FusedConv", x, kernel, weight(3), sample(1, 3, 5, 5), **attrs)
    attrs = {"activation": "LeakyRelu", "activation_alpha": 0.3, "transB": 1, "alpha": 2.0}
    check("FusedGemm", sample(2, 4), weight(3, 4), weight(3), **attrs)
    check("CDist", sample(3, 4), sample(5, 4), metric="euclidean")


MASKS = {
    "none": None,
    "ends": np.array([2, 3], I32),
    "ends and starts": np.array([3, 2, 1, 0], I32),
    "flags": np.array([[1, 0, 1], [1, 1, 0]], I32),
    "flags for each query": np.tril(np.ones((2, 3, 3), I32)),
}


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
@pytest.mark.parametrize("dynamic", [False, (0,)])
def test_attention_masks(mask, dynamic):
    x, common = sample(2, 3, 8, low=-1, high=1), {"num_heads": 2, "dynamic": dynamic, "opset": 12}
    check("Attention", x, weight(8, 24), weight(24), mask, **common)
    operands = x, weight(8, 20), weight(20), mask, None, sample(2, 2, 3, 3)
    check("Attention", *operands, qkv_hidden_sizes=[4, 4, 12], scale=0.3, **common)
    if mask is None or mask.shape != (4,):
        key, value = sample(2, 3, 8, seed=1), sample(2, 3, 12)
        check("MultiHeadAttention", x, key, value, weight(28), mask, **common)


@pytest.mark.parametrize("dynamic", [False, (1,)])
@pytest.mark.parametrize(("queries", "keys"), [(1, 3), (2, 5), (5, 2)])
def test_unidirectional_attention_to_another_length(queries, keys, dynamic):
    operands = sample(2, queries, 8), sample(2, keys, 8, seed=1), sample(2, keys, 8, seed=2)
    common = {"num_heads": 2, "unidirectional": 1, "dynamic": dynamic}
    check("MultiHeadAttention", *operands, **common)
    cache = [Stored(sample(2, 2, 3, 4, seed=seed)) for seed in (3, 4)]
    check("MultiHeadAttention", *operands, None, None, None, *cache, outputs=3, **common)


@pytest.mark.parametrize("past", [0, 4])
def test_attention_with_a_cache(past):
    x, common = sample(2, 3, 8, low=-1, high=1), {"num_heads": 2, "unidirectional": 1}
    cache = sample(2, 2, 2, past, 4)
    check("Attention", x, weight(8, 24), weight(24), None, cache, outputs=2, **common)
    operands = x, sample(2, 3, 8, seed=1), sample(2, 3, 8, seed=2), None, None, None
    check("MultiHeadAttention", *operands, cache[0], cache[1], outputs=3, **common)
    check("MultiHeadAttention", x, sample(2, 2, 5, 4), sample(2, 2, 5, 4, seed=1), num_heads=2)
    operands = (
        sample_quantized(2, 3, 8),
        Stored(sample_quantized(8, 24)),
        weight(24),
        0.01,
        0.005,
        None,
    )
    check("QAttention", *operands, U8(120), U8(130), cache, outputs=2, **common)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("rotary_dim", [0, 4])
def test_rotary_embedding(interleaved, rotary_dim):
    caches = [weight(9, (rotary_dim or 8) // 2, seed=seed) for seed in (0, 1)]
    attrs = {"interleaved": interleaved, "rotary_embedding_dim": rotary_dim, "num_heads": 2}
    for x in (sample(2, 3, 16), sample(2, 2, 3, 8)):
        for positions in (np.array([4]), sample(2, 3, dtype=np.int64, low=0, high=8)):
            check("RotaryEmbedding", x, positions, *caches, dynamic=(0,), **attrs)


@pytest.mark.parametrize(
    ("length", "room", "totals"),
    [(4, 0, [4, 4]), (4, 0, [4, 2]), (1, 5, [6, 6]), (1, 5, [6, 3]), (1, 9, [4, 2]), (3, 2, [5])],
    ids=["prompt", "padded prompt", "token", "uneven token", "roomy cache", "second prompt"],
)
@pytest.mark.parametrize(
    "attrs",
    [
        {},
        {"do_rotary": 1, "softcap": 2.0, "scale": 0.4},
        {"do_rotary": 1, "rotary_interleaved": 1, "local_window_size": 2},
        {"smooth_softmax": 1},
    ],
    ids=str,
)
def test_group_query_attention(length, room, totals, attrs):
    batch = len(totals)
    query, key, value = (sample(batch, length, n * 16, seed=i) for i, n in enumerate((4, 2, 2)))
    past = [sample(batch, 2, room, 16, seed=seed) for seed in (0, 1)]
    rest = [*past, np.array(totals, I32) - 1, np.array(max(totals), I32)]
    rest += [weight(9, 8, low=-1, high=1, seed=s) for s in (0, 1)] if "do_rotary" in attrs else []
    common = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3, "dynamic": (0,)} | attrs
    check("GroupQueryAttention", query, key, value, *rest, **common)
    packed = np.concatenate([query, key, value], axis=2)
    check("GroupQueryAttention", packed, None, None, *rest, **common)


@pytest.mark.parametrize("dtype", [U8, I8])
def test_quantized_operators(dtype):
    def real(*shape, seed=0):
        return sample_quantized(*shape, dtype=dtype, seed=seed), 0.013 * (seed + 1), dtype(9 + seed)

    result, off = (0.031, dtype(40)), {"off_by": 1}
    check("QLinearAdd", *real(6, 9), *real(9, seed=1), *result, **off)
    check("QLinearMul", *real(6, 9), *real(9, seed=1), *result, **off)
    check("QLinearLeakyRelu", *real(6, 9), *result, alpha=0.3, **off)
    check("QLinearSigmoid", *real(6, 9), 1 / 256, dtype(0), **off)
    check("QLinearConcat", *result, *real(6, 9), *real(2, 9, seed=1), axis=0, **off)
    check("QLinearWhere", sample(6, 9, dtype=bool), *real(6, 9), *real(9, seed=1), *result, **off)
    for last in (0, 1):
        image = real(2, 6, 6, 6)
        check("QLinearGlobalAveragePool", *image, *result, channels_last=last, **off)
        attrs = {"kernel_shape": [3, 3], "strides": [2, 2], "channels_last": last}
        check("QLinearAveragePool", *image, *result, **attrs, **off)
    columns = Stored(sample_quantized(5, 8, dtype=dtype)), [0.01] * 5, Stored(np.full(5, 3, dtype))
    operands = *real(7, 8), *columns, Stored(np.arange(5, dtype=I32) * 900)
    check("QGemm", *operands, *result, transB=1, alpha=0.5, **off)
    check("QGemm", *operands, transB=1)


@pytest.mark.parametrize("axis", [1, -1])
def test_quantized_softmax(axis):
    model, feed = one_node(
        "QLinearSoftmax",
        sample_quantized(2, 5, 6),
        0.02,
        U8(9),
        1 / 256,
        U8(0),
        domain="com.microsoft",
    )
    for opset in (11, 13):
        attrs = [onnx.helper.make_attribute(*each) for each in (("axis", axis), ("opset", opset))]
        del model.graph.node[0].attribute[:]
        model.graph.node[0].attribute.extend(attrs)
        ((wanted,),), ((got,),) = run(model, [feed]), run(apply_rewrite(model), [feed])
        assert np.abs(got.astype(int) - wanted).max() <= 1


def test_dynamic_quantization():
    columns = (
        Stored(sample_quantized(8, 5)),
        [0.01, 0.02, 0.03, 0.04, 0.05],
        Stored(sample_quantized(5)),
    )
    check("DynamicQuantizeMatMul", sample(2, 3, 8, ties=False), *columns, weight(5), **BATCH)
    check(
        "MatMulIntegerToFloat",
        sample_quantized(2, 3, 8),
        columns[0],
        0.1,
        columns[1],
        U8(7),
        columns[2],
    )
    weights = [Stored(sample_quantized(2, size, 12, seed=size)) for size in (4, 3)]
    scheme = [0.004, 0.005], Stored(np.array([128, 120], U8))
    operands = sample(5, 2, 4, low=-1, high=1), *weights, weight(2, 24), *[None] * 4
    attrs = {"hidden_size": 3, "direction": "bidirectional", "outputs": 3, "tolerance": 0.03}
    check("DynamicQuantizeLSTM", *operands, *scheme, *scheme, **attrs)


@pytest.mark.parametrize("opset", [12, 17, 21])
@pytest.mark.parametrize(("bits", "depth"), [(4, 48), (4, 40), (8, 48), (2, 48)])
@pytest.mark.parametrize("with_zeros", [False, True])
def test_matmul_nbits(opset, bits, depth, with_zeros):
    packed, scales = Stored(sample_quantized(6, 3, 2 * bits)), weight(18, low=-0.1, high=0.1)
    zeros = Stored(sample_quantized(6 * -(-3 * bits // 8))) if with_zeros else None
    attrs = {"K": depth, "N": 6, "bits": bits, "block_size": 16, "opset": opset}
    check("MatMulNBits", sample(2, 3, depth), packed, scales, zeros, None, weight(6), **attrs)


def test_symmetric_four_bit_weights_stay_four_bits():
    operands = sample(2, 32), Stored(sample_quantized(6, 2, 8)), weight(12, low=0.1)
    changed = check("MatMulNBits", *operands, K=32, N=6, bits=4, block_size=16, opset=21)
    assert onnx.TensorProto.INT4 in [tensor.data_type for tensor in changed.graph.initializer]


@pytest.mark.parametrize("quant_type", [0, 1])
def test_matmul_bnb4(quant_type):
    operands = sample(2, 3, 23), Stored(sample_quantized(81)), weight(11, low=0.1)
    check("MatMulBnb4", *operands, K=23, N=7, block_size=16, quant_type=quant_type)


def test_gather_block_quantized():
    indices, scales = np.array([[0, 4], [-1, 2]]), weight(5, 2)
    check("GatherBlockQuantized", Stored(sample_quantized(5, 16)), indices, scales, block_size=16)
    int4 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)
    table, zeros = (Stored((sample_quantized(5, n, dtype=I8) // 16).astype(int4)) for n in (24, 2))
    check("GatherBlockQuantized", table, indices, scales, zeros, block_size=16)


def test_a_form_without_a_rewrite_says_why():
    operands = sample(2, 3, 8), weight(8, 24), weight(24)
    model, _ = one_node("Attention", *operands, num_heads=2, do_rotary=1, domain="com.microsoft")
    with pytest.raises(CannotFix, match="do_rotary"):
        apply_rewrite(model)
