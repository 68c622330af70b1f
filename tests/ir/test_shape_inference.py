import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxdoctor.ir import dims, types
from onnxdoctor.ir.facts import Origin
from onnxdoctor.ir.importer import load_model
from onnxdoctor.ir.shape_inference import infer_at_shapes
from tests.transforms.harness import parse, run

NUMBERS = "<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] open = {-1}>"


def output_of(nodes, inputs="float[n,t,8] x"):
    return load_model(parse(f"g ({inputs}) => (y) {NUMBERS} {{ {nodes} }}", 17)).outputs[0]


@pytest.mark.parametrize(
    ("nodes", "shape"),
    [
        ("y = Flatten(x)", "[n,8*t]"),
        ("y = Concat<axis = 1>(x, x)", "[n,2*t,8]"),
        (
            "s = Shape<end = 1>(x) to = Concat<axis = 0>(s, open, two) y = Reshape(x, to)",
            "[n,4*t,2]",
        ),
        ("s = Shape(x) y = ConstantOfShape(s)", "[n,t,8]"),
        ("y = MaxPool<kernel_shape = [3]>(x)", "[n,t,6]"),
        ("y = NonZero(x)", "[3,?]"),
        ("y = Slice(x, one, open, one)", "[n,?,8]"),
    ],
)
def test_symbolic_shapes(nodes, shape):
    assert dims.format_shape(output_of(nodes).shape) == shape


@pytest.mark.parametrize(
    ("nodes", "origin"),
    [
        ("s = Shape(x) y = Gather(s, two)", Origin.CONSTANT),
        ("s = Shape(x) y = Gather(s, one)", Origin.SHAPE),
        ("y = ReduceMax(x)", Origin.DATA),
        ("z = NonZero(x) y = Shape(z)", Origin.DATA),
        ("y = RandomNormal<shape = [2]>()", Origin.DATA),
    ],
)
def test_origins(nodes, origin):
    assert output_of(nodes).origin is origin


def test_axes_that_share_a_placeholder_name_are_not_taken_for_equal():
    nodes = "s = Shape(x) a = Gather(s, zero) b = Gather(s, one) y = Equal(a, b)"
    assert output_of(nodes, "float[size,size] x").value is None


def test_a_signal_may_lack_its_last_axis():
    nodes = 'hop = Squeeze(two) y = STFT<onesided = 0>(x, hop, "", hop)'
    assert output_of(nodes, "float[1,8] x").shape == (1, 4, 2, 2)


def test_a_declared_shape_is_ignored():
    model = load_model(parse("g (float[2,3] x) => (float[9] y) { y = Transpose(x) }", 17))
    assert model.outputs[0].shape == (3, 2)


def test_a_loop_carried_tensor_that_grows_has_a_dynamic_dimension():
    body = """(int64 i, bool go, float[2,1] past) => (bool again, float[] longer) {
        again = Identity(go) longer = Concat<axis = 1>(past, x) }"""
    shape = output_of(f'y = Loop(two, "", x) <body = step {body}>', "float[2,1] x").shape
    assert shape[0] == 2 and dims.depends_on_data(shape[1])


def test_facts_under_a_profile_leave_the_model_as_it_was():
    y = output_of("y = Flatten(x)")
    assert infer_at_shapes(y.graph.model, {"x": (2, 5, 8)})[y].shape == (2, 40)
    assert dims.format_shape(y.shape) == "[n,8*t]"


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    op=st.sampled_from(["Div", "Mod", "Mod<fmod = 1>", "Sub", "Mul", "Min"]),
    left=st.integers(-50, 50),
    right=st.integers(-9, 9).filter(bool),
)
def test_integer_arithmetic_agrees_with_onnxruntime(op, left, right):
    numbers = f"<int64[1] a = {{{left}}}, int64[1] b = {{{right}}}>"
    proto = parse(f"g () => (int64[1] y) {numbers} {{ y = {op}(a, b) }}", 17)
    y = load_model(proto).outputs[0]
    assert y.dtype == types.INT64
    np.testing.assert_array_equal(y.value, run(proto, [{}])[0][0])


@settings(max_examples=100, derandomize=True, deadline=None)
@given(start=st.integers(-8, 8), end=st.integers(-8, 8), step=st.sampled_from([-2, -1, 1, 3]))
def test_a_slice_of_a_shape_agrees_with_onnxruntime(start, end, step):
    numbers = f"<int64[1] a = {{{start}}}, int64[1] b = {{{end}}}, int64[1] c = {{{step}}}>"
    nodes = 's = Shape(x) y = Slice(s, a, b, "", c)'
    proto = parse(f"g (float[2,3,4,5] x) => (int64[] y) {numbers} {{ {nodes} }}", 17)
    expected = run(proto, [{"x": np.zeros((2, 3, 4, 5), np.float32)}])[0][0]
    assert load_model(proto).outputs[0].value.tolist() == expected.tolist()
