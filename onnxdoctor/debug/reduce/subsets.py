"""Extracts a subset of a model's nodes as a model of its own."""

from copy import deepcopy
from dataclasses import dataclass, field

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from onnxdoctor.debug.observers import make_value_info
from onnxdoctor.debug.reduce.substitutes import Substitute
from onnxdoctor.io import ModelFile
from onnxdoctor.ir.proto import (
    infer_value_infos,
    list_given_names,
    list_reads,
    list_subgraphs,
    walk_graphs,
    walk_subgraphs,
)
from onnxdoctor.runtime.arrays import Feed


@dataclass(frozen=True)
class Subset:
    model: ModelProto
    nodes: list[str]  # Those asked for, and those that have no substitute.
    feeds: list[Feed]  # For the new inputs: one for each of the original's feeds.
    ranks: dict[str, int] = field(default_factory=dict)  # Of the outputs, where a run showed them.


class InvalidSubset(Exception):
    """These nodes make no valid model."""


class SubsetExtractor:
    """For a model in normal form. A node whose If or Loop is left out moves up in its place."""

    def __init__(
        self, file: ModelFile, model: ModelProto, substitutes: dict[str, Substitute]
    ) -> None:
        self.file, self.model, self.substitutes = file, model, substitutes
        self.nodes = {node.name: node for node in walk_subgraphs(model.graph.node)}
        self.producers = {n: node for node in self.nodes.values() for n in node.output if n}
        self.owners = {  # The Loop or Scan that each input of a body belongs to.
            value.name: node
            for node in self.nodes.values()
            for graph in list_subgraphs(node)
            for value in graph.input
        }
        everything = walk_graphs(infer_value_infos(model).graph)
        self.types = {
            value.name: value.type
            for graph in everything
            for value in (*graph.value_info, *graph.output, *graph.input)
        }
        # An output that nothing read stays unread: TensorRT has bugs that depend on it.
        self.used = {name for node in self.nodes.values() for name in node.input}
        self.used.update(value.name for graph in everything for value in graph.output)

    def extract(self, names: list[str], dynamic: bool) -> Subset:
        return _SubsetAssembler(self, self._add_dependencies(names), dynamic).assemble()

    def _add_dependencies(self, names: list[str]) -> set[str]:
        kept, waiting = set(names), list(names)
        while waiting:
            node = self.nodes[waiting.pop()]
            needed = list(node.input)
            if node.op_type != "If":
                needed += [value.name for graph in list_subgraphs(node) for value in graph.output]
            sources = [self.producers.get(n) or self.owners.get(n) for n in needed]
            lacking = [s for n, s in zip(needed, sources, strict=True) if n not in self.substitutes]
            for source in filter(None, lacking):
                inner = [o.name for g in list_subgraphs(source) for o in g.output]
                for extra in (source, *filter(None, map(self.producers.get, inner))):
                    if extra.name not in kept:
                        kept.add(extra.name)
                        waiting.append(extra.name)
        return kept


