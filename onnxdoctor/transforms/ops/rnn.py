"""LSTM, GRU and RNN."""

from typing import Any

from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, Node, Results, require, rewrite

_ACTIVATION_COUNTS = {"RNN": 1, "GRU": 2, "LSTM": 3}
_STATES = (5, 6)
_LENGTHS = 4
_WITH_ALPHA = {"affine", "leakyrelu", "thresholdedrelu", "scaledtanh", "hardsigmoid", "elu"}
_WITH_BETA = {"affine", "scaledtanh", "hardsigmoid"}


@rewrite(*_ACTIVATION_COUNTS, priority=10, when=lambda node: node.attrs.get("layout"))
def transpose_layout(b: Builder, node: Node) -> Results:
    """Replace layout=1 (batch first) with Transpose."""
    inputs = [
        b.Transpose(tensor, perm=[1, 0, 2]) if tensor.name and index in (0, *_STATES) else tensor
        for index, tensor in enumerate(node.inputs)
    ]
    y, *states = h.repeat_op(b, node, *inputs, layout=None)
    return [b.Transpose(y, perm=[2, 0, 1, 3]), *(b.Transpose(s, perm=[1, 0, 2]) for s in states)]


def _directions_differ(node: Node) -> bool:
    if node.attrs.get("direction") != "bidirectional" or node.attrs.get("layout"):
        return False
    return _get_activations(node, 0) != _get_activations(node, 1)


def _get_activations(node: Node, direction: int) -> dict[str, Any]:
    """One direction's activations. Only those that take an alpha or a beta use one up."""
    count, names = _ACTIVATION_COUNTS[node.op], node.attrs.get("activations", [])
    first, last = direction * count, (direction + 1) * count
    attrs = {"activations": names[first:last] or None}
    for key, takers in (("activation_alpha", _WITH_ALPHA), ("activation_beta", _WITH_BETA)):
        start, end = (sum(name.lower() in takers for name in names[:n]) for n in (first, last))
        attrs[key] = node.attrs.get(key, [])[start:end] or None
    return attrs


@rewrite(*_ACTIVATION_COUNTS, priority=20, when=_directions_differ)
def split_directions(b: Builder, node: Node) -> Results:
    """Split the bidirectional layer into a forward and a reverse one."""
    halves = []
    for way, direction in enumerate(("forward", "reverse")):
        inputs = [
            h.take(b, x, 0, way, way + 1) if x.name and index not in (0, _LENGTHS) else x
            for index, x in enumerate(node.inputs)
        ]
        attrs = _get_activations(node, way)
        halves.append(h.repeat_op(b, node, *inputs, **attrs, direction=direction))
    pairs = zip(*halves, strict=True)
    return [b.Concat(*pair, axis=0 if index else 1) for index, pair in enumerate(pairs)]


@rewrite("LSTM", priority=30, when=lambda node: node.attrs.get("input_forget"))
def uncouple_gates(b: Builder, node: Node) -> Results:
    """Replace input_forget=1 with explicit weights for the forget gate."""
    # They are the input gate's, negated: 1 - sigmoid(x) = sigmoid(-x).
    gates = {name.lower() for name in node.attrs.get("activations", [])[::3]}
    require(gates <= {"sigmoid"}, "input_forget=1 is combined with gates other than Sigmoid")
    size, inputs = b.size(node.inputs[2], 2), list(node.inputs)
    # By input, the blocks of its second axis. Each third of four, or of three, is a forget gate's.
    for index, count in ((1, 4), (2, 4), (3, 8), (7, 3)):
        if weights := node.input(index):
            blocks = [h.take(b, weights, 1, size * i, size * (i + 1)) for i in range(count)]
            blocks[2::4] = [-block for block in blocks[::4]]
            inputs[index] = b.Concat(*blocks, axis=1)
    return h.repeat_op(b, node, *inputs, input_forget=None)
