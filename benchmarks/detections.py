"""Comparing detections: does what TF32 does to a detector pass, and does a planted fault fail?

python -m benchmarks.detections [--feeds N] [--faulty N] MODEL.onnx...

Each model needs a feed beside it, MODEL.npz, as `python -m benchmarks.zoo export` writes them.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from onnx import ModelProto, helper, numpy_helper

from onnxdoctor.io import read
from onnxdoctor.ir.proto import copy, keep, walk_graphs
from onnxdoctor.runtime.arrays import Feed
from onnxdoctor.runtime.compare.evidence import RoundingLog
from onnxdoctor.runtime.compare.golden import GoldenOutputs
from onnxdoctor.runtime.compare.outputs import compare_outputs
from onnxdoctor.runtime.compare.tolerance import TOLERANCES
from onnxdoctor.runtime.feeds.search import RunResult
from onnxdoctor.runtime.ort import Session

PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm")
ROLES = {"box": "boxes", "score": "scores", "label": "labels", "class": "labels"}
MIN_ROWS = 6


def round_to_tf32(original: ModelProto) -> ModelProto:
    """Veltkamp's splitting leaves each factor of a product 10 bits of mantissa."""
    model, count = copy(original), 0
    for graph in reversed(walk_graphs(model.graph)):
        nodes = []
        for node in graph.node:
            for slot in (0, 1) if node.op_type in PRODUCTS else ():
                count += 1
                factor, large, rest, rounded = (f"tf32.{count}.{step}" for step in range(4))
                value = numpy_helper.from_array(np.array(2**13 + 1, np.float32))
                nodes += [
                    helper.make_node("Constant", [], [factor], value=value),
                    helper.make_node("Mul", [node.input[slot], factor], [large]),
                    helper.make_node("Sub", [large, node.input[slot]], [rest]),
                    helper.make_node("Sub", [large, rest], [rounded]),
                ]
                node.input[slot] = rounded
            nodes.append(node)
        keep(graph.node, nodes)
    return model


def vary(feed: Feed, seed: int) -> Feed:
    """Each image, shifted."""
    return {
        name: np.roll(x, (7 * seed, 3 * seed), (-3, -2) if x.shape[-1] == 3 else (-2, -1))
        if x.ndim > 2
        else x
        for name, x in feed.items()
    }


def view_first_image(outputs: Feed) -> Feed:
    """Views of its rows, with those of its boxes, scores and labels by these names."""
    if len(outputs) == 1:
        [[rows, *_]] = outputs.values()
        return {"boxes": rows[:, :4], "scores": rows[:, 4], "labels": rows[:, 5]}
    batched = any("box" in name and array.ndim == 3 for name, array in outputs.items())
    views: Feed = {}
    for name, array in outputs.items():
        role = next((ROLES[word] for word in ROLES if word in name), name)
        if "num" not in name and not name.endswith("_1"):
            views[name if role in views else role] = array[0] if batched else array
    return views


def plant_faults(outputs: Feed) -> Iterator[tuple[str, Feed]]:
    first = view_first_image(outputs)
    count, size = np.count_nonzero(first["scores"]), first["boxes"].max()
    if count < MIN_ROWS:
        return
    rows, row = np.arange(count), count // 3
    additions = {
        "a wrong label": ("labels", row, 1),
        "a box shifted by 4%": ("boxes", row, 0.04 * size),
        "boxes shifted by 3%": ("boxes", rows, 0.03 * size),
        "scores 4% low": ("scores", rows, -0.04 * first["scores"][rows]),
    }
    others = [name for name in ("masks", "keypoints") if name in first]
    orders = {
        "a row missing": (first, np.delete(rows, row)),
        "a fifth missing": (first, rows[: count * 4 // 5]),
        "a row twice": (first, np.insert(rows, row, row)[:count]),
        "two rows swapped": (first, np.r_[count - 2, rows[1:-2], 0, count - 1]),
        **{f"{name} rotated": ([name], np.roll(rows, 1)) for name in ("boxes", *others)},
    }
    for fault in (*additions, *orders):
        faulty = {name: array.copy() for name, array in outputs.items()}
        views = view_first_image(faulty)
        if fault in additions:
            name, where, amount = additions[fault]
            views[name][where] += amount
        else:
            names, order = orders[fault]
            for name in names:
                view = views[name]
                if unpadded := [output for output in faulty if faulty[output] is view]:
                    faulty[unpadded[0]] = view[order]
                else:
                    view[: len(order)], view[len(order) :] = view[order], 0
            for name in (name for name in faulty if "num" in name):
                faulty[name][0] = len(order)
        yield fault, faulty


def judge(golden: GoldenOutputs, expected: RunResult, actual: Feed) -> str:
    matches = compare_outputs(golden, expected, actual, TOLERANCES["tf32"], allow_ties=True)
    log, statuses = RoundingLog(), {match.status for match in matches.values()}
    for name, match in matches.items():
        log.add(name, match)
    if "different" not in statuses and any(map(log.describe_inconclusive, matches)):
        return "inconclusive"
    return next(each for each in ("different", "rounding", "ties", "same") if each in statuses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--feeds", type=int, default=20)
    parser.add_argument("--faulty", type=int, default=2, help="feeds to plant each fault on")
    arguments = parser.parse_args()
    for path in arguments.models:
        file, base = read(path), dict(np.load(path.with_suffix(".npz")))
        golden, right, wrong = GoldenOutputs(file, file.proto), Counter[str](), Counter[str]()
        with Session(file) as exact, Session(file, round_to_tf32(file.proto)) as rounded:
            for seed in range(arguments.feeds):
                feed = vary(base, seed)
                expected, actual = RunResult(feed, exact.run(feed)), rounded.run(feed)
                right[judge(golden, expected, actual)] += 1
                for fault, outputs in plant_faults(actual) if seed < arguments.faulty else ():
                    status = judge(golden, expected, outputs)
                    wrong[status if status == "different" else f"{status}: {fault}"] += 1
        print(f"{path.stem}: TF32 {dict(right)}; faults {dict(wrong)}", flush=True)


if __name__ == "__main__":
    main()
