import numpy as np
import pytest

from onnxdoctor.errors import CannotFix
from onnxdoctor.transforms.ops.function_bodies import expand_function_body
from tests.transforms.harness import (
    apply_rewrite,
    assert_same,
    both_shapes,
    check_rewrite,
    one_node,
    operators,
    parse,
    sample,
)


@both_shapes
@pytest.mark.parametrize(
    ("op", "operands", "attrs"),
    [
        ("Selu", [sample(2, 5)], {}),  # the body reads the attributes' defaults
        ("Selu", [sample(2, 5)], {"alpha": 0.5, "opset": 18}),
        ("Celu", [sample(0, 5)], {"alpha": 2.0, "opset": 12}),
        ("Softmax", [sample(2, 5)], {"opset": 13}),  # axes is an attribute at 13, an input at 18
        ("Softmax", [sample(2, 5)], {"opset": 19, "axis": 0}),
        ("Clip", [sample(2, 5), None, 1.5], {}),
        ("CastLike", [sample(4), sample(1, dtype=np.int32)], {}),
        ("LayerNormalization", [sample(2, 5), sample(5)], {"outputs": 3}),
    ],
)
def test_body_computes_the_same(op, operands, attrs, dynamic):
    changed = check_rewrite(op, *operands, decompose=expand_function_body, dynamic=dynamic, **attrs)
    assert op not in operators(changed)


def test_body_is_the_fallback_in_a_subgraph_too():
    model = parse(
        """g (bool c, float[n] x) => (float[n] y) {
            y = If (c) <then_branch = t () => (float[n] a) { a = Softsign(x) },
                        else_branch = e () => (float[n] b) { b = Softsign(x) }> }""",
        opset=18,
    )
    changed = apply_rewrite(model, "Softsign")
    assert "Softsign" not in operators(changed)
    assert_same(model, changed)


def test_operator_without_a_body_has_no_fix():
    with pytest.raises(CannotFix):
        apply_rewrite(one_node("Sin", sample(3))[0])
