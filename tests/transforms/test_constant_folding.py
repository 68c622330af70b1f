import pytest

from onnxdoctor.ir.exporter import export_model
from onnxdoctor.ir.importer import load_model
from onnxdoctor.transforms.constant_folding import can_fold, fold_model
from tests.transforms.harness import assert_same, feeds_for, parse


def fold(proto):
    model = load_model(proto)
    fold_model(model)
    assert not can_fold(model)
    return model.file.filled(export_model(model))


def ops(proto):
    return [node.op_type for node in proto.graph.node]


@pytest.mark.parametrize(
    ("weights", "nodes"),
    [
        (
            "int64[2] k = {5, 3}, float half = {0.5}",
            "a = Cast<to = 1>(k) b = Mul(a, half) c = Cast<to = 7>(b) w = Cast<to = 1>(c)",
        ),
        ("float unused = {0}", "s = Shape<start = 1>(x) w = Cast<to = 1>(s)"),
        ("float[2] k = {1, 2}", "a = Sin(k) w = Softmax(a)"),
        (
            "bool c = {0}, float[2] k = {1, 2}",
            """w = If(c) <then_branch = t () => (float[2] a) { a = Neg(k) },
                else_branch = e () => (float[2] a) <float[2] own = {7, 8}> { a = Mul(own, k) }>""",
        ),
    ],
)
def test_constants_fold_to_the_same_outputs(weights, nodes):
    proto = parse(f"g (float[n,2] x) => (float[n,2] y) <{weights}> {{ {nodes} y = Add(x, w) }}", 17)
    assert ops(fold(proto)) == ["Add"]
    assert_same(proto, fold(proto), feeds_for(proto))


@pytest.mark.parametrize(
    ("weights", "node"),
    [
        ("float unused = {0}", "RandomNormal<shape = [2]>()"),
        ("int64[2] k = {524288, 524288}", "ConstantOfShape(k)"),
        ("int8[2] k = {1, 2}, float scale = {0.5}", "DequantizeLinear(k, scale)"),
    ],
)
def test_random_operators_huge_tensors_and_quantized_weights_stay(weights, node):
    proto = parse(f"g (float[1] x) => (float[] y) <{weights}> {{ w = {node} y = Add(x, w) }}", 17)
    assert ops(fold(proto)) == ops(proto)


def test_an_operator_whose_body_depends_on_types_folds():
    proto = parse(
        """g () => (float[1,2,2] y) <float[1,2,2] x = {1, 2, 4, 8}, float[2] k = {1, 2}> {
            y = GroupNormalization <num_groups = 1> (x, k, k)
        }""",
        opset=21,
    )
    assert ops(fold(proto)) == ["Identity"]
    assert_same(proto, fold(proto))


def test_dynamic_dimensions_stay():
    proto = parse("g (float[n,2] x) => (int64[2] y) { y = Shape(x) }", 17)
    assert ops(fold(proto)) == ["Shape"]


def test_a_constant_output_keeps_its_name():
    proto = parse("g (float[3,2] x) => (int64[2] y) { y = Shape(x) }", 17)
    assert ops(fold(proto)) == ["Identity"]
    assert fold(proto).graph.output == proto.graph.output
    assert_same(proto, fold(proto), feeds_for(proto))
