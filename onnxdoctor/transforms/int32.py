"""Conversion of INT64 to INT32 wherever ONNX's types allow it and no known value is lost.

ONNX ties tensors together: an Add's inputs and output have one type. Each group of tied tensors is
narrowed as a whole or not at all, so no Cast is added inside the graph. A group stays INT64 where
an operator demands that type, as Shape's output and Reshape's shape do.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from onnxdoctor.analysis.weights import read_extremes
from onnxdoctor.core.rule import Fix
from onnxdoctor.ir import edit
from onnxdoctor.ir.builder import Builder
from onnxdoctor.ir.facts import Array
from onnxdoctor.ir.graph import Model, Node, Tensor
from onnxdoctor.ir.op_traits import TYPE_ATTRIBUTES
from onnxdoctor.ir.schema import find_signature
from onnxdoctor.ir.types import INT32, INT64

LIMITS = np.iinfo(np.int32)

# A constant past this many elements is not read to check it, so that `check` stays quick.
MAX_SCANNED = 2**22

# These take their output's type from a place that we don't edit, or allow INT32 only on paper:
# onnxruntime or ONNX's own inference rejects it.
_KEEP_TYPES = {"BitCast", "CenterCropPad", "EyeLike", "Multinomial", "OneHot", "Pad", "Unique"}

Slot = tuple[Node, str]  # one of an operator's type variables, such as "T"
Member = Tensor | Slot


def overflows(value: Array | None) -> bool:
    if value is None or not value.size:
        return False
    if value.size <= 16:  # numpy's fixed cost is several times that of Python's loop
        return not all(-(2**31) <= number < 2**31 for number in value.ravel().tolist())
    return bool(value.max() > LIMITS.max or value.min() < LIMITS.min)


def is_slice_bound(node: Node, index: int) -> bool:
    """No axis is 2**31 long, so clamping these changes nothing."""
    return node.kind == "Slice" and index in (1, 2, 4)


class Narrowing(NamedTuple):
    """What would become INT32."""

    tensors: list[Tensor]  # computed ones, and inputs
    weights: dict[Tensor, list[tuple[Node, int]]]  # with their uses
    boundary: list[Tensor]  # inputs and outputs that need a Cast

    def fix(self) -> Fix | None:
        if not (self.tensors or self.weights or self.boundary):
            return None
        notice = "values outside INT32's range will overflow at run time" if self.tensors else ""
        return Fix("narrow INT64 to INT32", self._apply, notice=notice, whole_graph=True)

    def _apply(self) -> None:
        consumers = [node for uses in self.weights.values() for node, _ in uses]
        consumers += [node for tensor in self.tensors for node in tensor.consumers]
        for weight, uses in self.weights.items():
            _narrow_constant(weight, uses)
        for tensor in self.tensors:
            _narrow_tensor(tensor)
        for node in consumers:
            starts = node.input(1) if node.kind == "Slice" else None
            if starts and starts.dtype == INT32 and starts.static_shape and not node.input(4):
                _add_slice_steps(node)
        for tensor in self.boundary:
            _cast_at_boundary(tensor)


def plan_narrowing(model: Model) -> Narrowing:
    ties: dict[Member, list[Member]] = defaultdict(list)
    pinned: set[Member] = set()
    weight_uses: list[tuple[Slot, int]] = []
    for node in model.graph.walk():
        if node.op == "Constant":
            continue
        for slot, tensor, index, free in _list_slots(node):
            if index is not None and tensor.is_stored:  # it can be copied, so it ties nothing
                ties.setdefault(slot, [])
                weight_uses.append((slot, index))
                free = free and (is_slice_bound(node, index) or _fits(tensor))
            else:
                ties[slot].append(tensor)
                ties[tensor].append(slot)
                free = free and not overflows(tensor.fact.value) and tensor.graph is not None
            if not free:
                pinned.add(slot)
    for graph in model.graphs()[1:]:
        pinned.update(graph.inputs, graph.outputs)
    ends = [t for t in dict.fromkeys([*model.inputs, *model.outputs]) if t.dtype == INT64]
    too_wide = _find_overflowing_results(model)
    pinned.update(too_wide)
    pending = list(pinned)
    while pending:  # whatever is tied to a pinned member is pinned too
        tied = set(ties.get(pending.pop(), ())) - pinned
        pinned |= tied
        pending += tied

    members = dict.fromkeys([*ends, *ties])
    tensors = [m for m in members if isinstance(m, Tensor) and not m.is_stored and m not in pinned]
    weights: dict[Tensor, list[tuple[Node, int]]] = {}
    for slot, index in weight_uses:
        if slot not in pinned:
            weights.setdefault(slot[0].inputs[index], []).append((slot[0], index))
    boundary = [
        tensor
        for tensor in ends
        if tensor in pinned and not tensor.is_stored and tensor not in too_wide
        if not (tensor.is_output and tensor in model.inputs)
        if all(node.op != "BitCast" for node in (*tensor.inputs, *tensor.consumers))
    ]
    return Narrowing(tensors, weights, boundary)


def _find_overflowing_results(model: Model) -> set[Tensor]:
    """The INT64 results that a value known not to fit goes into, other than as a bound."""
    wide: set[Tensor] = set()
    for node in model.graph.walk():
        if results := [tensor for tensor in node.outputs if tensor.dtype == INT64]:
            fed = node.op not in ("Shape", "Size") and any(
                tensor in wide or (tensor.is_stored and overflows(tensor.fact.value))
                for index, tensor in enumerate(node.inputs)
                if tensor.dtype == INT64 and not is_slice_bound(node, index)
            )
            wide.update(t for t in results if fed or overflows(t.fact.value))
    return wide


def _list_slots(node: Node) -> Iterator[tuple[Slot, Tensor, int | None, bool]]:
    """Each tensor that is or may be INT64: its slot, its input index, and whether it may narrow."""
    if all(t.dtype not in (INT64, 0) for t in (*node.inputs, *node.outputs) if t.name):
        return
    definition = None if node.domain else find_signature(node.op, node.opset)
    definition = None if definition and definition.deprecated else definition
    editable = definition is not None and not node.bodies and node.op not in _KEEP_TYPES
    editable = editable and not overflows(get_fill_value(node))
    editable = editable and all(t.fact.container is None for t in (*node.inputs, *node.outputs))
    if node.op == "Slice" and node.input(1) and node.inputs[1].dtype == INT64:
        editable = editable and _has_constant_steps(node)
    for tensors, is_input in ((node.inputs, True), (node.outputs, False)):
        for index, tensor in enumerate(tensors):
            if tensor.name and tensor.dtype in (INT64, 0):
                formal = definition and (definition.input if is_input else definition.output)(index)
                free = editable and formal and tensor.dtype and formal.takes(INT32)
                slot = (node, formal.type_str if formal else "")
                yield slot, tensor, index if is_input else None, bool(free)


def _has_constant_steps(node: Node) -> bool:
    """TensorRT-RTX rejects an INT32 Slice whose steps are computed or left out."""
    if steps := node.input(4):
        return steps.is_stored
    return bool((starts := node.input(1)) and starts.static_shape)


def _add_slice_steps(node: Node) -> None:
    with Builder(node.graph, node.name or node.op) as b:
        count = (node.inputs[1].static_shape or (1,))[0]
        if not node.input(3):
            edit.set_input(node, 3, b.constant(np.arange(count), INT32))
        edit.set_input(node, 4, b.constant(np.ones(count), INT32))


def get_fill_value(node: Node) -> Array | None:
    value = node.attrs.get("value") if node.op == "ConstantOfShape" else None
    is_int64 = isinstance(value, TensorProto) and value.data_type == INT64
    return node.graph.model.file.array(value) if value and is_int64 else None


def scan_weight(weight: Tensor) -> Array | None:
    """Values among which are its least and greatest, unless it is too large to read."""
    is_small = weight.fact.value is not None or math.prod(weight.static_shape or ()) <= MAX_SCANNED
    return read_extremes(weight) if is_small else None


def _fits(weight: Tensor) -> bool:
    return (extremes := scan_weight(weight)) is not None and not overflows(extremes)


def _narrow_constant(weight: Tensor, uses: list[tuple[Node, int]]) -> None:
    assert weight.graph is not None and weight.value is not None
    value = np.clip(weight.value, LIMITS.min, LIMITS.max).astype(np.int32)
    if len(uses) == len(weight.outputs) and weight.producer is None and not weight.is_output:
        edit.store(weight, value)
        return
    with Builder(weight.graph, weight.name) as b:
        copy = b.constant(value)
    for node, index in uses:
        node.inputs[index] = copy


def _narrow_tensor(tensor: Tensor) -> None:
    node = tensor.producer
    if node is None:
        edit.retype(tensor, INT32)
        return
    tensor.fact = replace(tensor.fact, dtype=INT32)
    node.attrs |= {name: INT32 for name in TYPE_ATTRIBUTES if node.attrs.get(name) == INT64}
    if (fill := get_fill_value(node)) is not None:
        node.attrs["value"] = node.graph.model.file.hold(fill.astype(np.int32))


def _cast_at_boundary(tensor: Tensor) -> None:
    """A model's input or output becomes INT32 under its own name, and the graph stays INT64."""
    assert tensor.graph is not None
    if node := tensor.producer:
        tensor.fact = replace(tensor.fact, dtype=INT32)
        edit.redirect(tensor, edit.insert_cast(node, node.outputs.index(tensor), INT64))
        return
    consumers = tensor.consumers
    edit.retype(tensor, INT32)
    with Builder(tensor.graph, tensor.name) as b:
        edit.redirect(tensor, b.cast(tensor, INT64), among=consumers)
