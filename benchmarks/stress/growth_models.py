"""Models that repeat one block, for measuring how `fix` grows with the number of blocks.

    python -m benchmarks.stress.growth_models FOLDER COUNT...

For each block and count, this writes FOLDER/BLOCK/chain_COUNT.onnx and side_COUNT.onnx.
"""

import itertools
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from onnxdoctor.io.atomic import write_atomically

SIZE = 8
# PyTorch's export of squeeze(-1) on a dynamic axis.
SQUEEZE = """@s = Shape<start=-1>($)  @c = Equal(@s, ones)
    @i = If(@c) <then_branch = a () => (float[] @a) { @a = Squeeze($, last) },
                 else_branch = b () => (float[] @b) { @b = Identity($) }>"""
CONDITION = "@r = ReduceSum<keepdims=0>($)  @c = Greater(@r, nought)"
SELECT = "@m = Greater($, nought)  @n = NonZero(@m)  @p = Transpose(@n)  @g = GatherND($, @p)"
TRIPS = "@d = Shape($)  @n = Gather(@d, zero)"

# name: (the input's shape, a block). A block computes @ from $, and its other names start with @.
BLOCKS = {
    "squeezes": ("B,8,T", f"{SQUEEZE}  @ = Reshape(@i, keep_first)"),
    "squeezes_before_gemm": (
        "B,8,T",
        f"{SQUEEZE}  @g = Gemm(@i, square)  @t = Tanh(@g)  @u = Unsqueeze(@t, last)  "
        "@ = Add($, @u)",
    ),
    "branches": (
        "2,8",
        f"""{CONDITION}
        @ = If(@c) <then_branch = a () => (float[2,8] @a) {{ @a = LogSoftmax($) }},
                    else_branch = b () => (float[2,8] @b) {{ @b = Neg($) }}>""",
    ),
    "uneven_branches": (
        "2,8",
        f"""{CONDITION}
        @i = If(@c) <then_branch = a () => (float[] @a) {{ @a = Unsqueeze($, zeros) }},
                     else_branch = b () => (float[] @b) {{ @b = Neg($) }}>
        @t = Sin(@i)  @ = Reshape(@t, two_rows)""",
    ),
    "masked_writes": ("2,8", f"{SELECT}  @s = Sin(@g)  @ = ScatterND($, @p, @s)"),
    "masked_sums": ("N,8", f"{SELECT}  @s = ReduceSum(@g)  @t = Sub($, @s)  @ = Sin(@t)"),
    "non_zeros": (
        "N,8",
        f"{SELECT}  @k = CumSum(@g, zero)  @s = ReduceSum(@k)  @t = Sub($, @s)  @ = Sin(@t)",
    ),
    "compressions": (
        "N,8",
        """@r = ReduceSum<keepdims=0>($, last)  @m = Greater(@r, nought)
        @g = Compress<axis=0>($, @m)  @s = ReduceSum(@g, zeros)  @t = Sub($, @s)  @ = Sin(@t)""",
    ),
    # A while loop over the batch, with a counter and no trip count.
    "counted_loops": (
        "N,8",
        f"""{TRIPS}  @go = Less(zero, @n)
        @e, @ = Loop("", @go, zero) <body = b (int64 @i, bool @c, int64 @k)
                                           => (bool @again, int64 @next, float[8] @row) {{
            @next = Add(@k, one)  @item = Gather($, @k)  @row = Sin(@item)
            @again = Less(@next, @n) }}>""",
    ),
    "while_loops": (
        "2,8",
        """@e, @rows = Loop("", yes, half) <body = b (int64 @i, bool @c, float @k)
                                                 => (bool @again, float @next, float[2,8] @row) {
            @next = Add(@k, @k)  @row = Mul($, @k)  @again = Less(@next, three) }>
        @s = ReduceSum<keepdims=0>(@rows, zeros)  @ = Sin(@s)""",
    ),
    "appending_loops": (
        "2,8",
        """@all = Loop(two, yes, $) <body = b (int64 @i, bool @c, float[?,8] @k)
                                           => (bool @again, float[?,8] @next) {
            @again = Identity(@c)  @item = Sin($)  @next = Concat<axis=0>(@k, @item) }>
        @s = ReduceSum(@all, zeros)  @t = Sub($, @s)  @ = Sin(@t)""",
    ),
    # PyTorch's export of a list that a for loop appends to.
    "list_loops": (
        "N,8",
        f"""{TRIPS}  @empty = SequenceEmpty()
        @l = Loop(@n, yes, @empty) <body = b (int64 @i, bool @c, seq(float[]) @k)
                                          => (bool @again, seq(float[]) @next) {{
            @again = Identity(@c)  @item = Gather($, @i)  @row = Sin(@item)
            @next = SequenceInsert(@k, @row) }}>
        @ = ConcatFromSequence<axis=0, new_axis=1>(@l)""",
    ),
    "slicing_loops": (
        "2,8",
        """@ = Loop(two, yes, $) <body = b (int64 @i, bool @c, float[2,8] @k)
                                        => (bool @again, float[2,8] @next) {
            @again = Identity(@c)  @j = Add(@i, ones)  @part = Slice(@k, zeros, @j, zeros)
            @s = ReduceSum(@part, zeros)  @t = Sub(@k, @s)  @next = Sin(@t) }>""",
    ),
    "scans": (
        "N,8",
        """@ = Scan($) <num_scan_inputs = 1, scan_input_axes = [-2],
                       body = b (float[8] @item) => (float[8] @row) { @row = Sin(@item) }>""",
    ),
    # What onnxruntime's quantizers write.
    "qdq": (
        "N,8",
        """@q = QuantizeLinear($, step, shift)  @d = DequantizeLinear(@q, step, shift)
        @w = DequantizeLinear(@bytes, step, shift)  @b = DequantizeLinear(biases, step)
        @ = Gemm(@d, @w, @b)""",
    ),
    "qdq_centered": (
        "N,8",
        """@q = QuantizeLinear($, step, middle)  @d = DequantizeLinear(@q, step, middle)
        @w = DequantizeLinear(@bytes, step, middle)  @ = MatMul(@d, @w)""",
    ),
    "qlinear_matmuls": (
        "N,8",
        """@q = QuantizeLinear($, step, shift)
        @m = QLinearMatMul(@q, step, shift, @bytes, step, middle, step, shift)
        @ = DequantizeLinear(@m, step, shift)""",
    ),
    "qlinear_convs": (
        "N,8,4,4",
        """@q = QuantizeLinear($, step, shift)
        @m = QLinearConv(@q, step, shift, kernel, step, middle, step, shift, biases)
        @ = DequantizeLinear(@m, step, shift)""",
    ),
    "dynamic_quantization": (
        "N,8",
        """@q, @s, @z = DynamicQuantizeLinear($)  @m = MatMulInteger(@q, @bytes, @z, middle)
        @f = Cast<to=1>(@m)  @k = Mul(@s, step)  @ = Mul(@f, @k)""",
    ),
    "matmul_nbits": (
        "N,16",
        "@ = com.microsoft.MatMulNBits<K=16, N=16, bits=4, block_size=16>($, nibbles, steps)",
    ),
}


