"""Comparison accuracy: how often `fix` would call equal models different, or the reverse.

python -m benchmarks.comparison [--data FOLDER]
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from benchmarks import corpus
from benchmarks.builds import CACHE
from onnxdoctor.ir.proto import walk_subgraphs
from onnxdoctor.runtime.compare.comparator import Comparator

FAULTS_PER_MODEL = 4
SWAPS = {"Add": "Sub", "Relu": "Abs", "Sigmoid": "Tanh", "Erf": "Tanh", "Sqrt": "Abs"}


def optimize(source: Path, path: Path) -> Path:
    """onnxruntime's fusions and folding: other arithmetic, for the same function."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.add_session_config_entry("session.disable_quant_qdq", "1")  # Those fusions are lossy.
    options.optimized_model_filepath, options.log_severity_level = str(path), 3
    onnxruntime.InferenceSession(source, options)
    return path


def plant_faults(source: Path, path: Path) -> Iterator[str]:
    """Writes the model with one operator swapped, at places spread through it."""
    model = onnx.load(source)
    nodes = [node for node in walk_subgraphs(model.graph.node) if node.op_type in SWAPS]
    for position in np.linspace(0, len(nodes) - 1, min(FAULTS_PER_MODEL, len(nodes)), dtype=int):
        node, right = nodes[position], nodes[position].op_type
        node.op_type = SWAPS[right]
        onnx.save(model, path)
        yield f"{node.op_type} for {right} at {node.name or node.output[0]}"
        node.op_type = right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=CACHE)
    data = parser.parse_args().data
    tally: dict[str, Counter[str]] = {}

    def record(
        kind: str, expected: str, comparator: Comparator, candidate: Path, what: str
    ) -> None:
        result = comparator.compare(candidate)
        tally.setdefault(kind, Counter())[result.status] += 1
        if result.status not in (expected, "not-run"):
            print(f"{what}: {result.status}, by {result.largest_difference:.2g}. {result.reason}")

    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder, "candidate.onnx")
        for entry in corpus.real_models(data):
            with Comparator(entry.path) as comparator:
                record(
                    "real, optimized", "same", comparator, optimize(entry.path, scratch), entry.name
                )
                for fault in plant_faults(entry.path, scratch):
                    record(
                        "real, a fault", "different", comparator, scratch, f"{entry.name}, {fault}"
                    )
    paths = {entry.path.stem: entry.path for entry in corpus.conformance(data)}
    for name, path in paths.items():
        if expanded := paths.get(f"{name}_expanded"):
            with Comparator(expanded) as other, Comparator(path) as comparator:
                if other.feeds:  # Else onnxruntime lacks a kernel that the function body needs.
                    record("conformance, expanded", "same", comparator, expanded, name)
    for kind, counts in tally.items():
        print(f"{kind}: {dict(counts)}")


if __name__ == "__main__":
    main()
