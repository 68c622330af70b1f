from collections import Counter

import onnx
import pytest

from benchmarks import harm
from benchmarks.builds import Case, Verdict
from benchmarks.graphs import OPERATORS, draw, generate, networks
from benchmarks.predict.error_nodes import all_nodes, find_error_nodes
from benchmarks.predict.scoring import Claim, outcome
from tests.runtime.support import needs_rtx

CHAIN = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["" : 17]>
    main (int16[2] x, float[2] z) => (float[2] y) {
        [widen] a = Cast<to = 1>(x)
        [add] b = Add(a, z)
        [add_1x] y = Relu(b)
    }""")


def test_a_seed_gives_the_same_graphs():
    assert list(generate(3, 20)) == list(generate(3, 30))[:20]
    assert [case.model for case in generate(3, 20)] != [case.model for case in generate(4, 20)]


def test_every_recipe_draws_valid_graphs():
    for operator in OPERATORS:
        model = draw("valid", operator).model
        assert operator in {node.op_type for node in all_nodes(model)}
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)


def test_networks_are_valid_and_have_control_flow_and_ranges():
    cases = list(networks.generate(3, 100))
    assert cases[:20] == list(networks.generate(3, 20))
    for case in cases:
        onnx.shape_inference.infer_shapes(case.model, check_type=True)
        assert {"If", "Loop", "Scan"} & {node.op_type for node in all_nodes(case.model)}
    assert sum(case.profile.min != case.profile.max for case in cases) > 70


@needs_rtx
def test_fix_does_no_harm_to_networks():
    tester = harm.Tester(compares=True)
    found = Counter(row for case in networks.generate(3, 40) for row in tester.test(case))
    assert not found.keys() & {*harm.HARM, "rolled back"}
    assert found["rewritten"] > 2 and found["fixed"] > 8 and found["compared"] > 15


def test_graphs_vary_in_every_way():
    cases = list(generate(3, 600))
    inputs = [value.type.tensor_type for case in cases for value in case.model.graph.input]
    assert {len(each.shape.dim) for each in inputs} == set(range(10))
    assert len({each.elem_type for each in inputs}) > 9
    assert len({case.model.opset_import[0].version for case in cases}) > 20
    operators = Counter(node.op_type for case in cases for node in case.model.graph.node)
    assert all(operators[name] > 3 for name in ("If", "Loop", "Scan", "Wrap", "Constant", "Shape"))
    assert sum(case.profile.min != case.profile.max for case in cases) > 60


@pytest.mark.parametrize(
    ("error", "names"),
    [
        ("API Usage Error (add_0: ElementWiseOperation SUM must", {"add", "a", "z", "b"}),
        ("Error Code 4 (Tensor b has datatype FP8", {"b", "add", "add_1x"}),
        ("In node -1 with name: and operator: (importInput): UNSUPPORTED_NODE", {"x", "widen"}),
        ("Internal Error (Assertion padding failed", set()),
    ],
)
def test_blame_follows_the_message(error, names):
    assert find_error_nodes(CHAIN, error) == names


@pytest.mark.parametrize(
    ("stage", "place", "certain", "expected"),
    [
        ("parse", "add", True, "caught"),
        ("parse", "widen", True, "misplaced"),
        ("parse", "add", False, "warned"),
        ("built", "add", True, "false alarm"),
        ("built", "add", False, "passed"),
    ],
)
def test_only_an_error_on_the_blamed_node_is_a_catch(stage, place, certain, expected):
    verdict = Verdict(stage, "In node 1 with name: add and operator: Add")
    claims = [Claim("some-rule", (place,), "", certain)]
    assert outcome(Case("chain", CHAIN), verdict, claims) == expected
