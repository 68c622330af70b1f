"""The search for the first wrong node, between two real models in onnxruntime."""

import numpy as np
import pytest

from onnxdoctor.debug.divergence import DivergenceSearch
from onnxdoctor.debug.observers import OrtObserver
from onnxdoctor.io import read
from onnxdoctor.runtime.compare.tolerance import TOLERANCES
from tests.runtime.support import chain, parse, random

WEIGHTS = {"w": random(8, 8) / 4, "nudge": np.float32(1.00002)[...], "gain": np.float32(1e5)[...]}


def observe(text):
    file = read(parse(text, **WEIGHTS))
    return OrtObserver(file, file.proto, {"x": random(2, 8, seed=3)})


def search(right, wrong, actual=None):
    graph, tolerance = wrong.model.graph, TOLERANCES["fp32"]
    return DivergenceSearch(
        graph, "y", right, actual or wrong, tolerance, right.list_tensors()
    ).run()


def make_sum_chain(length, planted):
    """Unlike `chain`, it never forgets an error."""
    steps = {i: "Neg({0})" if i % 2 else "Add({0}, x)" for i in range(length)}
    return chain(length, steps | planted)


@pytest.mark.parametrize("position", [0, 137, 298, 299])
def test_the_one_node_that_differs_is_named(position):
    right, wrong = (observe(make_sum_chain(300, p)) for p in ({}, {position: "Cos({0})"}))
    found = search(right, wrong)
    assert (found.status, found.node, found.operator) == ("located", f"n{position}", "Cos")
    assert found.runs <= 3
    assert all(layer.wrong == (int(layer.node[1:]) >= position) for layer in found.layers)


def test_a_difference_that_never_reaches_the_output_is_not_reported():
    text = """g (float[2,8] x) => (float[2,8] y) {{
        [harmless] a = {}(x)  b = Abs(a)  [bad] c = {}(b)  y = Neg(c) }}"""
    right, wrong = observe(text.format("Identity", "Sin")), observe(text.format("Neg", "Cos"))
    assert search(right, wrong).node == "bad"


def test_an_error_that_vanishes_when_marked_is_narrowed_to_the_fused_nodes():
    right, wrong = (observe(make_sum_chain(120, p)) for p in ({}, {70: "Cos({0})"}))

    def fuse(names):
        """Wrong only while n69 to n71 can be fused."""
        return (right if {"t69", "t70"} & set(names) else wrong)(names)

    found = search(right, wrong, fuse)
    assert (found.status, found.suspects) == ("hidden", ("n69", "n70", "n71"))
    assert "vanishes when" in found.detail


def test_tensors_that_cannot_be_marked_leave_several_suspects():
    right, wrong = (observe(make_sum_chain(20, p)) for p in ({}, {9: "Cos({0})"}))
    found = search(right, wrong, lambda names: None if "t9" in names else wrong(names))
    assert (found.status, found.suspects) == ("narrowed", ("n9", "n10"))


def test_an_error_that_does_not_reproduce_names_no_node():
    right = observe(chain(20, {}))
    found = search(right, right)
    assert (found.status, found.node) == ("not-reproduced", None)


def test_a_node_that_only_magnifies_rounding_is_not_called_wrong():
    text = """g (float[2,8] x) => (float[2,8] y) {{
        a = {}  big = Mul(a, gain)  [sensitive] y = Sin(big) }}"""
    found = search(observe(text.format("Identity(x)")), observe(text.format("Mul(x, nudge)")))
    assert (found.status, found.node) == ("amplified", "sensitive")
