from onnxdoctor.ir.schema import get_named_input
from onnxdoctor.ir.types import format_type
from onnxdoctor.rule_api import Context, Fix, Node, Problem, first_fix, select_rewrite
from onnxdoctor.rules.operators._base import TableRule
from onnxdoctor.targets.constraints import TypeConstraint


class OperatorType(TableRule[TypeConstraint]):
    """An operator gets an element type that TensorRT supports, but not for this operator.

    The parser or the builder rejects the node: matrix products support no integers, several
    activations no BFLOAT16, and so on. The limits differ by release.

    Fix safety: `fix` runs the node in another type between Casts, or decomposes it. That is exact
    unless integers may be too large for the other type, which needs `--unsafe`.
    """

    name = "operator-type"
    cure = (
        "Cast the input to a type that the operator supports, usually FLOAT, and the result back."
    )
    messages = (
        r"Found unsupported input type of (INT32|INT64|BOOL|INT8)",
        r"does not support the given operator \w+ with the given input data type",
        r"Elementwise layer (does not support|only supports) operator",
        r"has type (Int32|Int64|Bool|Float|Int8) but must have type",
        r"Only (FLOAT|float).* supported",
        r"only supports .* input types for Range",
        r"ISelectLayer must have `thenInput` and `elseInput` of same types",
        r"Could not infer output types for operation: \d+: (deconv|einsum)",
        r"The fmod attribute is set to 0",
        r"(does not|doesn't) support (activations on )?(INT32|BOOL)\b",
        r"only supports FLOAT or INT32 inputs",
        r"getType\(\) == DataType::kINT32 \|\|",
        r"kRANDOM_NORMAL only support `output` type",
        r"First tensor rank is -1",
        r"isInt32 \|\| isInt64",
    )
    kind = TypeConstraint

    def find_violation(self, node: Node, row: TypeConstraint) -> str | None:
        tensor = get_named_input(node, row.input)
        if tensor is None:
            return None
        name = format_type(tensor.dtype)
        if name == "UINT8" and tensor.is_stored and "int32" in row.refused:
            return f"{node.op} does not support INT32, to which UINT8 '{tensor.name}' is widened"
        if name.lower() not in row.refused:
            return None
        if row.effect == "wrong":
            return f"{node.op} gives wrong results for {name} input '{tensor.name}'"
        return f"{node.op} does not support {name} for its input '{tensor.name}'"

    def fix(self, problem: Problem, context: Context) -> Fix:
        """An exact cast keeps the operator's fast layer, so it comes before any rewrite."""
        from onnxdoctor.transforms.type_legalization.single import plan_node_retyping

        tensor = get_named_input(problem.node, problem.detail.input)
        assert tensor is not None
        return first_fix(
            lambda: plan_node_retyping(problem.node, tensor, context.targets),
            lambda: select_rewrite(problem.node, context.targets),
        )
