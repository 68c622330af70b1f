import re
from collections.abc import Callable, Iterator

from onnxdoctor.core.profile import Bound
from onnxdoctor.ir import types
from onnxdoctor.ir.dims import Shape
from onnxdoctor.rule_api import Context, Node, Origin, Problem, RewritingRule
from onnxdoctor.rules.operators._base import needs_kernel
from onnxdoctor.targets import RTX, Releases, releases

Breach = Callable[[Node, Context], str | None]
FORMS: dict[str, list[tuple[Breach, Releases]]] = {}


def refused(operators: str, where: Releases) -> Callable[[Breach], Breach]:
    """Mainline releases are named where the operator's importer has the check.

    That was read in each release up to 10.1, and the later parser of TensorRT-RTX still has it.
    """

    def register(breach: Breach) -> Breach:
        for operator in operators.split():
            FORMS.setdefault(operator, []).append((breach, where))
        return breach

    return register


def _shape(node: Node, index: int) -> Shape:
    tensor = node.input(index)
    return (tensor.shape if tensor else None) or ()


def _shape_at(bound: Bound, node: Node, index: int, context: Context) -> Shape:
    tensor = node.input(index)
    if tensor is None or tensor.static_shape is not None:
        return _shape(node, index)
    return context.at(bound)[tensor].shape or ()


@refused(
    "Add And Div Equal Gemm Greater Less Max Mean Min Mul Or PRelu Pow Sub Sum Xor", releases("all")
)
def old_broadcasting(node: Node, context: Context) -> str | None:
    if node.opset < 7 and (node.op != "Gemm" or node.input(2)):
        return f"{node.op} of opset {node.opset} is not supported; 7 is the oldest"
    return None


@refused("ArgMax ArgMin TopK", releases("rtx-1.4"))
def leading_axis(node: Node, context: Context) -> str | None:
    rank, axis = len(_shape(node, 0)), node.attrs.get("axis", -1 if node.op == "TopK" else 0)
    if rank > 4 and axis % rank < rank - 4:
        return f"{node.op} works on one of the last 4 axes, not on axis {axis} of {node.inputs[0]}"
    return None


@refused("Clip", RTX)
def computed_int8_bounds(node: Node, context: Context) -> str | None:
    is_computed = any(bound.name and not bound.is_stored for bound in node.inputs[1:])
    if is_computed and node.inputs[0].dtype == types.INT8:
        return "Clip of INT8 needs constant bounds"
    if node.inputs[0].dtype == types.INT8 and node.opset >= 11 and not node.input(1):
        return "Clip of INT8 needs a lower bound"
    return None


@refused("Dropout", releases("8.0-, rtx"))
def mask_of_a_weight(node: Node, context: Context) -> str | None:
    if len(node.outputs) > 1 and node.inputs and node.inputs[0].is_stored:
        return "Dropout of a weight can't give its mask"
    return None


@refused("Einsum", releases("8.2-, rtx"))
def capital_letters(node: Node, context: Context) -> str | None:
    equation = node.attrs.get("equation", "")
    if re.search("[A-Z]", equation):
        return f"Einsum takes only small letters, not '{equation}'"
    return None


@refused("Einsum", RTX)
def uneven_ellipses(node: Node, context: Context) -> str | None:
    terms = node.attrs.get("equation", "").replace(" ", "").partition("->")[0].split(",")
    covered = {
        tensor.rank - len(term) + len("...")
        for term, tensor in zip(terms, node.inputs, strict=False)
        if "..." in term and tensor.rank is not None
    }
    return "Einsum's ellipses must stand for equally many axes" if len(covered) > 1 else None


@refused("MatMul", releases("8.0-, rtx"))
def vector_times_batch(node: Node, context: Context) -> str | None:
    """The parser adds an axis to the vector, and afterwards drops the first axis in its place."""
    right = _shape_at("min", node, 1, context) if len(_shape(node, 0)) == 1 else ()
    if len(right) > 2 and isinstance(right[0], int) and right[0] != 1:
        return f"MatMul of a vector with a batch of matrices, {node.inputs[1]}, is not supported"
    return None


@refused("Scatter ScatterElements", releases("8.2-, rtx"))
def more_indices_than_data(node: Node, context: Context) -> str | None:
    data, indices = _shape_at("max", node, 0, context), _shape_at("min", node, 1, context)
    for axis, (size, count) in enumerate(zip(data, indices, strict=False)):
        if isinstance(size, int) and isinstance(count, int) and count > size:
            return f"{node.op} has {count} indices on axis {axis}, more than the data's {size}"
    return None


@refused("Slice", releases("7.1-, rtx"))
def omitted_axes(node: Node, context: Context) -> str | None:
    rank, starts = len(_shape(node, 0)), _shape(node, 1)
    if rank and starts and isinstance(starts[0], int) and starts[0] != rank and not node.input(3):
        return f"Slice without axes needs bounds for all {rank} axes, but has {starts[0]}"
    return None


