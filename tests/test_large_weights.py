"""`check` holds a chunk of a weight at a time, in its rules and in the plans of their fixes."""

import itertools
import tracemalloc

import numpy as np
import pytest
from onnx import helper, numpy_helper

import onnxdoctor
from benchmarks.stress import big_weights
from onnxdoctor.io import arrays, disk, store
from onnxdoctor.ir.importer import load_model
from onnxdoctor.transforms import constant_folding
from onnxdoctor.transforms.quantization.schemes import Scheme
from onnxdoctor.transforms.quantization.tiles import read_tiles
from tests.transforms.harness import Stored, assert_same, fixed, one_node, operators, run

SIZE = 3 << 20


def write(folder, kind, storage, size):
    path = folder / "m.onnx"
    path.write_bytes(big_weights.make_model(folder, "m", kind, storage, size).SerializeToString())
    return path


@pytest.mark.parametrize(
    ("kind", "storage"),
    list(zip(big_weights.KINDS, itertools.cycle(big_weights.STORAGES))),
    ids=lambda each: getattr(each, "__name__", each),
)
def test_check_never_holds_a_whole_weight(tmp_path, monkeypatch, kind, storage):
    monkeypatch.setattr(disk, "MAY_MAP", False)  # tracemalloc can't see a mapping
    monkeypatch.setattr(arrays, "CHUNK_ELEMENTS", 1 << 14)
    monkeypatch.setattr(constant_folding, "MAX_PLANNED", 1 << 14)
    monkeypatch.setattr(store, "_VARINT_BLOCK", 1 << 13)
    for target in ("rtx", "all"):
        onnxdoctor.check(write(tmp_path, kind, storage, SIZE >> 4), target=target)  # imports
        path = write(tmp_path, kind, storage, SIZE)
        tracemalloc.start()
        try:
            result = onnxdoctor.check(path, target=target)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert "internal-error" not in {finding.rule for finding in result.findings}
        assert peak < SIZE / 3  # the scales of `fake_quantized` alone are that large


@pytest.mark.parametrize("chunk", [5, 24, 100, 10**4])
@pytest.mark.parametrize(("axis", "block"), list(itertools.product([0, 1, -1], [0, 2, 4])))
def test_tiles_pair_each_value_with_its_scale_and_zero_point(monkeypatch, chunk, axis, block):
    monkeypatch.setattr(arrays, "CHUNK_ELEMENTS", chunk)
    rng, shape = np.random.default_rng(0), [6, 7, 10]
    values = rng.integers(0, 256, shape, np.uint8)
    shape[axis] = -(-shape[axis] // (block or 1))
    shape = shape if block else [shape[axis]]
    scales, zeros = rng.random(shape, np.float32), rng.integers(0, 256, shape, np.uint8)
    operands = map(Stored, (values, scales, zeros))
    model, _ = one_node("DequantizeLinear", *operands, opset=21, axis=axis, block_size=block)
    [node] = load_model(model).graph.nodes
    tiles = [(v - z) * s for v, s, z in read_tiles(node.inputs[0], Scheme.of(node))]
    assert max(tile.size for tile in tiles) <= chunk
    [[expected]] = run(model, [{}])
    np.testing.assert_array_equal(np.sort(np.concatenate(tiles, None)), np.sort(expected, None))


def multiply(values, zero, scale=0.5, transposed=False):
    constants = {"w": values, "s": np.float32(scale), "z": np.uint8(zero)}
    nodes = [
        helper.make_node("Transpose" if transposed else "Identity", ["w"], ["q"]),
        helper.make_node("DequantizeLinear", ["q" if transposed else "w", "s", "z"], ["d"]),
        helper.make_node("MatMul", ["x", "d"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(name, 1, [1, len(values)]) for name in "xy")
    stored = [numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items()]
    graph = helper.make_graph(nodes[not transposed :], "g", [x], [y], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("last", "zero", "scale", "fits"),
    [(137, 10, 0.5, True), (138, 10, 0.5, False), (0, 128, 0.5, True), (0, 128, -0.5, False)],
)
def test_the_last_weight_decides_whether_they_stay_quantized(
    monkeypatch, transposed, last, zero, scale, fits
):
    monkeypatch.setattr(arrays, "CHUNK_ELEMENTS", 1000)
    monkeypatch.setattr(constant_folding, "MAX_PLANNED", 1000)
    values = np.random.default_rng(0).integers(1, 100, (80, 80), np.uint8)
    values[-1, -1] = last
    model = multiply(values, zero, scale, transposed)
    changed = fixed(model)
    assert ("DequantizeLinear" in operators(changed)) == fits
    assert_same(model, changed, tolerance=0.05)
