"""The parts of a Loop or Scan by name, and edits that keep the node and its body in step."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from onnxdoctor.ir import edit, types
from onnxdoctor.ir.builder import Builder
from onnxdoctor.ir.facts import Fact
from onnxdoctor.ir.graph import Graph, Node, Tensor
from onnxdoctor.ir.traversal import reads, skip_copies, upstream

ENDLESS = 2**31 - 1  # a trip count from here on stands for none


class State(NamedTuple):
    initial: Tensor
    variable: Tensor  # in the body
    next: Tensor
    result: Tensor


class Stack(NamedTuple):
    """A scan output."""

    item: Tensor  # in the body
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
        self.stacks = [Stack(*each) for each in zip(items, results, strict=False)][carried:]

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
        """The trip count, unless it is omitted or as good as endless."""
        given = self.node.input(0)
        value = only_value(given) if given else None
        return None if value is not None and value >= ENDLESS else given

    @property
    def condition(self) -> Tensor | None:
        return self.node.input(1)

    @property
    def may_stop_early(self) -> bool:
        """Whether the body can return a false condition."""
        again = skip_copies(self.body.outputs[0])
        return again is not self.body.inputs[1] and only_value(again) is not True

    @property
    def may_not_start(self) -> bool:
        return self.condition is not None and only_value(self.condition) is not True

    def computing(self, tensors: Iterable[Tensor]) -> list[Node]:
        """The nodes of the body that one turn needs for `tensors`."""
        return upstream(tensors, stop=lambda tensor: tensor.graph is not self.body)

    def states_behind(self, tensors: Iterable[Tensor]) -> list[State]:
        """Those that `tensors` depend on, in any turn."""
        wanted, found = set(tensors), list[State]()
        while True:
            read = wanted | {t for node in self.computing(wanted) for t in reads(node)}
            more = [s for s in self.states if s.variable in read and s not in found]
            if not more:
                return [state for state in self.states if state in found]
            found += more
            wanted.update(state.next for state in more)

    def bind_iteration(self, b: Builder, number: int) -> dict[Tensor, Tensor]:
        """Constants for the body's iteration number and condition."""
        pairs = zip(self.body.inputs, (number, True), strict=False)
        return {given: b.constant([value] if given.rank else value) for given, value in pairs}

    def set_parts(self, states: Sequence[State], stacks: Sequence[Stack]) -> None:
        """The nodes of a state that is left out go when the graph is tidied."""
        node, body, first = self.node, self.body, self._first_input
        rest = first + len(self.states)
        inputs = [*node.inputs[:first], *(s.initial for s in states), *node.inputs[rest:]]
        body.inputs[first:rest] = [state.variable for state in states]
        body.outputs[self._first_output :] = [s.next for s in states] + [s.item for s in stacks]
        for name in ("scan_output_axes", "scan_output_directions"):
            if values := node.attrs.pop(name, None):
                old = dict(zip(self.stacks, values, strict=False))
                node.attrs |= {name: [old.get(stack, 0) for stack in stacks]} if stacks else {}
        node.inputs = inputs
        node.outputs = [part.result for part in states] + [part.result for part in stacks]

    def drop_unused(self, used: Collection[Tensor]) -> None:
        stacks = [stack for stack in self.stacks if stack.result in used]
        wanted = [state.variable for state in self.states if state.result in used]
        wanted += [*(stack.item for stack in stacks), *self.body.outputs[: self._first_output]]
        self.set_parts(self.states_behind(wanted), stacks)

    def add_counter(self) -> State:
        """A state that counts the turns so far."""
        with Builder(self.node.graph, self.node.label) as b:
            initial = b.constant(0)
        variable = self.new_tensor("turn", self.body, Fact(types.INT64, ()))
        with Builder(self.body, self.node.label) as b:
            following = variable + 1
        result = self.new_tensor("turns", self.node.graph, variable.fact)
        counter = State(initial, variable, following, result)
        self.set_parts([*self.states, counter], self.stacks)
        return counter

    def set_condition(self, *, always: bool = False) -> None:
        """Give it a true condition to start with and, with `always`, after every turn too."""
        with Builder(self.node.graph, self.node.label) as b:
            edit.set_input(self.node, 1, b.constant(True))
        if always:
            with Builder(self.body, self.node.label) as b:
                self.body.outputs[0] = b.Identity(self.body.inputs[1])

    def new_tensor(self, stem: str, graph: Graph, fact: Fact) -> Tensor:
        tensor = Tensor(graph.model.unique_name(f"{self.node.label}/{stem}"), graph)
        tensor.fact = fact
        return tensor


def variables(given: Sequence[Tensor]) -> list[Fact]:
    """The facts of the body's inputs, for a Loop with these inputs."""
    return [Fact(tensor.dtype, tensor.shape) for tensor in given]


def only_value(tensor: Tensor) -> int | None:
    value = tensor.fact.value
    return value.item() if value is not None and value.size == 1 else None
