import numpy as np
import onnx
import pytest

from onnxdoctor.errors import CannotFix
from onnxdoctor.ir import edit
from onnxdoctor.ir.exporter import export_model
from onnxdoctor.ir.importer import load_model
from onnxdoctor.targets import NEWEST_OPSET
from onnxdoctor.transforms.opset import plan_lowering
from onnxdoctor.transforms.opset.legality import find_incompatibility
from onnxdoctor.transforms.quantization.emulation import SPEED_LOST
from tests.transforms.harness import (
    Static,
    Stored,
    assert_same,
    feeds_for,
    one_node,
    operators,
    parse,
    sample,
)

X = sample(2, 3, 4)
IMAGE = sample(1, 2, 4, 5)
INTS = sample(2, 5, dtype=np.int32)
BYTES = sample(2, 3, dtype=np.uint8, high=255)
SCALES = Stored(np.float32([0.5, 0.1, 0.02]))
ZERO_POINTS = Stored(np.uint8([0, 7, 255]))


def lower(model, opset):
    view = load_model(model)
    plan_lowering(view, opset).apply()
    edit.clean_up(view)
    result = view.file.filled(export_model(view))
    assert result.opset_import[0].version == opset
    return result


def case(op, *operands, **keywords):
    return pytest.param(op, operands, keywords, id=op)


CASES = [
    case("Softmax", X),
    case("Softmax", X, axis=0),
    case("LogSoftmax", X, axis=-2),
    case("Hardmax", X, axis=1),
    case("Squeeze", sample(1, 3, 1), [-1]),
    case("Unsqueeze", X, [0, -1]),
    case("ReduceMean", X, [-1], keepdims=0),
    case("ReduceMax", X),
    case("ReduceMax", sample(2, 3, dtype=bool), [1]),
    case("ReduceMin", sample(2, 3, dtype=bool), [0]),
    case("ReduceSum", X, [1], noop_with_empty_axes=1),
    case("ReduceSum", X, [], noop_with_empty_axes=1),
    case("ReduceSumSquare", X, noop_with_empty_axes=1),
    case("ReduceSum", X, []),
    case("Shape", X, start=-2),
    case("Shape", X, start=1, end=-1),
    case("Shape", X, start=-9, end=9),
    case("Split", X, [1, 3], axis=2, outputs=2),
    case("Split", X, Static(np.int64([0, 4])), axis=-1, outputs=2),
    case("Split", sample(7), num_outputs=3, outputs=3),
    case("Split", sample(6), num_outputs=3, outputs=3),
    case("Reshape", X, [4, 6], allowzero=1),
    case("Reshape", sample(0, 3), [3, 0], allowzero=1),
    case("ArgMax", INTS, axis=1, select_last_index=1),
    case("ArgMin", X, axis=-1, keepdims=0, select_last_index=1),
    case("Pad", X, [1, 2], 1.5, [-1]),
    case("Resize", IMAGE, None, [2.0, 1.5], axes=[3, 2], mode="linear"),
    case("Resize", IMAGE, None, None, [3, 7], axes=[2, 3]),
    case("Resize", IMAGE, None, [1.0, 1.0, 2.0, 2.0]),
    case("Max", INTS, INTS[::-1].copy(), Stored(np.int32(1))),
    case("Min", BYTES, Stored(np.uint8(100))),
    case("Clip", INTS, Stored(np.int32(1)), Stored(np.int32(-1))),
    case("Clip", INTS, None, Stored(np.int32(1))),
    case("Relu", INTS),
    case("Add", BYTES, BYTES),
    case("Pow", X, 3),
    case("Pow", INTS, 3),
    case("GatherND", X, np.int64([[[2], [0]], [[-1], [1]]]), batch_dims=1),
    case("Dropout", X, 0.5, Stored(np.False_), outputs=2),
    case("MaxPool", IMAGE, kernel_shape=[2, 2], dilations=[1, 1], ceil_mode=1),
    case("AveragePool", IMAGE, kernel_shape=[2, 2], dilations=[1, 1]),
    case("DequantizeLinear", BYTES, SCALES, ZERO_POINTS),
    case("QuantizeLinear", X, SCALES, ZERO_POINTS, axis=-2),
    case("QuantizeLinear", X, 0.5, output_dtype=onnx.TensorProto.INT8),
    case("GreaterOrEqual", X, 0.0),
    case("CastLike", X, INTS),
    case("HardSwish", X),
    case("Gelu", X, approximate="tanh"),
    case("LayerNormalization", X, Stored(sample(3, 4)), axis=1),
    case("GroupNormalization", IMAGE, [1.0, 2.0], [0.0, 1.0], num_groups=1),
]


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize(("op", "operands", "keywords"), CASES)
def test_one_node_keeps_its_meaning(op, operands, keywords, dynamic):
    model, feed = one_node(op, *operands, opset=22, dynamic=dynamic, **keywords)
    for opset in (17, 13, 11):
        assert_same(model, lower(model, opset), [feed])


