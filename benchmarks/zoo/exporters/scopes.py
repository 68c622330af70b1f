"""Find a network's tensors by the names that the exporter gave its nodes."""

from pathlib import Path

import onnx


def find_scope_outputs(path: Path, scope: str) -> list[str]:
    """The tensors of a module, such as '/head/', whose values are read outside it."""
    graph = onnx.load(path).graph
    data = {each.name for each in graph.input}
    for node in graph.node:
        if node.op_type != "Shape" and data.intersection(node.input):
            data.update(node.output)
    inside = [node for node in graph.node if node.name.startswith(scope)]
    outside = [node for node in graph.node if not node.name.startswith(scope)]
    read = {name for node in outside if node.op_type != "Shape" for name in node.input}
    return [name for node in inside for name in node.output if name in read and name in data]
