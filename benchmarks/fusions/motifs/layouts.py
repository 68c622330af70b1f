"""Changes of layout: between tokens and channels, into windows, and shuffles."""

import math

from benchmarks.fusions.motifs.convolutions import average, conv, depthwise_conv
from benchmarks.fusions.motifs.layers import linear
from benchmarks.fusions.motifs.registry import FIRST, add_motif, motif
from benchmarks.fusions.net import Net, Size, Value, compute, need, product, static


def _find_grid(n: Net, length: Size) -> tuple[Size, Size]:
    if length in n.grids:
        return n.grids[length]
    side = math.isqrt(static(length))
    need(side > 1 and side**2 == length)
    return side, side


@motif("tokens", 3)
def tokens_to_image(n: Net, x: Value) -> Value:
    batch, length, width = x.shape
    grid = _find_grid(n, length)
    if n.chance():
        return n.reshape(n.transpose(x, 0, 2, 1), batch, width, *grid).viewed("image")
    return n.transpose(n.reshape(x, batch, *grid, width), 0, 3, 1, 2).viewed("image")


@motif("image", 3)
def image_to_tokens(n: Net, x: Value) -> Value:
    batch, width, rows, columns = x.shape
    n.grids[length := product(rows, columns)] = rows, columns
    if n.chance(0.7):
        return n.transpose(n.reshape(x, batch, width, length), 0, 2, 1).viewed("tokens")
    return n.reshape(n.transpose(x, 0, 2, 3, 1), batch, length, width).viewed("tokens")


@motif("tokens signal", 2)
def swap_time_and_channels(n: Net, x: Value) -> Value:
    return n.transpose(x, 0, 2, 1).viewed("tokens" if x.layout == "signal" else "signal")


@motif("image", 1.5)
def to_channels_last(n: Net, x: Value) -> Value:
    return n.transpose(x, 0, 2, 3, 1).viewed("pixels")


@motif("pixels", 5)
def to_channels_first(n: Net, x: Value) -> Value:
    return n.transpose(x, 0, 3, 1, 2).viewed("image")


@motif("tokens", 1.5)
def conv_between_tokens(n: Net, x: Value) -> Value:
    """As in SegFormer's MLP and in a Conformer."""
    if n.chance():
        return image_to_tokens(n, depthwise_conv(n, tokens_to_image(n, x)))
    return swap_time_and_channels(n, depthwise_conv(n, swap_time_and_channels(n, x)))


@motif("tokens", 0.7)
def mix_tokens(n: Net, x: Value) -> Value:
    return n.transpose(linear(n, n.transpose(x, 0, 2, 1), static(x.shape[1])), 0, 2, 1)


@motif("pixels", 15)
def windows(n: Net, x: Value) -> Value:
    batch, (rows, columns, width) = x.shape[0], map(static, x.shape[1:])
    need(sides := [side for side in (4, 7, 8) if rows % side == columns % side == 0])
    side = n.pick(*sides)
    for axis in (1, 2) if n.chance(0.25) else ():  # Swin's shift
        x = n.concat([n.slice(x, axis, side // 2), n.slice(x, axis, 0, side // 2)], axis)
    down, across = rows // side, columns // side
    y = n.transpose(n.reshape(x, batch, down, side, across, side, width), 0, 1, 3, 2, 4, 5)
    tokens = n.reshape(y, product(batch, down * across), side**2, width).viewed("tokens")
    y = add_motif(n, tokens)
    if y.shape != tokens.shape or y.layout != "tokens":
        return y
    y = n.transpose(n.reshape(y, batch, down, across, side, side, width), 0, 1, 3, 2, 4, 5)
    return n.reshape(y, *x.shape).viewed("pixels")


@motif("pixels image", 0.7)
def merge_patches(n: Net, x: Value) -> Value:
    """Swin's patch merging, and YOLO's Focus."""
    axis = 2 if x.is_channels_first else 1
    need(all(compute(lambda s: s % 2, size) == 0 for size in x.shape[axis : axis + 2]))
    halves = [n.slice(x, axis, start, step=2) for start in (0, 1)]
    parts = [n.slice(half, axis + 1, start, step=2) for start in (0, 1) for half in halves]
    return n.concat(parts, 1 if x.is_channels_first else -1)


@motif("image")
def pixel_shuffle(n: Net, x: Value) -> Value:
    batch, _, rows, columns = x.shape
    need(x.channels % 4 == 0)
    shape = (batch, x.channels // 4, product(rows, 2), product(columns, 2))
    if n.chance():
        return n.DepthToSpace(x, blocksize=2, mode=n.pick("CRD", "DCR"), shape=shape)
    y = n.transpose(n.reshape(x, *shape[:2], 2, 2, rows, columns), 0, 1, 4, 2, 5, 3)
    return n.reshape(y, *shape)


@motif("image")
def channel_shuffle(n: Net, x: Value) -> Value:
    groups = n.pick(2, 2, 4)
    need(x.channels % groups == 0)
    y = n.reshape(x, x.shape[0], groups, x.channels // groups, *x.shape[2:])
    return n.reshape(n.transpose(y, 0, 2, 1, 3, 4), *x.shape)


@motif("image", 0.7)
def detection_head(n: Net, x: Value) -> Value:
    levels, width = [x, conv(n, x, x.channels, 3, 2)], n.pick(4, 20, 85)
    y = n.concat([image_to_tokens(n, conv(n, each, width, n.pick(1, 3))) for each in levels], 1)
    return n.Sigmoid(y) if n.chance() else y


@motif(FIRST, 0.7)
def pool_to_vectors(n: Net, x: Value) -> Value:
    return n.Flatten(average(n, x), shape=x.shape[:2]).viewed("vectors")


@motif("tokens", 0.8)
def pool_tokens(n: Net, x: Value) -> Value:
    y = n.index(x, 1, n.pick(0, -1)) if n.chance() else n.reduce("ReduceMean", x, [1], keep=False)
    return y.viewed("vectors")


@motif("tokens", 0.7)
def class_token(n: Net, x: Value) -> Value:
    if n.chance(0.3):
        return n.slice(x, 1, n.pick(1, -1))
    token, batch = n.weight(1, 1, x.channels, spread=1), x.shape[0]
    return n.concat([n.Expand(token, n.sizes([batch, 1, 1]), shape=(batch, 1, x.channels)), x], 1)
