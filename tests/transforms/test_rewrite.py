"""The registry, the selector, and the harness that tests the rewrites."""

import subprocess
import sys

import numpy as np
import pytest

from onnxdoctor.errors import CannotFix, require
from onnxdoctor.targets import releases
from onnxdoctor.transforms.rewrite import list_rewrites, rewrite
from tests.transforms.harness import (
    apply_rewrite,
    assert_same,
    check_rewrite,
    one_node,
    parse,
    plan_fix,
    run,
    sample,
)


def run_python(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True).split()


@pytest.mark.parametrize("first", ["rewrite", "opset", "ops.topk", "ops.function_bodies"])
def test_order_does_not_depend_on_imports(first):
    names = run_python(
        f"import onnxdoctor.transforms.{first}\n"
        "from onnxdoctor.transforms.rewrite import list_rewrites\n"
        "print(*(each.name for each in list_rewrites('ArgMax')))"
    )
    assert names == [
        *("fold_known_values", "plan_wider_types"),
        *("reverse_axis", "unsqueeze_vector", "select_on_last_axis", "expand_function_body"),
    ]


def test_rewrites_are_not_loaded_until_one_is_needed():
    loaded = run_python("import sys, onnxdoctor.transforms.opset; print(*sys.modules)")
    assert "onnxdoctor.transforms.rewrite" in loaded
    assert not [name for name in loaded if name.startswith("onnxdoctor.transforms.ops.")]


@pytest.mark.parametrize(("kind", "priority"), [("Pad", 40), ("Pad", 90), ("*", 40), ("*.Pad", 40)])
def test_equal_priorities_are_an_error(kind, priority):
    before = list_rewrites("Pad")
    with pytest.raises(ValueError, match=f"both have priority {priority}"):
        rewrite(kind, priority=priority)(lambda b, node: node.inputs[0])
    assert list_rewrites("Pad") == before


@rewrite("test.Choice", priority=10, when=lambda node: node.attrs.get("noisy"))
def add_noise(b, node):
    """Add noise."""
    return node.inputs[0] + b.RandomNormalLike(node.inputs[0])  # from 8.5, and has no rewrite


@rewrite("test.Choice")
def use_mish(b, node):
    """Use Mish."""
    require(not node.attrs.get("fails"), "fails is set")
    return b.Mish(node.inputs[0])  # from 10.0, and has a rewrite


def choose(target, **attrs):
    return plan_fix(one_node("Choice", sample(3), domain="test", **attrs)[0], releases(target))


def test_result_that_a_target_cannot_run_is_passed_over():
    assert choose("8.5", noisy=1).summary == "add noise"
    assert choose("8.2, 8.5", noisy=1).summary == "use Mish"


def test_only_rewrites_that_are_meant_for_the_node_give_a_reason():
    with pytest.raises(CannotFix, match=r"^fails is set$"):
        choose("8.2", fails=1)
    with pytest.raises(CannotFix, match=r"RandomNormalLike, which TensorRT 8\.2 lacks; fails is"):
        choose("8.2", fails=1, noisy=1)


def test_harness_fails_a_wrong_rewrite():
    with pytest.raises(AssertionError, match="Not equal"):
        check_rewrite("Relu", sample(9), decompose=lambda b, node: b.Abs(node.inputs[0]))


@pytest.mark.parametrize(
    "decompose",
    [
        lambda b, node: b.CumSum(*node.inputs, reverse=1),
        lambda b, node: b.Identity(b.CumSum(b.Identity(node.inputs[0]), 0, reverse=1)),
    ],
)
def test_harness_fails_a_rewrite_that_changes_nothing(decompose):
    with pytest.raises(AssertionError, match="changed nothing"):
        check_rewrite("CumSum", sample(9), 0, reverse=1, decompose=decompose)


def test_harness_does_not_fall_back_to_the_reference():
    model, feed = one_node("Relu", sample(9), opset=29)
    assert run(model, [feed], reference=True)
    with pytest.raises(Exception, match="ValidateOpsetForDomain"):
        run(model, [feed])


def test_harness_fails_a_rewrite_that_is_right_at_one_size_only():
    def decompose(b, node):
        return b.ReduceSum(node.inputs[0]) / 4

    check_rewrite("ReduceMean", sample(4), decompose=decompose)
    with pytest.raises(AssertionError, match="sizes"):
        check_rewrite("ReduceMean", sample(4), decompose=decompose, dynamic=True)


def test_if_selects_between_flags_without_where():
    model = parse(
        """g (bool c, bool[4] x) => (bool[4] y) {
            y = If (c) <then_branch = t () => (bool[4] a) { a = Not (x) },
                        else_branch = e () => (bool[4] k) { k = Identity (x) }>
        }""",
        opset=13,
    )
    feeds = [{"c": np.array(flag), "x": sample(4, dtype=bool)} for flag in (True, False)]
    assert_same(model, apply_rewrite(model, "If"), feeds)
