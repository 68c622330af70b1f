"""If, as exporters write it."""

from collections.abc import Callable

from benchmarks.graphs.networks.scope import BOOL, FLOAT, INT32, Scope, Value, control_flow


def emit_if(
    s: Scope, condition: str, then: Callable[[Scope], str], otherwise: Callable[[Scope], str]
) -> str:
    bodies = [s.subgraph([], lambda i, emit=emit: [(emit(i), FLOAT)]) for emit in (then, otherwise)]
    return s.If(condition, then_branch=bodies[0], else_branch=bodies[1])


def emit_condition(s: Scope, x: Value) -> str:
    kind = s.pick("data", "data", "size", "size", "float size", "input", "constant")
    if kind == "data":
        return s.Greater(s.ReduceMean(x, keepdims=0), 0.013)
    if kind == "input":
        return s.model_input(BOOL, s.pick((), (1,)))
    if kind == "constant":
        return s.constant(s.chance()) if s.chance() else s.Less(1, s.pick(0, 2))
    size = s.size(x, s.rng.randrange(len(x.dims)))
    if kind == "float size":  # tf2onnx compares in FLOAT
        return s.Less(s.Cast(s.Cast(size, to=INT32), to=FLOAT), 3.0)
    return s.Cast(s.add(s.pick("Greater", "Equal"), [size, s.pick(1, 2)], 1)[0], to=BOOL)


@control_flow(4)
def cond(s: Scope, x: Value) -> str:
    """torch.cond, tf.cond and a scripted `if`, which may have no `else`."""
    keep = s.chance(0.3)
    return emit_if(
        s, emit_condition(s, x), lambda i: i.blocks(x), lambda i: x if keep else i.blocks(x)
    )


@control_flow(1)
def cond_with_two_outputs(s: Scope, x: Value) -> str:
    """The second is unused, or a tensor, or a size."""
    kind = s.pick_rejected(["unused", "tensor"], ["size"])

    def emit(i: Scope) -> list[tuple[str, int]]:
        y = i.blocks(x)
        if kind == "size":
            return [(y, FLOAT), (i.Cast(i.shape(i.pick(1, 2)), to=INT32), INT32)]
        return [(y, FLOAT), (i.blocks(x, 1), FLOAT)]

    bodies = {name: s.subgraph([], emit) for name in ("then_branch", "else_branch")}
    y, other = s.add("If", [emit_condition(s, x)], 2, **bodies)
    if kind == "size":
        head = s.Slice(y, s.Sub(other, other), other, s.Cast([-1], to=INT32))
        other = s.ReduceSum(head, axes=[-1])
    return y if kind == "unused" else s.Add(y, other)


@control_flow(2)
def squeeze(s: Scope, x: Value) -> str:
    """PyTorch's squeeze(dim) of a dynamic axis."""
    axis = s.leading_axis(x)
    is_one = s.chance() or isinstance(x.dims[axis], int)
    s.require(is_one or not s.is_plain or s.chance(0.3))
    y = s.ReduceMean(x, axes=[axis]) if is_one else x
    condition = s.Equal(s.Gather(s.Shape(y), [axis], axis=0), [1])
    result = s.Tanh(emit_if(s, condition, lambda i: i.Squeeze(y, axes=[axis]), lambda i: y))
    if is_one:
        return s.Add(x, s.Unsqueeze(result, axes=[axis]))
    return s.Reshape(result, s.Shape(x))


@control_flow(1)
def other_sizes(s: Scope, x: Value) -> str:
    """The branches return different sizes, as where an input is cropped only if it is long."""
    axis = s.rng.randrange(len(x.dims))
    y = emit_if(
        s,
        emit_condition(s, x),
        lambda i: i.Slice(i.blocks(x, 1), [0], [2], [axis]),
        lambda i: i.pick(x, i.Concat(x, x, axis=axis)),
    )
    return s.Add(x, s.ReduceMax(y, axes=[axis]))


@control_flow(1)
def guard(s: Scope, x: Value) -> str:
    """A guard against an empty selection, as in torchvision's detectors."""
    s.require(not s.is_plain)
    flat = s.Reshape(x, [-1])
    places = s.Squeeze(s.NonZero(s.Greater(flat, 0.9)), axes=[0])
    chosen = s.Gather(flat, places)
    is_empty = s.Equal(s.ReduceProd(s.Shape(chosen), keepdims=0), 0)
    return s.Sub(
        x, emit_if(s, is_empty, lambda i: i.constant([0.0]), lambda i: i.ReduceMin(chosen))
    )
