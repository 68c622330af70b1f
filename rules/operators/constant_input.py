from collections.abc import Iterator
from dataclasses import replace

from onnxdoctor.ir.op_traits import CASTS
from onnxdoctor.ir.schema import get_named_input
from onnxdoctor.ir.traversal import skip_copies
from onnxdoctor.rule_api import (
    CannotFix,
    Context,
    Fix,
    Node,
    Origin,
    Problem,
    Severity,
)
from onnxdoctor.rules.operators._base import TableRule, is_dynamic
from onnxdoctor.targets.constraints import ConstantConstraint
from onnxdoctor.transforms.constant_folding import plan_constant

SOURCES = {
    Origin.CONSTANT: "is computed by another node",
    Origin.SHAPE: "depends on dynamic dimensions",
    Origin.DATA: "is known only at run time",
}


class ConstantInput(TableRule[ConstantConstraint]):
    """An input that TensorRT needs at build time is computed by the graph.

    Axes, bounds and the like are inputs in ONNX, but fixed parameters of TensorRT's layers. Some
    must be an initializer or a Constant node, so that even a computation on constants is rejected.
    Others may be anything that folds at build time.

    Fix safety: `fix` folds the input into a constant, or else rewrites the node so that it can be
    computed. Both are exact, unless a Dropout has to be removed, which needs `--unsafe`.
    """

    name = "constant-input"
    cure = (
        "Make the value a constant at export, or fold it. If it comes from a model input that "
        "never varies, give that with --value."
    )
    messages = (
        r"must (be|resolve to) (an initializer|a build-time constant|a constant)",
        r"only supports (the \w+ input|input \w+) as an initializer",
        r"should be a constant tensor",
        r"does not support dynamic axes",
        r"resolvedWeights\(\w+\)|\.is_weights\(\)|\.allValuesKnown\(\)",
        r"(is required to be|must) an initializer",
        r"[Ss]queeze axis is not",
        r"For range operator with dynamic inputs, this version of TensorRT only supports INT32",
    )
    kind = ConstantConstraint

    def check(self, context: Context) -> Iterator[Problem]:
        for problem in super().check(context):
            tensor = get_named_input(problem.node, problem.detail.input)
            assert tensor is not None
            # Our inference may have lost a dimension that TensorRT knows.
            is_doubtful = tensor.origin is Origin.SHAPE and not any(
                is_dynamic(element, context) for element in tensor.fact.elements or ()
            )
            if problem.detail.kind == "build-time" and is_doubtful:
                message = f"{problem.message}; `check --build` tells whether they are static"
                problem = replace(problem, message=message, severity=Severity.WARNING)
            yield problem

    def find_violation(self, node: Node, row: ConstantConstraint) -> str | None:
        tensor = get_named_input(node, row.input)
        if tensor is None or tensor.is_stored:
            return None
        if row.kind == "build-time" and tensor.origin is Origin.CONSTANT:
            return None
        if row.kind == "cast" and skip_copies(tensor, CASTS | {"Identity"}).is_stored:
            return None
        what, source = row.input or "first input", SOURCES[tensor.origin]
        return f"{node.op}'s {what} must be a constant, but '{tensor.name}' {source}"

    def fix(self, problem: Problem, context: Context) -> Fix:
        tensor = get_named_input(problem.node, problem.detail.input)
        assert tensor is not None
        try:
            return plan_constant(tensor)
        except CannotFix as not_constant:
            try:
                return super().fix(problem, context)
            except CannotFix:  # the first reason says what to do; a rewrite's would repeat it
                raise not_constant from None
