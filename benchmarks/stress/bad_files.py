"""Small broken, mistaken or awkward model files, and what `check` owes each.

Foreign formats are look-alikes with the right magic bytes, not loadable models. Every link and
external data location points at a file inside the folder.
"""

import gzip
import hashlib
import io
import json
import pickle
import re
import struct
import zipfile
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node

from onnxdoctor.io import wire

CLEAN, FINDINGS, UNREADABLE = [0], [1], [2]
REJECTED = FINDINGS + UNREADABLE
WEIGHTS = np.random.default_rng(0).random((32, 32), dtype=np.float32)
NOISE = np.random.default_rng(1).bytes(4096)


def value(name, shape=(1, 32), dtype=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape)


def model_of(nodes, initializers=(), opset=17, ir_version=8):
    graph = helper.make_graph(nodes, "main", [value("x")], [value("y")], initializers)
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)


def good(**versions):
    nodes = [make_node("MatMul", ["x", "w"], ["h"], "fc"), make_node("Relu", ["h"], ["y"], "act")]
    return model_of(nodes, [numpy_helper.from_array(WEIGHTS, "w")], **versions)


def external(location):
    model = good()
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, text in (("location", location), ("offset", 0), ("length", WEIGHTS.nbytes)):
        tensor.external_data.add(key=key, value=str(text))
    return model


def field(number, payload):
    return wire.encode_header(number, len(payload)) + payload


def nested_ifs(depth):
    """Built from bytes, because protobuf refuses to copy messages this deep."""

    def leaf(output):
        return helper.make_graph([make_node("Relu", ["x"], [output])], output, [], [value(output)])

    def if_node(output, then_bytes):
        node = make_node("If", ["cond"], [output], else_branch=leaf(f"else_{output}"))
        branch = onnx.AttributeProto(name="then_branch", type=onnx.AttributeProto.GRAPH)
        attribute = branch.SerializeToString() + field(6, then_bytes)
        return field(1, node.SerializeToString() + field(5, attribute))

    graph = leaf("t0").SerializeToString()
    for level in range(1, depth):
        shell = helper.make_graph([], f"g{level}", [], [value(f"t{level}")])
        graph = shell.SerializeToString() + if_node(f"t{level}", graph)
    model = model_of([])
    model.graph.input.append(value("cond", (), TensorProto.BOOL))
    graph = model.graph.SerializeToString() + if_node("y", graph)
    model.ClearField("graph")
    return model.SerializeToString() + field(7, graph)


def flagged(name):
    """A valid model with one node TensorRT lacks, so that a report prints `name`."""
    model = model_of([make_node("Det", ["x"], ["y"], name)])
    model.graph.input[0].CopyFrom(value("x", (2, 3, 3)))
    model.graph.output[0].CopyFrom(value("y", (2,)))
    return model


class Expected(NamedTuple):
    exit_codes: list[int]
    # A pattern, in any letter case, for a message that names the cause. It never matches the file's
    # own name, so echoing that earns nothing.
    mentions: str


class Cases:
    def __init__(self, folder):
        self.folder = folder
        self.expected = {}

    def path(self, name):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        return path

    def write(self, name, content):
        if isinstance(content, onnx.ModelProto):
            content = content.SerializeToString()
        self.path(name).write_bytes(content.encode() if isinstance(content, str) else content)

    def add(self, name, content, exits, mentions=""):
        assert not (mentions and re.search(mentions, name, re.I)), name
        if content is not None:
            self.write(name, content)
        self.expected[name] = Expected(exits, mentions)


