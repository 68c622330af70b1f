"""Weights that compress well, for exports that are made on one machine and run on another."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

_WEIGHTED = frozenset({"Conv", "ConvTranspose", "MatMul", "Gemm", "Gather", "LSTM", "GRU"})


def round_weights(path: Path, bits: int) -> None:
    """Keep so many bits of the mantissa in the large weights of the layers."""
    model = onnx.load(path)
    used = _list_weights(model.graph)
    for tensor in model.graph.initializer:
        if tensor.name in used and tensor.data_type == tensor.FLOAT and np.prod(tensor.dims) > 1024:
            raw, dropped = numpy_helper.to_array(tensor).view(np.uint32), 23 - bits
            rounded = (raw + np.uint32(1 << dropped - 1)) >> dropped << dropped
            tensor.CopyFrom(numpy_helper.from_array(rounded.view(np.float32), tensor.name))
    onnx.save(model, path)


def _list_weights(graph: onnx.GraphProto) -> set[str]:
    names = {name for node in graph.node if node.op_type in _WEIGHTED for name in node.input}
    branches = (each.g for node in graph.node for each in node.attribute if each.HasField("g"))
    return names.union(*map(_list_weights, branches))
