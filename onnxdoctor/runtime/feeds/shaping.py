"""Valid values for the inputs that decide the shape of a result: sizes, axes, bounds."""

import itertools
import math

from numpy.typing import ArrayLike

from onnxdoctor.ir.op_traits import REDUCTIONS
from onnxdoctor.runtime.feeds.draws import Draw, Role, known, one_of, size_of
from onnxdoctor.runtime.feeds.uses import Use


def _new_shape(draw: Draw, use: Use) -> list[ArrayLike]:
    old, new, rank = known(draw.given(use), -1), draw.result(use), draw.count
    options: list[ArrayLike] = [known(new, -1)] if new and new.count(None) < 2 else []
    if old and rank:
        padded = [1] * (rank - len(old)) + [max(size, 0) for size in old]
        options.append([*padded[: rank - 1], -1])
    return [*options, [1] * (rank - 1) + [-1]]


def _output_shape(draw: Draw, use: Use) -> list[ArrayLike]:
    new = draw.result(use)
    old = [] if use.slot == 0 else draw.given(use)
    axes = use.attribute("axes") or range(-min(draw.count, max(len(old), len(new))), 0)
    declared = [size_of(new, axis) for axis in axes]
    kept = [size_of(old, axis) or 2 for axis in axes]
    # Resizing leaves batch and channels alone; expanding, all but the axes of size 1.
    if use.node.op_type == "Expand":
        grown = [3 if size == 1 else size for size in kept]
    else:
        grown = [*kept[:-2], *(size + 3 for size in kept[-2:])]
    best = [size or other for size, other in zip(declared, grown, strict=True)]
    return [best, grown] if best else [2]


def _ratios(draw: Draw, use: Use) -> list[ArrayLike]:
    old, new = draw.given(use), draw.result(use)
    axes = use.attribute("axes") or range(len(old) or draw.count)
    doubled = [2 if i >= len(axes) - 2 else 1 for i in range(len(axes))]
    pairs = [(size_of(old, axis), size_of(new, axis)) for axis in axes]
    if all(before and after for before, after in pairs):
        ratios = [after / before for before, after in pairs if before and after]
        return [[r if r % 0.5 == 0 else r + 1e-3 for r in ratios], doubled]
    return [doubled]


def some_axes(draw: Draw, use: Use) -> list[ArrayLike]:
    old, kind = draw.given(use), use.node.op_type
    count = draw.count if draw.count <= 8 else 1
    if kind == "Squeeze":
        pool = [axis for axis, size in enumerate(old) if size in (1, None)]
    else:
        pool = list(range(len(old) + (count if kind == "Unsqueeze" else 0)))
    chosen = itertools.islice(itertools.combinations(pool, count), 12)
    return [list(axes) for axes in chosen] or [list(range(count))]


def _pads(draw: Draw, use: Use) -> list[ArrayLike]:
    old, new = draw.given(use), draw.result(use)
    spatial = [int(axis >= draw.count // 2 - 2) for axis in range(draw.count // 2)]
    if len(old) != len(new) or None in (*old, *new) or not old:
        return [spatial * 2]
    extra = [after - before for before, after in zip(known(old), known(new), strict=True)]
    return [[e // 2 for e in extra] + [e - e // 2 for e in extra], spatial * 2]


def _ends(draw: Draw, use: Use) -> list[ArrayLike]:
    return [known(draw.result(use), 3)[: draw.count] or 3, 3]


def _parts(draw: Draw, use: Use) -> list[ArrayLike]:
    axis, count = use.attribute("axis", 0), len(use.node.output)
    declared = [size_of(draw.result(use, slot), axis) for slot in range(count)]
    total = size_of(draw.given(use), axis) or count
    even = [total // count + (part < total % count) for part in range(count)]
    return [even] if None in declared else [known(declared), even]


def _top_count(draw: Draw, use: Use) -> list[ArrayLike]:
    axis = use.attribute("axis", -1)
    return [size_of(draw.result(use), axis) or min(3, size_of(draw.given(use), axis) or 3), 1]


def _grid_size(draw: Draw, use: Use) -> list[ArrayLike]:
    spatial = known(draw.result(use)[1:-1], 4) or [4] * (draw.count - 2)
    return [[size_of(draw.given(use), 0) or 1, 3, *spatial]]


def _block_shapes(draw: Draw, use: Use) -> list[ArrayLike]:
    volume = (size_of(draw.given(use), 1) or 1) // (size_of(draw.result(use), 1) or 1)
    factors = [n for n in range(1, min(volume, 16) + 1) if volume % n == 0]
    blocks = itertools.product(factors, repeat=min(draw.count, 3))
    return [list(block) for block in blocks if math.prod(block) == volume]


_WINDOWS = ("HannWindow", "HammingWindow", "BlackmanWindow")

# Inputs that decide the shape of a result, by operator and position.
SHAPING: dict[tuple[str, int], Role] = {
    ("Reshape", 1): _new_shape,
    ("Expand", 1): _output_shape,
    ("ConstantOfShape", 0): _output_shape,
    ("CenterCropPad", 1): _output_shape,
    ("Resize", 3): _output_shape,
    ("Col2Im", 1): _output_shape,
    ("Col2Im", 2): _block_shapes,
    ("MaxUnpool", 2): _output_shape,
    ("AffineGrid", 1): _grid_size,
    ("Resize", 2): _ratios,
    ("Upsample", 1): _ratios,
    ("Tile", 1): _ratios,
    ("Squeeze", 1): some_axes,
    ("Unsqueeze", 1): some_axes,
    **{(kind, 1): some_axes for kind in REDUCTIONS},
    ("Slice", 1): one_of(0, 1),
    ("Slice", 2): _ends,
    ("Slice", 3): some_axes,
    ("Slice", 4): one_of(1, 2),
    ("Pad", 1): _pads,
    ("Pad", 3): some_axes,
    ("Split", 1): _parts,
    ("TopK", 1): _top_count,
    ("OneHot", 1): lambda draw, use: [size_of(draw.result(use), use.attribute("axis", -1)) or 5],
    ("Range", 0): one_of(1, 0),
    ("Range", 1): lambda draw, use: [draw.length + 4],
    ("Range", 2): one_of(1, 2),
    ("Loop", 0): one_of(3, 1, 5),
    **{(kind, 0): lambda draw, use: [size_of(draw.result(use), 0) or 10] for kind in _WINDOWS},
    ("STFT", 1): one_of(8, 4),
    ("STFT", 3): one_of(16, 8),
    ("DFT", 2): one_of(1, 0),
    ("NonMaxSuppression", 2): one_of(3, 10),
}
