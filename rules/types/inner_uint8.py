from collections.abc import Iterator

from onnxdoctor.ir import types
from onnxdoctor.ir.schema import schema_of
from onnxdoctor.rule_api import Context, Node, Problem, Tensor
from onnxdoctor.rules.types._base import CarryingRule, tensors_by_type
from onnxdoctor.targets import RTX, Releases, releases
from onnxdoctor.targets.element_types import releases_with_type

_HAVING = releases_with_type("UINT8")
_PLAIN_FLOATS = (types.FLOAT, types.FLOAT16)
# These read only the shape or the type of a UINT8 input, or begin by casting it.
_NOT_COMPUTING = frozenset("Cast CastLike RandomNormalLike RandomUniformLike Shape Size".split())
_MAKERS = ("Cast", "ConstantOfShape", "EyeLike")


class InnerUint8(CarryingRule):
    """UINT8 is used inside the graph, and not only for an input or an output.

    TensorRT takes UINT8 so that images cross the bus cheaply: a UINT8 input must go straight into
    a Cast, and a UINT8 output come straight from one. Even a Transpose before the Cast is refused.
    8.5 casts it only to and from FLOAT and FLOAT16. UINT8 weights are widened to INT32.

    `fix` keeps the inputs and outputs as they are, and computes in INT32 with the same wrap-around.
    """

    name = "inner-uint8"
    releases = _HAVING
    cure = "Cast a UINT8 input before anything else is done to it, and use BOOL for masks."
    messages = (
        r"legalUINT8",
        r"does not support UINT8 types for intermediate tensors",
        r"has type UInt8 but must have type",
        r"datatype UInt8 but is not network-level IO",
        r"(unsupported|invalid) input type of UINT8",
        r"invalid weights type of UInt8",
        r"(must have same input types|requires inputs with type).* (is|types) UInt8",
        r"remain the same adding inputs: -1",
    )

    def check(self, context: Context) -> Iterator[Problem]:
        model = context.model
        real: set[Tensor] = set()  # the parser holds the others as INT32 or INT8
        widened: set[Tensor] = set()
        for tensor in _inner_first(context.shared(tensors_by_type).get(types.UINT8, [])):
            node = tensor.producer
            if tensor.is_stored or (node and _follows(node, widened) and not _follows(node, real)):
                widened.add(tensor)
            elif node is None or node.kind in _MAKERS or _follows(node, real):
                real.add(tensor)
        for node in context.nodes() if real or widened else ():
            if found := _breach(node, real, widened):
                message, tensor, where = found
                yield Problem(node, message, releases=where, detail=tensor)
        for tensor in model.outputs:
            if tensor in widened:
                message = f"the output '{tensor.name}' is UINT8, but comes from weights, not a Cast"
                yield Problem(tensor.producer or tensor, message, releases=RTX, detail=tensor)


def _inner_first(tensors: list[Tensor]) -> list[Tensor]:
    """In order, with the results of an If or a Loop after the tensors inside it."""
    ordered: list[Tensor] = []
    waiting: list[Tensor] = []
    for tensor in tensors:
        around = [tensor.producer, *tensor.producer.ancestors] if tensor.producer else []
        while waiting and waiting[-1].producer not in around:
            ordered.append(waiting.pop())
        (waiting if tensor.producer and tensor.producer.bodies else ordered).append(tensor)
    return ordered + waiting[::-1]


def _follows(node: Node, tensors: set[Tensor]) -> bool:
    """Whether the node takes the type of its results from one of `tensors`."""
    if node.domain or node.op == "Cast" or "Quant" in node.op or node.op.startswith("QLinear"):
        return False
    sources = [*node.inputs, *(tensor for body in node.bodies for tensor in body.outputs)]
    return not tensors.isdisjoint(sources[1:] if node.op == "CastLike" else sources)


def _breach(
    node: Node, real: set[Tensor], widened: set[Tensor]
) -> tuple[str, Tensor, Releases] | None:
    read = [tensor for tensor in node.inputs if tensor in real]
    made = [tensor for tensor in node.outputs if tensor in real]
    if (not read and not made) or schema_of(node) is None or node.op == "DequantizeLinear":
        return None
    if read and _computes(node, widened):
        return f"{node.op} gets the UINT8 tensor '{read[0].name}'", read[0], _HAVING
    if node.op == "ConstantOfShape":
        return f"it fills '{made[0].name}' with UINT8", made[0], releases("10.0-, rtx")
    for tensor in made:
        if tensor not in node.graph.model.outputs:
            message = f"{node.op} gives the UINT8 tensor '{tensor.name}', which is not an output"
            # Before 10.0 the check is the builder's, whose source is closed.
            return message, tensor, _HAVING if node.op != "Cast" else releases("10.0-, rtx")
    if node.op == "Cast":
        other = node.inputs[0].dtype if made else node.outputs[0].dtype
        if other and other not in (*_PLAIN_FLOATS, types.DOUBLE):
            message = f"it casts between UINT8 and {types.type_name(other)}"
            return message, (read or made)[0], releases("8.5")
    return None


def _computes(node: Node, widened: set[Tensor]) -> bool:
    x = node.inputs[0]
    if node.op in _NOT_COMPUTING or node.op in ("Identity", "Loop", "Scan"):
        return False
    if node.op in ("Max", "Min") and len(node.inputs) == 1:
        return False
    if node.attrs.get("noop_with_empty_axes") and not node.input(1):
        return False
    if node.op == "Flatten" and x.rank == 2 and node.attrs.get("axis", 1) in (1, -1):
        return False
    if node.op == "Equal":  # the one layer that takes it, unless an input must be reshaped first
        y = node.inputs[-1]
        return x in widened or y in widened or (None not in (x.rank, y.rank) and x.rank != y.rank)
    return node.op != "Pow" or x.dtype == types.UINT8
