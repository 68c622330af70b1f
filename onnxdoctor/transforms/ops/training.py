"""Layers that were exported in training mode. They go on computing what the file says."""

from onnxdoctor.errors import require
from onnxdoctor.ir import types
from onnxdoctor.ir.builder import Builder, Results
from onnxdoctor.ir.graph import Node
from onnxdoctor.transforms.helpers import full, in_float, rank_of, reduce, trailing
from onnxdoctor.transforms.rewrite import NeedsOpset, rewrite

_LAST_RANDOM_OPSET = 21  # onnxruntime can't load the random operators of later ones
_STILL_TRAINING = "the layer stays in training mode; export in evaluation mode if that is not meant"


@rewrite("BatchNormalization", when=lambda n: n.attrs.get("training_mode"), notice=_STILL_TRAINING)
def batch_statistics(b: Builder, node: Node) -> Results:
    """Normalize by the batch's own mean and variance."""
    x, scale, bias, old_mean, old_variance = (in_float(b, tensor) for tensor in node.inputs)
    spatial = rank_of(x) - 2
    axes = [0, *range(2, spatial + 2)]
    mean = reduce(b, "Mean", x, *axes)
    centred = x - trailing(b, mean, spatial)
    variance = reduce(b, "Mean", centred * centred, *axes)
    factor = b.cast(scale, x.dtype) / b.Sqrt(variance + node.attrs.get("epsilon", 1e-5))
    y = centred * trailing(b, factor, spatial) + trailing(b, b.cast(bias, x.dtype), spatial)
    momentum = node.attrs.get("momentum", 0.9)
    running = (
        b.cast(old * momentum + b.cast(new, old.dtype) * (1 - momentum), node.inputs[3].dtype)
        for old, new in ((old_mean, mean), (old_variance, variance))
    )
    return [b.cast(y, node.inputs[0].dtype), *running]


@rewrite("Dropout")
def dropout(b: Builder, node: Node) -> Results:
    """Write Dropout as the mask that it applies, if any."""
    x, ratio, mode = node.inputs[0], node.input(1), node.input(2)
    if mode is None or mode.fact.elements == [False] or (ratio and ratio.fact.elements == [0]):
        require(node.opset >= 7 or node.attrs.get("is_test"), "it is in training mode")
        return _passed_on(b, node)
    if node.opset > _LAST_RANDOM_OPSET:
        raise NeedsOpset(_LAST_RANDOM_OPSET)
    b.notice = f"{_STILL_TRAINING}. TensorRT draws other random numbers than onnxruntime"
    share = b.cast(ratio or b.constant(0.5), types.FLOAT) * b.cast(mode, types.FLOAT)
    draws = b.RandomUniformLike(x, dtype=types.FLOAT, seed=node.attrs.get("seed"))
    kept = ~(draws < share)
    return [x * b.cast(b.cast(kept, types.FLOAT) / (1 - share), x.dtype), kept]


@rewrite("Dropout", loss="nothing is dropped any more, as in evaluation mode")
def no_dropout(b: Builder, node: Node) -> Results:
    """Remove Dropout."""
    return _passed_on(b, node)


def _passed_on(b: Builder, node: Node) -> Results:
    x = node.inputs[0]
    # Before opset 12 ONNX leaves the mask open, and onnxruntime gives zeros.
    mask = full(b, [b.Shape(x)], node.opset >= 12, types.BOOL if node.opset >= 10 else x.dtype)
    return [x, mask]
