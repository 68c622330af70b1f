"""Whether a node is legal at a lower opset.

ONNX's schemas tell most of it: operators, attributes, inputs and types. The checks by operator
cover changes of meaning that a schema does not show.
"""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

from onnx import TypeProto

from onnxdoctor.ir import types
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.schema import MOVED_TO_INPUTS, Signature, find_signature, get_schema, may_train

# These matter only with types, or in modes, that are checked by themselves.
_DROPPABLE_ATTRIBUTES = {
    "Cast": ("saturate", "round_mode"),
    "CastLike": ("saturate", "round_mode"),
    "DequantizeLinear": ("axis", "output_dtype"),
    "Dropout": ("seed",),
    "QuantizeLinear": ("axis", "saturate", "output_dtype"),
    "Range": ("stash_type",),
    "Reshape": ("allowzero",),
    "RoiAlign": ("coordinate_transformation_mode",),
    "Split": ("num_outputs",),
}

Check = Callable[[Node], str | None]
_CHECKS: dict[str, list[tuple[int, Check]]] = {}


def has_changed_since(node: Node, opset: int) -> bool:
    """Whether the node's operator has another definition now than it had at `opset`."""
    definition = None if node.domain else get_schema(node)
    return definition is not None and definition.since_version > opset


def crosses(node: Node, opset: int, version: int) -> bool:
    """Whether lowering to `opset` takes the node below the change made in `version`."""
    return opset < version <= node.opset


def find_incompatibility(node: Node, opset: int) -> str:
    """Why the node needs a rewrite to be legal at `opset`; empty if an adapter is enough."""
    if not has_changed_since(node, opset):
        return ""
    new, old = find_signature(node.op, node.opset), find_signature(node.op, opset)
    if new is None or old is None or new.deprecated or old.deprecated:
        return f"that opset has no {node.op}"
    for version, check in _CHECKS.get(node.op, ()):
        if crosses(node, opset, version) and (reason := check(node)):
            return reason
    takes_no = (f"that opset's {node.op} takes no {n}" for _, n in find_newer_types(node, old))
    found = _find_newer_attributes(node, new, old), _find_newer_inputs(node, opset, old), takes_no
    return next(chain(*found), "")


def find_newer_types(node: Node, old: Signature) -> Iterator[tuple[Tensor, str]]:
    """The inputs and outputs whose types `old` does not allow."""
    for tensor, formal in (*old.pair_inputs(node.inputs), *old.pair_outputs(node.outputs)):
        if tensor.fact.container is not None:
            if _format_container(tensor.fact.container) not in formal.types:
                yield tensor, str(tensor.fact)
        elif tensor.dtype and not formal.takes(tensor.dtype):
            yield tensor, types.format_type(tensor.dtype)


def _format_container(declared: TypeProto) -> str:
    if declared.HasField("sequence_type"):
        return f"seq({_format_container(declared.sequence_type.elem_type)})"
    if declared.HasField("optional_type"):
        return f"optional({_format_container(declared.optional_type.elem_type)})"
    return f"tensor({types.format_type(declared.tensor_type.elem_type).lower()})"


def _find_newer_attributes(node: Node, new: Signature, old: Signature) -> Iterator[str]:
    for name, value in node.attrs.items():
        if name not in old.defaults and not _is_droppable(node, new, name, value):
            yield f"that opset's {node.op} has no attribute '{name}'"


def _is_droppable(node: Node, new: Signature, name: str, value: Any) -> bool:
    if node.op == "Constant":
        return node.outputs[0].is_stored
    if name == "dilations":
        return set(value) <= {1}
    if name == "noop_with_empty_axes" and (axes := node.input(1)) and axes.static_shape != (0,):
        return True
    return value == new.defaults.get(name) or name in _DROPPABLE_ATTRIBUTES.get(node.op, ())


def _find_newer_inputs(node: Node, opset: int, old: Signature) -> Iterator[str]:
    version, moved = MOVED_TO_INPUTS.get(node.op, (0, ()))
    if node.op == "Dropout":
        return  # its own check covers them
    if crosses(node, opset, version):
        for index, name in enumerate(moved, start=1):
            if (tensor := node.input(index)) and tensor.value is None:
                yield f"'{name}' is computed at run time, but is an attribute at that opset"
    elif node.op != "DFT":
        for tensor in node.inputs[old.max_inputs :]:
            if tensor.name:
                yield f"that opset's {node.op} has no input for '{tensor.name}'"
    for tensor in node.outputs[old.max_outputs :]:
        if tensor.name:
            yield f"that opset's {node.op} has no output for '{tensor.name}'"


def _changed_in(version: int, *ops: str) -> Callable[[Check], Check]:
    def register(check: Check) -> Check:
        for op in ops:
            _CHECKS.setdefault(op, []).append((version, check))
        return check

    return register


def _register_new_values(version: int, op: str, name: str, *values: str) -> None:
    @_changed_in(version, op)
    def check(node: Node) -> str | None:
        value = node.attrs.get(name)
        return f"that opset has no {name}='{value}'" if value in values else None


_register_new_values(18, "ScatterElements", "reduction", "max", "min")
_register_new_values(18, "ScatterND", "reduction", "max", "min")
_register_new_values(19, "Pad", "mode", "wrap")
_register_new_values(19, "Resize", "coordinate_transformation_mode", "half_pixel_symmetric")


