"""Models whose size is in weights that a rule or a fix's plan may read: quantized, INT64 and more.

`big_models` writes them.
"""

import math

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

T = TensorProto
ROWS, BLOCK = 1024, 32


class Layers:
    """Layers side by side. `storage` is "inline", "external", "typed" or "constant"."""

    def __init__(self, storage, data_path):
        self.model = onnx.ModelProto(ir_version=10, producer_name="benchmark")
        self.model.opset_import.add(domain="", version=21)
        self.model.opset_import.add(domain="com.microsoft", version=1)
        self.graph, self.storage, self.data_path = self.model.graph, storage, data_path
        self.graph.name, self.count = data_path.name, 0
        self.rng = np.random.default_rng(0)

    def make_name(self, kind):
        self.count += 1
        return f"{kind}_{self.count}"

    def input(self, data_type, *dims):
        self.graph.input.append(helper.make_tensor_value_info(self.make_name("x"), data_type, dims))
        return self.graph.input[-1].name

    def op(self, op_type, *inputs, **attributes):
        name = self.make_name(op_type)
        self.graph.node.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def scalar(self, value, dtype):
        name = self.make_name("scalar")
        self.graph.initializer.append(numpy_helper.from_array(np.array(value, dtype), name))
        return name

    def weight(self, data_type, dims, low=0, high=256):
        """Random values from `low` to `high`; for the 4-bit types and FP8, random bytes."""
        is_packed = data_type in (T.INT4, T.UINT4)
        as_bytes = is_packed or data_type == T.FLOAT8E4M3FN
        dtype = np.uint8 if as_bytes else helper.tensor_dtype_to_np_dtype(data_type)
        count = math.prod(dims) // (2 if is_packed else 1)
        values = np.resize(self.rng.integers(low, high, 65521).astype(dtype), count)
        name = self.make_name("weight")
        if self.storage == "constant":
            node = self.graph.node.add(op_type="Constant", output=[name])
            tensor = node.attribute.add(name="value", type=onnx.AttributeProto.TENSOR).t
        else:
            tensor = self.graph.initializer.add()
        tensor.MergeFrom(T(name=name, data_type=data_type, dims=dims))
        if self.storage == "typed":
            field = getattr(tensor, helper.tensor_dtype_to_field(data_type))
            for start in range(0, count, 1 << 20):
                field.extend(values[start : start + (1 << 20)].tolist())
        elif self.storage == "external":
            with self.data_path.open("ab") as data:
                place = self.data_path.name, data.tell(), data.write(values.data)
            tensor.data_location = T.EXTERNAL
            for key, value in zip(("location", "offset", "length"), place, strict=True):
                tensor.external_data.add(key=key, value=str(value))
        else:
            tensor.raw_data = values.tobytes()
        return name

    def scales(self, *dims):
        return self.weight(T.FLOAT, dims, 1, 3)

    def multiply(self, weight):
        return self.op("MatMul", self.input(T.FLOAT, 1, ROWS), weight), T.FLOAT


# Each makes one layer whose weight has `size` bytes, and returns its output with the type.


def int8(b, size):
    columns = size // ROWS
    weight, zeros = b.weight(T.INT8, [ROWS, columns], -127, 128), b.weight(T.INT8, [columns], 0, 1)
    return b.multiply(b.op("DequantizeLinear", weight, b.scales(columns), zeros, axis=1))


