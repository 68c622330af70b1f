import onnx
import pytest

from benchmarks.graphs import generate
from onnxdoctor.errors import UnreadableModel
from onnxdoctor.ir import edit
from onnxdoctor.ir.exporter import export_model
from onnxdoctor.ir.importer import load_model
from tests.transforms.harness import assert_same, feeds_for, parse

SHADOWED = """g (float[2] x, bool c) => (float[2] y) <float[2] w = {1, 2}> {
    h = If(c) <
        then_branch = t () => (float[2] a) <float[2] w = {10, 20}> { a = Add(x, w) },
        else_branch = e () => (float[2] a) { a = Mul(x, w) }>
    y = Sub(h, w)
}"""

CALLS = """g (float[2] x) => (float[2] y) {
    [first] h = local.Leak <slope = 0.5> (x)
    [second] y = local.Leak (h)
}
<domain: "local", opset_import: ["" : 17]>
Leak <slope: float = 0.25> (a) => (b) { [leak] b = LeakyRelu <alpha: float = @slope> (a) }
"""


def round_trip(proto):
    model = load_model(proto)
    return model.file.filled(export_model(model))


def test_generated_graphs_come_out_as_they_went_in():
    protos = [case.model for case in generate(7, 150) if not case.model.functions]
    assert len(protos) > 100
    for proto in protos:
        assert round_trip(proto) == proto


def test_metadata_survives_an_edit():
    proto = parse("g (float[n] x) => (float[n] y) { unused = Neg(x) y = Relu(x) }", 17)
    proto.producer_name, proto.doc_string, proto.graph.doc_string = "tool", "model", "graph"
    for owner in (proto, proto.graph.node[1], proto.graph.input[0]):
        owner.metadata_props.add(key="k", value="v")
    model = load_model(proto)
    edit.clean_up(model)
    del proto.graph.node[0]
    assert export_model(model) == proto


def test_an_inner_name_hides_an_outer_one():
    model = load_model(parse(SHADOWED, 17))
    weights = {n.op: n.inputs[1].value.tolist() for n in model.graph.walk() if n.op != "If"}
    assert weights == {"Add": [10, 20], "Mul": [1, 2], "Sub": [1, 2]}


def test_calls_are_inlined_with_their_attributes():
    proto = parse(CALLS, 17, local=1)
    nodes = load_model(proto).graph.nodes
    assert [(n.path, n.attrs["alpha"]) for n in nodes] == [(("first",), 0.5), (("second",), 0.25)]
    onnx.checker.check_model(round_trip(proto))
    assert_same(proto, round_trip(proto), feeds_for(proto))


def test_a_function_that_a_plugin_replaces_stays_a_call():
    model = load_model(parse(CALLS, 17, local=1), plugins=["Leak"])
    assert [node.kind for node in model.graph.nodes] == ["local.Leak"] * 2
    assert [function.name for function in export_model(model).functions] == ["Leak"]


def test_a_recursive_function_is_rejected():
    with pytest.raises(UnreadableModel, match="'Leak' is recursive"):
        load_model(parse(CALLS.replace("LeakyRelu", "local.Leak"), 17, local=1))


def test_a_long_reversed_chain_is_sorted_without_recursion():
    nodes = " ".join(f"t{i + 1} = Neg(t{i})" for i in reversed(range(3000)))
    model = load_model(parse(f"g (float[2] t0) => (float[2] t3000) {{ {nodes} }}", 17))
    assert [node.inputs[0].name for node in model.graph.nodes] == [f"t{i}" for i in range(3000)]
    assert model.outputs[0].shape == (2,)


def test_the_outputs_of_a_scan_body_are_written_with_their_rank():
    graph = """g (float[n,3] start, float[t,n,3] rows) => (float[n,3] last, float[t,n,3] all) {
        last, all = Scan(start, rows) <num_scan_inputs = 1,
            body = step (float[] state, float[] row) => (float[] next, item) {
                next = Add(state, row)  item = Neg(next) }> }"""
    (scan,) = export_model(load_model(parse(graph, 17))).graph.node
    body = onnx.helper.get_node_attr_value(scan, "body")
    assert [len(output.type.tensor_type.shape.dim) for output in body.output] == [2, 2]
