"""The model that some of a model's nodes make on their own."""

from dataclasses import dataclass, field, replace

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from onnxdoctor.debug.observers import value_info
from onnxdoctor.debug.reduce.stand_ins import StandIn
from onnxdoctor.io import ModelFile
from onnxdoctor.ir.proto import copy, given_names, graphs, inferred, keep, nested, reads, subgraphs
from onnxdoctor.runtime.arrays import Feed


@dataclass(frozen=True)
class Subset:
    model: ModelProto
    nodes: list[str]  # Those asked for, and those that nothing could stand in for.
    feeds: list[Feed]  # For the new inputs: one for each of the original's feeds.
    ranks: dict[str, int] = field(default_factory=dict)  # Of the outputs, where a run showed them.


class Unbuildable(Exception):
    """These nodes make no model."""


class Subsets:
    """Of a model in normal form. A node whose If or Loop is left out moves up in its place."""

    def __init__(self, file: ModelFile, model: ModelProto, stand_ins: dict[str, StandIn]) -> None:
        self.file, self.model, self.stand_ins = file, model, stand_ins
        self.nodes = {node.name: node for node in nested(model.graph.node)}
        self.producers = {n: node for node in self.nodes.values() for n in node.output if n}
        self.owners = {  # The Loop or Scan that each input of a body belongs to.
            value.name: node
            for node in self.nodes.values()
            for graph in subgraphs(node)
            for value in graph.input
        }
        everything = graphs(inferred(model).graph)
        self.types = {
            value.name: value.type
            for graph in everything
            for value in (*graph.value_info, *graph.output, *graph.input)
        }
        # An output that nothing read stays unread: TensorRT has faults that depend on it.
        self.used = {name for node in self.nodes.values() for name in node.input}
        self.used.update(value.name for graph in everything for value in graph.output)

    def of(self, names: list[str], dynamic: bool) -> Subset:
        kept = self._closed(names)
        return _Assembly(self, kept, dynamic).subset()

    def _closed(self, names: list[str]) -> set[str]:
        kept, waiting = set(names), list(names)
        while waiting:
            node = self.nodes[waiting.pop()]
            needed = list(node.input)
            if node.op_type != "If":
                needed += [value.name for graph in subgraphs(node) for value in graph.output]
            sources = [self.producers.get(n) or self.owners.get(n) for n in needed]
            lacking = [s for n, s in zip(needed, sources, strict=True) if n not in self.stand_ins]
            for source in filter(None, lacking):
                inner = [o.name for g in subgraphs(source) for o in g.output]
                for extra in (source, *filter(None, map(self.producers.get, inner))):
                    if extra.name not in kept:
                        kept.add(extra.name)
                        waiting.append(extra.name)
        return kept


