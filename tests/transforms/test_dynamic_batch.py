"""`fix --dynamic-batch`: a batch must give what its items give one by one."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from onnxdoctor.commands.fix import Validation, fix_model
from onnxdoctor.config.options import parse_options
from onnxdoctor.passes.pipeline import FixFlags
from onnxdoctor.runtime import tensorrt
from tests.transforms.harness import feeds_for, parse, run, sample

UNCHECKED = Validation(compare=False, build=False)


def make_dynamic(model, folder, validation=UNCHECKED, target="rtx", **options):
    path = folder / "dynamic.onnx"
    flags = FixFlags(dynamic_batch=True)
    return fix_model(
        model, path, parse_options(target=[target], **options), flags, validation
    ), path


def batch_axis(declared):
    names = [dim.dim_param for dim in declared.type.tensor_type.shape.dim]
    return names.index("batch") if "batch" in names else 0


def assert_batches(original, changed, **sizes):
    feeds = feeds_for(original, **sizes)
    joined = {
        each.name: np.concatenate([feed[each.name] for feed in feeds], batch_axis(each))
        for each in changed.graph.input
    }
    singles = zip(*run(original, feeds), strict=True)
    outputs = zip(changed.graph.output, singles, run(changed, [joined])[0], strict=True)
    for declared, parts, together in outputs:
        join = np.stack if together.ndim > parts[0].ndim else np.concatenate
        np.testing.assert_allclose(together, join(parts, batch_axis(declared)), 1e-4, 1e-4)


def yolo_tiny():
    """Two heads joined by an Upsample, decoded as old exporters wrote it: opset 9, IR 4."""
    nodes, weights = [], []

    def add(op, *inputs, **attrs):
        names = []
        for given in inputs:
            names.append(given if isinstance(given, str) else f"w{len(weights)}")
            if not isinstance(given, str):
                weights.append(numpy_helper.from_array(np.asarray(given), names[-1]))
        nodes.append(helper.make_node(op, names, [f"t{len(nodes)}"], f"n{len(nodes)}", **attrs))
        return nodes[-1].output[0]

    def conv(x, channels, filters, side=3):
        kernel = sample(filters, channels, side, side, low=-0.3, high=0.3, seed=len(nodes))
        return add("LeakyRelu", add("Conv", x, kernel, pads=[side // 2] * 4), alpha=0.1)

    def head(x, channels, side):
        grid = add("Reshape", conv(x, channels, 3 * 7, 1), [1, 3, 7, side, side])
        cells = add("Transpose", grid, perm=[0, 1, 3, 4, 2])
        centres = add("Sigmoid", add("Slice", cells, axes=[0, 4], starts=[0, 0], ends=[1, 2]))
        placed = add("Add", centres, sample(1, 1, side, side, 2))
        rest = add("Slice", cells, axes=[4], starts=[2], ends=[7])
        return add("Reshape", add("Concat", placed, rest, axis=4), [1, -1, 7])

    pool = {"kernel_shape": [2, 2], "strides": [2, 2]}
    fine = conv(add("MaxPool", conv("images", 3, 4), **pool), 4, 8)
    coarse = conv(add("MaxPool", fine, **pool), 8, 8)
    up = add("Upsample", coarse, np.float32([1, 1, 2, 2]))
    boxes = add("Concat", head(coarse, 8, 4), head(add("Concat", up, fine, axis=1), 16, 8), axis=1)
    declare = helper.make_tensor_value_info
    listed = [declare(w.name, w.data_type, w.dims) for w in weights]
    inputs = [declare("images", onnx.TensorProto.FLOAT, [1, 3, 16, 16]), *listed]
    outputs = [declare(boxes, onnx.TensorProto.FLOAT, [1, 240, 7])]
    graph = helper.make_graph(nodes, "yolo", inputs, outputs, weights)
    model = helper.make_model(graph, ir_version=4, opset_imports=[helper.make_opsetid("", 9)])
    return onnx.shape_inference.infer_shapes(model)


def test_yolo_is_verified_and_gets_its_trtexec_command(tmp_path):
    original = yolo_tiny()
    result, path = make_dynamic(original, tmp_path, Validation(build=False), target="7.2")
    assert result.succeeded and result.comparison.status == "same"
    assert {"images": (3, 3, 16, 16)} in result.comparison.feeds
    assert "--explicitBatch" in result.trtexec
    assert "--minShapes=images:1x3x16x16" in result.trtexec
    assert "--maxShapes=images:8x3x16x16" in result.trtexec
    changed = onnx.load(path)
    onnx.checker.check_model(changed, full_check=True)
    assert (changed.ir_version, changed.opset_import[0].version) == (4, 9)
    assert changed.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    images = sample(5, 3, 16, 16)
    singles = [outputs[0] for outputs in run(original, [{"images": i[None]} for i in images])]
    together = run(changed, [{"images": images}])[0][0]
    np.testing.assert_allclose(together, np.concatenate(singles), 1e-4, 1e-4)


def test_yolo_builds_for_the_profile_given(tmp_path):
    if tensorrt.find_installed("rtx") is None:
        pytest.skip("TensorRT is not installed")
    profile = {"min_shapes": ["images:2x3x16x16"], "max_shapes": ["images:32x3x16x16"]}
    result, _ = make_dynamic(yolo_tiny(), tmp_path, Validation(), **profile)
    assert (result.comparison.status, result.build.status) == ("same", "built")
    assert "--maxShapes=images:32x3x16x16" in result.trtexec


GRAPHS = {
    "flatten": """(float[1,2,3] x) => (float[1,6] y) <int64[2] to = {1, -1}> {
        y = Reshape(x, to) }""",
    "batch of two": """(float[2,6] x) => (float[2,3,2] y)
        <int64[3] to = {2, 3, 2}, float[2,1,2] bias = {1, 2, 1, 2}> {
        t = Reshape(x, to)  e = Expand(t, to)  y = Add(e, bias) }""",
    "class token": """(float[1,3,2] x) => (float[1,4,2] y) <float[1,1,2] token = {1, 2}> {
        y = Concat<axis=1>(token, x) }""",
    "resize": """(float[1,1,2,2] x) => (float[1,1,4,4] y) <int64[4] to = {1, 1, 4, 4}> {
        y = Resize(x, , , to) }""",
    "dynamic height": """(float[1,4,h] x) => (float[1,2,n] y) <int64[3] to = {1, 2, -1}> {
        y = Reshape(x, to) }""",
    "heads beside the batch": """(float[1,5,4] x) => (float[1,5,4] y)
        <int64[3] split = {5, 2, 2}, int64[2] rows = {5, 4}, int64[3] back = {5, 1, 4},
         float[2,1,1] gain = {1, 2}> {
        t = Transpose<perm=[1,0,2]>(x)  heads = Reshape(t, split)
        h = Transpose<perm=[1,0,2]>(heads)  g = Mul(h, gain)  s = Softmax<axis=1>(g)
        u = Transpose<perm=[1,0,2]>(s)  flat = Reshape(u, rows)  r = Softmax(flat)
        v = Reshape(r, back)  y = Transpose<perm=[1,0,2]>(v) }""",
    "recurrent": """(float[1,3,1] x, float[1,1,1] h) => (float[1,1,1] y)
        <float[1,4,1] w = {1, -1, 2, 1}, float[1,1,1] c = {0.5}> {
        t = Transpose<perm=[1,0,2]>(x)  all, y = LSTM<hidden_size=1>(t, w, w, , , h, c) }""",
    "squeezed output": """(float[1,1,3] x) => (float[3] y) { t = Squeeze(x)  y = Relu(t) }""",
    "write in place": """(float[1,3] x) => (float[1,3] y)
        <int64[1,2,2] places = {0, 0, 0, 2}, int64[2] columns = {1, 0}> {
        part = Gather<axis=1>(x, columns)  y = ScatterND(x, places, part) }""",
    "fixed grid": """(float[1,1,3,3] x) => (float[1,1,1,2] y)
        <float[1,1,2,2] grid = {0, 0.5, -0.5, 1}> { y = GridSample(x, grid) }""",
    "fixed indices": """(float[1,3] x) => (float[1,2] y) <int64[1,2] at = {2, 0}> {
        y = GatherElements<axis=1>(x, at) }""",
    "in a loop": """(float[1,4] x) => (float[1,4] y) <int64 n = {2}, bool yes = {1}> {
        y = Loop(n, yes, x) <body = step (int64 i, bool go, float[1,4] s)
            => (bool again, float[1,4] next) <int64[3] a = {1, 2, 2}, int64[2] b = {1, 4}> {
            again = Identity(go)  t = Reshape(s, a)  u = Softmax(t)  next = Reshape(u, b) }> }""",
}


@pytest.mark.parametrize("name", GRAPHS)
def test_batch_equals_its_items(name, tmp_path):
    original = parse(f"g {GRAPHS[name]}", 17)
    result, path = make_dynamic(original, tmp_path)
    assert result.succeeded, result.undone
    assert_batches(original, onnx.load(path))
    assert not make_dynamic(path, tmp_path)[0].changes


def test_output_that_gains_its_batch_is_verified_and_announced(tmp_path):
    result, _ = make_dynamic(
        parse(f"g {GRAPHS['squeezed output']}", 17), tmp_path, Validation(build=False)
    )
    assert result.comparison.status == "same"
    assert "now keeps that axis" in result.changes[0].notice


def test_batch_that_was_made_dynamic_by_hand(tmp_path):
    text = "g (float[batch,4] x) => (float[1,2,2] y) <int64[3] s = {1,2,2}> { y = Reshape(x, s) }"
    result, path = make_dynamic(parse(text, 17), tmp_path, Validation(build=False))
    assert result.comparison.status == "same"
    assert [finding.rule for finding in result.remaining.findings] == ["dynamic-input"]
    assert_batches(parse(text, 17), onnx.load(path), batch=1)


@pytest.mark.parametrize(
    "nodes",
    [
        "[mixer] y = ReduceMean<axes=[0]>(x)",
        "[mixer] y = Softmax<axis=0>(x)",
        "zero = Constant<value_int=0>()  [mixer] y = Gather(x, zero)",
        "[mixer] t = Squeeze(x)  y = Softmax(t)",
    ],
)
def test_node_that_mixes_items_is_named(nodes, tmp_path):
    result, _ = make_dynamic(parse(f"g (float[1,4] x) => (float[] y) {{ {nodes} }}", 17), tmp_path)
    assert not result.succeeded and not result.trtexec
    assert "'mixer'" in result.undone[0].reason
