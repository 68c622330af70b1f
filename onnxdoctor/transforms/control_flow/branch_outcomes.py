"""What follows from each branch of an If: the facts of the later nodes, as far as they differ."""

from collections.abc import Callable
from dataclasses import dataclass, field

from onnxdoctor.ir.facts import Fact
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.shape_inference.graphs import merge_facts
from onnxdoctor.ir.shape_inference.specialize import infer_given
from onnxdoctor.ir.traversal import find_nearest, list_consumers, list_reads, sort_nodes

Differ = Callable[[Fact, Fact], bool]

MAX_AFFECTED_NODES = 500

# Every runtime rejects these when ONNX's inference does. For other operators some are laxer.
STRICT = frozenset({"Concat", "Conv", "GRU", "Gemm", "LSTM", "RNN", "Squeeze", "Transpose"})


def ranks_differ(one: Fact, other: Fact) -> bool:
    return one.shape is not None and other.shape is not None and len(one.shape) != len(other.shape)


def shapes_differ(one: Fact, other: Fact) -> bool:
    pairs = zip(one.shape or (), other.shape or (), strict=False)
    return ranks_differ(one, other) or any(isinstance(a - b, int) and a != b for a, b in pairs)


@dataclass
class Outcomes:
    """Each pair is in the order of the If's bodies."""

    facts: dict[Tensor, tuple[Fact, Fact]] = field(default_factory=dict)
    # The nodes that can't run, and that no undecided If or Loop guards.
    faults: tuple[set[Node], set[Node]] = field(default_factory=lambda: (set(), set()))
    unvisited: set[Node] = field(default_factory=set)  # they read a difference

    @property
    def fail_strictly(self) -> bool:
        return any(node.kind in STRICT for faults in self.faults for node in faults)


def find_failures(node: Node) -> Outcomes:
    """Ends at the first node that every runtime rejects after one of the branches."""

    def differ(one: Fact, other: Fact) -> bool:
        return shapes_differ(one, other) or (one.shape is None) != (other.shape is None)

    return infer_outcomes(node, differ, until=lambda outcomes: outcomes.fail_strictly)


def infer_outcomes(
    node: Node, differ: Differ, until: Callable[[Outcomes], bool] = lambda outcomes: False
) -> Outcomes:
    """Follows the tensors whose facts `differ` or whose values do, up to MAX_AFFECTED_NODES.

    Where they agree again, what is left of the difference is forgotten, as it would be at the
    output of an If. So the cost does not depend on how much of the model comes later.
    """
    count = 8
    while True:
        later = sort_nodes(find_nearest(node, list_consumers, count))
        outcomes, visited = _follow(node, later, differ, until)
        is_done = not outcomes.unvisited or until(outcomes)
        if is_done or visited > MAX_AFFECTED_NODES or len(later) < count:
            return outcomes
        count *= 4


def _follow(
    node: Node, later: list[Node], differ: Differ, until: Callable[[Outcomes], bool]
) -> tuple[Outcomes, int]:
    """Also gives the number of nodes that read a difference."""
    found, visited = Outcomes(), 0

    def record(tensor: Tensor, one: Fact, other: Fact) -> None:
        if one is not other and (differ(one, other) or _list_values(one) != _list_values(other)):
            found.unvisited.update(list_consumers(node, [tensor]))
        elif one is not other and (one.elements is None or one.shape != other.shape):
            one = other = merge_facts(one, other, node.inputs[0].origin)
        found.facts[tensor] = one, other

    for tensor, *results in zip(node.outputs, *(b.outputs for b in node.bodies), strict=False):
        record(tensor, *(result.fact for result in results))
    for each in later:
        if not found.unvisited or until(found):
            break
        read = [tensor for tensor in list_reads(each) if tensor in found.facts]
        one = other = infer_given(each, {tensor: found.facts[tensor][0] for tensor in read})
        if each in found.unvisited:
            other = infer_given(each, {tensor: found.facts[tensor][1] for tensor in read})
            found.unvisited.remove(each)
            visited += 1
        for faults, facts in zip(found.faults, (one, other), strict=True):
            faults.update(facts.certain)
        for tensor in each.outputs:
            record(tensor, one[tensor], other[tensor])
    return found, visited


def _list_values(fact: Fact) -> list[str]:
    """As text, in which NaN equals itself, and so do the dimensions that nothing is known of."""
    return [str(element) for element in fact.elements or ()]
