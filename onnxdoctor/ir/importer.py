"""Import of a ModelProto into the IR. Calls of local functions are inlined, as TensorRT does."""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, defs

from onnxdoctor import io
from onnxdoctor.ir import attributes, graphsurgeon, limits
from onnxdoctor.ir.graph import Graph, Model, Node, Tensor
from onnxdoctor.ir.schema import normalize_domain
from onnxdoctor.ir.shape_inference import infer
from onnxdoctor.ir.traversal import sort

_DEFAULT_OPSET = 17  # for what fixes add to a model that has only other domains
_LITERALS = {
    "value_int": np.int64,
    "value_ints": np.int64,
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_string": object,
    "value_strings": object,
}


def load_model(source: str | os.PathLike[str] | ModelProto, plugins: Collection[str] = ()) -> Model:
    return import_model(io.read(source), plugins)


def import_model(file: io.ModelFile, plugins: Collection[str] = ()) -> Model:
    """The IR, sorted and with facts. A function named like one of `plugins` is left as a call."""
    proto = file.proto
    model = Model(file, {normalize_domain(o.domain): o.version for o in proto.opset_import})
    before_opsets = 0 < proto.ir_version < 3
    has_own_nodes = any(not normalize_domain(node.domain) for node in proto.graph.node)
    unstated = defs.onnx_opset_version() if has_own_nodes or proto.functions else _DEFAULT_OPSET
    model.opsets.setdefault("", 1 if before_opsets else unstated)
    model.functions = [function for function in proto.functions if function.name in plugins]
    importer = Importer(model, [f for f in proto.functions if f.name not in plugins])
    limits.check_expansion(proto.graph.node, importer.functions)
    model.graph = importer.import_graph(proto.graph, Scope({}))
    sort(model)
    infer(model)
    return model


class Scope(NamedTuple):
    """The names that a graph or a function's body can see."""

    tensors: dict[str, Tensor]
    outer: "Scope | None" = None
    arguments: Mapping[str, AttributeProto] = {}
    calls: tuple[str, ...] = ()
    functions: tuple[limits.FunctionKey, ...] = ()  # those being inlined, to notice recursion
    depth: int = -1  # of subgraphs; the main graph is at 0

    def find(self, name: str) -> Tensor:
        if not name:
            return Tensor("")
        scope = self
        while name not in scope.tensors and scope.outer is not None:
            scope = scope.outer
        if name not in scope.tensors:
            scope.tensors[name] = Tensor(name)  # dangling
        return scope.tensors[name]


