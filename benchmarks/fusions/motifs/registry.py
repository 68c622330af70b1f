"""The motifs that can follow a tensor of each layout, and how often each is drawn."""

from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar

from benchmarks.fusions.net import Net, Value

Motif = Callable[[Net, Value], Value]
M = TypeVar("M", bound=Motif)
MOTIFS: dict[str, dict[Motif, float]] = defaultdict(dict)

LAST = "tokens vectors pixels"
FIRST = "image signal"
ANY = f"{LAST} {FIRST}"
WIDTHS = (16, 24, 32, 32, 40, 48, 64, 64, 64, 96, 128, 128, 160, 192, 256, 256, 320, 384, 512, 768)


def motif(layouts: str, weight: float = 1) -> Callable[[M], M]:
    def register(function: M) -> M:
        for layout in layouts.split():
            MOTIFS[layout][function] = weight
        return function

    return register


def add_motif(n: Net, x: Value) -> Value:
    (chosen,) = n.rng.choices(list(MOTIFS[x.layout]), list(MOTIFS[x.layout].values()))
    n.motifs.append(chosen.__name__)
    n.results.append(y := chosen(n, x))
    return y
