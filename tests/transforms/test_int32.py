import numpy as np
import onnx
import pytest

from onnxdoctor.ir import edit, types
from onnxdoctor.ir.exporter import export_model
from onnxdoctor.ir.importer import load_model
from onnxdoctor.transforms.int32 import plan_narrowing
from tests.transforms.harness import feeds_for, parse, run

BIGGEST = 2**63 - 1


def narrow(graph, opset=17):
    """The IR afterwards, once it is seen to give the same values and to need nothing more."""
    model = parse(graph, opset)
    ir = load_model(model)
    if fix := plan_narrowing(ir).fix():
        fix.apply()
    edit.clean_up(ir)
    result = ir.file.filled(export_model(ir))
    onnx.checker.check_model(result, full_check=True)
    assert plan_narrowing(ir).fix() is None
    feeds = feeds_for(model)
    cast_feeds = [
        {t.name: feed[t.name].astype(types.to_numpy(t.dtype)) for t in ir.inputs} for feed in feeds
    ]
    for wanted, got in zip(run(model, feeds), run(result, cast_feeds), strict=True):
        for expected, actual in zip(wanted, got, strict=True):
            np.testing.assert_array_equal(actual, expected)
    return ir


def wide(ir):
    tensors = [*ir.inputs, *ir.graph.initializers]
    tensors += [tensor for node in ir.graph.nodes for tensor in node.outputs]
    return {tensor.name for tensor in tensors if tensor.dtype == types.INT64}


def test_tied_tensors_narrow_together_without_casts():
    ir = narrow("""g (int64[n] ids, float[n] x) => (int64[n] y) <int64 two = {2}> {
        whole = Cast<to = 7>(x)
        size = Shape(x)
        ones = ConstantOfShape<value = int64[1] {1}>(size)
        a = Mul(ids, two)
        b = Add(a, whole)
        y = Max(b, ones)
    }""")
    assert wide(ir) == {"size"}
    assert len(ir.graph.nodes) == 6


def test_a_shared_weight_stays_wide_only_where_onnx_demands_it():
    ir = narrow("""g (float[2,3] x) => (float[1,1] y) <int64[1] one = {1}> {
        row = Gather(x, one)
        y = ReduceSum(row, one)
    }""")
    assert wide(ir) == {"one"}
    assert ir.graph.nodes[0].inputs[1].dtype == types.INT32


def test_inputs_and_outputs_of_wide_groups_get_a_cast():
    ir = narrow("""g (int64[n] k, float[n,3] x) => (int64[n] best, int64[n] y) {
        best = ArgMax<axis = 1, keepdims = 0>(x)
        y = Add(best, k)
    }""")
    ends = [*ir.inputs[:1], *ir.outputs]
    assert [(t.name, t.dtype) for t in ends] == [(n, types.INT32) for n in ("k", "best", "y")]


@pytest.mark.parametrize(("end", "step"), [(BIGGEST, 1), (-BIGGEST, -1)])
def test_slice_bounds_are_clamped(end, step):
    ir = narrow(f"""g (float[n] x) => (float[m] y)
        <int64[1] s = {{1}}, int64[1] e = {{{end}}}, int64[1] a = {{0}}, int64[1] k = {{{step}}}>
        {{ y = Slice(x, s, e, a, k) }}""")
    assert not wide(ir)


def test_a_value_that_does_not_fit_keeps_its_group_wide():
    ir = narrow("""g (float[n] x) => (float[n] y) <int64 big = {5000000000}> {
        whole = Cast<to = 7>(x)
        scaled = Mul(whole, big)
        y = Cast<to = 1>(scaled)
    }""")
    assert wide(ir) == {"big", "whole", "scaled"}


def test_an_output_computed_from_a_value_that_does_not_fit_stays_wide():
    ir = narrow("""g (int64[3] ids) => (int64[3] y) <int64 offset = {5000000000}> {
        moved = Add(ids, offset)  y = Neg(moved)
    }""")
    assert [tensor.dtype for tensor in (*ir.inputs, *ir.outputs)] == [types.INT32, types.INT64]


def test_what_a_loop_carries_stays_wide():
    ir = narrow("""g (int64[2] x) => (int64[2] y) <int64 trips = {3}, int64 two = {2}> {
        y = Loop(trips, "", x) <body = b (int64 i, bool go, int64[2] s) => (bool more, int64[2] t) {
            more = Identity(go)
            t = Mul(s, two)
        }>
    }""")
    assert {"trips", "two"} <= wide(ir)


def test_a_slice_with_its_bounds_in_attributes():
    graph = "g (int64[4] x) => (int64[2] y) { y = Slice<starts = [1], ends = [3]>(x) }"
    assert not wide(narrow(graph, opset=9))


def test_an_attribute_that_names_the_type_narrows_too():
    graph = "g (int32 n) => (int64[m] y) { y = HannWindow <output_datatype = 7> (n) }"
    view = load_model(parse(graph, opset=17))
    plan_narrowing(view).fix().apply()
    assert view.graph.nodes[0].attrs["output_datatype"] == types.INT32