def not_a_model(cases):
    whole = good().SerializeToString()
    pointer = (
        "version https://git-lfs.github.com/spec/v1\n"
        f"oid sha256:{hashlib.sha256(whole).hexdigest()}\nsize {len(whole)}\n"
    )
    page = "<!DOCTYPE html>\n<html><head><title>404</title></head><body>Not Found</body></html>\n"
    checkpoint = io.BytesIO()
    with zipfile.ZipFile(checkpoint, "w") as archive:
        archive.writestr(zipfile.ZipInfo("archive/data.pkl"), pickle.dumps({"epoch": 3}, 2))
        archive.writestr(zipfile.ZipInfo("archive/data/0"), WEIGHTS.tobytes())
        archive.writestr(zipfile.ZipInfo("archive/version"), "3\n")
    entry = {"dtype": "F32", "shape": WEIGHTS.shape, "data_offsets": [0, WEIGHTS.nbytes]}
    header = json.dumps({"w": entry}).encode()
    safetensors = struct.pack("<Q", len(header)) + header + WEIGHTS.tobytes()

    for name, content, mentions in (
        ("nothing.onnx", b"", r"\bempty\b|\b(0|zero) bytes"),
        ("half_download.onnx", whole[: len(whole) // 2], r"truncat|incomplete|cut (off|short)"),
        ("pointer.onnx", pointer, r"\blfs\b"),
        ("error_404.onnx", page, r"html|web page"),
        ("checkpoint.onnx", checkpoint.getvalue(), r"\bzip\b|torch"),
        ("hub_weights.onnx", safetensors, r"safetensors"),
        ("mobile.onnx", b"\x1c\0\0\0TFL3" + NOISE, r"tf ?lite|tensorflow lite|litert"),
        ("mobile.ort", b"\x14\0\0\0ORTM" + NOISE, r"\bort[ -](format|model)|runtime.{0,9}format"),
        ("packed.onnx", gzip.compress(whole, mtime=0), r"gzip|compressed"),
        ("built.onnx", b"ftrt\0\0\0\0" + NOISE, r"(tensorrt|trt|serialized) (engine|plan)"),
    ):
        cases.add(name, content, UNREADABLE, mentions)


def unusual_forms(cases):
    # onnx.load reads these by their extension, but TensorRT does not.
    for name, form, mentions in (
        ("saved.txtpb", "textproto", r"\btext(ual|proto)?\b"),
        ("saved.onnxtxt", "onnxtxt", r"\btext(ual)?\b"),
        ("saved.json", "json", r"(?<!\.)\bjson\b"),
    ):
        onnx.save(good(), cases.path(name), format=form)
        cases.add(name, None, REJECTED, mentions)
    cases.add("UPPER.ONNX", good(), CLEAN)
    cases.add("my modèle 模型 (v2) [final].onnx", good(), CLEAN)


def hub_cache(cases):
    for name, content in (
        ("model.onnx", external("model.onnx_data").SerializeToString()),
        ("model.onnx_data", WEIGHTS.tobytes()),
    ):
        blob = f"blobs/{hashlib.sha256(content).hexdigest()}"
        cases.write(f"hub/{blob}", content)
        link = cases.path(f"hub/snapshots/0123abc/{name}")
        try:
            link.symlink_to(f"../../{blob}")
        except OSError:  # Without the right to make links, the hub's own cache copies too.
            link.write_bytes(content)
    cases.add("hub/snapshots/0123abc/model.onnx", None, CLEAN)


def external_data(cases):
    absent = r"(missing|not found|not exist|no such file)"
    mentions = rf"gone\.bin[\s\S]{{0,120}}{absent}|{absent}[\s\S]{{0,120}}gone\.bin"
    cases.add("data_absent.onnx", external("gone.bin"), REJECTED, mentions)
    cases.write("half.bin", WEIGHTS.tobytes()[: WEIGHTS.nbytes // 2])
    mentions = r"truncat|too (short|small)|shorter|exceeds|(past|beyond) the end"
    cases.add("data_half.onnx", external("half.bin"), REJECTED, mentions)
    cases.write("shared.bin", WEIGHTS.tobytes())
    cases.add("sub/data_dotdot.onnx", external("../shared.bin"), REJECTED, r"outside|escapes")
    location = cases.folder.resolve() / "shared.bin"
    mentions = r"absolute|outside|(should|must) be (a )?relative"
    cases.add("sub/data_rooted.onnx", external(location), REJECTED, mentions)


def broken_graphs(cases):
    nodes = [make_node("Add", ["x", "y"], ["h"], "a"), make_node("Relu", ["h"], ["y"], "b")]
    cases.add("feeds_itself.onnx", model_of(nodes), REJECTED, r"cycl|circular")

    nodes = [make_node("Add", ["x", "ghost"], ["y"], "a")]
    cases.add("dangling.onnx", model_of(nodes), REJECTED, r"ghost")

    nodes = [make_node("Relu", ["x"], ["y"], "a"), make_node("Tanh", ["x"], ["y"], "b")]
    mentions = r"duplicate|more than (once|one)|multiple times|twice|\bssa\b|not unique"
    cases.add("same_output.onnx", model_of(nodes), REJECTED, mentions)

    # TensorRT-RTX builds the next four although they are not valid ONNX: a warning will do.
    model = good()
    model.graph.node.reverse()
    cases.add("backwards.onnx", model, CLEAN + FINDINGS, r"topolog|unsorted|not sorted|of order")

    model = good()
    model.ClearField("opset_import")
    mentions = r"(no|missing|without|specify)( an?)? opset|opset.{0,30}missing"
    cases.add("no_imports.onnx", model, CLEAN + REJECTED, mentions)

    # 99 must come with a verdict on it: a summary line "opset 99" names no cause.
    new = r"(newer|higher|unsupported|not supported|not known|exceeds|above|up to|\btill)"
    for name, model, what in (
        ("future_ir.onnx", good(ir_version=99), r"\bir.?version"),
        ("future_opset.onnx", good(opset=99), r"\bopset"),
    ):
        cases.add(name, model, CLEAN + REJECTED, rf"{what}.{{0,80}}{new}|{new}.{{0,80}}{what}")

    model = good()
    model.graph.initializer[0].raw_data = WEIGHTS.tobytes()[:100]
    mentions = r"raw.?data|size mismatch|(does not|doesn't) match|\b100 bytes"
    cases.add("wrong_dims.onnx", model, REJECTED, mentions)


def expensive_graphs(cases):
    # 25 levels are valid ONNX but too many for TensorRT; 200 are too many for protobuf.
    cases.add("if_25.onnx", nested_ifs(25), FINDINGS, r"\bnest|depth|too deep")
    cases.add("if_200.onnx", nested_ifs(200), REJECTED, r"\bnest|depth|too deep")

    def call():
        return make_node("Again", ["x"], ["y"], domain="local")

    model = model_of([call()])
    model.opset_import.add(domain="local", version=1)
    function = helper.make_function("local", "Again", ["x"], ["y"], [call()], model.opset_import)
    model.functions.append(function)
    cases.add("function_self.onnx", model, REJECTED, r"recursi|cycl|calls itself")

    # 2**38 floats are 1 TiB. Any verdict will do, as long as nothing evaluates it.
    nodes = [
        make_node("ConstantOfShape", ["dims"], ["filled"], "fill"),
        make_node("ReduceSum", ["filled"], ["total"], "sum", keepdims=0),
        make_node("Add", ["x", "total"], ["y"], "add"),
    ]
    dims = numpy_helper.from_array(np.array([2**19, 2**19], np.int64), "dims")
    cases.add("terabyte.onnx", model_of(nodes, [dims]), CLEAN + FINDINGS)


def awkward_names(cases):
    for kind, name in (
        ("html", '<script>document.title="x"</script><b>&"node'),
        ("markup", "block[/red][bold]node"),
        ("escapes", "\x1b[2J\x1b[31mnode\x1b]0;title\x07"),
        ("newlines", "node\n::error::from a node name\r\nnext"),
    ):
        cases.add(f"names_{kind}.onnx", flagged(name), FINDINGS, r"\bDet\b")
    content = flagged("node_????").SerializeToString().replace(b"????", "卷积".encode("gbk"))
    cases.add("names_gbk.onnx", content, REJECTED, r"\bDet\b|utf-?8")


def write_all(folder):
    """What is expected of each file, by its path relative to `folder`."""
    cases = Cases(folder)
    for write in (
        not_a_model,
        unusual_forms,
        hub_cache,
        external_data,
        broken_graphs,
        expensive_graphs,
        awkward_names,
    ):
        write(cases)
    return cases.expected
