"""Detections are compared as sets: what rounding does to them passes, and planted faults don't."""

from dataclasses import replace

import numpy as np
import pytest

from onnxdoctor.commands.verify import EngineOptions, prepare
from onnxdoctor.config.options import Options
from onnxdoctor.io import read
from onnxdoctor.runtime.compare.comparator import Comparator
from onnxdoctor.runtime.compare.detections.groups import find_row_groups
from onnxdoctor.runtime.compare.golden import GoldenOutputs
from onnxdoctor.runtime.compare.outputs import compare_outputs
from onnxdoctor.runtime.compare.tolerance import TOLERANCES
from onnxdoctor.runtime.feeds.search import RunResult
from onnxdoctor.runtime.ort import Session
from tests.debug.backends import Faulty
from tests.runtime.support import parse, random, save

CONSTANTS = """<int64[1] zero = {0}, int64 two = {2}, int64[1] most = {30}, float[1] iou = {0.5},
    float[1] least = {0.3}, int64[3] row = {1, 1, -1}, int64[1] one = {1}, int64[1] last = {-1}>"""
SELECT = """s = MatMul(x, w)  r = Reshape(s, row)  c = Unsqueeze(corners, zero)
    found = NonMaxSuppression(c, r, most, iou, least)  at = Gather<axis=1>(found, two)"""
DETECTOR = f"""g (float[40,1] x, float[40,4] corners)
    => (float[n,4] boxes, float[n] scores, int64[n] labels, float[n,1,6,6] masks) {CONSTANTS} {{
    {SELECT}  boxes = Gather(corners, at)  scores = Gather(s, at)  labels = Gather(classes, at)
    masks = Gather(shapes, at) }}"""
# As tf2onnx's and EfficientNMS_TRT's outputs, but with YOLO's one array for all.
PADDED = f"""g (float[40,1] x, float[40,4] corners) => (float[1,30,6] rows, int64[1] count)
    {CONSTANTS} {{ {SELECT}  column = Unsqueeze(s, one)  f = Cast<to=1>(classes)
    kinds = Unsqueeze(f, one)  all = Concat<axis=1>(corners, column, kinds)  real = Gather(all, at)
    long = Concat<axis=0>(real, filler)  cut = Slice(long, zero, most)  rows = Unsqueeze(cut, zero)
    count = Shape(at) }}"""
WEIGHTS = {
    "w": np.float32([1]),
    "classes": np.arange(40) % 7,
    "shapes": random(40, 1, 6, 6),
    "filler": np.zeros((30, 6), np.float32),
}


