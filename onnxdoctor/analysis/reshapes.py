"""Whether a tensor's shape matters to the nodes that read it."""

from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.op_traits import BROADCASTING, UNARY


def is_only_reshaped(tensor: Tensor, kept_axes: int = 0) -> bool:
    """Whether nothing can tell its shape from another that starts with the same `kept_axes`."""
    pending, seen = [tensor], set()
    for each in pending:
        if each.is_output:
            return False
        for node in each.consumers:
            if _is_pointwise(node, each):
                pending += [] if node in seen else node.outputs
                seen.add(node)
            elif each in node.inputs[1:] or not _sets_shape(node, kept_axes):
                return False
    return True


def _is_pointwise(node: Node, x: Tensor) -> bool:
    if node.kind in BROADCASTING:
        return all(other is x or other.rank == 0 for other in node.inputs)
    return node.kind in UNARY and x not in node.inputs[1:]


def _sets_shape(node: Node, kept_axes: int) -> bool:
    if node.kind == "Flatten":
        return node.attrs.get("axis", 1) in range(kept_axes + 1)
    shape = node.input(1) if node.kind == "Reshape" else None
    target = shape.fact.elements if shape else None
    # A 0 copies the input's dimension, and an unknown one may be 0.
    return target is not None and not {0, None} & set(target[kept_axes:])
