"""How much memory a graph's tensors take at once."""

from collections.abc import Callable

from onnxdoctor.ir.graph import Graph, Node, Tensor
from onnxdoctor.ir.op_traits import RESHAPES
from onnxdoctor.ir.traversal import list_reads


def estimate_peak(graph: Graph, bytes_of: Callable[[Tensor], int]) -> int:
    """When its nodes run one by one, and each tensor is freed after its last use."""
    memory_of: dict[Tensor, Tensor] = {}  # a view lives in the memory of what it reshapes
    last_reader: dict[Tensor, Node | None] = {}
    for node in graph.nodes:
        last_reader |= {memory_of.get(tensor, tensor): node for tensor in list_reads(node)}
        last_reader |= dict.fromkeys(node.outputs, node)
        if node.kind in RESHAPES and node.inputs and node.outputs:
            memory_of[node.outputs[0]] = memory_of.get(node.inputs[0], node.inputs[0])
    last_reader |= {memory_of.get(t, t): None for t in (*graph.inputs, *graph.outputs)}
    sizes = {tensor: bytes_of(tensor) for tensor in graph.inputs}
    alive = peak = sum(sizes.values())
    for node in graph.nodes:
        made = {tensor: bytes_of(tensor) for tensor in node.outputs if tensor not in memory_of}
        bodies = (estimate_peak(body, bytes_of) for body in node.bodies if not body.never_taken)
        peak = max(peak, alive + max([sum(made.values()), *bodies]))
        sizes |= made
        alive += sum(made.values())
        touched = {memory_of.get(tensor, tensor) for tensor in (*list_reads(node), *node.outputs)}
        alive -= sum(sizes.get(tensor, 0) for tensor in touched if last_reader[tensor] is node)
    return peak
