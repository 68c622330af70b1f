"""From one feed that a model runs on, many more: other sizes, and edge values."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import onnx

from onnxdoctor.runtime.arrays import Feed, cast, is_native

Axes = list[tuple[str, int]]  # inputs and their axes, which have one size
Run = Callable[[Feed], list[np.ndarray] | None]  # None where the model rejects the feed

SIZES = (1, 2, 1, 2, 3, 4, 5, 6, 7, 8, 11, 13, 14, 17, 24, 33, 50, 97, 224)
FINITE = ("sizes", "ties", "sizes", "large", "sizes", "small")
KINDS = (*FINITE, "extreme", "nan", "empty")
_MAX_ELEMENTS = 2000  # some rewrites hold the square of it
_TIES = (0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, -1.5, 2, 2.5, -2.5, 3, 0.49999997, 0.25)


def list_dynamic_axes(model: onnx.ModelProto, feed: Feed) -> list[Axes]:
    named = defaultdict(list)
    for value in model.graph.input:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if value.name in feed and not dim.HasField("dim_value"):
                named[dim.dim_param or (value.name, axis)].append((value.name, axis))
    return list(named.values())


def find_free_axes(run: Run, feed: Feed, dynamic: list[Axes]) -> list[Axes]:
    """Those that can have another size: alone, or else together with others of their size."""
    rng, free, by_size = np.random.default_rng(0), [], defaultdict(list)
    for axes in dynamic:
        name, axis = axes[0]
        if feed[name].shape != (1,):  # which stands for a scalar; onnxruntime ignores the rest
            by_size[feed[name].shape[axis]].append(axes)
    for size, left in by_size.items():
        for count in (1, 2, 3, 0) if len(left) < 8 else (1, 0):
            for chosen in list(itertools.combinations(left, count or len(left))):
                axes = [each for group in chosen for each in group]
                if axes and all(group in left for group in chosen):
                    larger = resize(rng, feed, dict.fromkeys(axes, 2 * size or 2))
                    if run(larger) is not None:
                        free.append(axes)
                        left = [group for group in left if group not in chosen]
    return free


def resize(rng: np.random.Generator, feed: Feed, sizes: dict[tuple[str, int], int]) -> Feed:
    """Rows are repeated or left out, so that indices and boxes stay what they are."""
    feed = dict(feed)
    for (name, axis), size in sizes.items():
        old = feed[name]
        if old.shape[axis]:
            feed[name] = old.take(rng.integers(old.shape[axis], size=size), axis)
        else:
            feed[name] = np.zeros((*old.shape[:axis], size, *old.shape[axis + 1 :]), old.dtype)
    return feed


def find_settings(run: Run, feed: Feed) -> set[str]:
    """The inputs that say what to compute, such as sizes and axes. Large values would hang it."""

    def get_shapes(given: Feed) -> list[tuple[int, ...]] | None:
        outputs = run(given)
        return outputs and [np.shape(output) for output in outputs]

    def is_setting(name: str, array: np.ndarray) -> bool:
        if array.dtype == bool or array.ndim > 1 or array.size > 16:
            return False
        is_count = array.dtype in (np.int32, np.int64) and array.size == 1
        return is_count or get_shapes(feed | {name: np.asarray(array + 1, array.dtype)}) != shapes

    shapes = get_shapes(feed)
    return {name for name, array in feed.items() if is_setting(name, array)}


def sweep_feeds(
    run: Run, feed: Feed, free: list[Axes], count: int, kinds: Sequence[str] = KINDS, seed: int = 0
) -> Iterator[tuple[str, Feed, list[np.ndarray]]]:
    """Of `count` feeds, those that the model takes: the kind, the feed and the outputs."""
    rng, settings = np.random.default_rng(seed), find_settings(run, feed)
    limit = max(_MAX_ELEMENTS, *(2 * array.size for array in feed.values()), 0)
    names = [name for name in feed if name not in settings]
    for kind in itertools.islice(itertools.cycle(kinds), count if feed else 0):
        sizes = _draw_sizes(rng, feed, free, limit)
        if kind == "empty" and free:
            sizes |= dict.fromkeys(free[rng.integers(len(free))], 0)
        new = resize(rng, feed, sizes)
        edged = rng.permutation(names)[: rng.integers(1, 3)]
        for name in names:
            new[name] = _draw_values(rng, new[name], kind if name in edged else "sizes")
        for name in sorted(settings) if kind == "ties" else ():
            if new[name].dtype.kind == "i":
                step = rng.choice([-1, 0, 0, 1], new[name].shape)
                new[name] = np.asarray(new[name] + step, new[name].dtype)
        if (outputs := run(new)) is not None:
            is_empty = any(not array.size for array in (*new.values(), *map(np.asarray, outputs)))
            yield "empty" if is_empty and kind in FINITE else kind, new, outputs


def _draw_sizes(
    rng: np.random.Generator, feed: Feed, free: list[Axes], limit: int
) -> dict[tuple[str, int], int]:
    sizes: dict[tuple[str, int], int] = {}
    for index in rng.permutation(len(free))[:3]:
        more = sizes | dict.fromkeys(free[index], int(rng.choice(SIZES)))
        shapes = ([more.get((n, i), s) for i, s in enumerate(x.shape)] for n, x in feed.items())
        if all(math.prod(shape) <= limit for shape in shapes):
            sizes = more
    return sizes


def _draw_values(rng: np.random.Generator, old: np.ndarray, kind: str) -> np.ndarray:
    def mix(base: np.ndarray, edges: Sequence[float], share: float) -> np.ndarray:
        drawn = rng.choice(np.array(edges, base.dtype), old.shape)
        return cast(np.where(rng.random(old.shape) < share, drawn, base), old.dtype)

    if old.dtype == bool:
        return np.asarray(rng.random(old.shape) < rng.choice([0, 0.5, 0.5, 1]))
    if old.dtype.kind in "iu":
        info = np.iinfo(old.dtype)
        edges = {
            "ties": (0, 1, -1),
            "small": (0, 1, -1, 2, -2, 3, -3, -9, 20),
            "large": [s * (2**bits + 1) for bits in (6, 11, 24, 31, 53) for s in (1, -1)],
            "extreme": (info.min, info.min + 1, info.max - 1, info.max),
        }.get(kind, ())
        held = [edge for edge in edges if info.min <= edge <= info.max]
        return mix(old, held, 0.5) if held else old
    if old.dtype.kind != "f" or not old.size or not is_native(old.dtype):
        return old
    finite = old[np.isfinite(old)].astype(float).clip(-1e4, 1e4)
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    new = np.asarray(rng.uniform(low, high, old.shape), np.float32)  # a target may narrow DOUBLE
    if kind in ("large", "small"):
        power = rng.choice([1, 1.5] if old.dtype == np.float16 else [2, 4, 9])
        factor = np.float32(10.0 ** (power if kind == "large" else -power))
        return cast(np.asarray(new * factor), old.dtype)
    edges = {"ties": _TIES, "extreme": (np.inf, -np.inf), "nan": (np.nan,)}.get(kind, (0,))
    return mix(new, edges, {"ties": 0.8, "sizes": 0}.get(kind, 0.1))
