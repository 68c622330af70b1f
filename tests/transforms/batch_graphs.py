"""Random small graphs that use their axes with no regard for which one is the batch."""

import random

import numpy as np

from onnxdoctor.errors import CannotFix
from onnxdoctor.ir import edit, types
from onnxdoctor.ir.builder import Builder
from onnxdoctor.ir.exporter import export_model
from onnxdoctor.ir.facts import Fact, fact_to_type
from onnxdoctor.ir.importer import load_model
from onnxdoctor.ir.op_traits import REDUCTIONS
from onnxdoctor.transforms import helpers as f
from tests.transforms.harness import parse


def make_graph(seed, batch):
    """`batch` is a number, which the graph then hard-codes, or a name."""
    rng = random.Random(seed)
    shape = [batch, *(rng.choice([1, 2, 3, 3, 4]) for _ in range(rng.randint(1, 3)))]
    if rng.random() < 0.25:
        shape[rng.choice([1, -1])] = "T"
    declared = f"float[{','.join(map(str, shape))}]"
    text = f"g ({declared} x, {declared} z) => (float y) {{ y = Identity(x) }}"
    model = load_model(parse(text, rng.choice([11, 12, 13, 17, 18, 20, 23])))
    last = GraphMaker(rng, model.graph, list(model.inputs)).add_steps(rng.randint(1, 5))
    with Builder(model.graph, "last") as b:
        model.graph.outputs = [y := b.Identity(last)]
    edit.clean_up(model)
    edit.edit_declared_type(y).CopyFrom(fact_to_type(Fact(y.dtype), {}))
    return model.file.filled(export_model(model))


