"""The records are those of PyTorch 2.13's two exporters, with shorter paths."""

from onnx import helper

from onnxdoctor.analysis.provenance import Source, find_source


def node(name, doc_string=None, **metadata):
    made = helper.make_node("MaxPool", ["x"], ["y"], name, doc_string)
    helper.set_metadata_props(made, metadata)
    return made


def test_the_users_innermost_line_is_chosen_over_torchs():
    stack = """File "/w/net.py", line 30, in forward
    return self.body(x)
  File "/w/net.py", line 18, in forward
    return self.head(self.backbone(x))
  File "/v/site-packages/torch/nn/modules/pooling.py", line 224, in forward
    return F.max_pool2d("""
    namespace = (
        ": __main__.Net/backbone: torch.nn.modules.container.Sequential"
        "/backbone.1: torch.nn.modules.pooling.MaxPool2d/max_pool2d: aten.max_pool2d.default"
    )
    found = find_source(node("n", namespace=namespace, **{"pkg.torch.onnx.stack_trace": stack}))
    assert found == Source(
        "backbone.1", "MaxPool2d", "/w/net.py", 18, "return self.head(self.backbone(x))"
    )


def test_torchscript_records_the_module_in_the_name():
    stack = "C:\\v\\torch\\nn\\functional.py(837): _max_pool2d\nC:\\w\\net.py(21): forward\n"
    found = find_source(node("/net/backbone/backbone.1/MaxPool", stack))
    assert found == Source("net.backbone.1", None, "C:\\w\\net.py", 21, None)


def test_other_exporters_give_nothing():
    assert find_source(node("StatefulPartitionedCall/model/pool", "A pooling node")) is None
    assert find_source(node("/MaxPool")) is None