class _SubsetAssembler:
    def __init__(self, source: SubsetExtractor, kept: set[str], dynamic: bool) -> None:
        self._source, self._kept, self._dynamic = source, kept, dynamic
        self._substitutes = dict(source.substitutes)  # A new tensor shares that of its original.
        self._read = {name for node in kept for name in source.nodes[node].input}
        self._originals: dict[str, str] = {}  # A new tensor -> the original one that it resembles.

    def assemble(self) -> Subset:
        source, model = self._source, ModelProto()
        model.ir_version = source.model.ir_version
        model.opset_import.extend(source.model.opset_import)
        model.functions.extend(source.model.functions)
        graph = model.graph
        graph.name = "reduced"
        nodes = self._select_nodes(source.model.graph)
        graph.node.extend(nodes)
        declared = {value.name: value for value in source.model.graph.output}
        made = [name for node in nodes for name in node.output if name]
        ends = self._list_unconsumed(nodes)
        outputs = dict.fromkeys([*(name for name in made if name in declared), *ends])
        graph.output.extend(declared.get(name) or self._make_value_info(name) for name in outputs)
        if not graph.output:
            raise InvalidSubset
        needed, present = dict.fromkeys(n for node in nodes for n in list_reads(node)), set(made)
        feeds = self._add_inputs(graph, [name for name in needed if name not in present])
        ranks = {n: self._substitutes[n].first.ndim for n in outputs if n in self._substitutes}
        return Subset(model, [name for name in source.nodes if name in self._kept], feeds, ranks)

    def _add_inputs(self, graph: GraphProto, names: list[str]) -> list[Feed]:
        source, wanted = self._source, set(names)
        graph.input.extend(v for v in source.model.graph.input if v.name in wanted)
        graph.initializer.extend(t for t in source.model.graph.initializer if t.name in wanted)
        supplied = set(list_given_names(graph))
        fed = {v.name: s for v in graph.input if (s := self._substitutes.get(v.name))}
        for name in (name for name in names if name not in supplied):
            substitute = self._substitutes.get(name)
            if substitute is None:
                if name in source.producers or name in self._originals:
                    raise InvalidSubset
            elif substitute.constant:
                graph.initializer.append(source.file.hold(substitute.first))
                graph.initializer[-1].name = name
            else:
                graph.input.append(substitute.make_input(name, self._dynamic))
                fed[name] = substitute
        numbers = {number for substitute in fed.values() for number in substitute.values}
        complete = numbers.intersection(*(substitute.values for substitute in fed.values()))
        return [
            {name: each.values.get(number, each.first) for name, each in fed.items()}
            for number in sorted({0, *complete})
        ]

    def _select_nodes(self, graph: GraphProto) -> list[NodeProto]:
        nodes: list[NodeProto] = []
        for node in graph.node:
            if node.name not in self._kept:
                nodes += [
                    inner for body in list_subgraphs(node) for inner in self._select_nodes(body)
                ]
            elif node.op_type == "If":
                nodes.append(self._rebuild_if(node))
            else:
                nodes.append(self._rebuild_bodies(node))
        return nodes

    def _list_unconsumed(self, nodes: list[NodeProto]) -> list[str]:
        """The tensors that were used, and that no node which is left reads."""
        read = {name for node in nodes for name in list_reads(node)}
        made = (name for node in nodes for name in node.output if name and name not in read)
        return [name for name in made if name in self._source.used or name in self._originals]

    def _rebuild_if(self, node: NodeProto) -> NodeProto:
        branches = list(list_subgraphs(node))
        bodies = [self._select_nodes(branch) for branch in branches]
        made = [{name for inner in body for name in inner.output} for body in bodies]
        rows = [
            (name, [branch.output[slot].name for branch in branches])
            for slot, name in enumerate(node.output)
        ]
        wanted = [
            (name, sources)
            for name, sources in rows
            if name in self._read or any(s in own for s, own in zip(sources, made, strict=True))
        ]
        returned = {source for _, sources in wanted for source in sources}
        for end in (n for body in bodies for n in self._list_unconsumed(body) if n not in returned):
            sources = [end if end in own else self._derive_name(end, "other") for own in made]
            wanted.append((self._derive_name(end, "out"), sources))
        wanted = wanted or rows
        result = helper.make_node("If", node.input, [name for name, _ in wanted], node.name)
        sides = [attribute.name for attribute in node.attribute if attribute.HasField("g")]
        for position, side in enumerate(sides):
            sources = [
                self._choose_output(s[position], s[position - 1], made[position]) for _, s in wanted
            ]
            graph = self._make_graph(branches[position], bodies[position], sources)
            result.attribute.append(helper.make_attribute(side, graph))
        return result

    def _choose_output(self, name: str, other: str, made: set[str]) -> str:
        """An output of a branch that no feed takes is assumed to resemble the other's."""
        if name in made or name in self._originals or name in self._substitutes:
            return name
        return self._derive_name(other, "other")

    def _rebuild_bodies(self, node: NodeProto) -> NodeProto:
        result = deepcopy(node)
        for attribute in result.attribute:
            if attribute.HasField("g"):
                body = self._select_nodes(attribute.g)
                outputs = [value.name for value in attribute.g.output]
                ends = [name for name in self._list_unconsumed(body) if name not in outputs]
                result.output.extend(self._derive_name(end, "scan") for end in ends)
                attribute.g.CopyFrom(self._make_graph(attribute.g, body, outputs + ends))
        return result

    def _make_graph(
        self, original: GraphProto, nodes: list[NodeProto], outputs: list[str]
    ) -> GraphProto:
        local = {name for node in nodes for name in node.output}
        local.update(value.name for value in original.input)
        names = [name if name in local else self._derive_name(name, "copy") for name in outputs]
        pairs = zip(outputs, names, strict=True)
        copies = [helper.make_node("Identity", [old], [new]) for old, new in pairs if old != new]
        infos = [self._make_value_info(name) for name in names]
        return helper.make_graph(nodes + copies, original.name, original.input, infos)

    def _derive_name(self, name: str, purpose: str) -> str:
        derived = f"{name}.{purpose}{len(self._originals)}"
        self._originals[derived] = self._originals.get(name, name)
        if name in self._substitutes:
            self._substitutes[derived] = self._substitutes[name]
        return derived

    def _make_value_info(self, name: str) -> ValueInfoProto:
        """Its type alone: the shape follows from the inputs."""
        if substitute := self._substitutes.get(name):
            return make_value_info(name, substitute.first)
        known = self._source.types.get(self._originals.get(name, name))
        if known is not None and known.WhichOneof("value") not in (None, "tensor_type"):
            return helper.make_value_info(name, known)
        code = known.tensor_type.elem_type if known is not None else 0
        return helper.make_tensor_value_info(name, code or TensorProto.FLOAT, None)
