"""GridSample and AffineGrid."""

from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, Node, Results, Tensor, require, rewrite
from onnxdoctor.transforms.ops._sampling import Taps, find_cubic_taps, find_linear_taps, sample
from onnxdoctor.transforms.type_legalization.ranges import MAX_EXACT_FLOAT, fits


def _is_plain_linear(node: Node) -> bool:
    x, grid = node.inputs
    return node.attrs.get("mode") == "linear" and x.rank == 4 and x.dtype == grid.dtype


@rewrite("GridSample", priority=10, when=_is_plain_linear)
def drop_default_mode(b: Builder, node: Node) -> Results:
    """Remove GridSample's mode=linear, which is the default."""
    return b.GridSample(*node.inputs, **node.attrs | {"mode": None})


@rewrite("GridSample")
def decompose_grid_sample(b: Builder, node: Node) -> Results:
    """Replace GridSample with Gather and interpolation."""
    x, grid = node.inputs
    batch, channels, *sizes = h.get_sizes(b, x)
    shape = h.get_sizes(b, grid)[1:-1]
    points = h.reshape(b, h.in_float(b, grid), batch, h.product(b, shape), len(sizes))
    axes = [
        _find_taps(b, node, b.Gather(points, b.constant(len(sizes) - 1 - index), axis=2), size)
        for index, size in enumerate(sizes)
    ]
    if node.attrs.get("mode") != "nearest" or not fits(x, -MAX_EXACT_FLOAT, MAX_EXACT_FLOAT):
        h.note_integers_in_float(b, node)
    return h.reshape(b, sample(b, x, axes), batch, channels, *shape)


def _find_taps(b: Builder, node: Node, normalized: Tensor, size: Tensor) -> Taps:
    mode = node.attrs.get("mode", "linear").removeprefix("bi")
    require(mode in ("nearest", "linear", "cubic"), f"mode '{mode}' is unknown")
    padding, length = node.attrs.get("padding_mode", "zeros"), b.cast(size, normalized.dtype)
    if node.attrs.get("align_corners"):
        at, edge, span = (normalized + 1) / 2 * (length - 1), 0.0, length - 1
    else:
        at, edge, span = ((normalized + 1) * length - 1) / 2, -0.5, length

    def fold(positions: Tensor) -> Tensor:
        if padding == "reflection":
            period = h.at_least(b, 2 * span, 1)
            phase = positions - edge - b.Floor((positions - edge) / period) * period
            positions = edge + span - b.Abs(phase - span)
        return positions if padding == "zeros" else h.clamp(b, positions, 0, length - 1)

    if mode == "nearest":
        positions = h.trailing(b, fold(b.Round(at)), 1)
        return Taps(positions, b.constant([[[1]]], at.dtype))
    taps = find_linear_taps(b, at) if mode == "linear" else find_cubic_taps(b, at)
    return Taps(fold(taps.positions), taps.weights)


@rewrite("AffineGrid")
def decompose_affine_grid(b: Builder, node: Node) -> Results:
    """Replace AffineGrid with Gather, Mul and Add."""
    theta, shape = h.in_float(b, node.inputs[0]), node.inputs[1]
    count = h.get_static_size(shape, 0) - 2
    columns = h.unsqueeze(b, theta, *range(1, count + 1))
    grid = b.Gather(columns, b.constant(count), axis=count + 2)
    for index in range(count):
        size = h.take(b, shape, 0, index + 2, index + 3)
        steps, length = h.iota(b, size, theta.dtype), b.cast(size, theta.dtype)
        if node.attrs.get("align_corners"):
            line = steps * 2 / h.at_least(b, length - 1, 1) - 1
        else:
            line = (steps * 2 + 1) / length - 1
        column = b.Gather(columns, b.constant(count - 1 - index), axis=count + 2)
        grid = grid + h.trailing(b, line, count - index) * column
    return b.cast(grid, node.inputs[0].dtype)
