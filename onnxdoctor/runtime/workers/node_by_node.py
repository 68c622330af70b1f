"""Runs a model that is newer than onnxruntime, one node at a time.

ONNX's reference runtime gets only the nodes that onnxruntime lacks. On a whole model it is too
slow, and it gets Loop wrong: it skips one with no condition, and stacks scan outputs with vstack.
"""

import contextlib
import itertools
from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, ValueInfoProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from onnxdoctor.ir.proto import inline_functions, list_reads
from onnxdoctor.ir.schema import normalize_domain
from onnxdoctor.runtime.arrays import Feed, Value
from onnxdoctor.runtime.newer_opsets import Opsets, get_opsets, list_changed

Run = Callable[[Feed], Feed]
Scope = ChainMap[str, Value]
_IR_VERSION = 10


class Interpreter:
    """`load` opens a serialized model in onnxruntime, whose newest opsets are `newest`."""

    def __init__(self, path: str, newest: Opsets, load: Callable[[bytes], Run]) -> None:
        model = inline_functions(onnx.load(path, format="protobuf"))
        self.opsets, self.newest, self.load = get_opsets(model), newest, load
        self.kernels: dict[object, Run] = {}  # Repeated layers share theirs.
        self._graph = _GraphRunner(model.graph, self)

    def __call__(self, feed: Feed) -> Feed:
        with np.errstate(all="ignore"):
            return dict(zip(self._graph.outputs, self._graph.run(feed, ChainMap()), strict=True))


class _GraphRunner:
    def __init__(self, graph: GraphProto, owner: Interpreter) -> None:
        self.inputs = [value.name for value in graph.input]
        self.declared, self.outputs = list(graph.output), [value.name for value in graph.output]
        self._weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self._nodes = [_NodeRunner(node, owner) for node in graph.node]
        last_reader = {name: each for each in self._nodes for name in list_reads(each.node)}
        for name in last_reader.keys() - set(self.outputs):
            last_reader[name].last_reads.append(name)

    def run(self, given: Feed, outer: Scope) -> list[Value]:
        values = self._weights | given
        scope = outer.new_child(values)
        for each in self._nodes:
            values.update(zip(each.node.output, each.run(scope), strict=False))
            for name in each.last_reads:
                values.pop(name, None)
        return [scope[name] for name in self.outputs]

    def call(self, arguments: Sequence[Value], outer: Scope) -> list[Value]:
        return self.run(dict(zip(self.inputs, arguments, strict=False)), outer)