def _make_weights():
    rng = np.random.default_rng(0)
    return {
        **{"zero": 0, "one": 1, "two": 2, "zeros": [0], "ones": [1], "last": [-1], "yes": True},
        **{"keep_first": [0, SIZE, -1], "two_rows": [2, SIZE]},
        **{"nought": np.float32(0), "half": np.float32(0.5), "three": np.float32(3)},
        **{"step": np.float32(2**-7), "shift": np.uint8(100), "middle": np.uint8(128)},
        "square": rng.normal(0, 0.3, (SIZE, SIZE)).astype(np.float32),
        "biases": rng.integers(-50, 50, SIZE, np.int32),
        "kernel": rng.integers(64, 192, (SIZE, SIZE, 1, 1), np.uint8),
        "nibbles": rng.integers(0, 256, (16, 1, 8), np.uint8),
        "steps": np.full(16, 0.05, np.float32),
    }


def make_model(name, count, *, side_by_side=False):
    """Each block reads the one before it or, `side_by_side`, the input."""
    shape, block = BLOCKS[name]
    results = [f"t{index}_" for index in range(count)]
    sources = ["x"] * count if side_by_side else ["x", *results[:-1]]
    pairs = zip(sources, results, strict=True)
    nodes = "\n".join(block.replace("$", source).replace("@", result) for source, result in pairs)
    last = f"Sum({', '.join(results)})" if side_by_side else f"Neg({results[-1]})"
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["": 17, "com.microsoft": 1]>
        {name} (float[{shape}] x) => (float[{shape}] y) {{ {nodes}  y = {last} }}""")
    weights = {key: value for key, value in _make_weights().items() if key in block}
    rng = np.random.default_rng(1)
    for result in results if "@bytes" in block else ():
        weights[f"{result}bytes"] = rng.integers(64, 192, (SIZE, SIZE), np.uint8)
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(value), key) for key, value in weights.items()
    )
    return model


if __name__ == "__main__":
    folder, *counts = sys.argv[1:]
    for name, layout, count in itertools.product(BLOCKS, ("chain", "side"), counts):
        Path(folder, name).mkdir(parents=True, exist_ok=True)
        made = make_model(name, int(count), side_by_side=layout == "side")
        write_atomically(Path(folder, name, f"{layout}_{count}.onnx"), made.SerializeToString())