@refused("Slice", RTX)
def computed_int32_steps(node: Node, context: Context) -> str | None:
    steps = node.input(4)
    if steps and steps.dtype == types.INT32 and not steps.is_stored:
        return f"Slice's steps must be INT64 where they are computed, not {steps}"
    return None


@refused("Slice", releases("rtx-1.7-"))
def stored_int32_bounds(node: Node, context: Context) -> str | None:
    """The parser's shortcut for static INT32 slices makes up a step for every axis of the data."""
    if len(node.inputs) != 4 or node.inputs[1].dtype != types.INT32:
        return None
    shape = node.inputs[0].static_shape
    is_stored = all(tensor.is_stored for tensor in node.inputs[1:])
    if shape and is_stored and _shape(node, 1) != (len(shape),):
        return "Slice of only some axes, with INT32 bounds, needs its steps"
    return None


@refused("GroupNormalization InstanceNormalization", RTX)
def single_position(node: Node, context: Context) -> str | None:
    shape = _shape_at("max", node, 0, context)
    if len(shape) < 3 or set(shape[2:]) != {1} or shape[1] == 1:
        return None
    if node.attrs.get("num_groups", 1) in (1, shape[1]) and needs_kernel(node, context):
        return f"{node.op} over a single position, as in {node.inputs[0]}, is not supported"
    return None


@refused("MaxPool", RTX)
def int8_volume(node: Node, context: Context) -> str | None:
    if len(_shape(node, 0)) == 5 and node.inputs[0].dtype == types.INT8:
        return "MaxPool over three axes does not take INT8"
    return None


@refused("Split", releases("10.0-, rtx"))
def too_many_parts(node: Node, context: Context) -> str | None:
    """All parts but the last are rounded up, which can leave less than nothing for it."""
    shape, axis, parts = _shape(node, 0), node.attrs.get("axis", 0), len(node.outputs)
    if "split" in node.attrs or node.input(1) or not -len(shape) <= axis < len(shape) or not parts:
        return None
    size = shape[axis]
    if isinstance(size, int) and -(-size // parts) * (parts - 1) > size:
        return f"Split can't make {parts} equal parts and a smaller last one of {size} elements"
    return None


@refused("STFT", RTX)
def complex_signal(node: Node, context: Context) -> str | None:
    if _shape(node, 0)[2:] == (2,):
        return f"STFT takes only real signals, not the complex {node.inputs[0]}"
    return None


@refused("TensorScatter", RTX)
def not_in_place(node: Node, context: Context) -> str | None:
    """It becomes a layer that writes into the caller's own buffer."""
    if len(node.inputs) < 2:
        return None
    (cache, update), result = node.inputs[:2], node.outputs[0]
    if node.graph.owner is not None:
        return "TensorScatter updates in place, which it can't inside control flow"
    if cache not in context.model.inputs:
        return f"TensorScatter updates in place, so '{cache.name}' must be an input of the model"
    if not result.is_output:
        return f"TensorScatter updates in place, so '{result.name}' must be an output of the model"
    if update.origin is Origin.CONSTANT:
        return f"TensorScatter's update '{update.name}' can't be a constant"
    return None


@refused("TensorScatter", RTX)
def other_axis(node: Node, context: Context) -> str | None:
    axis = node.attrs.get("axis", -2)
    return None if axis in (-2, 2) else f"TensorScatter works on axis -2, not on axis {axis}"


class OperatorForm(RewritingRule):
    """An operator is used in a valid but unusual form that TensorRT refuses.

    Among them are Einsum with capital letters, MatMul of a vector with a batch of matrices, Slice
    that omits its axes, ScatterElements with more indices than data, STFT of a complex signal, and
    arithmetic from before opset 7.
    """

    name = "operator-form"
    operators = tuple(FORMS)
    cure = "Export the operator in its usual form."
    messages = (
        r"Pre-opset 7 broadcasting is unsupported",
        r"Invalid character\(s\) in Einsum equation",
        r"IEinsumLayer number of subscripts",
        r"Indices dimensions must be less than data dimensions",
        r"shape of input starts misaligns with the shape of input axes",
        r"ONNXTRT_ShapeElementWise.*must have same input types",
        r"only supports STFT on real-valued signals",
        r"Slice steps length \d+ does not equal starts length",
        r"The (cache|output) tensor must be a network (in|out)put|Sequence dimension must be -2",
        r"int8 3D pooling is not supported|INT64 inputs for Clip",
        r"The last chunk size is negative",
        r"Error during shape inference of \S+_normalized",
        r"type == DataType::kFLOAT \|\| type == DataType::kHALF",
        r"operand\.h:\d+: CHECK\(is_tensor\(\)\) failed",
    )

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        for breach, where in FORMS[node.kind]:
            if message := breach(node, context):
                yield Problem(node, message, releases=where)
