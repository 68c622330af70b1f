from collections.abc import Iterator

from onnxdoctor.ir import dims, edit
from onnxdoctor.rule_api import (
    Builder,
    Context,
    Fix,
    Node,
    Origin,
    Problem,
    Rule,
    Severity,
    Tensor,
    require,
)
from onnxdoctor.rules.operators._base import reaches_builder
from onnxdoctor.targets import RTX, cite
from onnxdoctor.transforms import helpers
from onnxdoctor.transforms.constant_folding import evaluate, fold_nodes
from onnxdoctor.transforms.control_flow.branch_outcomes import shapes_differ
from onnxdoctor.transforms.replacement import replace_node

_ARITHMETIC = frozenset({"Add", "Sub", "Mul", "Div"})
_LAYERS = frozenset({"Conv", "ConvTranspose", "InstanceNormalization", "MatMul"})
_RESIZING = frozenset({"Concat", "Pad", "Reshape", "Slice", "Transpose"})
_ACTIVATIONS = frozenset({"LeakyRelu", "Relu", "Sigmoid", "Tanh"})
_MAX_FOLLOWED = 8


class ConvScalarBias(Rule):
    """A scalar is added to the output of a 1-D Conv.

    The builder of TensorRT-RTX folds it into the Conv's bias, and fails at an internal check that
    names no node. It does the same with `zeros_like` of an output of dynamic shape, as in VITS
    speech models. One value for each of several channels builds, and so does a sum that is next
    combined with another tensor, as in ConvTasNet. With other element-wise operators after it,
    the outcome depends on what the builder fuses, so that is a warning.

    Fix safety: `fix` adds the scalar to the Conv's own bias, which is exact.
    """

    name = "conv-scalar-bias"
    releases = RTX
    evidence = cite(measured="rtx")
    operators = ("Conv",)
    cure = "Add the scalar to the Conv's own bias."
    messages = (r"nbdims_bias == 4 \|\| nbdims_bias == 5",)

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        y = node.outputs[0]
        shape = y.shape or ()
        if len(shape) != 3 or not isinstance(shape[1], int):
            return
        while (consumer := _find_only_consumer(y)) and reaches_builder(consumer, context):
            if consumer.kind != "Identity":
                other = _find_addend(consumer, y)
                if other is None:
                    return
                message = f"Adding the scalar '{other.name}' to the 1-D {node} fails to build"
                detail = node, other
                total = consumer.outputs[0]
                if _joins_later_arithmetic(total):
                    return
                if _is_scalar(other) or _is_dynamic_fill(other, y, context):
                    if _stays_with_conv(total, _may_be_zero(other)):
                        yield Problem(consumer, message, detail=detail)
                    else:
                        message += ", unless it is fused with what follows"
                        yield Problem(consumer, message, severity=Severity.WARNING, detail=detail)
                    return
                if other.shape == shape and other.static_shape is None and not context.profile:
                    message += ", unless the profile fixes its shape"
                    yield Problem(consumer, message, severity=Severity.WARNING, detail=detail)
                if other.static_shape not in ((shape[1], 1), (1, shape[1], 1)):
                    return
            y = consumer.outputs[0]

    def fix(self, problem: Problem, context: Context) -> Fix:
        node, (conv, scalar) = problem.node, problem.detail
        require(node.graph is conv.graph, "the Add or Sub is in a subgraph, and the Conv is not")
        value = _read_scalar(scalar)

        def apply() -> None:
            with Builder(conv.graph, conv.label) as b:
                each = helpers.full(b, [conv.outputs[0].shape[1]], value, scalar.dtype)
                edit.set_input(conv, 2, b.op(node.op, conv.input(2) or 0, each))
            fold_nodes(b.nodes)
            replace_node(node, lambda b, node: node.inputs[node.inputs[0] is scalar])

        return Fix("add a scalar to a Conv's own bias", apply)


def _find_only_consumer(tensor: Tensor) -> Node | None:
    consumers = [node for node in tensor.consumers if node.kind != "Shape"]
    return consumers[0] if len(consumers) == 1 and not tensor.is_output else None


def _find_addend(node: Node, y: Tensor) -> Tensor | None:
    """A constant, or a tensor filled with one."""
    if node.kind not in ("Add", "Sub") or (node.kind == "Sub" and node.inputs[0] is not y):
        return None
    other = node.inputs[node.inputs[0] is y]
    is_filled = other.producer is not None and other.producer.kind == "ConstantOfShape"
    return other if other.origin is Origin.CONSTANT or is_filled else None


def _joins_later_arithmetic(total: Tensor) -> bool:
    """Then the builder fuses the Add with that, and not with the Conv."""
    reader = _find_only_consumer(total)
    if reader is None or reader.kind not in _ARITHMETIC:
        return False
    other = reader.inputs[reader.inputs[0] is total]
    return other is not total and other.origin is Origin.DATA


def _stays_with_conv(total: Tensor, may_be_zero: bool, steps: int = _MAX_FOLLOWED) -> bool:
    """Whether the sum meets only nodes that were measured not to draw the Add to them."""
    for reader in total.consumers:
        result = reader.outputs[0]
        resizes = reader.kind in _RESIZING and shapes_differ(total.fact, result.fact)
        if reader.kind in _LAYERS or reader.kind == "Shape" or resizes:
            continue
        # Before some activations, the builder drops an addend of 0.
        passes = reader.kind in _ACTIVATIONS and not may_be_zero
        passes |= reader.kind == "Identity" or (reader.kind == "Slice" and bool(result.shape))
        if not (passes and steps and _stays_with_conv(result, may_be_zero, steps - 1)):
            return False
    return True


def _may_be_zero(addend: Tensor) -> bool:
    is_filled = addend.producer is not None and addend.producer.kind == "ConstantOfShape"
    if is_filled:
        return _read_scalar(addend) == 0
    return addend.fact.value is None or not addend.fact.value.all()


def _is_scalar(addend: Tensor) -> bool:
    return addend.shape is not None and len(addend.shape) <= 3 and set(addend.shape) <= {1}


def _is_dynamic_fill(addend: Tensor, y: Tensor, context: Context) -> bool:
    if addend.shape != y.shape or addend.static_shape is not None:
        return False
    smallest, largest = context.at("min")[y].shape, context.at("max")[y].shape
    is_ranged = dims.is_static(smallest) and dims.is_static(largest) and smallest != largest
    return is_ranged or any(map(dims.depends_on_data, y.shape or ()))


def _read_scalar(addend: Tensor) -> float:
    filler = addend.producer
    if filler is None or filler.kind != "ConstantOfShape":
        return float(evaluate(addend).item())
    stored = filler.attrs.get("value")
    return 0 if stored is None else filler.graph.model.file.array(stored).item()
