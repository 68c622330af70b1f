"""Loop and Scan, as exporters write them."""

from collections.abc import Callable, Sequence

import numpy as np

from benchmarks.graphs.networks.scope import (
    BOOL,
    END,
    FLOAT,
    INT32,
    INT64,
    Dims,
    Scope,
    Value,
    control_flow,
)

State = tuple[str, int, Dims | None]  # the initial value, its type, and its dims or a sequence
Outputs = list[tuple[str, int]]
SEQUENCE = 0


def emit_loop(
    s: Scope, count: object, start: object, states: Sequence[State], emit: Callable[..., Outputs]
) -> list[str]:
    """`emit(scope, iteration, condition, *states)` gives the body's outputs."""
    body = s.subgraph([(INT64, ()), (BOOL, ()), *(state[1:] for state in states)], emit)
    inputs = [count, start, *(state[0] for state in states)]
    return s.add("Loop", inputs, len(body.output) - 1, body=body)


def emit_for(
    s: Scope, count: object, states: Sequence[State], emit: Callable[..., Outputs]
) -> list[str]:
    """TorchScript's `for i in range(count)`. `emit` gets and gives no condition."""

    def body(i: Scope, number: str, go: str, *values: Value) -> Outputs:
        again = i.pick(lambda: go, lambda: i.Cast(True, to=BOOL), lambda: i.constant(True))()
        return [(again, BOOL), *emit(i, number, *values)]

    return emit_loop(s, count, s.Cast(True, to=BOOL) if s.chance() else True, states, body)


def unstack(s: Scope, rows: str, x: Value, axis: int) -> str:
    """A scan output, with its first axis moved to where the rows of `x` came from."""
    order = [*range(1, axis + 1), 0, *range(axis + 1, len(x.dims))]
    return s.Transpose(rows, perm=order) if axis else rows


def count_rows(s: Scope, x: Value, axis: int) -> object:
    return x.dims[axis] if isinstance(x.dims[axis], int) and s.chance() else s.size(x, axis)


@control_flow(4)
def for_each_step(s: Scope, x: Value) -> str:
    """A hand-written RNN, and each way of collecting its outputs."""
    axis = s.leading_axis(x)
    dims, reads = x.without(axis), s.pick_rejected(["index"], ["slice"])
    way = s.pick_rejected(["last", "scan", *["write"] * (axis == 0)], ["list", "cat"])
    states: list[State] = [(s.zeros_like(Value(s.Gather(x, 0, axis=axis), dims)), FLOAT, dims)]
    if way == "list":
        s.require(s.opset >= 13)
        states.append((s.SequenceEmpty(), FLOAT, None))
    elif way == "cat":
        grown = (*x.dims[:axis], "grown", *x.dims[axis + 1 :])
        states.append((s.Slice(x, [0], [0], [axis]), FLOAT, grown))
    elif way == "write":
        states.append((s.zeros_like(x), FLOAT, x.dims))

    def emit(i: Scope, number: str, state: Value, *all_so_far: Value) -> Outputs:
        if reads == "index":
            row = i.Gather(x, number, axis=axis)
        else:
            bounds = [i.Unsqueeze(each, axes=[0]) for each in (number, i.Add(number, 1))]
            row = i.Squeeze(i.Slice(x, *bounds, [axis]), axes=[axis])
        new = i.Tanh(i.blocks(Value(i.Add(row, state), dims)))
        if way == "list":
            return [(new, FLOAT), (i.SequenceInsert(*all_so_far, new), SEQUENCE)]
        if way == "cat":
            more = i.Concat(*all_so_far, i.Unsqueeze(new, axes=[axis]), axis=axis)
            return [(new, FLOAT), (more, FLOAT)]
        if way == "write":
            where = i.Reshape(number, [1, 1])
            written = i.ScatterND(*all_so_far, where, i.Unsqueeze(new, axes=[0]))
            return [(new, FLOAT), (written, FLOAT)]
        return [(new, FLOAT)] * (2 if way == "scan" else 1)

    result = emit_for(s, count_rows(s, x, axis), states, emit)[-1]
    if way == "last":
        return s.Add(x, s.Unsqueeze(result, axes=[axis]))
    if way == "list":
        return s.ConcatFromSequence(result, axis=axis, new_axis=1)
    return unstack(s, result, x, axis) if way == "scan" else result


@control_flow(2)
def repeat(s: Scope, x: Value) -> str:
    """Iterative refinement, a number of times that is constant, a dimension or an input."""
    count = s.pick(lambda: 3, lambda: 1, lambda: s.size(x, 0), lambda: s.model_input(INT64))()

    def emit(i: Scope, number: str, state: Value) -> Outputs:
        step = i.Div(i.blocks(state), i.Add(i.Cast(number, to=FLOAT), 2.0))
        return [(i.Tanh(i.Add(x, step) if i.chance() else step), FLOAT)]

    return emit_for(s, count, [(x, FLOAT, x.dims)], emit)[0]