def make_feed():
    """20 are kept. 3 and 4 nearly tie, 19 is just over the threshold, and 20 just under it."""
    scores = np.r_[np.linspace(0.95, 0.35, 19), 0.3001, 0.2999, np.full(19, 0.1)]
    scores[4] = scores[3] - 1e-4
    corners = np.add([[40 * (i % 6), 40 * (i // 6)] * 2 for i in range(40)], [5.5, 5.5, 30, 30])
    # 21 overlaps 0 by just over the limit, and 22 overlaps 1 by far more.
    scores[21:23] = 0.5, 0.6
    corners[21], corners[22] = corners[0] - [0, 0, 0, 12.247], corners[1] + 1
    return {"x": np.float32(scores[:, None]), "corners": np.float32(corners)}


def run(text, scores=(), limit=None):
    feed = make_feed()
    for index, score in dict(scores).items():
        feed["x"][index] = score
    text = text.replace("iou = {0.5}", f"iou = {{{limit}}}") if limit else text
    with Session(read(parse(text, **WEIGHTS))) as session:
        return session.run(feed)


def judge(text, actual, precision="tf32", lossy=False):
    file = read(parse(text, **WEIGHTS))
    golden, expected = GoldenOutputs(file, file.proto), RunResult(make_feed(), run(text))
    tolerance = TOLERANCES[precision]
    return compare_outputs(golden, expected, actual, tolerance, allow_ties=True, lossy=lossy)


SWAP = {4: 0.8501}


@pytest.mark.parametrize("text", [DETECTOR, PADDED], ids=["dynamic", "padded"])
@pytest.mark.parametrize(
    ("change", "status", "rows"),
    [
        ({"scores": SWAP}, "ties", "2 reordered"),
        ({"scores": {19: 0.2999}}, "rounding", "1 missing"),
        ({"scores": SWAP | {20: 0.30005}}, "rounding", "2 reordered, 1 extra"),
        ({"limit": 0.5003}, "rounding", "1 extra"),
    ],
)
def test_what_rounding_does_passes(text, change, status, rows):
    actual = run(text, **change)
    first, *others = judge(text, actual).values()
    assert (first.status, first.rows.describe()) == (status, f"of 20 rows, {rows}")
    assert "different" not in {match.status for match in others}
    if status == "rounding":  # FP32's noise is too small for that.
        assert next(iter(judge(text, actual, "fp32").values())).status == "different"


def change_rows(rows, *names):
    return lambda outputs: outputs.update({n: outputs[n][rows] for n in names or outputs})


def add(name, where, amount):
    return lambda outputs: np.add.at(outputs[name], where, amount)


ALL = list(range(20))
FAULTS = {
    "label": (add("labels", 7, 1), "1 missing, 1 extra"),
    "label at the threshold": (add("labels", 19, 1), "1 missing, 1 extra"),
    "shifted boxes": (add("boxes", slice(None), 2), "differs by up to 2"),
    "one shifted box": (add("boxes", 9, 2), "differs by up to 2 in 4"),
    "scores": (add("scores", slice(None), 0.015), "differs by up to 0.015"),
    "nan": (add("boxes", 19, np.nan), "NaN"),
    "missing": (change_rows(ALL[:7] + ALL[8:]), "1 missing"),
    "none": (change_rows([]), "20 missing"),
    "duplicate": (change_rows([*ALL, 19]), "1 detection twice"),
    "order": (change_rows([9, *ALL[1:9], 0, *ALL[10:]]), "not in order of score"),
    "permuted masks": (change_rows([0, 1, 2, 4, 3, *ALL[5:]], "masks"), "differs by"),
    "permuted boxes": (change_rows([0, 1, 2, 4, 3, *ALL[5:]], "boxes"), "2 missing, 2 extra"),
    "one output short": (change_rows(ALL[:19], "labels"), "has 19 rows, but 'boxes' has 20"),
    "no nms": (lambda outputs: outputs.update(run(DETECTOR, limit=1)), "2 extra"),
}


@pytest.mark.parametrize(("plant", "words"), FAULTS.values(), ids=FAULTS)
def test_a_fault_among_what_rounding_does_is_different(plant, words):
    actual = run(DETECTOR, SWAP)
    plant(actual)
    wrong = [m for m in judge(DETECTOR, actual).values() if m.status == "different"]
    assert any(words in match.difference.describe() for match in wrong), wrong


@pytest.mark.parametrize(
    ("plant", "name"),
    [(add("count", 0, -1), "count"), (add("rows", (0, 25, 0), 9), "rows")],
    ids=["count", "padding"],
)
def test_the_count_and_the_padding_must_fit_the_rows(plant, name):
    actual = run(PADDED, SWAP)
    plant(actual)
    assert judge(PADDED, actual)[name].status == "different"


def test_a_wrong_label_does_not_hide_among_rows_that_come_and_go():
    file, feed = read(parse(DETECTOR.replace("most = {30}", "most = {10}"), **WEIGHTS)), make_feed()
    feed["x"][:] = np.linspace(0.7, 0.6999, 40)[:, None]
    with Session(file) as session:
        expected, actual = RunResult(feed, session.run(feed)), session.run(feed)
    actual["labels"][5] += 1
    golden = GoldenOutputs(file, file.proto)
    matches = compare_outputs(golden, expected, actual, TOLERANCES["tf32"], allow_ties=True)
    assert matches["labels"].status == "different"


def test_with_no_scores_to_see_only_noise_excuses_an_order():
    text = DETECTOR.replace("float[n] scores, ", "")
    assert judge(text, run(text, SWAP))["boxes"].status == "ties"
    assert judge(text, run(text, {9: 0.99}))["boxes"].status == "different"


@pytest.mark.parametrize(("kept", "status"), [(19, "same"), (10, "different")])
def test_a_lossy_change_may_lose_a_few(kept, status):
    actual = {name: rows[-kept:] for name, rows in run(DETECTOR).items()}
    assert judge(DETECTOR, actual, lossy=True)["boxes"].status == status


def test_verify_says_what_moved_and_is_conclusive(tmp_path):
    np.savez(tmp_path / "in.npz", **make_feed())
    path, setup = (
        save(tmp_path / "m.onnx", DETECTOR, **WEIGHTS),
        EngineOptions([tmp_path / "in.npz"], precision="tf32"),
    )
    backend = Faulty(disturb=lambda outputs, _: outputs.update(run(DETECTOR, SWAP | {19: 0.2999})))
    result = replace(prepare(path, Options(), setup, tmp_path), backend=backend).run()
    assert result.verdict == "pass"
    assert result.outputs[0].detail.endswith("of 20 rows, 2 reordered, 1 missing")


def test_fix_takes_another_order_of_equal_scores_as_the_same(tmp_path):
    feed = make_feed()
    feed["x"][4] = feed["x"][3]
    tilted = DETECTOR.replace("s = MatMul(x, w)", "m = MatMul(x, w)  s = Add(m, tilt)")
    tilt = np.float32(np.arange(40) == 4) * np.float32(2e-7)
    with Comparator(save(tmp_path / "a.onnx", DETECTOR, **WEIGHTS), feeds=[feed]) as comparator:
        result = comparator.compare(save(tmp_path / "b.onnx", tilted, tilt=tilt, **WEIGHTS))
    assert result.outcome == "same" and "of 20 rows, 2 reordered" in result.reason


def test_rows_that_noise_alone_decides_are_inconclusive(tmp_path):
    feed = make_feed()
    feed["x"][:] = 0.7
    text = DETECTOR.replace("most = {30}", "most = {10}")
    tilted = text.replace("s = MatMul(x, w)", "m = MatMul(x, w)  s = Add(m, tilt)")
    tilt = np.linspace(0, 2e-6, 40, dtype=np.float32)
    with Comparator(save(tmp_path / "a.onnx", text, **WEIGHTS), feeds=[feed]) as comparator:
        result = comparator.compare(save(tmp_path / "b.onnx", tilted, tilt=tilt, **WEIGHTS))
    assert result.outcome == "inconclusive" and "10 missing" in result.reason


NMS = "NonMaxSuppression(x, x)"


@pytest.mark.parametrize(
    ("shapes", "sources", "groups"),
    [
        ([(3, 4), (3,), (3, 17, 3), (3, 17)], "aaaa", [("0123", 0)]),
        ([(1, 4), (1,), (1, 1, 8, 8)], "aaa", [("012", 0)]),
        ([(3, 9, 4), (3, 9), (3, 50, 4)], "aax", [("01", 1)]),
        ([(9, 4), (9,), (9, 4), (9,)], "aabb", [("01", 0), ("23", 0)]),
        ([(9, 4), (9,), (9, 4), (9,)], "aaaa", [("0123", 0)]),
        ([(1, 5, 4), (1, 5, 80)], "tt", [("01", 1)]),
        ([(1, 7, 80)], "t", []),
    ],
    ids=["keypoints", "one", "batch", "two images", "one image", "queries", "router"],
)
def test_groups(shapes, sources, groups):
    body = " ".join(f"o{i} = Neg({source})" for i, source in enumerate(sources))
    select = "t, i = TopK(x, k)" if "t" in sources else f"a = {NMS}  b = {NMS}"
    model = parse(f"g (float[3,8,8] x) => (float o0) <int64[1] k = {{5}}> {{ {select} {body} }}")
    outputs = {f"o{i}": random(*shape) for i, shape in enumerate(shapes)}
    found = find_row_groups(model, {"x": random(3, 8, 8)}, outputs)
    assert [("".join(g.names).replace("o", ""), g.axis) for g in found] == groups
