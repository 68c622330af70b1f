import numpy as np
import onnx
import pytest

from onnxdoctor.ir import edit, types
from onnxdoctor.ir.exporter import export_model
from onnxdoctor.ir.importer import load_model
from onnxdoctor.transforms.int32 import narrowing
from tests.transforms.harness import feeds_for, parse, run

BIGGEST = 2**63 - 1


def narrowed(graph, opset=17):
    """The view afterwards, once it is seen to give the same values and to need nothing more."""
    model = parse(graph, opset)
    view = load_model(model)
    if fix := narrowing(view).fix():
        fix.apply()
    edit.tidy(view)
    result = view.file.filled(export_model(view))
    onnx.checker.check_model(result, full_check=True)
    assert narrowing(view).fix() is None
    feeds = feeds_for(model)
    fitted = [
        {t.name: feed[t.name].astype(types.to_numpy(t.dtype)) for t in view.inputs}
        for feed in feeds
    ]
    for wanted, got in zip(run(model, feeds), run(result, fitted), strict=True):
        for expected, actual in zip(wanted, got, strict=True):
            np.testing.assert_array_equal(actual, expected)
    return view


def wide(view):
    tensors = [*view.inputs, *view.graph.initializers]
    tensors += [tensor for node in view.graph.nodes for tensor in node.outputs]
    return {tensor.name for tensor in tensors if tensor.dtype == types.INT64}


def test_tied_tensors_narrow_together_without_casts():
    view = narrowed("""g (int64[n] ids, float[n] x) => (int64[n] y) <int64 two = {2}> {
        whole = Cast<to = 7>(x)
        size = Shape(x)
        ones = ConstantOfShape<value = int64[1] {1}>(size)
        a = Mul(ids, two)
        b = Add(a, whole)
        y = Max(b, ones)
    }""")
    assert wide(view) == {"size"}
    assert len(view.graph.nodes) == 6


def test_a_shared_weight_stays_wide_only_where_onnx_demands_it():
    view = narrowed("""g (float[2,3] x) => (float[1,1] y) <int64[1] one = {1}> {
        row = Gather(x, one)
        y = ReduceSum(row, one)
    }""")
    assert wide(view) == {"one"}
    assert view.graph.nodes[0].inputs[1].dtype == types.INT32


def test_inputs_and_outputs_of_wide_groups_get_a_cast():
    view = narrowed("""g (int64[n] k, float[n,3] x) => (int64[n] best, int64[n] y) {
        best = ArgMax<axis = 1, keepdims = 0>(x)
        y = Add(best, k)
    }""")
    ends = [*view.inputs[:1], *view.outputs]
    assert [(t.name, t.dtype) for t in ends] == [(n, types.INT32) for n in ("k", "best", "y")]


@pytest.mark.parametrize(("end", "step"), [(BIGGEST, 1), (-BIGGEST, -1)])
def test_slice_bounds_are_clamped(end, step):
    view = narrowed(f"""g (float[n] x) => (float[m] y)
        <int64[1] s = {{1}}, int64[1] e = {{{end}}}, int64[1] a = {{0}}, int64[1] k = {{{step}}}>
        {{ y = Slice(x, s, e, a, k) }}""")
    assert not wide(view)


def test_a_value_that_does_not_fit_keeps_its_group_wide():
    view = narrowed("""g (float[n] x) => (float[n] y) <int64 big = {5000000000}> {
        whole = Cast<to = 7>(x)
        scaled = Mul(whole, big)
        y = Cast<to = 1>(scaled)
    }""")
    assert wide(view) == {"big", "whole", "scaled"}


def test_an_output_computed_from_a_value_that_does_not_fit_stays_wide():
    view = narrowed("""g (int64[3] ids) => (int64[3] y) <int64 offset = {5000000000}> {
        moved = Add(ids, offset)  y = Neg(moved)
    }""")
    assert [tensor.dtype for tensor in (*view.inputs, *view.outputs)] == [types.INT32, types.INT64]


def test_what_a_loop_carries_stays_wide():
    view = narrowed("""g (int64[2] x) => (int64[2] y) <int64 trips = {3}, int64 two = {2}> {
        y = Loop(trips, "", x) <body = b (int64 i, bool go, int64[2] s) => (bool more, int64[2] t) {
            more = Identity(go)
            t = Mul(s, two)
        }>
    }""")
    assert {"trips", "two"} <= wide(view)


def test_a_slice_with_its_bounds_in_attributes():
    graph = "g (int64[4] x) => (int64[2] y) { y = Slice<starts = [1], ends = [3]>(x) }"
    assert not wide(narrowed(graph, opset=9))