@control_flow(3)
def torch_while(s: Scope, x: Value) -> str:
    """Scripted `while` and torch.while_loop, on a counter and perhaps on data."""
    limit = s.pick(lambda: 3, lambda: s.size(x, 0), lambda: s.model_input(INT64))()
    on_data, collects, step = s.chance(0.4), s.chance(0.4), s.pick(1, 1, 2)
    compare = s.pick("Less", "Less", "LessOrEqual")

    def test(i: Scope, counter: object, state: str) -> str:
        go = i.add(compare, [counter, limit], 1)[0]
        return i.And(go, i.Greater(i.ReduceMax(i.Abs(state), keepdims=0), 0.31)) if on_data else go

    def emit(i: Scope, _number: str, _go: str, counter: str, state: Value) -> Outputs:
        counter, new = i.Add(counter, step), i.Mul(i.Tanh(i.blocks(state)), 0.6)
        outputs = [(test(i, counter, new), BOOL), (counter, INT64), (new, FLOAT)]
        return outputs + [(Value(i.Identity(new), x.dims), FLOAT)] * collects

    states: list[State] = [(s.constant(0), INT64, ()), (x, FLOAT, x.dims)]
    start = True if collects and s.chance(0.7) else test(s, 0, x)
    count = s.pick_rejected([20], [END, ""]) if collects else s.pick(END, END, "", 20)
    counter, state, *rows = emit_loop(s, count, start, states, emit)
    if rows:
        return s.Add(state, s.ReduceSum(rows[0], axes=[0], keepdims=0))
    return s.Add(state, s.Cast(counter, to=FLOAT)) if s.chance(0.3) else state


@control_flow(5)
def tf_while(s: Scope, x: Value) -> str:
    """tf2onnx's tf.map_fn, tf.scan and Keras RNN: INT32 counters, often compared in FLOAT."""
    axis = s.leading_axis(x)
    order = [axis, *(each for each in range(len(x.dims)) if each != axis)]
    rows, dims = s.Transpose(x, perm=order) if axis else x, x.without(axis)
    if isinstance(x.dims[axis], int) and s.chance():
        size = s.constant(np.int32(x.dims[axis]))
    else:
        size = s.Squeeze(s.Slice(s.Cast(s.Shape(rows), to=INT32), [0], [1], [0]), axes=[0])
    in_float, has_state, collects = s.chance(0.6), s.chance(), s.chance(0.85)
    has_limit, carries_rows = s.is_plain or s.chance(0.4), s.chance(0.3)

    def less(i: Scope, *sides: object) -> str:
        return i.Less(*(i.Cast(side, to=FLOAT) if in_float else side for side in sides))

    def emit(i: Scope, number: str, _: str, index: str, limit: str, *rest: Value) -> Outputs:
        following = i.Add(index, np.int32(1))
        row = Value(i.Gather(rest[0] if carries_rows else rows, index, axis=0), dims)
        new = i.Tanh(i.blocks(Value(i.Add(row, rest[-1]), dims) if has_state else row))
        again = less(i, following, i.pick(limit, size))
        if has_limit:
            done = i.Cast(number, to=INT32)
            again = i.And(less(i, i.pick(done, i.Add(done, np.int32(1))), size), again)
        states = [*rest[:carries_rows], *[new] * has_state, *[new] * (collects or not has_state)]
        return [(again, BOOL), (following, INT32), (limit, INT32), *((v, FLOAT) for v in states)]

    states: list[State] = [(s.constant(np.int32(0)), INT32, ()), (size, INT32, ())]
    states += [(rows, FLOAT, (x.dims[axis], *dims))] * carries_rows
    if has_state:
        states.append((s.zeros_like(Value(s.Gather(rows, 0, axis=0), dims)), FLOAT, dims))
    go = less(s, np.int32(0), size)
    count = s.Cast(size, to=INT64) if has_limit else END
    result = emit_loop(s, count, s.And(go, go) if has_limit else go, states, emit)[-1]
    if has_state and not collects:
        return s.Add(x, s.Unsqueeze(result, axes=[axis]))
    return unstack(s, result, x, axis)


@control_flow(1)
def decode(s: Scope, x: Value) -> str:
    """A `for` with a `break`, whose outputs so far are collected."""
    as_scan = s.is_plain or s.chance(0.3)

    def emit(i: Scope, _number: str, _go: str, state: Value, *so_far: Value) -> Outputs:
        new = i.Mul(i.Tanh(i.blocks(state, 1)), 0.7)
        done = i.Less(i.ReduceMax(i.Abs(new), keepdims=0), 0.37)
        if as_scan:
            more: str = Value(i.Identity(new), x.dims)
        else:
            more = i.Concat(*so_far, i.Unsqueeze(new, axes=[0]), axis=0)
        return [(i.Not(done), BOOL), (new, FLOAT), (more, FLOAT)]

    states: list[State] = [(x, FLOAT, x.dims)]
    if not as_scan:
        states.append((s.Unsqueeze(x, axes=[0]), FLOAT, ("grown", *x.dims)))
    rows = emit_loop(s, 4, s.pick(True, True, ""), states, emit)[-1]
    return s.ReduceMean(rows, axes=[0], keepdims=0) if s.chance() else s.Gather(rows, -1, axis=0)


@control_flow(3)
def scan(s: Scope, x: Value) -> str:
    """PyTorch's scan, and what onnxscript and tf2onnx write for a custom RNN cell."""
    axis = s.leading_axis(x)
    dims, has_state = x.without(axis), s.is_plain or s.chance(0.6)

    def emit(i: Scope, *values: Value) -> Outputs:
        new = i.Tanh(i.blocks(Value(i.Add(*values), dims) if has_state else values[0]))
        return [(Value(new, dims), FLOAT)] * len(values)

    states = [s.zeros_like(Value(s.Gather(x, 0, axis=axis), dims))] if has_state else []
    given = [axis - len(x.dims) if not s.is_plain and s.chance(0.3) else axis]
    settings = {"scan_input_axes": given, "scan_output_axes": given} if given[0] else {}
    if s.chance(0.3):
        settings |= {"scan_input_directions": [1], "scan_output_directions": [int(s.chance())]}
    body = s.subgraph([(FLOAT, dims)] * (1 + has_state), emit)
    return s.add("Scan", [*states, x], 1 + has_state, body=body, num_scan_inputs=1, **settings)[-1]
