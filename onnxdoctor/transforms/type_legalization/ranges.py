"""Range analysis of tensors that hold integer values, in any type."""

import math

import numpy as np

from onnxdoctor.ir import types
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.op_traits import DATA_MOVEMENT
from onnxdoctor.ir.schema import NotConstant, get_argument

Range = tuple[float, float]

INTEGRAL_TYPES = types.INTEGERS | types.SMALL_INTEGERS | {types.BOOL}
MAX_EXACT_FLOAT = 2**24  # FLOAT holds every integer up to this

_MAX_DEPTH = 8


def fits(tensor: Tensor, low: float, high: float) -> bool:
    """Whether the tensor is known to hold only integers from `low` to `high`."""
    known = infer_range(tensor)
    return known is not None and low <= known[0] and known[1] <= high


def infer_range(tensor: Tensor, depth: int = _MAX_DEPTH) -> Range | None:
    """Bounds on its values. None where they may have fractions."""
    own = types.get_limits(tensor.dtype) if tensor.dtype in INTEGRAL_TYPES else None
    if (value := tensor.fact.value) is not None and value.size and value.dtype.kind in "biuf":
        is_integral = own or np.array_equal(value, np.floor(value))
        return (value.min().item(), value.max().item()) if is_integral else None
    known = _infer_output_range(tensor.producer, depth - 1) if depth and tensor.producer else None
    if own and (known is None or known[0] < own[0] or known[1] > own[1]):
        return own
    return known


def _infer_output_range(node: Node, depth: int) -> Range | None:
    if node.kind in ("Ceil", "Floor", "Round"):
        return -math.inf, math.inf
    if node.kind in DATA_MOVEMENT or (node.kind == "Cast" and _keeps_bounds(node.outputs[0].dtype)):
        return infer_range(node.inputs[0], depth)
    if node.kind == "Clip":
        return _infer_clip_range(node, depth)
    if node.kind not in ("Add", "Concat", "Mod", "Mul", "Sub"):
        return None
    ranges = [known for tensor in node.inputs if (known := infer_range(tensor, depth))]
    if not ranges or len(ranges) < len(node.inputs):
        return None
    if node.kind == "Concat":
        return min(low for low, _ in ranges), max(high for _, high in ranges)
    (a, b), (c, d) = ranges[0], ranges[-1]
    if node.kind == "Mod":
        return (0, d - 1) if c > 0 and (a >= 0 or not node.attrs.get("fmod")) else None
    if node.kind == "Mul":
        corners = [a * c, a * d, b * c, b * d]
        return None if any(map(math.isnan, corners)) else (min(corners), max(corners))
    return (a + c, b + d) if node.kind == "Add" else (a - d, b - c)


def _keeps_bounds(dtype: int) -> bool:
    """A Cast to a coarser float could round an integer past its bound."""
    return dtype in INTEGRAL_TYPES or dtype in (types.FLOAT, types.DOUBLE)


def _infer_clip_range(node: Node, depth: int) -> Range | None:
    known = infer_range(node.inputs[0], depth)
    try:
        bounds = get_argument(node, "min", -math.inf), get_argument(node, "max", math.inf)
    except NotConstant:
        return None
    low, high = (np.ravel(bound)[0].item() for bound in bounds)
    if known is None or any(math.isfinite(bound) and bound % 1 for bound in (low, high)):
        return None
    return min(max(known[0], low), high), min(max(known[1], low), high)
