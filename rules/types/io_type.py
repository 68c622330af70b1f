from collections.abc import Iterator

from onnx import ValueInfoProto

from onnxdoctor.ir import types
from onnxdoctor.rule_api import Builder, Context, Fact, Fix, Problem, Tensor, require
from onnxdoctor.rules.types._base import CarryingRule, ports
from onnxdoctor.targets import ALL, releases
from onnxdoctor.targets.element_types import releases_with_type


class IoType(CarryingRule):
    """An input or output has a type that the release lacks.

    No release has 16-bit integers, unsigned ones wider than 8 bits, strings, complex numbers,
    sequences, maps or optionals. DOUBLE came with 8.0, UINT8 with 8.5, BFLOAT16, FLOAT8E4M3FN and
    INT4 with 10.0, and FLOAT4E2M1 with 10.8 (the parser's convertDtype). TensorRT-RTX 1.4
    takes an INT8 input only as a quantized tensor.

    `fix` widens the input or output, and the graph computes the same values as before.
    """

    name = "io-type"
    cure = (
        "Export the model with a type that the target has, such as FLOAT or INT32, or set the "
        "type of an input with --input-type."
    )
    messages = (
        r"Failed to convert ONNX date type to TensorRT data type",
        r"Unsupported ONNX data type: \w+",
        r"convertDtype\(onnxDtype.elem_type\(\), &trtDtype\)",
        r"cannot be quantized by \S+ You might want to add a DQ node",
    )

    def check(self, context: Context) -> Iterator[Problem]:
        for role, tensor in ports(context):
            if tensor.fact.kind != "tensor":
                yield Problem(
                    tensor,
                    f"the {role} '{tensor.name}' is of the kind {tensor.fact}, not a tensor",
                    cure="Export the model with one plain tensor for each input and output.",
                )
            elif dtype := _declared_type(tensor):
                name = types.type_name(dtype)
                message = f"the {role} '{tensor.name}' is {name}"
                yield Problem(
                    tensor, message, releases=ALL - releases_with_type(name), detail=tensor
                )
                if role == "input" and name == "INT8" and not context.nodes("DequantizeLinear"):
                    message += ", and nothing dequantizes it"
                    if any(node.op not in ("Shape", "Size") for node in tensor.consumers):
                        yield Problem(tensor, message, releases=releases("rtx-1.4"), detail=tensor)

    def fix(self, problem: Problem, context: Context) -> Fix:
        tensor = problem.tensor
        if tensor.fact.kind == "optional" and tensor in context.model.inputs:
            return _required(tensor)
        require(tensor.fact.kind == "tensor", f"an engine has no way to pass a {tensor.fact}")
        require(tensor.dtype == _declared_type(tensor), "the graph computes another type for it")
        return super().fix(problem, context)


def _declared_type(tensor: Tensor) -> int:
    return (tensor.declared.type.tensor_type.elem_type if tensor.declared else 0) or tensor.dtype


def _required(tensor: Tensor) -> Fix:
    assert tensor.declared is not None
    inner = tensor.declared.type.optional_type.elem_type
    require(inner.HasField("tensor_type"), "an engine has no way to pass a sequence")
    readers = {node.kind for node in tensor.consumers}
    require(
        readers <= {"OptionalGetElement", "OptionalHasElement"} and not tensor.is_output,
        "it is passed on as an optional",
    )

    def unwrap() -> None:
        tensor.declared = ValueInfoProto(name=tensor.name, type=inner)
        tensor.fact = Fact(inner.tensor_type.elem_type)
        for node in tensor.consumers:
            with Builder(node.graph, node.label) as b:
                b.replace(node, tensor if node.op == "OptionalGetElement" else b.constant(True))

    may_be_absent = "OptionalHasElement" in readers
    loss = "the input can no longer be left out" if may_be_absent else ""
    return Fix("make an optional input a plain tensor", unwrap, loss=loss, whole_graph=True)
