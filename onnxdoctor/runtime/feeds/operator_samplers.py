"""Samplers of valid values, for the operator inputs that do not accept just any number."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from onnxdoctor.ir.op_traits import REDUCTIONS
from onnxdoctor.runtime.feeds.use_index import Dims, Use, UseIndex


@dataclass(frozen=True)
class SampleContext:
    """One input of one feed, whose values are about to be sampled."""

    shape: tuple[int, ...]
    dtype: np.dtype
    rng: np.random.Generator
    seed: int
    axes: Mapping[str, int]
    length: int  # The longest dynamic axis of the feed, which a "length" input most likely means.
    index: UseIndex

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    def input_dims(self, use: Use, slot: int = 0) -> Dims:
        """The shape of one of the node's inputs; empty where its rank is unknown."""
        return self.index.dims(use.node.input[slot], self.axes) or []

    def output_dims(self, use: Use, slot: int = 0) -> Dims:
        return self.index.dims(use.node.output[slot], self.axes) or []

    def sample_lengths(self, longest: int) -> np.ndarray:
        """As in a padded batch: one item fills it, and the others are shorter."""
        values = self.rng.integers((longest + 1) // 2, longest + 1, self.count)
        values[:1] = longest
        return values

    def sample_mask(self) -> np.ndarray:
        """Ones, then padding. No row is masked out whole."""
        if not self.shape or not self.count:
            return np.ones(self.shape)
        width = self.shape[-1]
        kept = self.rng.integers((width + 1) // 2, width + 1, (*self.shape[:-1], 1))
        kept.flat[0] = width
        return np.arange(width) < kept


# Gives the values to try, the likeliest first. A list sets the length of a dynamic vector.
Sampler = Callable[[SampleContext, Use], list[ArrayLike]]


def _dim_at(dims: Dims, axis: int) -> int | None:
    return dims[axis] if -len(dims) <= axis < len(dims) else None


def _fill_unknown(dims: Dims, otherwise: int = 2) -> list[int]:
    return [otherwise if size is None else size for size in dims]


def _sample_between(low: float, high: float) -> Sampler:
    def sample(ctx: SampleContext, use: Use) -> list[ArrayLike]:
        if "int" in ctx.dtype.name:
            least = math.ceil(low)
            return [ctx.rng.integers(least, max(least, int(high)) + 1, ctx.shape)]
        return [ctx.rng.uniform(low, high, ctx.shape)]

    return sample


def _sample_one_of(*values: float) -> Sampler:
    return lambda ctx, use: list(values)


def _sample_reshape(ctx: SampleContext, use: Use) -> list[ArrayLike]:
    old, new, rank = _fill_unknown(ctx.input_dims(use), -1), ctx.output_dims(use), ctx.count
    options: list[ArrayLike] = [_fill_unknown(new, -1)] if new and new.count(None) < 2 else []
    if old and rank:
        padded = [1] * (rank - len(old)) + [max(size, 0) for size in old]
        options.append([*padded[: rank - 1], -1])
    return [*options, [1] * (rank - 1) + [-1]]


def _sample_output_shape(ctx: SampleContext, use: Use) -> list[ArrayLike]:
    new = ctx.output_dims(use)
    old = [] if use.slot == 0 else ctx.input_dims(use)
    axes = use.attribute("axes") or range(-min(ctx.count, max(len(old), len(new))), 0)
    declared = [_dim_at(new, axis) for axis in axes]
    kept = [_dim_at(old, axis) or 2 for axis in axes]
    # Resize leaves batch and channels alone; Expand, all but the dimensions of 1.
    if use.node.op_type == "Expand":
        grown = [3 if size == 1 else size for size in kept]
    else:
        grown = [*kept[:-2], *(size + 3 for size in kept[-2:])]
    best = [size or other for size, other in zip(declared, grown, strict=True)]
    return [best, grown] if best else [2]


def _sample_scales(ctx: SampleContext, use: Use) -> list[ArrayLike]:
    old, new = ctx.input_dims(use), ctx.output_dims(use)
    axes = use.attribute("axes") or range(len(old) or ctx.count)
    doubled = [2 if i >= len(axes) - 2 else 1 for i in range(len(axes))]
    pairs = [(_dim_at(old, axis), _dim_at(new, axis)) for axis in axes]
    if all(before and after for before, after in pairs):
        ratios = [after / before for before, after in pairs if before and after]
        return [[r if r % 0.5 == 0 else r + 1e-3 for r in ratios], doubled]
    return [doubled]


def _sample_axes(ctx: SampleContext, use: Use) -> list[ArrayLike]:
    old, kind = ctx.input_dims(use), use.node.op_type
    count = ctx.count if ctx.count <= 8 else 1
    if kind == "Squeeze":
        pool = [axis for axis, size in enumerate(old) if size in (1, None)]
    else:
        pool = list(range(len(old) + (count if kind == "Unsqueeze" else 0)))
    chosen = itertools.islice(itertools.combinations(pool, count), 12)
    return [list(axes) for axes in chosen] or [list(range(count))]


def _sample_pads(ctx: SampleContext, use: Use) -> list[ArrayLike]:
    old, new = ctx.input_dims(use), ctx.output_dims(use)
    spatial = [int(axis >= ctx.count // 2 - 2) for axis in range(ctx.count // 2)]
    if len(old) != len(new) or None in (*old, *new) or not old:
        return [spatial * 2]
    extra = [b - a for a, b in zip(_fill_unknown(old), _fill_unknown(new), strict=True)]
    return [[e // 2 for e in extra] + [e - e // 2 for e in extra], spatial * 2]


def _sample_ends(ctx: SampleContext, use: Use) -> list[ArrayLike]:
    return [_fill_unknown(ctx.output_dims(use), 3)[: ctx.count] or 3, 3]


def _sample_split(ctx: SampleContext, use: Use) -> list[ArrayLike]:
    axis, count = use.attribute("axis", 0), len(use.node.output)
    declared = [_dim_at(ctx.output_dims(use, slot), axis) for slot in range(count)]
    total = _dim_at(ctx.input_dims(use), axis) or count
    even = [total // count + (part < total % count) for part in range(count)]
    return [even] if None in declared else [_fill_unknown(declared), even]


def _sample_k(ctx: SampleContext, use: Use) -> list[ArrayLike]:
    axis = use.attribute("axis", -1)
    declared, available = _dim_at(ctx.output_dims(use), axis), _dim_at(ctx.input_dims(use), axis)
    return [declared or min(3, available or 3), 1]


def _sample_grid_size(ctx: SampleContext, use: Use) -> list[ArrayLike]:
    spatial = _fill_unknown(ctx.output_dims(use)[1:-1], 4) or [4] * (ctx.count - 2)
    return [[_dim_at(ctx.input_dims(use), 0) or 1, 3, *spatial]]


def _sample_block_shapes(ctx: SampleContext, use: Use) -> list[ArrayLike]:
    volume = (_dim_at(ctx.input_dims(use), 1) or 1) // (_dim_at(ctx.output_dims(use), 1) or 1)
    factors = [n for n in range(1, min(volume, 16) + 1) if volume % n == 0]
    blocks = itertools.product(factors, repeat=min(ctx.count, 3))
    return [list(block) for block in blocks if math.prod(block) == volume]


_WINDOWS = ("HannWindow", "HammingWindow", "BlackmanWindow")

# The inputs that decide an output's shape, by operator and position.
SHAPE_SAMPLERS: dict[tuple[str, int], Sampler] = {
    ("Reshape", 1): _sample_reshape,
    ("Expand", 1): _sample_output_shape,
    ("ConstantOfShape", 0): _sample_output_shape,
    ("CenterCropPad", 1): _sample_output_shape,
    ("Resize", 3): _sample_output_shape,
    ("Col2Im", 1): _sample_output_shape,
    ("Col2Im", 2): _sample_block_shapes,
    ("MaxUnpool", 2): _sample_output_shape,
    ("AffineGrid", 1): _sample_grid_size,
    ("Resize", 2): _sample_scales,
    ("Upsample", 1): _sample_scales,
    ("Tile", 1): _sample_scales,
    ("Squeeze", 1): _sample_axes,
    ("Unsqueeze", 1): _sample_axes,
    **{(kind, 1): _sample_axes for kind in REDUCTIONS},
    ("Slice", 1): _sample_one_of(0, 1),
    ("Slice", 2): _sample_ends,
    ("Slice", 3): _sample_axes,
    ("Slice", 4): _sample_one_of(1, 2),
    ("Pad", 1): _sample_pads,
    ("Pad", 3): _sample_axes,
    ("Split", 1): _sample_split,
    ("TopK", 1): _sample_k,
    ("OneHot", 1): lambda ctx, use: [_dim_at(ctx.output_dims(use), use.attribute("axis", -1)) or 5],
    ("Range", 0): _sample_one_of(1, 0),
    ("Range", 1): lambda ctx, use: [ctx.length + 4],
    ("Range", 2): _sample_one_of(1, 2),
    ("Loop", 0): _sample_one_of(3, 1, 5),
    **{(kind, 0): lambda ctx, use: [_dim_at(ctx.output_dims(use), 0) or 10] for kind in _WINDOWS},
    ("STFT", 1): _sample_one_of(8, 4),
    ("STFT", 3): _sample_one_of(16, 8),
    ("DFT", 2): _sample_one_of(1, 0),
    ("NonMaxSuppression", 2): _sample_one_of(3, 10),
}


def _sample_indices(slot: int, axis: int | None = None) -> Sampler:
    """Indices along an axis of another input: token ids, labels."""

    def sample(ctx: SampleContext, use: Use) -> list[ArrayLike]:
        along = use.attribute("axis", 0) if axis is None else axis
        size = _dim_at(ctx.input_dims(use, slot), along)
        limits = [size] if size else [ctx.length or 1, 2]
        return [ctx.rng.integers(0, limit, ctx.shape) for limit in limits]

    return sample


def _sample_distinct_indices(ctx: SampleContext, use: Use) -> list[ArrayLike]:
    """Scattering twice to one place has no defined result."""
    axis = use.attribute("axis", 0)
    if not use.whole or _dim_at(list(ctx.shape), axis) is None:
        return _sample_indices(0)(ctx, use)
    wanted, shape = ctx.shape[axis], list(ctx.shape)
    shape[axis] = _dim_at(ctx.input_dims(use), axis) or max(wanted, 1)
    return [ctx.rng.random(shape).argsort(axis).take(np.arange(wanted), axis, mode="wrap")]


def _sample_nd_indices(ctx: SampleContext, use: Use) -> list[ArrayLike]:
    depth = ctx.shape[-1] if ctx.shape else 0
    dims = _fill_unknown(ctx.input_dims(use)[use.attribute("batch_dims", 0) :][:depth], 1)
    if not use.whole or len(dims) != depth or not math.prod(dims) or not depth:
        return [0]
    places, rows = math.prod(dims), ctx.count // depth
    picks = ctx.rng.choice(places, rows, replace=rows > places)
    return [np.stack(np.unravel_index(picks, dims), -1)]


def _sample_sequence_lens(ctx: SampleContext, use: Use) -> list[ArrayLike]:
    axes = {"ReverseSequence": use.attribute("time_axis", 0), "Attention": -2}
    axis = axes.get(use.node.op_type, use.attribute("layout", 0))
    longest = _dim_at(ctx.input_dims(use, int(use.node.op_type == "Attention")), axis)
    return [ctx.sample_lengths(longest or ctx.length)]


def _sample_total_length(ctx: SampleContext, use: Use) -> list[ArrayLike]:
    """GroupQueryAttention takes the number of tokens so far, and the position of the last."""
    past = _dim_at(ctx.input_dims(use, 3), 2) or 0
    return [past + (_dim_at(ctx.input_dims(use), 1) or 1) - (use.slot == 5)]


def _sample_divisor(ctx: SampleContext, use: Use) -> list[ArrayLike]:
    magnitudes = np.asarray(_sample_between(0.5, 5)(ctx, use)[0])
    signed = ctx.seed and ctx.count > 1 and not ctx.dtype.name.startswith("u")
    return [magnitudes * ctx.rng.choice([-1, 1], ctx.shape) if signed else magnitudes]


def _sample_boxes(ctx: SampleContext, use: Use) -> list[ArrayLike]:
    return [np.sort(ctx.rng.uniform(0, 8, ctx.shape), -1)] if ctx.shape else []


_SCALE = _sample_between(0.02, 0.1)
SAMPLERS: dict[tuple[str, int], Sampler] = {
    **SHAPE_SAMPLERS,
    ("Gather", 1): _sample_indices(0),
    ("GatherElements", 1): _sample_indices(0),
    ("GatherND", 1): _sample_nd_indices,
    ("ScatterND", 1): _sample_nd_indices,
    ("Scatter", 1): _sample_distinct_indices,
    ("ScatterElements", 1): _sample_distinct_indices,
    ("MaxUnpool", 1): lambda ctx, use: [np.arange(ctx.count)],
    ("NegativeLogLikelihoodLoss", 1): _sample_indices(0, axis=1),
    ("SoftmaxCrossEntropyLoss", 1): _sample_indices(0, axis=1),
    ("EmbedLayerNormalization", 0): _sample_indices(2, axis=0),
    ("EmbedLayerNormalization", 1): _sample_indices(4, axis=0),
    ("RotaryEmbedding", 3): _sample_indices(1, axis=0),
    ("RoiAlign", 1): _sample_boxes,
    ("RoiAlign", 2): _sample_indices(0, axis=0),
    ("OneHot", 0): _sample_between(0, 4),
    ("SequenceAt", 1): _sample_one_of(0, 1),
    ("CumSum", 1): _sample_axes,
    **{(kind, 4): _sample_sequence_lens for kind in ("LSTM", "GRU", "RNN")},
    ("ReverseSequence", 1): _sample_sequence_lens,
    ("Attention", 3): lambda ctx, use: [] if "float" in ctx.dtype.name else [ctx.sample_mask()],
    ("Attention", 6): _sample_sequence_lens,
    **{("GroupQueryAttention", slot): _sample_total_length for slot in (5, 6)},
    ("Div", 1): _sample_divisor,
    ("Mod", 1): _sample_divisor,
    ("BitShift", 1): _sample_between(0, 3),
    ("Pow", 1): lambda ctx, use: [ctx.rng.integers(0, 4, ctx.shape)],
    **{(kind, 0): _sample_between(0.1, 4) for kind in ("Log", "Sqrt", "ReduceLogSum")},
    **{(kind, 0): _sample_between(-0.95, 0.95) for kind in ("Acos", "Asin", "Atanh")},
    ("Acosh", 0): _sample_between(1, 4),
    ("GridSample", 1): _sample_between(-1.2, 1.2),
    ("BatchNormalization", 4): _sample_between(0.5, 2),
    ("Clip", 1): _sample_between(-0.9, 0),
    ("Clip", 2): _sample_between(0.1, 0.9),
    ("Dropout", 1): _sample_one_of(0.5),
    ("Dropout", 2): _sample_one_of(0),
    ("Loop", 1): _sample_one_of(1),
    ("NonMaxSuppression", 3): _sample_one_of(0.5),
    ("NonMaxSuppression", 4): _sample_one_of(0.1),
    ("QuantizeLinear", 1): _SCALE,
    ("DequantizeLinear", 1): _SCALE,
    **{(kind, slot): _SCALE for kind in ("QLinearConv", "QLinearMatMul") for slot in (1, 4)},
    **{(kind, 6): _sample_between(0.5, 1) for kind in ("QLinearConv", "QLinearMatMul")},
}
