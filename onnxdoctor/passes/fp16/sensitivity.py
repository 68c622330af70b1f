"""Finding the nodes whose rounding to FLOAT16 moves the outputs most."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

from onnxdoctor.ir import edit
from onnxdoctor.ir.exporter import export_model
from onnxdoctor.ir.graph import Model, Node
from onnxdoctor.ir.importer import load_model
from onnxdoctor.runtime.compare.comparator import Comparator, Comparison
from onnxdoctor.transforms.precision.insert_casts import round_as_half

MAX_ERROR = 0.01  # an output's RMS error over its RMS value
NEGLIGIBLE = 1e-5
MAX_MEASUREMENTS = 40

Measure = Callable[[Sequence[Node]], Comparison]


def make_measure(model: Model, path: Path, reference: Comparator) -> Measure:
    """Compares the model with itself with some nodes in FLOAT16, each of their results rounded."""
    places = {node: index for index, node in enumerate(model.graph.nodes)}

    def measure(group: Sequence[Node]) -> Comparison:
        copy, rounded = load_model(path), path.with_name("rounded.onnx")
        round_as_half([copy.graph.nodes[places[node]] for node in group])
        edit.clean_up(copy)
        copy.file.write(export_model(copy), rounded, scratch=True)
        return reference.compare(rounded, lossy=True)

    return measure


def get_error(found: Comparison) -> float:
    if found.status == "different":
        return math.inf
    # A detector that sees nothing in a feed gives scores near 0, whose ratios mean nothing.
    return 0.0 if found.largest_difference < NEGLIGIBLE else found.relative_difference


def find_sensitive_nodes(nodes: Sequence[Node], error: float, measure: Measure) -> list[Node]:
    """Bisect the worst group until single nodes stand out. Errors of groups add like noise."""
    groups, kept, measurements = [(error, nodes)], list[Node](), 0
    while math.hypot(*(error for error, _ in groups)) > MAX_ERROR * 0.8:
        worst = max(range(len(groups)), key=lambda index: groups[index][0])
        _, group = groups.pop(worst)
        if len(group) == 1 or measurements >= MAX_MEASUREMENTS:
            kept += group
        else:
            parts = group[: len(group) // 2], group[len(group) // 2 :]
            groups += [(get_error(measure(part)), part) for part in parts]
            measurements += 2
    return kept
