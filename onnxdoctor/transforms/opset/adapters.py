"""Version adapters: a node's equivalent form at a lower opset."""

import numpy as np

from onnxdoctor.ir import edit, types
from onnxdoctor.ir.builder import Builder
from onnxdoctor.ir.graph import Node
from onnxdoctor.ir.schema import MOVED_TO_INPUTS, find_signature, get_argument
from onnxdoctor.transforms.opset.legality import crosses, has_changed_since

_GRID_MODES = {"linear": "bilinear", "cubic": "bicubic"}


def adapt_node(node: Node, opset: int) -> None:
    """For a node in which `find_incompatibility` finds nothing."""
    old = find_signature(node.op, opset)
    if old is None or old.deprecated or not has_changed_since(node, opset):
        return
    version, moved = MOVED_TO_INPUTS.get(node.op, (0, ()))
    if crosses(node, opset, version) and node.op != "Dropout":
        for name in moved:
            if values := np.ravel(get_argument(node, name, [])).tolist():
                node.attrs[name] = values
    _adapt_operator(node, opset)
    node.attrs = {name: value for name, value in node.attrs.items() if name in old.defaults}
    for tensors, limit in ((node.inputs, old.max_inputs), (node.outputs, old.max_outputs)):
        while len(tensors) > limit:
            tensors.pop()


def find_notice(node: Node, opset: int) -> str:
    if node.op == "Reshape" and node.attrs.get("allowzero") and crosses(node, opset, 14):
        wanted, given = node.inputs[1].fact.elements or [None], node.inputs[0].shape or ()
        if any(
            not isinstance(size, int) and (size,) != given[axis : axis + 1]
            for axis, size in enumerate(wanted)
        ):
            return "Reshape loses allowzero=1, which matters only where a dimension is 0"
    return ""


def _adapt_operator(node: Node, opset: int) -> None:
    match node.op:
        case "Constant" if crosses(node, opset, 12) and node.outputs[0].is_stored:
            node.attrs = {"value": node.outputs[0].stored}
        case "Softmax" | "LogSoftmax" | "Hardmax" if crosses(node, opset, 13):
            node.attrs.setdefault("axis", -1)
        case "Resize" if crosses(node, opset, 13):
            with Builder(node.graph, node.name or node.op) as b:
                for index in (1, 2):  # roi and scales, which were not yet optional
                    if node.input(index) is None:
                        edit.set_input(node, index, b.constant([], types.FLOAT))
            if len(node.inputs) == 4 and node.input(3) is None:
                node.inputs.pop()
        case "DFT" if crosses(node, opset, 20):
            axis, rank = get_argument(node, "axis", -2), node.inputs[0].rank
            node.attrs["axis"] = axis + rank if axis < 0 and rank else axis
        case "GridSample" if crosses(node, opset, 20) and "mode" in node.attrs:
            node.attrs["mode"] = _GRID_MODES.get(node.attrs["mode"], node.attrs["mode"])