@_changed_in(12, "Dropout")
def _check_training(node: Node) -> str | None:
    if may_train(node):
        return "that opset has no training_mode"
    return "that opset leaves the mask undefined" if (m := node.output(1)) and m.is_used else None


@_changed_in(12, "Pow")
@_changed_in(14, "BatchNormalization")
@_changed_in(15, "BatchNormalization")
@_changed_in(23, "QuantizeLinear")
def _check_mixed_types(node: Node) -> str | None:
    inputs = node.inputs
    if node.op == "QuantizeLinear":  # opsets 19 to 22 bind the scale's type to that of the data
        inputs = inputs[:2]
    mixed = len({tensor.dtype for tensor in inputs} - {types.UNKNOWN}) > 1
    return "that opset needs inputs of one type" if mixed else None


@_changed_in(13, "Softmax", "LogSoftmax", "Hardmax")
def _check_inner_axis(node: Node) -> str | None:
    axis, rank = node.attrs.get("axis", -1), node.inputs[0].rank
    last = axis == -1 or axis + 1 == rank
    return None if last else f"at that opset it would span every axis from {axis} on"


@_changed_in(13, "QuantizeLinear", "DequantizeLinear")
def _check_per_axis(node: Node) -> str | None:
    per_tensor = node.inputs[1].static_shape in ((), (1,))
    return None if per_tensor else "that opset has no per-axis scales"


@_changed_in(14, "Reshape")
def _check_literal_zero(node: Node) -> str | None:
    literal = node.attrs.get("allowzero") and 0 in (node.inputs[1].fact.elements or ())
    return "that opset has no allowzero, and the shape has a 0" if literal else None


@_changed_in(16, "RoiAlign")
def _check_half_pixel(node: Node) -> str | None:
    mode = node.attrs.get("coordinate_transformation_mode", "half_pixel")
    return "that opset has no half_pixel mode" if mode == "half_pixel" else None


@_changed_in(18, "Split")
def _check_uneven_split(node: Node) -> str | None:
    x, parts = node.inputs[0], len(node.outputs)
    size = x.shape[node.attrs.get("axis", 0)] if x.shape else None
    even = isinstance(size, int) and size % parts == 0
    return None if node.input(1) or even else "that opset has no num_outputs for an uneven split"


@_changed_in(18, "OptionalHasElement")
def _check_no_input(node: Node) -> str | None:
    return None if node.input(0) else "that opset requires an input"


@_changed_in(20, "DFT")
def _check_runtime_axis(node: Node) -> str | None:
    axis = node.input(2)
    return "that opset needs a constant axis" if axis and axis.value is None else None


@_changed_in(20, "GridSample")
def _check_rank(node: Node) -> str | None:
    return None if node.inputs[0].rank in (4, None) else "that opset takes only 4-D inputs"


@_changed_in(21, "QuantizeLinear")
def _check_output_dtype(node: Node) -> str | None:
    implied = node.input(2) or node.outputs[0].dtype == types.UINT8
    return None if implied else "that opset takes the output type only from a zero point"


@_changed_in(22, "AveragePool", "LpPool", "MaxPool")
def _check_last_window(node: Node) -> str | None:
    if not node.attrs.get("ceil_mode") or node.attrs.get("auto_pad", "NOTSET") != "NOTSET":
        return None
    longer = any(made != -(-room // stride) + 1 for made, room, stride in measure_windows(node))
    return "that opset would add a window that starts in the padding" if longer else None


def measure_windows(pool: Node) -> Iterator[tuple[int, int, int]]:
    """For each static axis: the output's size, how far a window can move, and the stride."""
    kernel = pool.attrs["kernel_shape"]
    ones = [1] * len(kernel)
    pads = pool.attrs.get("pads", [0] * 2 * len(kernel))
    sizes = zip((pool.inputs[0].shape or ())[2:], (pool.outputs[0].shape or ())[2:], strict=False)
    for axis, (size, made) in enumerate(sizes):
        if isinstance(size, int) and isinstance(made, int):
            span = (kernel[axis] - 1) * pool.attrs.get("dilations", ones)[axis] + 1
            room = size + pads[axis] + pads[axis + len(kernel)] - span
            yield made, room, pool.attrs.get("strides", ones)[axis]


@_changed_in(23, "DequantizeLinear")
def _check_output_type(node: Node) -> str | None:
    same = node.attrs.get("output_dtype", 0) in (0, node.inputs[1].dtype)
    return None if same else "that opset needs the output to have the scale's type"


@_changed_in(28, "Mod")
def _check_fmod(node: Node) -> str | None:
    floored = not node.attrs.get("fmod") and node.inputs[0].dtype in types.FLOATS
    return "that opset needs fmod=1 for floats" if floored else None


@_changed_in(28, "DepthToSpace", "SpaceToDepth")
def _check_kernel_type(node: Node) -> str | None:
    has_kernel = node.inputs[0].dtype in (types.FLOAT, types.DOUBLE, types.UNKNOWN)
    return None if has_kernel else "onnxruntime can't run this type at that opset"


@_changed_in(29, "Gemm")
def _check_batched(node: Node) -> str | None:
    return None if node.inputs[0].rank == 2 else "that opset needs a 2-D first input"


@_changed_in(29, "HammingWindow")
def _check_coefficients(node: Node) -> str | None:
    return "that opset has other window coefficients"
