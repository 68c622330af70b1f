"""Large, valid models for measuring time and memory.

    python -m benchmarks.stress.big_models FOLDER NAME

Each of `MODELS` is a stack of transformer blocks (opset 17, FP32, dynamic batch and sequence) with
the shape arithmetic that an exporter leaves behind. Writing them all takes 2 GB of disk and 5 GB of
memory; the 8 GB data file is sparse.

Each of `WEIGHTS` is two layers with such weights as quantized or INT64 ones, and is named for their
kind, where they are stored and their size, as in uint8_external_100mb.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks.stress.big_weights import WEIGHTS, make_model
from onnxdoctor.io.atomic import write_atomically

HEADS = 2

# name: (blocks, hidden size, external data). A block has 40 nodes.
MODELS = {
    "small": (3, 16, False),
    "weights_400mb": (8, 1024, False),
    "weights_1500mb": (30, 1024, False),
    "external_8gb": (40, 2048, True),
    "nodes_10k": (250, 4, False),
    "nodes_100k": (2500, 4, False),
}


class Stack:
    """Appends transformer blocks to a graph in place, so weights are not copied."""

    def __init__(self, graph, hidden, data_name=None):
        self.graph = graph
        self.hidden = hidden
        self.data_name = data_name
        self.data_size = 0
        self.scope = ""
        self.rng = np.random.default_rng(0)

    def op(self, op_type, *inputs, **attributes):
        name = f"{self.scope}/{op_type}_{len(self.graph.node)}"
        output = f"{name}_output_0"
        self.graph.node.append(helper.make_node(op_type, inputs, [output], name, **attributes))
        return output

    def const(self, value, dtype=np.int64):
        return self.op("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    def weight(self, *dims):
        name = f"{self.scope}/weight_{len(self.graph.initializer)}"
        tensor = self.graph.initializer.add(name=name, dims=dims, data_type=TensorProto.FLOAT)
        if self.data_name and len(dims) > 1:
            length = 4 * int(np.prod(dims))
            tensor.data_location = TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value=self.data_name)
            tensor.external_data.add(key="offset", value=str(self.data_size))
            tensor.external_data.add(key="length", value=str(length))
            self.data_size += length
        else:
            values = (self.rng.random(dims, dtype=np.float32) - 0.5) * 0.1
            tensor.raw_data = values.astype("<f4").tobytes()
        return name

    def linear(self, x, rows, columns):
        return self.op("MatMul", x, self.weight(rows, columns))

    def norm(self, x):
        return self.op("LayerNormalization", x, self.weight(self.hidden), self.weight(self.hidden))

    def block(self, x, index):
        self.scope = f"/layers.{index}"
        op, const, hidden = self.op, self.const, self.hidden

        y = self.norm(x)
        shape, axis = op("Shape", y), const([0])
        batch = op("Unsqueeze", op("Gather", shape, const(0)), axis)
        sequence = op("Unsqueeze", op("Gather", shape, const(1)), axis)
        split = op("Concat", batch, sequence, const([HEADS, hidden // HEADS]), axis=0)
        merged = op("Concat", batch, sequence, const([hidden]), axis=0)

        q, k, v = (
            op("Transpose", op("Reshape", self.linear(y, hidden, hidden), split), perm=perm)
            for perm in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        scores = op("Mul", op("MatMul", q, k), const((hidden // HEADS) ** -0.5, np.float32))
        context = op("MatMul", op("Softmax", scores, axis=-1), v)
        context = op("Reshape", op("Transpose", context, perm=[0, 2, 1, 3]), merged)
        x = op("Add", x, op("Add", self.linear(context, hidden, hidden), self.weight(hidden)))

        y = op("Add", self.linear(self.norm(x), hidden, 4 * hidden), self.weight(4 * hidden))
        y = op("Mul", y, op("Sigmoid", y))
        y = op("Add", self.linear(y, 4 * hidden, hidden), self.weight(hidden))
        return op("Add", x, y)


def write(folder, name):
    if name in WEIGHTS:
        kind, storage, megabytes = WEIGHTS[name]
        model = make_model(folder, name, kind, storage, megabytes << 20)
    else:
        model = make_stack(folder, name)
    write_atomically(folder / f"{name}.onnx", model.SerializeToString())


def make_stack(folder, name):
    blocks, hidden, external = MODELS[name]
    model = onnx.ModelProto(ir_version=8, producer_name="benchmark")
    model.opset_import.add(domain="", version=17)
    graph = model.graph
    graph.name = name

    stack = Stack(graph, hidden, f"{name}.onnx.data" if external else None)
    x = "input"
    for index in range(blocks):
        x = stack.block(x, index)
    graph.node[-1].output[0] = "output"
    shape = ["batch", "sequence", hidden]
    graph.input.append(helper.make_tensor_value_info("input", TensorProto.FLOAT, shape))
    graph.output.append(helper.make_tensor_value_info("output", TensorProto.FLOAT, shape))

    if external:
        with (folder / stack.data_name).open("wb") as data:
            data.truncate(stack.data_size)
    return model


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    write(folder, sys.argv[2])