class GraphMaker:
    """Each `add_*` method takes a float tensor and one of its axes, and gives a float tensor."""

    def __init__(self, rng, graph, pool):
        self.rng, self.graph, self.pool = rng, graph, pool

    def add_steps(self, count):
        steps = [name for name in vars(GraphMaker) if name.startswith("step_")]
        for _ in range(8 * count):
            x = self.pool[-1]
            try:
                with Builder(self.graph, "n") as self.b:
                    y = getattr(self, self.rng.choice(steps))(x, self.pick_axis(x))
                    if not y.rank or y.rank > 5 or 0 in y.shape:
                        raise CannotFix("not usable")
            except (CannotFix, ValueError, IndexError, ZeroDivisionError):
                continue
            self.pool.append(y)
            if not (count := count - 1):
                break
        return self.pool[-1]

    def pick(self, *options):
        return self.rng.choice(options)

    def pick_axis(self, x):
        return self.rng.randrange(x.rank)

    def spell(self, x, axis):
        return self.pick(axis, axis - x.rank)

    def size(self, x, axis):
        if self.rng.random() < 0.3:
            return self.b.Gather(self.b.Shape(x), [axis % x.rank])
        return self.b.size(x, axis)

    def sizes(self, x):
        return [self.size(x, axis) for axis in range(x.rank)]

    def weights(self, *shape):
        shape = [size if isinstance(size, int) else self.pick(1, 1, 1, 3) for size in shape]
        values = np.random.default_rng(self.rng.getrandbits(32)).uniform(-1, 1, shape)
        if shape and self.rng.random() < 0.5:
            values[:] = values[:1]
        return self.b.constant(values.astype(np.float32))

    def other(self, x):
        """Often of a shape that fits `x`."""
        if self.rng.random() < 0.3:
            return self.weights(*(self.pick(size, 1) for size in x.shape[self.pick(0, 0, 1) :]))
        return self.pick(x, *self.pool)

    def rank_along(self, x, axis):
        return self.b.multi_op("TopK", x, self.size(x, axis), axis=axis, outputs=2)[1]

    def count(self, x, axis):
        return self.b.Range(0, self.b.Squeeze(self.size(x, axis), [0]), 1)

    def step_transpose(self, x, axis):
        return self.b.Transpose(x, perm=self.pick(None, self.rng.sample(range(x.rank), x.rank)))

    step_transpose_again = step_transpose

    def step_merge(self, x, axis):
        sizes = self.sizes(x)
        sizes[axis : axis + 2] = [self.pick(-1, sizes[axis] * sizes[axis + 1])]
        return f.reshape(self.b, x, *sizes)

    step_merge_again = step_merge

    def step_divide(self, x, axis):
        sizes, part = self.sizes(x), self.pick(1, 2, 3, self.size(self.pool[0], 0))
        sizes[axis : axis + 1] = self.pick([part, -1], [-1, part], [part, sizes[axis] / part])
        return f.reshape(
            self.b, x, *(self.pick(s, s, 0) if a < axis else s for a, s in enumerate(sizes))
        )

    def step_reshape_like(self, x, axis):
        sizes = self.sizes(self.pick(*self.pool))
        if self.rng.random() < 0.3:
            self.rng.shuffle(sizes)
        return f.reshape(self.b, x, *sizes)

    def step_flatten(self, x, axis):
        return self.b.Flatten(x, axis=self.spell(x, axis))

    def step_unsqueeze(self, x, axis):
        return self.b.Unsqueeze(x, [self.pick(axis, axis - x.rank)])

    def step_squeeze(self, x, axis):
        return self.b.Squeeze(x, [self.spell(x, axis)])

    def step_broadcast(self, x, axis):
        return self.b.op(self.pick("Add", "Mul", "Max", "Sub", "PRelu"), x, self.other(x))

    step_broadcast_again = step_broadcast

    def step_reduce(self, x, axis):
        op = self.pick(*sorted(REDUCTIONS - {"ReduceLogSum"}))
        axes = self.pick([self.spell(x, axis)], [axis], None)
        y = self.b.op(op, x, axes, keepdims=self.pick(0, 1))
        return self.pick(y, x - y) if y.rank in (0, x.rank) else y

    def step_along(self, x, axis):
        op = self.pick("Softmax", "LogSoftmax", "Hardmax", "LpNormalization", "LayerNormalization")
        scale = [self.weights(*x.shape[axis:])] * (op == "LayerNormalization")
        return self.b.op(op, x, *scale, axis=self.pick(None, axis, axis - x.rank))

    def step_running_sum(self, x, axis):
        return self.b.CumSum(x, self.spell(x, axis), reverse=self.pick(0, 1))

    def step_sort(self, x, axis):
        return self.b.multi_op("TopK", x, [1], axis=self.spell(x, axis), outputs=2)[0]

    def step_one_hot(self, x, axis):
        best = self.b.ArgMax(x, axis=self.spell(x, axis), keepdims=self.pick(0, 1))
        return self.b.OneHot(best, 3, np.float32([0, 1]), axis=self.pick(-1, 0, 1))

    def step_concat(self, x, axis):
        return self.b.Concat(*self.rng.sample([x, self.other(x)], 2), axis=self.spell(x, axis))

    def step_split(self, x, axis):
        count = {"num_outputs": 2} if self.b.model.opset >= 18 else {}
        return self.pick(*self.b.multi_op("Split", x, axis=axis, outputs=2, **count))

    def step_slice(self, x, axis):
        whole, batch = self.size(x, axis), self.size(self.pool[0], 0)
        bounds = [0, 1], [0, 99], [0, 2**40], [1, 2**40], [-1, 2**40], [0, whole], [0, batch]
        start, end = (self.b.sizes(n) for n in self.pick(*bounds, [batch, whole]))
        if self.rng.random() < 0.2:
            return self.b.Slice(x, [-1], [-(2**40)], [axis], [-1])
        return self.b.Slice(x, start, end, [self.spell(x, axis)], [self.pick(1, 1, 2)])

    def step_pad(self, x, axis):
        pads = [0] * 2 * x.rank
        pads[axis], pads[axis + x.rank] = self.pick((1, 0), (0, 1), (1, -1))
        return self.b.Pad(x, pads, mode=self.pick("constant", "edge"))

    def step_tile(self, x, axis):
        times = self.pick(2, self.size(self.pool[0], 0))
        repeats = self.b.sizes(*(times if each == axis else 1 for each in range(x.rank)))
        tiled = self.b.Tile(self.pick(x, self.other(x)), repeats)
        return self.pick(tiled, tiled, x) * tiled

    def step_expand(self, x, axis):
        sizes = self.sizes(self.pick(*self.pool))
        return self.b.Expand(self.other(x), self.b.sizes(*self.pick([], [2]), *sizes))

    def step_repeat(self, x, axis):
        """As a mask for each window is repeated for each image."""
        length = self.size(f.take(self.b, self.pool[0], self.pick(1, -1), 0, self.pick(2, 9)), 1)
        mask = self.b.CumSum(f.full(self.b, [length], 1, x.dtype), 0)
        masks = self.b.Expand(mask, self.b.sizes(self.size(x, axis) / length, 1))
        return x + f.trailing(self.b, self.b.Reshape(masks, [-1]), x.rank - axis - 1)

    def step_fill(self, x, axis):
        ones = self.b.ConstantOfShape(self.b.sizes(*self.sizes(x)), value=np.float32([1]))
        return x + self.pick(ones, self.b.CumSum(ones, axis))

    def step_resize(self, x, axis):
        mode, empty = self.pick("nearest", "linear"), np.float32([])
        if self.rng.random() < 0.5:
            scales = np.float32([1 + (each == axis) for each in range(x.rank)])
            return self.b.Resize(x, empty, scales, mode=mode)
        sizes = self.sizes(x)
        sizes[axis] = self.pick(3, sizes[axis] * 2, self.size(self.pool[0], 0))
        return self.b.Resize(x, empty, empty, self.b.sizes(*sizes), mode=mode)

    def step_gather(self, x, axis):
        best = self.b.ArgMax(x, axis=axis, keepdims=0)
        indices = self.pick(0, [0], [-1, 0], [[0, -1]], [[0]], self.count(x, axis), best)
        return self.b.Gather(self.pick(x, x, self.weights(*x.shape)), indices, axis=axis)

    def step_gather_flat(self, x, axis):
        """x[arange(len(x)), i], as TorchScript exports it."""
        flat, best = self.b.Flatten(x, axis=2), self.b.ArgMax(self.b.Flatten(x), axis=1, keepdims=0)
        own = self.b.Mod(best, self.size(x, 1)) - self.pick(0, 0, 1)
        own = own.producer.inputs[0] if self.rng.random() < 0.6 else own
        stride = self.pick(self.size(x, 1), self.size(x, 1), 1, 0)
        return self.b.Gather(flat, self.count(x, 0) * stride + own)

    def step_elements(self, x, axis):
        order = self.rank_along(self.pick(x, self.other(x)), axis)
        if self.rng.random() < 0.5:
            return self.b.GatherElements(self.other(x), order, axis=self.spell(x, axis))
        return self.b.ScatterElements(self.other(x), order, x, axis=self.spell(x, axis))

    def step_points(self, x, axis):
        numbers = f.trailing(self.b, self.count(x, 0), 2)
        columns = [self.pick(numbers, numbers, numbers * 0), numbers * self.pick(0, 0, 0, 1)]
        points = self.b.Concat(*self.pick(columns, columns, columns[::-1]), axis=-1)
        points = self.pick(points, points, self.b.constant([[[0, -1]]]), self.b.constant([[0]]))
        found = self.b.GatherND(x, points)
        return self.pick(found, self.b.ScatterND(self.pick(*self.pool), points, -found))

    def step_points_by_item(self, x, axis):
        best = self.b.ArgMax(self.b.Flatten(x), axis=1)
        return self.b.GatherND(x, self.b.Mod(best, self.size(x, 1)), batch_dims=self.pick(None, 1))

    def step_mask(self, x, axis):
        points = self.b.Transpose(self.b.NonZero(self.b.Greater(x, 0.0)))
        found = self.b.GatherND(self.pick(x, *self.pool), points)
        changed = self.pick(
            -found, -found, self.b.CumSum(found, 0), found - self.b.ReduceSum(found)
        )
        as_values = self.b.cast(self.b.Gather(points, axis, axis=1), types.FLOAT)
        return self.pick(changed, as_values, *[self.b.ScatterND(x, points, changed)] * 2)

    def step_compress(self, x, axis):
        others = [each for each in range(x.rank) if each != axis]
        condition = self.b.Greater(f.reduce(self.b, "Sum", x, *others), 0.0)
        return self.b.Compress(x, condition, axis=self.pick(axis, axis, None))

    def step_size_as_value(self, x, axis):
        size = self.pick(self.size(x, axis), self.b.Size(x), self.b.ReduceMax(self.b.Shape(x)))
        from_floats = self.b.Gather(self.b.cast(self.b.Shape(x), types.FLOAT), [axis])
        return x / self.pick(self.b.cast(size, types.FLOAT), from_floats)

    def step_position_as_value(self, x, axis):
        numbers = self.b.cast(self.count(x, axis), types.FLOAT)
        return x + f.trailing(self.b, numbers, x.rank - axis - 1)

    def step_matmul(self, x, axis):
        swapped = f.swap_with_last(self.b, self.pick(*self.pool), -2)
        matrix = self.weights(*x.shape[self.pick(0, 1, 9) : -2], x.shape[-1], 2)
        return self.b.MatMul(
            *self.pick((x, swapped), (swapped, x), (x, matrix), (x, self.other(x)))
        )

    def step_gemm(self, x, axis):
        left, right = self.rng.sample([self.b.Flatten(each) for each in (x, self.other(x))], 2)
        bias = self.pick(None, self.weights(1), self.weights(left.shape[0], 1))
        return self.b.Gemm(left, right, bias, transA=self.pick(0, 1), transB=self.pick(0, 1))

    def step_einsum(self, x, axis):
        left = "abcde"[: x.rank]
        right = self.pick(left, left.replace(left[axis], "z"))
        labels = sorted(set(left + right))
        result = "".join(self.rng.sample(labels, self.rng.randint(len(labels) - 1, len(labels))))
        return self.b.Einsum(x, self.pick(*self.pool), equation=f"{left},{right}->{result}")

    def step_window(self, x, axis):
        window = {"kernel_shape": [2] * (x.rank - 2), "pads": [1, 0] * (x.rank - 2)}
        if self.rng.random() < 0.5:
            return self.b.Conv(x, self.weights(2, x.shape[1], *window["kernel_shape"]), **window)
        y, places = self.b.multi_op("MaxPool", x, outputs=2, **window)
        return self.pick(y, self.b.cast(places, types.FLOAT), self.b.GlobalAveragePool(x))

    def step_normalize(self, x, axis):
        ones = [np.ones(x.shape[1] if isinstance(x.shape[1], int) else 1, np.float32)] * 4
        if self.rng.random() < 0.3:
            return self.b.multi_op("BatchNormalization", x, *ones, training_mode=1, outputs=3)[0]
        return self.b.op(
            *self.pick(("BatchNormalization", x, *ones), ("InstanceNormalization", x, *ones[:2]))
        )

    def step_quantize(self, x, axis):
        if self.rng.random() < 0.3:
            return self.b.DequantizeLinear(*self.b.multi_op("DynamicQuantizeLinear", x, outputs=3))
        scale = self.b.Abs(self.weights(x.shape[axis])) + 0.1
        return self.b.DequantizeLinear(self.b.QuantizeLinear(x, scale, axis=axis), scale, axis=axis)

    def step_triangle(self, x, axis):
        return self.b.Trilu(x, upper=self.pick(0, 1))

    def step_recurrent(self, x, axis):
        state = self.pick(None, self.weights(1, x.shape[1], 2))
        weights = self.weights(1, 6, x.shape[2]), self.weights(1, 6, 2)
        return self.pick(
            *self.b.multi_op("GRU", x, *weights, None, None, state, hidden_size=2, outputs=2)
        )

    def step_sequence(self, x, axis):
        parts = self.b.SplitToSequence(x, axis=axis, keepdims=self.pick(0, 1))
        joined = self.b.ConcatFromSequence(parts, axis=self.pick(0, 1), new_axis=self.pick(0, 1))
        return self.pick(joined, self.b.SequenceAt(parts, 0))

    def add_body(self, b, x):
        """Something like `x`, computed from it."""
        y = GraphMaker(self.rng, b.graph, [*self.pool, x]).add_steps(self.pick(1, 2))
        return y if y.shape == x.shape else b.Sin(x) + self.pick(x, self.pool[-1])

    def step_if(self, x, axis):
        total = self.pick(self.b.ReduceSum(x, keepdims=0), self.size(x, axis), self.b.Size(x))
        branches = {
            name: self.b.subgraph(lambda b: self.add_body(b, x))
            for name in ("then_branch", "else_branch")
        }
        return self.b.If(self.b.Greater(total, 2), **branches)

    def step_loop(self, x, axis):
        def emit(b, number, again, state):
            return again, (y := self.add_body(b, state)), -y

        initial = self.pick(x, x, self.weights(*x.shape))
        given = [Fact(types.INT64, ()), Fact(types.BOOL, ()), Fact(x.dtype, initial.shape)]
        count, body = self.pick(2, self.size(x, axis)), self.b.subgraph(emit, given)
        return self.pick(*self.b.multi_op("Loop", count, True, initial, body=body, outputs=2))

    def step_scan(self, x, axis):
        item = Fact(x.dtype, x.shape[:axis] + x.shape[axis + 1 :])
        where = {"scan_input_axes": [axis], "scan_output_axes": [self.pick(0, axis, -1)]}
        if item.shape and self.rng.random() < 0.5:
            body = self.b.subgraph(self.add_body, [item])
            return self.b.Scan(x, body=body, num_scan_inputs=1, **where)
        body = self.b.subgraph(lambda b, state, item: (state + item, state - item), [item] * 2)
        zeros = f.full(self.b, [s for a, s in enumerate(self.sizes(x)) if a != axis], 0, x.dtype)
        return self.pick(
            *self.b.multi_op("Scan", zeros, x, body=body, num_scan_inputs=1, outputs=2, **where)
        )
