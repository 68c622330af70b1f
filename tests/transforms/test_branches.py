"""Fixes of an If whose branches return different shapes, and how deep any fix may nest."""

import onnx
import pytest

import onnxdoctor
from benchmarks.builds import Case
from benchmarks.stress.growth_models import make_model
from onnxdoctor.core.profile import Profile
from onnxdoctor.errors import CannotFix
from onnxdoctor.ir.importer import load_model
from onnxdoctor.ir.limits import MAX_PARSED_DEPTH
from onnxdoctor.transforms.replacement import plan_replacement
from tests.runner import run, save
from tests.transforms.harness import assert_same, feeds_for, fixed, operators, parse

UNEVEN = """If(c) <then_branch = a () => (float[] a) { a = Unsqueeze(x, zero) },
                   else_branch = b () => (float[] b) { b = Neg(x) }>"""


def measure_depth(model):
    return max(graph.depth for graph in load_model(model).graphs())


def nest(depth, node):
    """Text that computes t0 by `node`, inside that many Ifs."""
    text = f"t{depth} = {node}"
    for level in range(depth, 0, -1):
        text = f"""t{level - 1} = If(d) <then_branch = a () => (float[2,3] t{level}) {{ {text} }},
            else_branch = b () => (float[2,3] e{level}) {{ e{level} = Abs(x) }}>"""
    return text


def make_graph(nodes):
    return parse(
        f"""g (float[2,3] x, bool c, bool d) => (float[] t0)
        <int64[1] zero = {{0}}, int64[2] size = {{2, 3}}, int64[2] keep = {{0, -1}}>
        {{ {nodes} }}""",
        17,
    )


def test_a_chain_of_squeezes_stays_readable_and_builds(project, builder):
    model = make_model("squeezes", 40)
    path = save("model.onnx", model)
    assert run("fix", path, "-o", path, "--no-verify", "--target", "rtx").code == 0
    result = onnx.load(path)
    assert measure_depth(result) == 0
    assert_same(model, result, feeds_for(model, T=1) + feeds_for(model, T=3))
    shapes = Profile({"x": (1, 8, 1)}, {"x": (2, 8, 3)}, {"x": (4, 8, 5)})
    assert builder.verdict(Case("squeezes", result, shapes)).built


@pytest.mark.parametrize(
    ("after", "is_removed"),
    [
        ("s = Sin(i)  t0 = Reshape(s, size)", True),
        ("t0 = Flatten<axis=0>(i)", True),
        ("t0 = Reshape(i, keep)", False),  # the first dimension is 1 or 2
        ("t0 = Flatten(i)", False),
        ("s = Softmax<axis=0>(i)  t0 = Reshape(s, size)", False),
        ("s = Add(i, x)  t0 = Reshape(s, size)", False),
    ],
)
def test_an_if_that_only_reshapes_goes_unless_its_shape_matters(after, is_removed):
    model = make_graph(f"i = {UNEVEN.replace('Neg', 'Identity')}  {after}")
    result = fixed(model)
    assert ("If" not in operators(result)) == is_removed
    assert_same(model, result, feeds_for(model, 6))


def test_branches_are_merged_only_as_deep_as_tensorrt_parses(builder):
    def make(depth):
        return make_graph(f"i = {UNEVEN}  {nest(depth, 'Reshape(i, size)')}")

    deepest = fixed(make(MAX_PARSED_DEPTH - 1))
    assert measure_depth(deepest) == MAX_PARSED_DEPTH
    assert builder.verdict(Case("deepest", deepest)).built
    result = onnxdoctor.fix(make(MAX_PARSED_DEPTH), target="rtx", verify=False)
    assert not result.changes and not result.undone
    assert "over 24 deep" in result.remaining.findings[0].obstacle


@pytest.mark.parametrize("levels", [1, 2])
def test_no_rewrite_nests_deeper(levels):
    def wrap(b, node, count=levels):
        def emit(inner):
            return wrap(inner, node, count - 1)

        if not count:
            return b.Sin(node.inputs[0])
        condition = b.model.inputs[1]
        return b.If(condition, then_branch=b.subgraph(emit), else_branch=b.subgraph(emit))

    def plan(depth):
        nodes = load_model(make_graph(nest(depth, "Sin(x)"))).graph.walk()
        return plan_replacement(next(node for node in nodes if node.op == "Sin"), wrap, "wrap")

    assert plan(MAX_PARSED_DEPTH - levels).summary == "wrap"
    with pytest.raises(CannotFix, match="over 24 deep"):
        plan(MAX_PARSED_DEPTH - levels + 1)
