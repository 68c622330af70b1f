"""Types that TensorRT lacks, and operators on bits and remainders, on edge values."""

import itertools

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import onnxdoctor
from onnxdoctor.ir import types
from onnxdoctor.ir.importer import load_model
from tests.transforms.harness import (
    Static,
    Stored,
    apply_rewrite,
    fixed,
    one_node,
    operators,
    parse,
    run,
    sample,
)

LACKING = [np.uint8, np.int16, np.uint16, np.uint32, np.uint64]
INTEGERS = [*LACKING, np.int8, np.int32, np.int64]


def edges(dtype, seed=0):
    info = np.iinfo(dtype)
    special = {0, 1, 2, 7, info.max, info.max - 1, info.max // 2, info.max // 2 + 1}
    special |= {info.min, info.min + 1, -1, -3} if info.min else set()
    drawn = sample(6, dtype=dtype, low=info.min, high=info.max, seed=seed)
    return np.concatenate([np.array(sorted(special), dtype), drawn])


def pairs(values, others=None):
    both = list(itertools.product(values, values if others is None else others))
    return [np.array(side, values.dtype) for side in zip(*both, strict=True)]


def fix_and_run(model, feed, target="rtx", unsafe=False):
    """The fixed model, and its outputs for a feed in whatever types it now takes."""
    changed = fixed(model, target, unsafe)
    taken = {i.name: types.to_numpy(i.type.tensor_type.elem_type) for i in changed.graph.input}
    return changed, run(changed, [{name: feed[name].astype(taken[name]) for name in taken}])[0]


def check(model, feed, wanted=None, **keywords):
    changed, results = fix_and_run(model, feed, **keywords)
    for expected, actual in zip(wanted or run(model, [feed])[0], results, strict=True):
        same_bits = expected.dtype == np.uint64 and actual.dtype == np.int64
        np.testing.assert_array_equal(actual.view(np.uint64) if same_bits else actual, expected)
    return changed


def check_node(op, *operands, wanted=None, target="rtx", **keywords):
    return check(*one_node(op, *operands, **keywords), wanted=wanted, target=target)


@pytest.mark.parametrize("dtype", LACKING)
def test_arithmetic_wraps_around(dtype):
    x, y = pairs(edges(dtype))
    for op in ("Add", "Sub", "Mul"):
        check_node(op, x, y)
    check_node("Less", x, y)
    check_node("Max", x, Stored(y), wanted=[np.maximum(x, y)])
    divisor = np.where(y == 0, 3, y).astype(dtype)
    check_node("Div", x, divisor)
    check_node("Mod", x, divisor)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_bitwise_operators(dtype):
    x, y = pairs(edges(dtype))
    for op, result in (("And", x & y), ("Or", x | y), ("Xor", x ^ y)):
        check_node(f"Bitwise{op}", x, y, wanted=[result])
    check_node("BitwiseNot", x, wanted=[~x])
    for mask in map(dtype, (1, 15, 0b111000, 0b1010)):
        check_node("BitwiseAnd", x, mask, wanted=[x & mask])


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("direction", ["LEFT", "RIGHT"])
def test_shifts(dtype, direction):
    bits = np.iinfo(dtype).bits
    counts = [0, 1, 5, bits - 2, bits - 1, bits, bits + 9, *([-1] if np.iinfo(dtype).min else [])]
    x, count = pairs(edges(dtype), counts)
    model, feed = one_node("BitShift", x, count, direction=direction, opset=28)
    check(model, feed, run(model, [feed], reference=True)[0])


@pytest.mark.parametrize("fmod", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_remainder_of_floats_is_exact(fmod, dtype):
    special = [0, 1, -1, 0.1, -0.3, 3, 360, 2 * np.pi, 60000, 1e-3, np.inf, -np.inf, np.nan]
    x, y = pairs(np.concatenate([special, sample(20, low=-500, high=500)]).astype(dtype))
    remainder = np.fmod if fmod else np.mod
    for divisor, max_nodes in ((y, 70), (dtype(-2), 20)):
        model, feed = one_node("Mod", x, divisor, fmod=fmod, opset=28)
        changed = apply_rewrite(model)
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(run(changed, [feed])[0][0], remainder(x, divisor))
        assert len(changed.graph.node) < max_nodes


def test_remainder_of_integers_on_a_release_without_mod():
    x, y = pairs(np.array([-7, -6, -1, 1, 3, 6, 100], np.int32))
    for fmod in (0, 1):
        assert "Mod" not in operators(check_node("Mod", x, y, fmod=fmod, opset=13, target="8.2"))


@pytest.mark.parametrize(("real", "integer"), [(np.float32, np.int32), (np.float16, np.uint16)])
def test_bit_casts(real, integer):
    info = np.finfo(real)
    special = [0.0, -0.0, 1, -2.5, info.max, info.tiny, info.smallest_subnormal, np.inf, -np.inf]
    drawn = sample(300, dtype=integer, low=np.iinfo(integer).min, high=np.iinfo(integer).max).view(
        real
    )
    x = np.concatenate([np.array(special, real), np.nextafter(real([2, 1024]), real(0)), drawn])
    to = {"to": helper.np_dtype_to_tensor_dtype(np.dtype(real)), "opset": 26}
    check_node("BitCast", x.view(integer), **to, wanted=[x])
    x = x[~np.isnan(x)]
    to["to"] = helper.np_dtype_to_tensor_dtype(np.dtype(integer))
    check_node("BitCast", x, **to, wanted=[x.view(integer)])


def round_trip(name, source="float", attrs="", opset=25):
    return parse(
        f"""g ({source}[n] x) => (float[n] y) {{
            narrow = Cast <to = {getattr(TensorProto, name)} {attrs}> (x)
            y = Cast <to = 1> (narrow)
        }}""",
        opset,
    )


@pytest.mark.parametrize("name", ["E4M3FN", "E4M3FNUZ", "E5M2", "E5M2FNUZ"])
@pytest.mark.parametrize("saturate", [0, 1])
def test_casts_to_eight_bit_floats(name, saturate):
    grid = np.arange(256, dtype=np.uint8).view(types.to_numpy(types.BY_NAME[f"FLOAT8{name}"]))
    grid = np.unique(grid.astype(np.float32))
    ties = (grid[1:] + grid[:-1]) / 2
    x = np.concatenate([grid, ties, np.nextafter(ties, 0), np.float32([1e9, -np.inf, 1e-30])])
    model = round_trip(f"FLOAT8{name}", attrs=f", saturate = {saturate}")
    check(model, {"x": x}, run(model, [{"x": x}], reference=True)[0])


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_cast_to_a_power_of_two(mode):
    x = np.float32([1, 1.1, 1.5, 1.9, 2, 0.124, 0.125, 3e20, 1e-20, np.nextafter(np.float32(4), 0)])
    model = round_trip("FLOAT8E8M0", attrs=f', round_mode = "{mode}"')
    check(model, {"x": x}, run(model, [{"x": x}], reference=True)[0])


@pytest.mark.parametrize("name", ["INT2", "UINT4", "INT4", "UINT8", "INT16", "UINT32", "UINT64"])
def test_casts_to_integers(name):
    check(round_trip(name, "int64"), {"x": edges(np.int64)})
    low, high = types.get_limits(types.BY_NAME[name])
    check(round_trip(name), {"x": sample(50, low=low * 0.99, high=high * 0.99)})


def test_a_cast_to_four_bits_rounds_once():
    x = np.float32([0.49999997, -0.49999997, 0.5, -0.5, 2.5])
    check(round_trip("INT4"), {"x": x}, [np.float32([0, 0, 1, -1, 3])])


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("axes", [[1], Static(np.array([1]))], ids=["constant", "run-time"])
@pytest.mark.parametrize("op", ["ReduceL2", "ReduceLogSum", "ReduceLogSumExp"])
def test_roots_and_logarithms_of_integers_are_lossy(op, axes, dtype, tmp_path):
    """Through FLOAT, the LogSumExp of these rows is -8 and 2^24, where onnxruntime keeps both."""
    x = np.array([[-9, -20, -30, -40], [2**24 + 1, 0, 0, 0]], dtype)
    model, _ = one_node(op, x, axes, dynamic=[0])
    path, keywords = tmp_path / "fixed.onnx", {"target": "rtx", "verify": False}
    result = onnxdoctor.fix(model, path, **keywords)
    assert not result.succeeded and any(finding.loss for finding in result.remaining.findings)
    result = onnxdoctor.fix(model, path, unsafe=True, **keywords)
    assert result.succeeded and any("off by one" in change.loss for change in result.changes)


def test_wrapping_before_integers_could_be_compared():
    model = parse(
        """g (int32[4] x) => (int32[4] y) {
            narrow = Cast <to = 5> (x)
            y = Cast <to = 6> (narrow)
        }""",
        opset=8,
    )
    check(model, {"x": np.int32([-40000, -1, 0, 40000])}, [np.int32([25536, -1, 0, -25536])])


@pytest.mark.parametrize("target", ["rtx", "10.0", "8.6"])
def test_relu_of_integers_keeps_every_bit(target):
    check_node("Relu", edges(np.int32), target=target, opset=14)


def test_inputs_and_outputs_keep_a_type_that_the_target_has():
    model, feed = one_node("MaxPool", edges(np.uint8)[None, None], kernel_shape=[3])
    for target, dtype in (("rtx", types.UINT8), ("8.5", types.UINT8), ("8.4", types.INT32)):
        view = load_model(check(model, feed, target=target))
        assert [tensor.dtype for tensor in (*view.inputs, *view.outputs)] == [dtype, dtype]


def test_a_region_runs_through_loops_and_branches():
    model = parse(
        """g (uint16[3] x, bool c) => (uint16[3] y, uint16[4,3] steps)
        <int64 n = {4}, bool go = {1}> {
            last, steps = Loop (n, go, x) <body = b (int64 i, bool more, uint16[3] state)
                => (bool again, uint16[3] next, uint16[3] seen) {
                again = Identity (more)
                next = Mul (state, x)
                seen = Identity (state)
            }>
            y = If (c) <
                then_branch = t () => (uint16[3] a) { a = Add (last, x) },
                else_branch = e () => (uint16[3] k) {
                    k = Constant <value = uint16[3] {1, 2, 65535}> ()
                }
            >
        }""",
        opset=17,
    )
    for condition in (True, False):
        changed = check(model, {"x": np.uint16([3, 300, 65535]), "c": np.array(condition)})
    onnx.checker.check_model(changed, full_check=True)
    assert "Cast" not in operators(changed)


@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMin"])
@pytest.mark.parametrize("length", [0, 2])
def test_bool_in_a_reduction(op, length):
    x = sample(9, length, dtype=bool)
    wanted = x.any(1) if op == "ReduceMax" else x.all(1)
    check_node(op, x, [1], keepdims=0, dynamic=True, wanted=[wanted])
