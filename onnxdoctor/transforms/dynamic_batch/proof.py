"""Shows, node by node, that a batch gives each item what that item gives alone."""

from collections.abc import Mapping
from dataclasses import replace

from onnxdoctor.errors import CannotFix
from onnxdoctor.ir import edit
from onnxdoctor.ir.dims import Size
from onnxdoctor.ir.graph import Graph, Model, Node, Tensor
from onnxdoctor.ir.shape_inference import infer_input, infer_node
from onnxdoctor.ir.traversal import list_reads
from onnxdoctor.transforms.control_flow.loop import Loop
from onnxdoctor.transforms.dynamic_batch import control_flow, positions, reshaping, sizes
from onnxdoctor.transforms.dynamic_batch.layout import (
    BatchFacts,
    Layout,
    Unproven,
    refuse,
    refuse_across,
    refuse_pair,
)
from onnxdoctor.transforms.dynamic_batch.routes import find_route, has_routes

_CARRIERS = reshaping.CARRIERS | positions.SELECTORS
_CARRIERS_ALONG_BATCH = (reshaping.carry_along_batch, positions.carry_compress)
# Their inputs can differ in size without broadcasting.
_TAKE_A_PART = frozenset(
    "GatherElements Scatter ScatterElements SequenceConstruct SequenceInsert".split()
)
_READ_NO_VALUES = frozenset({"OptionalHasElement", "SequenceLength"})


class BatchProof:
    """It infers the facts again as it goes, and leaves in them what it found of the batch."""

    def __init__(self, model: Model, batch: Size) -> None:
        self.model, self.facts = model, BatchFacts(batch)
        nodes = list(model.graph.walk())
        inputs = [tensor for graph in model.graphs() for tensor in graph.inputs]
        tensors = [*inputs, *(tensor for node in nodes for tensor in node.outputs)]
        self.old_shapes = {tensor: tensor.shape for tensor in tensors}
        self._faulty = {node for node in nodes if node.fault}
        self._dead = set(nodes) - edit.find_live_nodes(model)

    def run(self, axes: Mapping[Tensor, int]) -> None:
        """`axes` has the batch axis of the inputs. Raises CannotFix, which names the node."""
        batch = self.facts.batch
        for x in self.model.inputs:
            x.fact = infer_input(x)
            if x in axes or batch in (x.shape or ()):
                axis = axes[x] if x in axes else (x.shape or ()).index(batch)
                self.facts.set_layout(x, Layout(axis, batch))
        self.walk(self.model.graph)
        for y in self.model.outputs:
            if y.producer:
                self._check_output(y.producer, y)

    def walk(self, graph: Graph) -> None:
        ordered = []
        for node in list(graph.nodes):
            first_new = len(graph.nodes)
            if not node.removed and node not in self._dead:
                try:
                    self.visit(node)
                except Unproven:
                    raise
                except CannotFix as error:
                    raise Unproven(f"{node} may mix the items of a batch: {error}") from error
            ordered += [*graph.nodes[first_new:], node]
        graph.nodes = [node for node in ordered if not node.removed]

    def visit(self, node: Node) -> None:
        facts = self.facts
        for y in node.outputs:
            facts.forget(y)
        infer_node(node)
        if node.kind == "If":
            control_flow.carry_if(self, node)
        elif node.kind in ("Loop", "Scan") and (loop := Loop.of(node)):
            control_flow.carry_loop(self, loop)
        elif node.kind == "SequenceEmpty" or (node.kind == "Identity" and self._is_empty(node)):
            facts.empty.update(node.outputs)
        elif node.kind in ("Shape", "Size"):
            sizes.read_shape(facts, node)
        elif node.kind not in _READ_NO_VALUES:
            self._carry(node)

    def expand_to_batch(self, graph: Graph, x: Tensor, layout: Layout) -> Tensor:
        """A shared tensor that ought to have that layout. Only a patch can give it one."""
        return x

    def _is_empty(self, node: Node) -> bool:
        return node.inputs[0] in self.facts.empty

    def _carry(self, node: Node) -> None:
        facts, reads = self.facts, list_reads(node)[: 1 if node.kind == "CastLike" else None]
        if not any(x in facts.layouts for x in reads):
            if reads and all(map(sizes.is_small, node.outputs)):
                return sizes.follow_elements(facts, node)
            if node.kind not in _CARRIERS or all(map(facts.is_shared, reads)):
                return facts.require_shared(node, reads)
        if node.fault and node not in self._faulty:
            refuse(node, f"does not work with a dynamic batch: {node.fault}")
        if positions.carry_indexing(facts, node):
            return None
        if node.kind in _CARRIERS:
            _CARRIERS[node.kind](facts, node)
        elif not any(carry(facts, node) for carry in _CARRIERS_ALONG_BATCH):
            self._follow_route(node, reads)
        return positions.carry_offsets(facts, node)

    def _follow_route(self, node: Node, reads: list[Tensor]) -> None:
        facts = self.facts
        if not has_routes(node):
            x = next(x for x in reads if x in facts.layouts)
            reason = f"onnxdoctor can't tell whether {node.kind} keeps its items apart"
            raise Unproven(f"{node} reads the batch in '{x.name}', and {reason}")
        batched = {index: x for index, x in enumerate(reads) if x in facts.layouts}
        index, first = next(iter(batched.items()))
        if (route := find_route(node, index, facts.layouts[first].axis)) is None:
            refuse_across(node, first, facts.layouts[first])
        for index, x in enumerate(reads):
            axis = route.inputs.get(index)
            if index in batched:
                if axis != facts.layouts[x].axis:
                    refuse_pair(node, first, x)
                continue
            facts.require_shared(node, [x])
            if axis is None or not x.name or x in facts.empty:
                continue
            if index not in route.broadcast or x.shape is None or x.shape[axis] != 1:
                refuse(node, f"needs a part of {x} for each item of the batch in '{first.name}'")
        layout = facts.match(node, list(batched.values()), must_agree=node.op not in _TAKE_A_PART)
        for index, y in enumerate(node.outputs):
            if (axis := route.get_output_axis(index)) is not None and y.name:
                facts.set_layout(y, replace(layout, axis=axis))
            elif y.name and y.is_used:
                refuse_across(node, first, facts.layouts[first])

    def _check_output(self, node: Node, y: Tensor) -> None:
        facts, layout = self.facts, self.facts.layouts.get(y)
        is_repeated = layout and layout.count in facts.quotients
        if y in facts.from_size or y in facts.offsets or is_repeated:
            refuse(node, f"gives the output '{y.name}', which depends on the batch's size or order")
        if layout and layout.outer != 1 and not layout.is_uniform:
            refuse(node, f"interleaves the items of the batch in the output '{y.name}'")