def uint8(b, size):
    weight, zero = b.weight(T.UINT8, [ROWS, size // ROWS]), b.scalar(128, np.uint8)
    return b.multiply(b.op("DequantizeLinear", weight, b.scalar(0.01, np.float32), zero))


def uint8_asymmetric(b, size):
    """Only a look at every weight shows that they fit INT8."""
    columns = size // ROWS
    weight, zeros = b.weight(T.UINT8, [ROWS, columns], 0, 128), b.weight(T.UINT8, [columns], 0, 128)
    return b.multiply(b.op("DequantizeLinear", weight, b.scales(columns), zeros, axis=1))


def uint8_embedding(b, size):
    rows = b.op("Gather", b.weight(T.UINT8, [size // ROWS, ROWS]), b.input(T.INT64, 4))
    scheme = b.scalar(0.01, np.float32), b.scalar(7, np.uint8)
    return b.op("DequantizeLinear", rows, *scheme), T.FLOAT


def uint4_blocks(b, size):
    columns = 2 * size // ROWS
    blocks = [ROWS // BLOCK, columns]
    inputs = b.weight(T.UINT4, [ROWS, columns]), b.scales(*blocks), b.weight(T.UINT4, blocks)
    return b.multiply(b.op("DequantizeLinear", *inputs, axis=0, block_size=BLOCK))


def int4_blocks(b, size):
    columns = 2 * size // ROWS
    inputs = b.weight(T.INT4, [ROWS, columns]), b.scales(ROWS // BLOCK, columns)
    return b.multiply(b.op("DequantizeLinear", *inputs, axis=0, block_size=BLOCK))


def uint4_narrow_blocks(b, size):
    """Only a look at every weight shows that they fit INT4."""
    columns = 2 * size // ROWS
    blocks = [ROWS // BLOCK, columns]
    inputs = b.weight(T.UINT4, [ROWS, columns], 0, 8), b.scales(*blocks)
    inputs += (b.weight(T.UINT4, blocks, 0, 8),)
    return b.multiply(b.op("DequantizeLinear", *inputs, axis=0, block_size=BLOCK))


def uint8_transposed(b, size):
    weight = b.op("Transpose", b.weight(T.UINT8, [size // ROWS, ROWS]))
    scheme = b.scalar(0.01, np.float32), b.scalar(128, np.uint8)
    return b.multiply(b.op("DequantizeLinear", weight, *scheme))


def fp8(b, size):
    weight = b.weight(T.FLOAT8E4M3FN, [ROWS, size // ROWS], 0, 127)
    return b.multiply(b.op("DequantizeLinear", weight, b.scales(size // ROWS), axis=1))


def fake_quantized(b, size):
    """FLOAT weights under a Q and a DQ, here in blocks so small that the scales are large too."""
    columns = size // ROWS // 6
    blocks = [ROWS // 2, columns]
    scheme = b.scales(*blocks), b.weight(T.UINT8, blocks, 128, 129)
    weight = b.op("QuantizeLinear", b.scales(ROWS, columns), *scheme, axis=0, block_size=2)
    return b.multiply(b.op("DequantizeLinear", weight, *scheme, axis=0, block_size=2))


def matmul_nbits(b, size):
    columns, blocks = 2 * size // ROWS, ROWS // BLOCK
    inputs = b.input(T.FLOAT, 1, ROWS), b.weight(T.UINT8, [columns, blocks, BLOCK // 2])
    inputs += b.scales(columns * blocks), b.weight(T.UINT8, [columns * blocks // 2])
    sizes = {"K": ROWS, "N": columns, "bits": 4, "block_size": BLOCK}
    return b.op("MatMulNBits", *inputs, domain="com.microsoft", **sizes), T.FLOAT


def matmul_integer(b, size):
    x, weight = b.input(T.UINT8, 1, ROWS), b.weight(T.UINT8, [ROWS, size // ROWS])
    return b.op("MatMulInteger", x, weight, b.scalar(3, np.uint8), b.scalar(120, np.uint8)), T.INT32


def qlinear_matmul(b, size):
    scheme = b.scalar(0.01, np.float32), b.scalar(128, np.uint8)
    x, weight = b.input(T.UINT8, 1, ROWS), b.weight(T.UINT8, [ROWS, size // ROWS])
    return b.op("QLinearMatMul", x, *scheme, weight, *scheme, *scheme), T.UINT8


def qlinear_conv(b, size):
    scheme = b.scalar(0.01, np.float32), b.scalar(128, np.uint8)
    x, weight = b.input(T.UINT8, 1, ROWS, 2, 2), b.weight(T.UINT8, [size // ROWS, ROWS, 1, 1])
    return b.op("QLinearConv", x, *scheme, weight, *scheme, *scheme), T.UINT8


def int64(b, size):
    table = b.weight(T.INT64, [size // 8], 0, 10**6)
    return b.op("Gather", table, b.input(T.INT64, 4)), T.INT64


def int64_split(b, size):
    """In weights just small enough for `check` to read their values."""
    parts = [int64(b, min(size - start, 2**25))[0] for start in range(0, size, 2**25)]
    return b.op("Concat", *parts, axis=0), T.INT64


def double(b, size):
    weight = b.weight(T.DOUBLE, [ROWS, size // ROWS // 8])
    return b.op("MatMul", b.input(T.DOUBLE, 1, ROWS), weight), T.DOUBLE


def mask(b, size):
    places = b.op("NonZero", b.weight(T.BOOL, [size], 0, 2))
    return b.op("Gather", b.input(T.FLOAT, size), places), T.FLOAT


KINDS = (int8, uint8, uint8_asymmetric, uint8_embedding, uint8_transposed, fp8, fake_quantized)
KINDS += (int4_blocks, uint4_blocks, uint4_narrow_blocks, matmul_nbits, matmul_integer)
KINDS += (qlinear_matmul, qlinear_conv, int64, int64_split, double, mask)
STORAGES = ("inline", "external", "typed", "constant")
# name: (layer, storage, megabytes)
WEIGHTS = {
    f"{kind.__name__}_{storage}_{size}mb": (kind, storage, size)
    for kind in KINDS
    for storage in STORAGES
    for size in (100, 1000)
    if (storage, size) != ("typed", 1000)  # that would pass protobuf's 2 GB
}


def make_model(folder, name, kind, storage, size):
    """Two layers of `size` bytes in all. Any data file is written to `folder`."""
    layers = Layers(storage, folder / f"{name}.onnx.data")
    layers.data_path.unlink(missing_ok=True)
    for _ in range(2):
        output, data_type = kind(layers, size // 2)
        layers.graph.output.append(helper.make_tensor_value_info(output, data_type, None))
    return layers.model