class _NodeRunner:
    def __init__(self, node: NodeProto, owner: Interpreter) -> None:
        self.node, self._owner = node, owner
        self.last_reads: list[str] = []
        self._bodies = {a.name: _GraphRunner(a.g, owner) for a in node.attribute if a.HasField("g")}
        self._attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        self._bare = _strip_names(node) if not self._bodies else node
        self._key = self._bare.SerializeToString() if not self._bodies else b""

    def run(self, scope: Scope) -> list[Value]:
        inputs = [scope[name] if name else None for name in self.node.input]
        if self.node.op_type == "If":
            return self._bodies["then_branch" if inputs[0] else "else_branch"].call([], scope)
        if self.node.op_type == "Loop":
            return self._run_loop(inputs, scope)
        if self.node.op_type == "Scan":
            return self._run_scan(inputs, scope)
        feed = {name: value for name, value in zip(self._bare.input, inputs, strict=True) if name}
        if self._bodies:
            feed = {name: scope[name] for name in list_reads(self.node)}
        declared = [_declare(name, value) for name, value in feed.items()]
        key = self._key or id(self), *(value.SerializeToString() for value in declared)
        if key not in self._owner.kernels:
            self._owner.kernels[key] = self._load(declared)
        outputs = self._owner.kernels[key](feed)
        return [outputs.get(name) for name in self._bare.output]

    def _load(self, inputs: list[ValueInfoProto]) -> Run:
        node, opsets, newest = self._bare, self._owner.opsets, self._owner.newest
        names = [name for name in node.output if name]
        graph = helper.make_graph([node], "g", inputs, [ValueInfoProto(name=n) for n in names])
        if not list_changed([node], opsets, newest):
            imports = [helper.make_opsetid(d, min(v, newest.get(d, v))) for d, v in opsets.items()]
            model = helper.make_model(graph, opset_imports=imports, ir_version=_IR_VERSION)
            with contextlib.suppress(Exception):  # It has no kernel, or none for these types.
                return self._owner.load(model.SerializeToString())
        imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
        evaluator = ReferenceEvaluator(helper.make_model(graph, opset_imports=imports))

        def run(feed: Feed) -> Feed:
            results: Any = evaluator.run(None, feed)
            arrays = (np.asarray(r) if isinstance(r, np.generic) else r for r in results)
            return dict(zip(names, arrays, strict=True))

        return run

    def _run_loop(self, inputs: list[Value], scope: Scope) -> list[Value]:
        limit, condition, *state = inputs + [None] * (2 - len(inputs))
        body, rows = self._bodies["body"], []
        going = np.array(True) if condition is None else condition
        for number in itertools.count() if limit is None else range(limit.item()):
            if not going:
                break
            going, *results = body.call([np.array(number, np.int64), going, *state], scope)
            state, row = results[: len(state)], results[len(state) :]
            rows.append(row)
        return [*state, *_stack(rows, body.declared[1 + len(state) :])]

    def _run_scan(self, inputs: list[Value], scope: Scope) -> list[Value]:
        body, count, rows = self._bodies["body"], self._attributes["num_scan_inputs"], []
        state, scanned = inputs[:-count], inputs[-count:]
        layouts = zip(scanned, *self._get_layout("input"), strict=False)
        sequences = [np.moveaxis(array, axis, 0)[:: 1 - 2 * back] for array, axis, back in layouts]
        for items in zip(*sequences, strict=True):
            results = body.call([*state, *map(np.array, items)], scope)
            state, row = results[: len(state)], results[len(state) :]
            rows.append(row)
        stacked = _stack(rows, body.declared[len(state) :])
        layouts = zip(stacked, *self._get_layout("output"), strict=False)
        return state + [np.moveaxis(a[:: 1 - 2 * back], 0, axis) for a, axis, back in layouts]

    def _get_layout(self, role: str) -> list[Any]:
        names = f"scan_{role}_axes", f"scan_{role}_directions"
        return [self._attributes.get(name, itertools.repeat(0)) for name in names]


def _strip_names(node: NodeProto) -> NodeProto:
    """And the seed: with one, the reference runtime repeats itself, and would not seem random."""
    bare = NodeProto(op_type=node.op_type, domain=normalize_domain(node.domain))
    bare.input.extend(name and f"in{slot}" for slot, name in enumerate(node.input))
    bare.output.extend(name and f"out{slot}" for slot, name in enumerate(node.output))
    bare.attribute.extend(attribute for attribute in node.attribute if attribute.name != "seed")
    return bare


def _declare(name: str, value: Value) -> ValueInfoProto:
    """With no type for an empty sequence or optional, which onnxruntime then leaves alone."""
    if isinstance(value, np.ndarray):
        kind = helper.np_dtype_to_tensor_dtype(value.dtype)
        return helper.make_tensor_value_info(name, kind, None)
    if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
        kind = helper.np_dtype_to_tensor_dtype(value[0].dtype)
        return helper.make_tensor_sequence_value_info(name, kind, None)
    return ValueInfoProto(name=name)


def _stack(rows: list[list[Value]], declared: Sequence[ValueInfoProto]) -> list[Value]:
    """The scan outputs. With no iteration, they have the shapes that the body declares."""
    if rows:
        return [np.stack(column) for column in zip(*rows, strict=True)]
    return [
        np.zeros(
            [0, *(dim.dim_value for dim in tensor.shape.dim)],
            helper.tensor_dtype_to_np_dtype(tensor.elem_type or onnx.TensorProto.FLOAT),
        )
        for tensor in (value.type.tensor_type for value in declared)
    ]
