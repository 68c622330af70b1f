"""Motifs with more than one path: residuals, gates, concatenations and Ifs."""

from onnx import helper

from benchmarks.fusions.motifs.convolutions import average, conv, depthwise_conv, pool
from benchmarks.fusions.motifs.layers import activation, linear, normalize
from benchmarks.fusions.motifs.registry import ANY, FIRST, add_motif, motif
from benchmarks.fusions.net import Net, Value, need, static


def _project(n: Net, x: Value, width: int) -> Value:
    return conv(n, x, width) if x.is_channels_first else linear(n, x, width)


def _keep_shape(n: Net, x: Value) -> Value:
    y = add_motif(n, x)
    need(y.layout == x.layout)
    y = y if y.channels == x.channels else _project(n, y, x.channels)
    need(y.shape == x.shape)
    return y


@motif(ANY, 7)
def residual(n: Net, x: Value) -> Value:
    order = n.pick("before", "after", "none")
    y = _keep_shape(n, normalize(n, x) if order == "before" else x)
    if n.chance(0.15):
        y = n.Mul(y, n.per_channel(y, 1.0))
    y = n.Add(*n.rng.sample([x, y], 2))
    if order != "after":
        return y
    return activation(n, y) if x.is_channels_first else normalize(n, y)


@motif(ANY, 1.5)
def skip_connection(n: Net, x: Value) -> Value:
    earlier = [v for v in n.results if (v.shape, v.layout) == (x.shape, x.layout) and v != x]
    other = n.pick(*earlier) if earlier else n.input(*x.shape, layout=x.layout)
    if n.chance(0.3):
        return n.concat([x, other], 1 if x.is_channels_first else -1)
    return n.node(n.pick("Add", "Add", "Add", "Mul", "Sub"), x, other)


@motif(ANY, 3)
def mlp(n: Net, x: Value) -> Value:
    return _project(n, activation(n, _project(n, x, n.pick(2, 4) * x.channels)), x.channels)


@motif(ANY, 1.5)
def gated_mlp(n: Net, x: Value) -> Value:
    width = n.pick(1, 2, 3) * x.channels
    if n.chance():
        gate, y = _project(n, x, width), _project(n, x, width)
    else:
        gate, y = n.split(_project(n, x, 2 * width), 1 if x.is_channels_first else -1, 2)
    return _project(n, n.Mul(activation(n, gate), y), x.channels)


@motif(ANY, 0.7)
def two_heads(n: Net, x: Value) -> Value:
    side = _project(n, x, n.pick(1, 2, 4, x.channels)) if n.chance(0.7) else x
    need(all(side.name != given.name for given, _ in n.inputs))
    n.outputs.append(side)
    return _project(n, x, n.pick(4, 80, x.channels))


@motif("tokens image", 0.8)
def modulation(n: Net, x: Value) -> Value:
    """By a time step, as in diffusion models."""
    batch = x.shape[0]
    both = linear(n, n.input(batch, 64, layout="vectors"), 2 * x.channels)
    if x.is_channels_first:
        scale, shift = n.split(n.Unsqueeze(both, [2, 3], shape=(*both.shape, 1, 1)), 1, 2)
    else:
        scale, shift = n.split(n.Unsqueeze(both, [1], shape=(batch, 1, both.channels)), 2, 2)
    return n.Add(n.Mul(normalize(n, x), n.Add(scale, 1.0)), shift)


@motif("tokens", 0.7)
def position_embedding(n: Net, x: Value) -> Value:
    return n.Add(x, n.weight(1, static(x.shape[1]), x.channels, spread=0.5))


@motif(FIRST, 2)
def inverted_bottleneck(n: Net, x: Value) -> Value:
    y = depthwise_conv(n, activation(n, conv(n, x, n.pick(2, 4, 6) * x.channels)))
    return conv(n, squeeze_excite(n, y) if n.chance(0.3) else y, x.channels)


@motif(FIRST, 2)
def squeeze_excite(n: Net, x: Value) -> Value:
    y = conv(n, activation(n, conv(n, average(n, x), max(x.channels // 4, 4))), x.channels)
    return n.Mul(x, n.node(n.pick("Sigmoid", "HardSigmoid"), y))


@motif("image", 0.5)
def spatial_gate(n: Net, x: Value) -> Value:
    summary = n.concat([n.reduce(op, x, [1]) for op in ("ReduceMean", "ReduceMax")], 1)
    return n.Mul(x, n.Sigmoid(conv(n, summary, 1, 7)))


@motif(FIRST, 1.5)
def parallel_branches(n: Net, x: Value) -> Value:
    """Inception, RepVGG and spatial pyramids."""
    width = n.pick(x.channels, 32)
    branches = [conv(n, x, width, n.pick(1, 1, 3, 3, 5)) for _ in range(2)]
    if n.chance(0.3):
        return activation(n, n.Add(*branches))
    branches = [n.Relu(each) for each in branches] if n.chance() else branches
    return n.concat([*branches, *_third_branch(n, x)], 1)


def _third_branch(n: Net, x: Value) -> list[Value]:
    if n.chance():
        return []
    return [pool(n, x, 1) if n.chance() else x]


@motif(FIRST, 1.5)
def split_channels(n: Net, x: Value) -> Value:
    """CSPNet, ShuffleNet and YOLO's C2f."""
    kept, changed = n.split(x, 1, 2)
    return n.concat([kept, *([changed] if n.chance() else []), _keep_shape(n, changed)], 1)


@motif(ANY, 0.3)
def branch(n: Net, x: Value) -> Value:
    flag, bodies = n.input(dtype=bool), {}
    for role in ("then_branch", "else_branch"):
        nodes, results, outputs = len(n.nodes), len(n.results), len(n.outputs)
        y = _keep_shape(n, x)
        need(len(n.outputs) == outputs)
        bodies[role] = helper.make_graph(n.nodes[nodes:], y.name, [], [n.declare(y)])
        del n.nodes[nodes:], n.results[results:]
    return n.If(flag, shape=x.shape, **bodies).viewed(x.layout)
