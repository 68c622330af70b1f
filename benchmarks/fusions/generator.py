"""Seeded graphs of 5 to 30 nodes: a chain of motifs, at realistic sizes, under a profile."""

import itertools
import random
from dataclasses import dataclass

import numpy as np
import onnx

from benchmarks.fusions.motifs.attention import start_in_attention
from benchmarks.fusions.motifs.registry import WIDTHS, add_motif
from benchmarks.fusions.net import Net, Size, Value, at
from benchmarks.graphs.draft import NotApplicable
from onnxdoctor.core.profile import Profile
from onnxdoctor.ir.proto import walk_subgraphs

MIN_NODES, MAX_NODES = 5, 30
VOCABULARY = 500
_ATTEMPTS = 40
_BATCHES: list[Size] = [2, 2, 3, 4, 4, (1, 2, 4), (1, 2, 4), (1, 4, 8), (2, 3, 5), (1, 1, 3)]


@dataclass(frozen=True)
class Sample:
    model: onnx.ModelProto
    profile: Profile  # of the dynamic inputs
    motifs: tuple[str, ...] = ()


def count_nodes(nodes: list[onnx.NodeProto]) -> int:
    return sum(1 for _ in walk_subgraphs(nodes))


def draw(name: str) -> Sample:
    """The same name gives the same graph."""
    rng = random.Random(name)
    while True:
        n = Net(rng, rng.choice([np.float32, np.float16]), rng.choice([17, 18, 20, 21]))
        try:
            last = _grow(n, _start(n), rng.randint(MIN_NODES, 22))
        except NotApplicable:
            continue
        if MIN_NODES <= count_nodes(n.nodes) <= MAX_NODES:
            break
    dynamic = [v for v, _ in n.inputs if not all(isinstance(size, int) for size in v.shape)]
    bounds = ({v.name: tuple(at(size, i) for size in v.shape) for v in dynamic} for i in range(3))
    return Sample(n.to_model(last), Profile(*bounds), tuple(dict.fromkeys(n.motifs)))


def list_names(seed: int, count: int, only_quick: bool = False) -> list[str]:
    names = (f"{seed}-{index}" for index in itertools.count())
    return list(itertools.islice(filter(_is_quick, names) if only_quick else names, count))


def _is_quick(name: str) -> bool:
    """Whether TensorRT-RTX has few kernels to compile when it loads and runs the engine."""
    sample = draw(name)
    ops = [node.op_type for node in walk_subgraphs(sample.model.graph.node)]
    products = ops.count("MatMul") + ops.count("Gemm")
    return not sample.profile and products <= 4 and not any(op.startswith("Conv") for op in ops)


def _grow(n: Net, x: Value, goal: int) -> Value:
    """The last motif may pass the `goal` of nodes. Convs take the longest to compile."""
    n.results.append(x)
    most_convs = n.pick(1, 2, 2, 3, 3, 4, 6)
    for _ in range(_ATTEMPTS):
        if count_nodes(n.nodes) >= goal:
            break
        restore = n.save()
        try:
            y = add_motif(n, x)
        except NotApplicable:
            y = None
        convs = sum(node.op_type.startswith("Conv") for node in walk_subgraphs(n.nodes))
        if y is None or count_nodes(n.nodes) > MAX_NODES or convs > most_convs:
            restore()
        else:
            x = y
    return x


def _start(n: Net) -> Value:
    batch = n.pick(*_BATCHES)
    is_ranged, width = n.chance(0.25), n.pick(*WIDTHS)
    kind = n.pick(
        *["image"] * 7, *["tokens"] * 5, *["attention"] * 3, *["signal"] * 2, "pixels", "ids"
    )
    if kind in ("image", "pixels"):
        side = n.pick(7, 8, 13, 14, 16, 20, 28, 32, 56)
        grid: tuple[Size, Size] = side, n.pick(side, side, side, side + 8)
        if is_ranged:
            grid = n.pick(((8, 16, 32), (12, 24, 28)), ((7, 14, 21), (9, 14, 19)))
        if kind == "pixels":
            return n.input(batch, *grid, width, layout="pixels")
        return n.input(batch, 3 if n.chance(0.08) else width, *grid, layout="image")
    length: Size = n.pick(1, 16, 49, 49, 50, 64, 64, 77, 100, 128, 196, 197, 256)
    if is_ranged:
        length = n.pick((1, 16, 64), (4, 32, 96), (8, 50, 131), (16, 128, 256))
    if kind == "signal":
        return n.input(batch, width, n.pick(length, length, 1000, (99, 400, 999)), layout="signal")
    if kind == "attention":
        return start_in_attention(n, batch, length, width)
    if kind == "ids":
        n.motifs.append("embedding")
        table, ids = n.weight(VOCABULARY, width, spread=1), n.input(batch, length, dtype=np.int64)
        return n.Gather(table, ids, shape=(batch, length, width))
    return n.input(batch, length, width)