class _Assembly:
    def __init__(self, whole: Subsets, kept: set[str], dynamic: bool) -> None:
        self._whole, self._kept, self._dynamic = whole, kept, dynamic
        self._read = {name for node in kept for name in whole.nodes[node].input}
        self._like: dict[str, str] = {}  # A new tensor -> the original one that it resembles.

    def subset(self) -> Subset:
        whole, model = self._whole, ModelProto()
        model.ir_version = whole.model.ir_version
        model.opset_import.extend(whole.model.opset_import)
        model.functions.extend(whole.model.functions)
        graph = model.graph
        graph.name = "reduced"
        nodes = self._nodes(whole.model.graph)
        graph.node.extend(nodes)
        declared = {value.name: value for value in whole.model.graph.output}
        made = [name for node in nodes for name in node.output if name]
        outputs = dict.fromkeys([*(name for name in made if name in declared), *self._ends(nodes)])
        graph.output.extend(declared.get(name) or self._info(name) for name in outputs)
        if not graph.output:
            raise Unbuildable
        needed, present = dict.fromkeys(n for node in nodes for n in reads(node)), set(made)
        feeds = self._supply(graph, [name for name in needed if name not in present])
        known = {name: whole.stand_ins.get(self._like.get(name, name)) for name in outputs}
        ranks = {name: stand_in.first.ndim for name, stand_in in known.items() if stand_in}
        return Subset(model, [name for name in whole.nodes if name in self._kept], feeds, ranks)

    def _supply(self, graph: GraphProto, names: list[str]) -> list[Feed]:
        whole, wanted = self._whole, set(names)
        graph.input.extend(v for v in whole.model.graph.input if v.name in wanted)
        graph.initializer.extend(t for t in whole.model.graph.initializer if t.name in wanted)
        supplied = set(given_names(graph))
        fed = {v.name: whole.stand_ins[v.name] for v in graph.input if v.name in whole.stand_ins}
        for name in (name for name in names if name not in supplied):
            stand_in = whole.stand_ins.get(self._like.get(name, name))
            if stand_in is None:
                if name in whole.producers or name in self._like:
                    raise Unbuildable
            elif stand_in.constant:
                graph.initializer.append(whole.file.hold(stand_in.first))
                graph.initializer[-1].name = name
            else:
                graph.input.append(stand_in.info(name, self._dynamic))
                fed[name] = stand_in
        numbers = {number for stand_in in fed.values() for number in stand_in.values}
        whole_feeds = numbers.intersection(*(stand_in.values for stand_in in fed.values()))
        return [
            {name: stand_in.values.get(number, stand_in.first) for name, stand_in in fed.items()}
            for number in sorted({0, *whole_feeds})
        ]

    def _nodes(self, graph: GraphProto) -> list[NodeProto]:
        nodes: list[NodeProto] = []
        for node in graph.node:
            if node.name not in self._kept:
                nodes += [inner for body in subgraphs(node) for inner in self._nodes(body)]
            elif node.op_type == "If":
                nodes.append(self._if(node))
            else:
                nodes.append(self._with_bodies(node))
        return nodes

    def _ends(self, nodes: list[NodeProto]) -> list[str]:
        """The tensors that were used, and that no node which is left reads."""
        read = {name for node in nodes for name in reads(node)}
        made = (name for node in nodes for name in node.output if name and name not in read)
        return [name for name in made if name in self._whole.used or name in self._like]

    def _if(self, node: NodeProto) -> NodeProto:
        branches = list(subgraphs(node))
        bodies = [self._nodes(branch) for branch in branches]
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
        handed = {source for _, sources in wanted for source in sources}
        for end in (name for body in bodies for name in self._ends(body) if name not in handed):
            sources = [end if end in own else self._twin(end, "other") for own in made]
            wanted.append((self._twin(end, "out"), sources))
        wanted = wanted or rows
        result = helper.make_node("If", node.input, [name for name, _ in wanted], node.name)
        sides = [attribute.name for attribute in node.attribute if attribute.HasField("g")]
        for position, side in enumerate(sides):
            sources = [
                self._or_twin(s[position], s[position - 1], made[position]) for _, s in wanted
            ]
            graph = self._graph(branches[position], bodies[position], sources)
            result.attribute.append(helper.make_attribute(side, graph))
        return result

    def _or_twin(self, name: str, other: str, made: set[str]) -> str:
        """What a branch that no feed takes gives is unknown, but likely what the other gives."""
        if name in made or name in self._like or name in self._whole.stand_ins:
            return name
        return self._twin(other, "other")

    def _with_bodies(self, node: NodeProto) -> NodeProto:
        result = NodeProto()
        result.CopyFrom(node)
        for attribute in result.attribute:
            if attribute.HasField("g"):
                body = self._nodes(attribute.g)
                outputs = [value.name for value in attribute.g.output]
                ends = [name for name in self._ends(body) if name not in outputs]
                result.output.extend(self._twin(end, "stacked") for end in ends)
                attribute.g.CopyFrom(self._graph(attribute.g, body, outputs + ends))
        return result

    def _graph(
        self, original: GraphProto, nodes: list[NodeProto], outputs: list[str]
    ) -> GraphProto:
        local = {name for node in nodes for name in node.output}
        local.update(value.name for value in original.input)
        nodes, infos = list(nodes), []
        for name in outputs:
            if name not in local:
                nodes.append(helper.make_node("Identity", [name], [self._twin(name, "copy")]))
            infos.append(self._info(name if name in local else nodes[-1].output[0]))
        return helper.make_graph(nodes, original.name, original.input, infos)

    def _twin(self, name: str, purpose: str) -> str:
        twin = f"{name}.{purpose}{len(self._like)}"
        self._like[twin] = self._like.get(name, name)
        return twin

    def _info(self, name: str) -> ValueInfoProto:
        """Its type alone: the sizes follow from the inputs."""
        original = self._like.get(name, name)
        if stand_in := self._whole.stand_ins.get(original):
            return value_info(name, stand_in.first)
        known = self._whole.types.get(original)
        if known is not None and known.WhichOneof("value") not in (None, "tensor_type"):
            return helper.make_value_info(name, known)
        code = known.tensor_type.elem_type if known is not None else 0
        return helper.make_tensor_value_info(name, code or TensorProto.FLOAT, None)


def with_output_shapes(subset: Subset) -> Subset:
    """ONNX's checker wants them, and so will whoever gets the model."""
    model = copy(subset.model)
    keep(model.graph.output, inferred(model).graph.output)
    for value in model.graph.output:
        if value.type.HasField("tensor_type") and not value.type.tensor_type.HasField("shape"):
            value.type.tensor_type.shape.SetInParent()
            for _ in range(subset.ranks.get(value.name, 1)):
                value.type.tensor_type.shape.dim.add()
    return replace(subset, model=model)
