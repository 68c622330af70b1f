"""Valid values for each input of an operator that does not take just any number."""

import math

import numpy as np
from numpy.typing import ArrayLike

from onnxdoctor.runtime.feeds.draws import Draw, Role, between, known, one_of, size_of
from onnxdoctor.runtime.feeds.shaping import SHAPING, some_axes
from onnxdoctor.runtime.feeds.uses import Use


def index(slot: int, axis: int | None = None) -> Role:
    """Positions along an axis of another input: token ids, labels."""

    def role(draw: Draw, use: Use) -> list[ArrayLike]:
        along = use.attribute("axis", 0) if axis is None else axis
        size = size_of(draw.given(use, slot), along)
        return [draw.below(size)] if size else [draw.below(draw.length), draw.below(2)]

    return role


def _distinct_along_axis(draw: Draw, use: Use) -> list[ArrayLike]:
    """Scattering twice to one place has no defined result."""
    axis = use.attribute("axis", 0)
    if not use.whole or size_of(list(draw.shape), axis) is None:
        return index(0)(draw, use)
    wanted, shape = draw.shape[axis], list(draw.shape)
    shape[axis] = size_of(draw.given(use), axis) or max(wanted, 1)
    return [draw.rng.random(shape).argsort(axis).take(np.arange(wanted), axis, mode="wrap")]


def _coordinates(draw: Draw, use: Use) -> list[ArrayLike]:
    depth = draw.shape[-1] if draw.shape else 0
    dims = known(draw.given(use)[use.attribute("batch_dims", 0) :][:depth], 1)
    if not use.whole or len(dims) != depth or not math.prod(dims) or not depth:
        return [0]
    places, rows = math.prod(dims), draw.count // depth
    picks = draw.rng.choice(places, rows, replace=rows > places)
    return [np.stack(np.unravel_index(picks, dims), -1)]


def _lengths(draw: Draw, use: Use) -> list[ArrayLike]:
    axes = {"ReverseSequence": use.attribute("time_axis", 0), "Attention": -2}
    axis = axes.get(use.node.op_type, use.attribute("layout", 0))
    longest = size_of(draw.given(use, int(use.node.op_type == "Attention")), axis)
    return [lengths(draw, longest or draw.length)]


def lengths(draw: Draw, longest: int) -> np.ndarray:
    """As in a padded batch: one item fills it, and the others are shorter."""
    values = draw.rng.integers((longest + 1) // 2, longest + 1, draw.count)
    values[:1] = longest
    return values


def mask(draw: Draw) -> np.ndarray:
    """Ones, then padding. No row is masked out whole."""
    if not draw.shape or not draw.count:
        return np.ones(draw.shape)
    width = draw.shape[-1]
    kept = draw.rng.integers((width + 1) // 2, width + 1, (*draw.shape[:-1], 1))
    kept.flat[0] = width
    return np.arange(width) < kept


def _tokens_so_far(draw: Draw, use: Use) -> list[ArrayLike]:
    """GroupQueryAttention takes their number, and for each item the position of the last."""
    past = size_of(draw.given(use, 3), 2) or 0
    return [past + (size_of(draw.given(use), 1) or 1) - (use.slot == 5)]


def _divisor(draw: Draw, use: Use) -> list[ArrayLike]:
    magnitudes = np.asarray(between(0.5, 5)(draw, use)[0])
    signed = draw.seed and draw.count > 1 and not draw.dtype.name.startswith("u")
    return [magnitudes * draw.rng.choice([-1, 1], draw.shape) if signed else magnitudes]


def _boxes(draw: Draw, use: Use) -> list[ArrayLike]:
    return [np.sort(draw.rng.uniform(0, 8, draw.shape), -1)] if draw.shape else []


_SCALE = between(0.02, 0.1)
ROLES: dict[tuple[str, int], Role] = {
    **SHAPING,
    ("Gather", 1): index(0),
    ("GatherElements", 1): index(0),
    ("GatherND", 1): _coordinates,
    ("ScatterND", 1): _coordinates,
    ("Scatter", 1): _distinct_along_axis,
    ("ScatterElements", 1): _distinct_along_axis,
    ("MaxUnpool", 1): lambda draw, use: [np.arange(draw.count)],
    ("NegativeLogLikelihoodLoss", 1): index(0, axis=1),
    ("SoftmaxCrossEntropyLoss", 1): index(0, axis=1),
    ("EmbedLayerNormalization", 0): index(2, axis=0),
    ("EmbedLayerNormalization", 1): index(4, axis=0),
    ("RotaryEmbedding", 3): index(1, axis=0),
    ("RoiAlign", 1): _boxes,
    ("RoiAlign", 2): index(0, axis=0),
    ("OneHot", 0): between(0, 4),
    ("SequenceAt", 1): one_of(0, 1),
    ("CumSum", 1): some_axes,
    **{(kind, 4): _lengths for kind in ("LSTM", "GRU", "RNN")},
    ("ReverseSequence", 1): _lengths,
    ("Attention", 3): lambda draw, use: [] if "float" in draw.dtype.name else [mask(draw)],
    ("Attention", 6): _lengths,
    **{("GroupQueryAttention", slot): _tokens_so_far for slot in (5, 6)},
    ("Div", 1): _divisor,
    ("Mod", 1): _divisor,
    ("BitShift", 1): between(0, 3),
    ("Pow", 1): lambda draw, use: [draw.rng.integers(0, 4, draw.shape)],
    **{(kind, 0): between(0.1, 4) for kind in ("Log", "Sqrt", "ReduceLogSum")},
    **{(kind, 0): between(-0.95, 0.95) for kind in ("Acos", "Asin", "Atanh")},
    ("Acosh", 0): between(1, 4),
    ("GridSample", 1): between(-1.2, 1.2),
    ("BatchNormalization", 4): between(0.5, 2),
    ("Clip", 1): between(-0.9, 0),
    ("Clip", 2): between(0.1, 0.9),
    ("Dropout", 1): one_of(0.5),
    ("Dropout", 2): one_of(0),
    ("Loop", 1): one_of(1),
    ("NonMaxSuppression", 3): one_of(0.5),
    ("NonMaxSuppression", 4): one_of(0.1),
    ("QuantizeLinear", 1): _SCALE,
    ("DequantizeLinear", 1): _SCALE,
    **{(kind, slot): _SCALE for kind in ("QLinearConv", "QLinearMatMul") for slot in (1, 4)},
    **{(kind, 6): between(0.5, 1) for kind in ("QLinearConv", "QLinearMatMul")},
}
