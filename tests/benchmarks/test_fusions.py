"""The generator of fused graphs, and the hunt on engines with planted faults."""

import math
import time

import numpy as np
import onnx
import pytest

from benchmarks.fusions.generator import count_nodes, draw
from benchmarks.fusions.judge import compute_reference, judge, make_feeds
from benchmarks.fusions.motifs.registry import MOTIFS
from benchmarks.fusions.reduction import reduce
from benchmarks.fusions.runner import Hunt, Settings
from benchmarks.zoo.results import read_results
from onnxdoctor.runtime.compare.tolerance import get_precision
from tests.debug.backends import Faulty, swap_operator

NAMES = [f"0-{index}" for index in range(40)]


def has_sigmoid(name):
    return any(node.op_type == "Sigmoid" for node in draw(name).model.graph.node)


def make_faulty_backend(target="rtx-1.4"):
    return Faulty(swap_operator("Sigmoid", "Tanh"))


@pytest.mark.parametrize("name", NAMES)
def test_a_graph_is_valid_and_well_conditioned(name):
    sample = draw(name)
    onnx.checker.check_model(sample.model, full_check=True)
    assert 5 <= count_nodes(sample.model.graph.node) <= 30
    assert draw(name) == sample
    feeds = make_feeds(sample)
    assert max(len(feed[sample.model.graph.input[0].name]) for feed in feeds) > 1
    for outputs in compute_reference(sample.model, feeds):
        assert all(np.abs(values).max() < 1000 for values in outputs.values())


def test_the_graphs_cover_the_motifs_precisions_and_profiles():
    samples = [draw(f"0-{index}") for index in range(500)]
    known = {motif.__name__ for motifs in MOTIFS.values() for motif in motifs}
    assert known <= {motif for sample in samples for motif in sample.motifs}
    assert len({(get_precision(s.model), bool(s.profile)) for s in samples}) == 4


def test_a_planted_fault_is_found_and_reduced_to_its_node():
    sample = draw(next(filter(has_sigmoid, NAMES)))
    assert judge(sample, Faulty(), "rtx-1.4")["status"] == "right"
    found = judge(sample, make_faulty_backend(), "rtx-1.4")
    assert found["status"] == "wrong"
    assert reduce(sample, found, make_faulty_backend(), "rtx-1.4", 60)["operators"] == ["Sigmoid"]


def test_a_fault_of_one_build_is_intermittent():
    sample = draw(next(filter(has_sigmoid, NAMES)))
    backend = Faulty(swap_operator("Sigmoid", "Tanh", in_builds={1}))
    assert judge(sample, backend, "rtx-1.4")["status"] == "intermittent"


def test_the_hunt_goes_on_where_it_stopped(tmp_path):
    names = [next(filter(has_sigmoid, NAMES)), next(n for n in NAMES if not has_sigmoid(n))]
    settings = Settings(make_backend=make_faulty_backend)
    Hunt(tmp_path, names, settings, time.monotonic(), 1).run(1)
    assert not read_results(tmp_path)
    Hunt(tmp_path, names[:1], settings, math.inf, 0).run(1)
    Hunt(tmp_path, names, settings, math.inf, 1).run(1)
    assert {key: result["status"] for key, result in read_results(tmp_path).items()} == {
        (names[0], "run"): "wrong",
        (names[0], "reduce"): "reduced",
        (names[1], "run"): "right",
    }
    assert len((tmp_path / "results.jsonl").read_text().splitlines()) == 3
