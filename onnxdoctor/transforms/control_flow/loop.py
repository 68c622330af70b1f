"""The parts of a Loop or Scan by name, and edits that keep the node and its body consistent."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from onnxdoctor.ir import edit, types
from onnxdoctor.ir.builder import Builder
from onnxdoctor.ir.facts import Fact
from onnxdoctor.ir.graph import Graph, Node, Tensor
from onnxdoctor.ir.shape_inference import loop_conditions
from onnxdoctor.ir.traversal import find_upstream, list_reads

ENDLESS = 2**31 - 1  # exporters write this, or more, for no trip count


class State(NamedTuple):
    """A loop-carried dependency of a Loop, or a state variable of a Scan."""

    initial: Tensor
    variable: Tensor  # in the body
    next: Tensor
    result: Tensor


class ScanOutput(NamedTuple):
    item: Tensor  # what one iteration adds, in the body
    result: Tensor


class Loop:
    """A Loop, or a Scan of opset 9 or later. Make a new one after an edit."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.body: Graph = node.attrs["body"]
        self.is_scan = node.kind == "Scan"
        self._first_input, self._first_output = (0, 0) if self.is_scan else (2, 1)
        carried = len(node.inputs) - node.attrs.get("num_scan_inputs", 2)
        items = self.body.outputs[self._first_output :]
        results = [*node.outputs, *(Tensor("") for _ in items)]
        given = (part[self._first_input :] for part in (node.inputs, self.body.inputs))
        self.states = [State(*each) for each in zip(*given, items, results, strict=False)][:carried]
        self.stacks = [ScanOutput(*each) for each in zip(items, results, strict=False)][carried:]

    @classmethod
    def of(cls, node: Node) -> "Loop | None":
        """None for a malformed one."""
        body = node.attrs.get("body")
        if not isinstance(body, Graph) or len(body.inputs) != len(node.inputs):
            return None
        if node.kind == "Scan":
            scanned = node.attrs.get("num_scan_inputs", 0)
            fits = node.opset > 8 and 0 <= len(node.inputs) - scanned <= len(body.outputs)
            return cls(node) if fits and scanned > 0 else None
        return cls(node) if 2 <= len(node.inputs) <= len(body.outputs) + 1 else None

    @property
    def count(self) -> Tensor | None:
        """The trip count, unless it is omitted or effectively unbounded."""
        given = self.node.input(0)
        value = loop_conditions.get_only_value(given) if given else None
        return None if value is not None and value >= ENDLESS else given

    @property
    def condition(self) -> Tensor | None:
        return self.node.input(1)

    @property
    def may_stop_early(self) -> bool:
        return loop_conditions.may_stop_early(self.node)

    @property
    def may_not_start(self) -> bool:
        return loop_conditions.may_not_start(self.node)

    def find_nodes(self, tensors: Iterable[Tensor]) -> list[Node]:
        """The nodes of the body that one iteration needs for `tensors`."""
        return find_upstream(tensors, stop=lambda tensor: tensor.graph is not self.body)

    def find_needed_states(self, tensors: Iterable[Tensor]) -> list[State]:
        """The state variables that `tensors` depend on, in any iteration."""
        wanted, found = set(tensors), list[State]()
        while True:
            read = wanted | {t for node in self.find_nodes(wanted) for t in list_reads(node)}
            more = [s for s in self.states if s.variable in read and s not in found]
            if not more:
                return [state for state in self.states if state in found]
            found += more
            wanted.update(state.next for state in more)

    def bind_iteration(self, b: Builder, number: int) -> dict[Tensor, Tensor]:
        """Constants for the body's iteration number and condition."""
        pairs = zip(self.body.inputs, (number, True), strict=False)
        return {given: b.constant([value] if given.rank else value) for given, value in pairs}

    def set_parts(self, states: Sequence[State], outputs: Sequence[ScanOutput]) -> None:
        """The nodes of an omitted state variable are removed when the graph is tidied."""
        node, body, first = self.node, self.body, self._first_input
        rest = first + len(self.states)
        inputs = [*node.inputs[:first], *(s.initial for s in states), *node.inputs[rest:]]
        body.inputs[first:rest] = [state.variable for state in states]
        body.outputs[self._first_output :] = [s.next for s in states] + [s.item for s in outputs]
        for name in ("scan_output_axes", "scan_output_directions"):
            if values := node.attrs.pop(name, None):
                old = dict(zip(self.stacks, values, strict=False))
                node.attrs |= {name: [old.get(each, 0) for each in outputs]} if outputs else {}
        node.inputs = inputs
        node.outputs = [part.result for part in states] + [part.result for part in outputs]

    def drop_unused(self, used: Collection[Tensor]) -> None:
        outputs = [each for each in self.stacks if each.result in used]
        wanted = [state.variable for state in self.states if state.result in used]
        wanted += [*(each.item for each in outputs), *self.body.outputs[: self._first_output]]
        self.set_parts(self.find_needed_states(wanted), outputs)

    def add_counter(self) -> State:
        """Add a state variable that counts the iterations so far."""
        with Builder(self.node.graph, self.node.label) as b:
            initial = b.constant(0)
        variable = self.new_tensor("iteration", self.body, Fact(types.INT64, ()))
        with Builder(self.body, self.node.label) as b:
            incremented = variable + 1
        result = self.new_tensor("iterations", self.node.graph, variable.fact)
        counter = State(initial, variable, incremented, result)
        self.set_parts([*self.states, counter], self.stacks)
        return counter

    def set_condition(self, *, always: bool = False) -> None:
        """Give it a true condition to start with and, with `always`, after every iteration too."""
        with Builder(self.node.graph, self.node.label) as b:
            edit.set_input(self.node, 1, b.constant(True))
        if always:
            with Builder(self.body, self.node.label) as b:
                self.body.outputs[0] = b.Identity(self.body.inputs[1])

    def new_tensor(self, stem: str, graph: Graph, fact: Fact) -> Tensor:
        tensor = Tensor(graph.model.unique_name(f"{self.node.label}/{stem}"), graph)
        tensor.fact = fact
        return tensor


def list_variables(given: Sequence[Tensor]) -> list[Fact]:
    """The facts of the body's inputs, for a Loop with these inputs."""
    return [Fact(tensor.dtype, tensor.shape) for tensor in given]
