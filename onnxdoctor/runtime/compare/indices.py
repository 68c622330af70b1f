"""Whether the indices that a TopK or an ArgMax gives point at the right scores."""

import numpy as np
from onnx import ModelProto, NodeProto, ValueInfoProto

from onnxdoctor.io import ModelFile
from onnxdoctor.ir.proto import extracted
from onnxdoctor.runtime.arrays import Feed, cast
from onnxdoctor.runtime.compare.tolerance import Tolerance, difference
from onnxdoctor.runtime.ort import RunFailed, Session

_INDEX_OUTPUTS = {("TopK", 1): -1, ("ArgMax", 0): 0, ("ArgMin", 0): 0}  # And the default axis.


def same_scores(
    file: ModelFile,
    model: ModelProto,
    feed: Feed,
    output: str,
    indices: tuple[np.ndarray, np.ndarray],
    tolerance: Tolerance,
) -> bool | None:
    """For the expected and actual `indices`. None where the output holds no such indices."""
    if not (source := _source(model, output)):
        return None
    node, axis = source
    try:
        with Session(file, extracted(model, [ValueInfoProto(name=node.input[0])])) as session:
            scores = session.run(feed)[node.input[0]]
    except RunFailed:
        return None
    expected, actual = (cast(array, np.dtype(np.int64)) for array in indices)
    if expected.ndim < scores.ndim:
        expected, actual = np.expand_dims(expected, axis), np.expand_dims(actual, axis)
    if not ((actual >= 0) & (actual < scores.shape[axis])).all():
        return False
    if not np.diff(np.sort(actual, axis), axis=axis).all():
        return False  # One index twice.
    right, taken = (np.take_along_axis(scores, each, axis) for each in (expected, actual))
    if any(a.name == "sorted" and not a.i for a in node.attribute):
        right, taken = np.sort(right, axis), np.sort(taken, axis)
    return difference(right, taken, tolerance).close


def _source(model: ModelProto, name: str) -> tuple[NodeProto, int] | None:
    producers = {output: node for node in model.graph.node for output in node.output}
    while name in producers and producers[name].op_type in ("Cast", "Identity"):
        name = producers[name].input[0]
    node = producers.get(name)
    if (
        node is None
        or (place := (node.op_type, list(node.output).index(name))) not in _INDEX_OUTPUTS
    ):
        return None
    return node, next((a.i for a in node.attribute if a.name == "axis"), _INDEX_OUTPUTS[place])
