"""Small files that would take forever or all memory, and long graphs that would fill the stack."""

import itertools

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node

from onnxdoctor.commands.check import check_model
from onnxdoctor.commands.fix import Validation, fix_model
from onnxdoctor.config.options import parse_options
from onnxdoctor.errors import UnreadableModel
from onnxdoctor.ir import limits
from onnxdoctor.ir.importer import load_model
from onnxdoctor.passes.pipeline import FixFlags
from onnxdoctor.transforms.constant_folding import MAX_TOTAL_GROWTH

OPSETS = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]


def value(name, shape=(1, 4), dtype=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape)


def model_of(nodes, functions=(), weights=()):
    inputs = [value("x"), value("c", (), TensorProto.BOOL)]
    graph = helper.make_graph(nodes, "main", inputs, [value("y", None)], weights)
    return helper.make_model(graph, opset_imports=OPSETS, functions=functions, ir_version=9)


def fix(model, folder, target, **flags):
    options, unchecked = parse_options(target=[target]), Validation(False, False)
    return fix_model(model, folder / "out.onnx", options, FixFlags(**flags), unchecked)


def call(level, source="x", result="y"):
    return make_node(f"F{level}", [source, "c"], [result], domain="local")


def make_call_chain(depth, body):
    """Functions F0, F1 and so on, each with the nodes `body(next level)`; the last is a Relu."""
    bodies = [body(level + 1) for level in range(depth - 1)] + [[make_node("Relu", ["x"], ["y"])]]
    functions = [
        helper.make_function("local", f"F{level}", ["x", "c"], ["y"], nodes, OPSETS)
        for level, nodes in enumerate(bodies)
    ]
    return model_of([call(0)], functions)


def call_in_branch(level):
    then = helper.make_graph([call(level, result="t")], "then", [], [value("t")])
    other = helper.make_graph([make_node("Neg", ["x"], ["e"])], "else", [], [value("e")])
    return [make_node("If", ["c"], ["y"], then_branch=then, else_branch=other)]


def test_functions_that_double_are_rejected_before_any_is_inlined(monkeypatch):
    monkeypatch.delattr("onnxdoctor.ir.importer.Importer.inline")
    model = make_call_chain(40, lambda level: [call(level, result="h"), call(level, source="h")])
    with pytest.raises(UnreadableModel, match="limit of 1,000,000 nodes"):
        load_model(model)


def test_calls_nest_up_to_the_limit():
    assert (
        len(
            load_model(
                make_call_chain(limits.MAX_CALL_DEPTH, lambda level: [call(level)])
            ).graph.nodes
        )
        == 1
    )
    with pytest.raises(UnreadableModel, match="64 nested calls"):
        load_model(make_call_chain(limits.MAX_CALL_DEPTH + 1, lambda level: [call(level)]))


def test_recursion_through_another_function_and_a_branch_is_found():
    with pytest.raises(UnreadableModel, match="'F0' is recursive"):
        load_model(make_call_chain(3, lambda level: call_in_branch(level % 2)))


def test_nesting_counts_the_subgraphs_of_inlined_functions():
    deepest = check_model(
        make_call_chain(limits.MAX_SUBGRAPH_DEPTH + 1, call_in_branch),
        parse_options(target=["rtx"]),
    )
    assert "deep-nesting" in {finding.rule for finding in deepest.findings}
    with pytest.raises(UnreadableModel, match="nested more than 31 deep"):
        load_model(make_call_chain(limits.MAX_SUBGRAPH_DEPTH + 2, call_in_branch))


def test_nested_loops_whose_carried_shapes_grow_are_inferred_in_time():
    inner = make_node("Neg", ["s0"], ["u0"])
    for level in range(24):
        grow = make_node("Concat", [f"u{level}", "x"], [f"o{level}"], axis=0)
        again = value(f"c{level}", (), TensorProto.BOOL)
        inputs = [value(f"i{level}", (), TensorProto.INT64), again, value(f"s{level}", None)]
        body = helper.make_graph([inner, grow], "body", inputs, [again, value(f"o{level}", None)])
        source, result = ("x", "y") if level == 23 else (f"s{level + 1}", f"u{level + 1}")
        inner = make_node("Loop", ["", "c", source], [result], body=body)
    assert load_model(model_of([inner])).outputs[0].dtype == TensorProto.FLOAT


def test_folding_leaves_a_terabyte_uncomputed(tmp_path):
    nodes = [
        make_node("ConstantOfShape", ["dims"], ["filled"]),
        make_node("ReduceSum", ["filled"], ["total"], keepdims=0),
        make_node("Add", ["x", "total"], ["y"]),
    ]
    model = model_of(nodes, weights=[numpy_helper.from_array(np.array([2**19, 2**19]), "dims")])
    fix(model, tmp_path, "rtx", fold=True)
    assert onnx.load(tmp_path / "out.onnx").graph.node[0].op_type == "ConstantOfShape"


def test_folding_does_not_grow_a_constant_step_by_step(tmp_path):
    nodes = [make_node("Concat", [f"w{i}", f"w{i}"], [f"w{i + 1}"], axis=0) for i in range(24)]
    nodes += [make_node("Add", ["x", "w24"], ["y"])]
    model = model_of(nodes, weights=[numpy_helper.from_array(np.ones((1, 4), np.float32), "w0")])
    fix(model, tmp_path, "rtx", fold=True)
    assert (tmp_path / "out.onnx").stat().st_size < 4 * 2 * MAX_TOTAL_GROWTH


def test_a_long_chain_listed_backwards_is_checked_and_fixed(tmp_path):
    names = ["x", *(f"t{index}" for index in range(3000)), "y"]
    nodes = [make_node("Neg", [a], [b]) for a, b in itertools.pairwise(names)]
    assert fix(model_of(nodes[::-1]), tmp_path, "7.2").succeeded
    assert [node.output[0] for node in onnx.load(tmp_path / "out.onnx").graph.node] == names[1:]