class Importer:
    def __init__(self, model: Model, functions: Sequence[FunctionProto] = ()) -> None:
        self.model = model
        self.functions = {(normalize_domain(f.domain), f.name, f.overload): f for f in functions}
        self.inlined_nodes = 0

    def import_graph(self, proto: GraphProto, outer: Scope) -> Graph:
        graph = Graph(self.model, proto.name)
        graph.proto = proto
        scope = outer._replace(tensors={}, outer=outer, depth=outer.depth + 1)
        limits.check_nesting(scope.depth)
        for stored in proto.initializer[:]:
            tensor = self._define(stored.name, graph, scope)
            tensor.stored = stored
            graph.initializers.append(tensor)
        for sparse in proto.sparse_initializer:
            self._define(sparse.values.name, graph, scope)
        for declared in proto.input:
            if not (tensor := self._define(declared.name, graph, scope)).is_stored:
                graph.inputs.append(tensor)
        self._import_nodes(proto.node, graph, scope)
        for declared in proto.output:
            tensor = scope.find(declared.name)
            if tensor.graph is not graph and tensor.graph is not None:
                # So that a graph's outputs are always its own, and edits need look no further.
                own = Tensor(self.model.unique_name(tensor.name), graph)
                Node(graph, "Identity", [tensor], [own], {})
                tensor = own
            tensor.declared = declared
            graph.outputs.append(tensor)
        for declared in proto.input:
            scope.tensors[declared.name].declared = declared
        for declared in proto.value_info:
            if (found := scope.tensors.get(declared.name)) and found.declared is None:
                found.declared = declared
        return graph

    def inline(
        self,
        function: FunctionProto,
        call: NodeProto,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        graph: Graph,
        outer: Scope,
    ) -> None:
        """Add a function's nodes to `graph`, between the tensors of one call."""
        chain = (*outer.functions, (function.domain, function.name, function.overload))
        limits.check_calls(chain)
        for entry in function.opset_import:
            self.model.opsets.setdefault(normalize_domain(entry.domain), entry.version)
        given = {a.name: _resolve_attribute(a, outer) for a in call.attribute}
        arguments = {a.name: a for a in function.attribute_proto}
        arguments |= {name: a for name, a in given.items() if a is not None}
        tensors = {name: Tensor("") for name in function.input}
        tensors |= dict(zip(function.input, inputs, strict=False))
        returned = [(n, t) for n, t in zip(function.output, outputs, strict=False) if t.name]
        for name, tensor in returned:
            if tensors.setdefault(name, tensor) is not tensor:
                Node(graph, "Identity", [tensors[name]], [tensor], {})
        calls = (*outer.calls, call.name or function.name)
        scope = Scope(tensors, None, arguments, calls, chain, outer.depth)
        self._import_nodes(function.node, graph, scope)

    def _define(self, name: str, graph: Graph, scope: Scope) -> Tensor:
        if not name:
            return Tensor("")
        tensor = scope.tensors.get(name)
        if tensor is None and scope.calls:
            tensor = scope.tensors[name] = Tensor(self._make_inlined_name(name, scope), graph)
        elif tensor is None:
            tensor = scope.tensors[name] = Tensor(name, graph)
            self.model.names[name] = self.model.names.get(name, 0) + 1
        return tensor

    def _make_inlined_name(self, name: str, scope: Scope) -> str:
        return self.model.unique_name(f"{scope.calls[-1]}/{name}")

    def _import_nodes(self, protos: Sequence[NodeProto], graph: Graph, scope: Scope) -> None:
        # Protobuf's lists are sliced here, which is several times quicker than iterating them.
        protos = protos[:]
        if scope.calls:
            # A graph that is passed as an attribute can multiply past what was counted beforehand.
            self.inlined_nodes += len(protos)
            limits.check_inlined(self.inlined_nodes)
        # Outputs first: in an unsorted graph a node reads what a later one defines.
        defined = [[self._define(name, graph, scope) for name in p.output[:]] for p in protos]
        own = scope.tensors.get
        for proto, outputs in zip(protos, defined, strict=True):
            inputs = [(name and own(name)) or scope.find(name) for name in proto.input[:]]
            if self.functions and (function := self.functions.get(limits.get_call_key(proto))):
                self.model.inlined_calls.append(proto)
                self.inline(function, proto, inputs, outputs, graph, scope)
                continue
            attrs = {}
            for written in proto.attribute[:]:
                if (attribute := _resolve_attribute(written, scope)) is not None:
                    if attribute.type == AttributeProto.GRAPH:
                        attrs[written.name] = self.import_graph(attribute.g, scope)
                    else:
                        attrs[written.name] = attributes.decode(attribute)
            name, domain = proto.name, normalize_domain(proto.domain)
            if name and scope.calls:
                name = self._make_inlined_name(name, scope)
            elif name:
                self.model.names.setdefault(name, 0)
            node = Node(graph, proto.op_type, inputs, outputs, attrs, name, domain)
            graphsurgeon.set_fields(node, proto=proto, calls=scope.calls)
            if node.op == "Constant" and not domain and outputs:
                outputs[0].stored = self._read_constant(node)

    def _read_constant(self, node: Node) -> TensorProto | None:
        for name, value in node.attrs.items():
            if isinstance(value, TensorProto):
                return value
            if name in _LITERALS:
                with suppress(ValueError, TypeError):  # the attribute is not of its name's type
                    return self.model.file.hold(np.array(value, _LITERALS[name]))
        return None


def _resolve_attribute(attribute: AttributeProto, scope: Scope) -> AttributeProto | None:
    return scope.arguments.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
