"""What `fix` changes besides its steps is listed, and the leftovers of steps are not."""

import onnx
import pytest
from onnx import helper

from onnxdoctor.commands.job import Job
from onnxdoctor.config.options import parse_options
from onnxdoctor.ir.exporter import export_model
from onnxdoctor.linter.fixer import Fixer
from tests.transforms.harness import parse


def run_fixer(model, **options):
    job = Job(model, parse_options(target=["8.4"], **options))
    fixer = Fixer(job.load_original())
    fixer.apply_rules(job.rules, unsafe=False)
    return fixer


def make(nodes="", weights="", functions="", first="a = Mish(x)", **domains):
    weights = f"<{weights}>" if weights else ""
    graph = f"g (float[2] x, bool c) => (float[2] y) {weights} {{ {nodes} {first} y = Neg(a) }}"
    return parse(graph + functions, 18, **domains)


def test_the_leftovers_of_a_fix_are_not_listed():
    fixer = run_fixer(make("one = Constant<value=float {1}>()", first="a = CastLike(x, one)"))
    assert "Constant" not in [node.op for node in fixer.context.model.graph.nodes]
    assert fixer.steps and fixer.cleaned == {}


def test_a_model_that_needs_no_fix_is_not_cleaned():
    fixer = run_fixer(parse("g (float[2] x) => (float[2] y) { d = Abs(x)  y = Neg(x) }", 17))
    assert not fixer.steps and fixer.cleaned == {}


def test_unused_nodes_and_weights_are_listed_in_subgraphs_too():
    branches = """
        [idle] d = Add(x, w)
        [gone] e = If(c) <then_branch = p () => (float[2] r) { r = Abs(x) },
                          else_branch = q () => (float[2] s) { s = Neg(x) }>
        b = If(c) <then_branch = t () => (float[2] u) { [inner] i = Abs(x)  u = Mul(x, k) },
                   else_branch = f () => (float[2] v) { v = Neg(x) }>"""
    weights = "float w = {1}, float spare = {2}, float k = {3}"
    fixer = run_fixer(make(branches, weights, first="a = Mish(b)"))
    assert fixer.cleaned == {
        "remove nodes that no output depends on": ["idle", "gone", "inner"],
        "remove initializers that no output depends on": ["w", "spare"],
    }
    written = export_model(fixer.context.model).graph
    assert [tensor.name for tensor in written.initializer] == ["k"]
    assert not {"idle", "gone"} & {node.name for node in written.node}


def test_a_node_that_a_step_removes_is_not_listed_again():
    fixer = run_fixer(make("[idle] d = Abs(x)  [lacking] e = Mish(x)"))
    summary = "remove nodes that no output depends on"
    assert [step.place for step in fixer.steps if step.summary == summary] == ["lacking"]
    assert fixer.cleaned == {summary: ["idle"]}


@pytest.mark.parametrize(
    ("rule", "summary", "nodes"),
    [
        ("unsorted-nodes", "sort the nodes", "[n] a = Mish(b)  b = Abs(x)"),
        ("duplicate-name", "give nodes unique names", "[n] b = Abs(x)  [n] a = Mish(b)"),
    ],
)
def test_what_a_rule_also_does_is_reported_once(rule, summary, nodes):
    assert run_fixer(make(first=nodes), ignore=[rule]).cleaned == {summary: ["n"]}
    fixer = run_fixer(make(first=nodes))
    assert [*(step.summary for step in fixer.steps), *fixer.cleaned].count(summary) == 1


def test_what_the_importer_and_exporter_change_is_listed():
    nodes = """[spelt] m = ai.onnx.Abs(x)  n = other.Thing(m)
        b = If(c) <then_branch = t () => (float[2] n) {},
                   else_branch = f () => (float[2] v) { v = Neg(x) }>"""
    function = '<domain: "local", opset_import: ["": 18]> Spare (p) => (q) { q = Abs(p) }'
    model = make(nodes, functions=function, first="l = Mish(x)  a = Add(l, b)")
    model.graph.value_info.append(helper.make_tensor_value_info("m", onnx.TensorProto.FLOAT, [3]))
    assert run_fixer(model).cleaned == {
        "remove local functions that nothing calls": ["Spare"],
        "remove value_info that the graph contradicts": ["m"],
        "add an Identity where a subgraph returns an outer tensor": ["n"],
        "write the domain ai.onnx as the empty one": ["spelt"],
        "import the opsets that the nodes use": ["other"],
    }