def test_grid_sample_gets_its_old_mode_names():
    model, feed = one_node("GridSample", IMAGE, sample(1, 3, 3, 2), opset=20, mode="cubic")
    assert_same(model, lower(model, 17), [feed])


def test_subgraphs_and_their_constants_are_lowered():
    model = parse(
        """g (float[n,4] x, bool flag) => (float[n,1] y) <int64[1] axes = {1}> {
            y = If(flag) <
                then_branch = yes () => (float[n,1] a) { a = ReduceMean(x, axes) },
                else_branch = no () => (float[n,1] b) {
                    first = Constant<value_ints = [0]>()
                    last = Add(first, axes)
                    p = Softmax<axis = 0>(x)
                    b = ReduceL2(p, last)
                }
            >
        }""",
        18,
    )
    feeds = [feed | {"flag": np.array(flag)} for feed in feeds_for(model) for flag in (True, False)]
    assert_same(model, lower(model, 11), feeds)


def test_operators_that_the_lower_opset_has_are_kept():
    model, _ = one_node("LayerNormalization", X, Stored(sample(4)), opset=22)
    assert operators(lower(model, 17)) == {"LayerNormalization"}


def test_one_illegal_node_leaves_the_whole_model_as_it_was():
    model = parse(
        """g (float[2,3] x, uint8[n] file) => (float[2,3] y, uint8[h,w,3] image) {
            y = Gelu(x)
            [decode] image = ImageDecoder(file)
        }""",
        20,
    )
    view = load_model(model)
    with pytest.raises(CannotFix, match="ImageDecoder 'decode' can't be lowered to opset 17"):
        plan_lowering(view, 17)
    assert view.file.filled(export_model(view)) == model


def test_a_changed_default_is_seen():
    model, _ = one_node("RoiAlign", IMAGE, Stored(np.float32([[0, 0, 2, 2]])), [0], opset=16)
    assert "half_pixel" in find_incompatibility(load_model(model).graph.nodes[0], 13)


def test_what_is_lost_is_announced():
    model, _ = one_node("DequantizeLinear", BYTES, SCALES, ZERO_POINTS, opset=13)
    assert SPEED_LOST in plan_lowering(load_model(model), 11).notice
    model, _ = one_node("Reshape", X, Static(np.int64([4, 6])), opset=14, allowzero=1)
    assert "allowzero" in plan_lowering(load_model(model), 13).notice


def test_the_notice_of_a_rewrite_is_announced():
    model, _ = one_node("Dropout", X, 0.5, True, opset=13)
    assert "training mode" in plan_lowering(load_model(model), 11).notice


def test_an_invalid_axis_is_a_reason_and_no_crash():
    with pytest.raises(CannotFix, match="axis 3 is out of range"):
        plan_lowering(load_model(one_node("Softmax", X, axis=3)[0]), 11)


def test_an_opset_that_we_do_not_know_is_not_lowered():
    model = parse("g (float[2] x) => (float[2] y) { y = Relu(x) }", NEWEST_OPSET + 1)
    with pytest.raises(CannotFix, match="knows opsets up to"):
        plan_lowering(load_model(model), 17)


def test_batch_norm_of_opset_14_may_mix_types():
    learnt, measured = Stored(np.float32([1, 2])), Stored(np.float16([1, 2]))
    model, _ = one_node("BatchNormalization", IMAGE, learnt, learnt, measured, measured, opset=14)
    assert "one type" in find_incompatibility(load_model(model).graph.nodes[0], 13)
