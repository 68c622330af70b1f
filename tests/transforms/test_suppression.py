"""Both forms of static NMS, against a greedy NMS in numpy."""

import numpy as np
import pytest

from onnxdoctor.ir import types
from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms import suppression
from tests.transforms.harness import apply_rewrite, parse, run


def make_scene(seed, images, classes, boxes, objects=6):
    """Boxes that crowd around a few objects, and scores of which some tie and some are absent."""
    rng = np.random.default_rng(seed)
    centres = rng.uniform(0, 30, (objects, 2))[rng.integers(objects, size=(images, boxes))]
    centres += rng.normal(0, 2, centres.shape)
    sides = rng.uniform(4, 9, centres.shape)
    scores = rng.random((images, classes, boxes)).round(2)
    return {
        "boxes": np.concatenate([centres - sides, centres + sides], -1).astype(np.float32),
        "scores": np.where(scores > 0.2, scores, -np.inf).astype(np.float32),
    }


def make_chain(length):
    """Each box overlaps only its neighbours, so a round settles only one more."""
    left = np.arange(length, dtype=np.float32)
    boxes = np.stack([left, 0 * left, left + 4, 0 * left + 1], -1)
    return {"boxes": boxes[None], "scores": (length - left)[None, None]}


def select_greedily(boxes, scores, rows, per_class):
    kept = []
    for index in np.argsort(-scores.ravel(), kind="stable"):
        label, box = divmod(index, len(boxes))
        if len(kept) == rows or scores[label, box] == -np.inf:
            break
        rivals = boxes[[each % len(boxes) for each in kept if each // len(boxes) == label]]
        low = np.maximum(rivals[:, :2], boxes[box, :2])
        shared = np.maximum(np.minimum(rivals[:, 2:], boxes[box, 2:]) - low, 0).prod(1)
        areas = (rivals[:, 2:] - rivals[:, :2]).prod(1) + (boxes[box, 2:] - boxes[box, :2]).prod()
        if not (shared / (areas - shared) > 0.5).any() and len(rivals) < (per_class or np.inf):
            kept.append(index)
    return kept


def suppress(form, feed, rows, per_class=None, dynamic=False):
    """The indices kept in each image, and whether the bound was passed."""
    images, classes, boxes = feed["scores"].shape
    images, boxes = ("b", "n") if dynamic else (images, boxes)
    model = parse(
        f"""g (float[{images},{boxes},4] boxes, float[{images},{classes},{boxes}] scores)
        => (int64[] indices, int64[] count, bool[] exceeded)
        {{ indices, count, exceeded = test.Suppress(boxes, scores) }}""",
        17,
        test=1,
    )

    def decompose(b, node):
        kept = form(b, suppression.Candidates(*node.inputs, 0.5, per_class), rows)
        return kept.indices, kept.counts, kept.exceeded or h.full(b, [1], False, types.BOOL)

    [(indices, counts, exceeded)] = run(apply_rewrite(model, decompose=decompose), [feed])
    assert indices.min() >= 0 and indices.max() < max(feed["scores"][0].size, 1)
    return [list(each[:n]) for each, (n,) in zip(indices, counts, strict=True)], exceeded.item()


def expect(feed, rows, per_class=None):
    return [select_greedily(*image, rows, per_class) for image in zip(*feed.values(), strict=True)]


@pytest.mark.parametrize("form", [suppression.suppress_exactly, suppression.suppress_statically])
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("classes", "boxes", "rows", "per_class"),
    [(1, 1, 4, None), (1, 200, 100, None), (3, 60, 10, None), (3, 60, 50, 4), (2, 0, 3, None)],
)
def test_it_keeps_what_greedy_nms_keeps(form, dynamic, classes, boxes, rows, per_class):
    feed = make_scene(boxes, 2, classes, boxes)
    assert suppress(form, feed, rows, per_class, dynamic) == (expect(feed, rows, per_class), False)


@pytest.mark.parametrize(
    ("feed", "rows"), [(make_chain(80), 50), (make_scene(0, 1, 2, 1500, objects=1), 100)]
)
def test_past_its_bound_the_static_form_says_so_and_the_loop_goes_on(feed, rows):
    expected = expect(feed, rows)
    assert suppress(suppression.suppress_exactly, feed, rows) == (expected, False)
    kept, exceeded = suppress(suppression.suppress_statically, feed, rows)
    assert exceeded and kept != expected


def test_the_bound_does_not_matter_once_the_rows_are_full():
    for feed in (make_chain(80), make_scene(0, 1, 2, 1500)):
        assert suppress(suppression.suppress_statically, feed, 5) == (expect(feed, 5), False)
