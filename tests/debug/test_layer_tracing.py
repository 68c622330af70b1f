"""From an engine's layers to nodes. The text is TensorRT-RTX 1.4's, where a test says no other."""

import onnx.parser
import pytest

from onnxdoctor.debug.verify.benchmark import trace_layers
from onnxdoctor.runtime.timing import LayerTime, add_metadata, summarize_runs
from tests.runtime.support import parse

CONV = r"""g (float[n,16,64,64] x) => (float[n,32,1,1] y) {
    ["/stem/conv/Conv"] a = Conv(x, w)  ["/stem/act/Relu"] b = Relu(a)  d = Conv(b, v)
    e = Sigmoid(d)  ["odd <b>] \"name\" | x"] f = Mul(d, e)  [gap] y = GlobalAveragePool(f) }"""
ODD = 'odd <b>] "name" | x'
# Without some layers and fields. It is not JSON, because of the quotes in that name.
DETAILED = r"""{"Layers": [{
  "Name": "__myl_Move_myl0_1",
  "LayerType": "kgen",
  "Metadata": ""
},{
  "Name": "/stem/conv/Conv_myl0_2",
  "LayerType": "correlation",
  "Inputs": [
  {
    "Name": "b.1_9_myl0",
    "Dimensions": [-1,16,64,64],
    "Format/Datatype": "Float"
  }],
  "StreamId": 0,
  "Metadata": "[ONNX Layer: /stem/conv/Conv]\u001f[ONNX Layer: /stem/act/Relu]"
},{
  "Name": "node_of_d_myl0_4",
  "LayerType": "correlation",
  "Metadata": "[ONNX Layer: node_of_d]"
},{
  "Name": "__myl_SiluMean_myl0_5",
  "LayerType": "kgen",
  "Metadata": "[ONNX Layer: node_of_e]\u001f[ONNX Layer: odd <b>] "name" | x]\u001f[ONNX Layer: gap]"
}],
"Bindings": ["x"
,"y"
]}"""  # noqa: E501
NAMES_ONLY = """{"Layers": ["__myl_Move_myl0_1"
,"/stem/conv/Conv_myl0_2"
,"node_of_d_myl0_4"
,"__myl_SiluMean_myl0_5"
],
"Bindings": ["x"
,"y"
]}"""
PROFILE = [
    LayerTime("__myl_Move_myl0_1", 0.0068),
    LayerTime("/stem/conv/Conv_myl0_2", 0.0249),
    LayerTime("node_of_d_myl0_4", 0.0139),
    LayerTime("__myl_SiluMean_myl0_5", 0.0101),
]
STEM = ["/stem/conv/Conv", "/stem/act/Relu"]


def list_nodes(layers, model):
    return [[node.name for node in layer.nodes] for layer in trace_layers(layers, model)]


@pytest.mark.parametrize(
    ("information", "nodes"),
    [
        (DETAILED, [STEM, ["Conv -> d"], ["gap", "Sigmoid -> e", ODD], []]),
        (DETAILED.replace(ODD, "absent"), [STEM, ["Conv -> d"], ["gap", "Sigmoid -> e"], []]),
        (NAMES_ONLY, [STEM[:1], ["Conv -> d"], [], []]),
    ],
    ids=["unescaped", "valid", "names only"],
)
def test_layers_come_slowest_first_with_their_heaviest_node_first(information, nodes):
    assert list_nodes(add_metadata(PROFILE, information), parse(CONV)) == nodes


def test_a_branch_is_traced_and_one_that_did_not_run_is_left_out():
    model = parse("""g (float[4,4] l, bool c) => (float[4,4] y) { [choice] y = If(c) <
        then_branch = a () => (float[4,4] p) { [sin] p = Sin(l) },
        else_branch = e () => (float[4,4] q) { [other] q = MatMul(l, l) }> }""")
    form = "[ONNX Layer: choice]\x1f[ONNX Layer: {} | choice (If)]"
    layers = [
        LayerTime("__myl_Sin_myl0_12", 0.0062, form.format("sin | a (then_branch)")),
        LayerTime("other_myl0_14", 0.0, form.format("other | e (else_branch)")),
        LayerTime("$$myelin$$(Unnamed IfConditional* 1)^$$myelin$$else^other_myl0_14", 0.001),
    ]
    assert list_nodes(layers, model) == [["choice", "sin"], ["other"]]


def test_a_node_of_a_function_comes_with_its_calls_and_not_with_a_namesake():
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 18, "local": 1]>
        g (float[4] x) => (float[4] y) {{ a = local.Outer(x)  [mm] y = Abs(a) }}
        {header} Block (i) => (o) {{ [mm] o = Sin(i) }}
        {header} Outer (i) => (o) {{ [in] b = local.Block(i)  [mm] o = Cos(b) }}""")
    layer = LayerTime("mm_myl0_0", 1, "[ONNX Layer: mm | in (Block) | node_of_a (Outer)]")
    [traced] = trace_layers([layer], model)
    assert [node.operator for node in traced.nodes] == ["Outer", "Block", "Sin"]


@pytest.mark.parametrize(
    ("name", "nodes"),
    [
        ("/stem/conv/Conv + /stem/act/Relu", STEM),
        ("PWN(PWN(node_of_e), /stem/act/Relu)", ["/stem/act/Relu", "Sigmoid -> e"]),
        ("{ForeignNode[/stem/conv/Conv...gap]}", ["/stem/conv/Conv", "gap"]),
        ("Reformatting CopyNode for Input Tensor 0 to gap", []),
    ],
)
def test_names_in_the_forms_of_mainline_releases(name, nodes):
    assert list_nodes([LayerTime(name, 1)], parse(CONV)) == [nodes]


@pytest.mark.parametrize(("runs", "p99"), [(10, 10), (100, 99), (101, 100), (1000, 990)])
def test_the_99th_percentile_is_a_run_that_at_most_one_in_100_exceed(runs, p99):
    assert summarize_runs(range(runs, 0, -1), [0], 1).p99_ms == p99
