import gzip
import io
import os
import pickle
import tarfile
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from onnxdoctor.errors import LfsPointer, UnreadableModel, UsageError
from onnxdoctor.io import arrays, compute_byte_size, disk, find_models, read, store
from onnxdoctor.io.tensors import walk_tensors
from tests.io.samples import adder, everywhere, model_of, saved, typed, weights

NUMERIC_TYPES = sorted(set(helper.get_all_tensor_dtypes()) - {TensorProto.STRING})


def test_big_tensors_stay_on_disk_wherever_they_are(tmp_path):
    model = everywhere()
    file = read(saved(model, tmp_path / "m.onnx"))
    light, whole = list(walk_tensors(file.proto)), list(walk_tensors(model))
    assert len(light) == 24
    assert max(tensor.ByteSize() for tensor in light) < 100
    for ours, theirs in zip(light, whole, strict=True):
        np.testing.assert_array_equal(file.array(ours), numpy_helper.to_array(theirs), strict=True)
    assert file.filled(file.proto) == model


def test_a_model_in_memory_is_left_as_it_was():
    model = everywhere()
    file = read(model)
    assert file.filled(file.proto) == model
    file.proto.graph.name = "changed"
    assert model == everywhere()
    assert file.path is None


@pytest.mark.parametrize("data_type", NUMERIC_TYPES)
@pytest.mark.parametrize("count", [0, 5, 20_001])
def test_every_type_reads_as_onnx_reads_it(tmp_path, data_type, count):
    in_field = typed("typed", data_type, count)
    expected = numpy_helper.to_array(in_field)
    raw = numpy_helper.from_array(expected, "raw")
    file = read(saved(model_of([], [in_field, raw]), tmp_path / "m.onnx"))
    assert compute_byte_size(raw) == len(raw.raw_data)
    for tensor in (*file.proto.graph.initializer, file.hold(expected)):
        array = file.array(tensor)
        assert (array.dtype, array.shape) == (expected.dtype, expected.shape)
        assert array.tobytes() == expected.tobytes()
        assert not array.flags.writeable


def test_strings_that_are_not_utf8_survive_as_arrays():
    tensor = TensorProto(data_type=TensorProto.STRING, dims=[2], string_data=[b"a", b"\xff"])
    file = read(adder())
    assert file.hold(file.array(tensor)) == tensor


@pytest.mark.parametrize("may_map", [disk.MAY_MAP, False])
def test_a_renamed_and_reshaped_copy_still_reads(tmp_path, monkeypatch, may_map):
    monkeypatch.setattr(disk, "MAY_MAP", may_map)
    tensor = weights("w", count=1 << 17)
    file = read(saved(model_of([], [tensor]), tmp_path / "m.onnx"))
    copy = TensorProto()
    copy.CopyFrom(file.proto.graph.initializer[0])
    copy.name, copy.dims[:] = "other", [2, 1 << 16]
    assert file.array(copy).shape == (2, 1 << 16)
    assert file.array(copy).tobytes() == tensor.raw_data


def test_a_file_that_changes_after_reading_is_noticed(tmp_path):
    file = read(saved(adder(), tmp_path / "m.onnx"))
    saved(everywhere(), tmp_path / "m.onnx")
    with pytest.raises(UnreadableModel, match="changed while in use"):
        file.array(file.proto.graph.initializer[0])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("theirs", "ours"), [("onnxtxt", "text"), ("textproto", "textproto"), ("json", "json")]
)
def test_text_formats_are_known_by_content(tmp_path, theirs, ours, encoding):
    text = onnx.serialization.registry.get(theirs).serialize_proto(adder()).decode()
    (tmp_path / "m.onnx").write_text(text, encoding=encoding, newline="\r\n")
    file = read(tmp_path / "m.onnx")
    assert file.format == ours
    assert file.proto.graph.node[0].op_type == "Add"
    expected = numpy_helper.to_array(weights("w"))
    np.testing.assert_allclose(file.array(file.proto.graph.initializer[0]), expected, rtol=1e-5)


def test_names_that_are_not_utf8_read_as_text_and_are_written_back(tmp_path):
    nodes = [
        helper.make_node("Add", ["x", "w??"], ["h"], "n??"),
        helper.make_node("Relu", ["h"], ["y"], "n\\xbe\\xed"),
    ]
    model = model_of(nodes, [weights("w??")])
    model.producer_name = "p??"
    content = model.SerializeToString()
    for letter in (b"w", b"n", b"p"):
        content = content.replace(b"\x03" + letter + b"??", b"\x03" + letter + b"\xbe\xed")
    (tmp_path / "m.onnx").write_bytes(content)
    for source in (tmp_path / "m.onnx", onnx.load_from_string(content)):
        file = read(source)
        graph = file.proto.graph
        assert graph.node[0].input[1] == graph.initializer[0].name == "w\\xbe\\xed"
        assert [node.name for node in graph.node] == ["n\\xbe\\xed_", "n\\xbe\\xed"]
        file.write(file.proto, tmp_path / "out.onnx")
        assert (tmp_path / "out.onnx").read_bytes() == content
        assert file.filled(file.proto).SerializeToString() == content


def make_zip(name):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(zipfile.ZipInfo(name), "content")
    return content.getvalue()


def make_npy():
    content = io.BytesIO()
    np.save(content, np.zeros(3))
    return content.getvalue()


WHOLE = adder().SerializeToString()
NOT_MODELS = {
    "empty": b"",
    "truncated: it has 5,000 bytes": WHOLE[:5000],
    "truncated: it has 1 ": WHOLE[:1],
    "ends in zeros": WHOLE[:2] + bytes(9000),
    "filled with zeros": bytes(9000),
    "corrupt at byte": WHOLE.replace(b"\x12\x04main", b"\x17\x04main"),
    "no graph": WHOLE[:2],
    "a single tensor": weights("input").SerializeToString(),
    "HTML": b"\n <!doctype html><html>",
    "a text file that starts with 'Entry not found'": b"Entry not found",
    "JSON but not a valid ONNX": b'{"error": "Invalid username or password."}',
    "ONNX text but not a valid": b"<ir_version: 8> g (float x) => (float y) { y = Relu(x }",
    "protobuf text but not a valid": b"ir_version: 8 graph { nodes {} }",
    "nested more than": b"<ir_version: 8> g (" + b"seq(" * 100_000,
    "PyTorch checkpoint": make_zip("model/data.pkl"),
    "zip archive": make_zip("model.onnx"),
    "pickle": pickle.dumps({}),
    "gzip": gzip.compress(WHOLE, mtime=0),
    "tar archive": tarfile.TarInfo("model.onnx").tobuf(),
    "NumPy array": make_npy(),
    "nor any format": np.random.default_rng(0).bytes(5000),
}


@pytest.mark.parametrize("cause", NOT_MODELS)
def test_a_file_that_is_not_a_model_gets_one_line_with_the_cause(tmp_path, cause):
    (tmp_path / "m.onnx").write_bytes(NOT_MODELS[cause])
    with pytest.raises(UnreadableModel, match=cause) as raised:
        read(tmp_path / "m.onnx")
    assert str(raised.value).startswith("m.onnx ")
    assert str(raised.value).isprintable()


def test_an_lfs_pointer_has_its_own_error(tmp_path):
    (tmp_path / "m.onnx").write_text("version https://git-lfs.github.com/spec/v1\nsize 3\n")
    with pytest.raises(LfsPointer, match="git lfs pull"):
        read(tmp_path / "m.onnx")


def test_a_misspelt_path_suggests_its_neighbour(tmp_path):
    saved(adder(), tmp_path / "model.onnx")
    with pytest.raises(UnreadableModel, match=r"Did you mean 'model\.onnx'"):
        read(tmp_path / "modle.onnx")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_rejected_rather_than_waited_on(tmp_path):
    os.mkfifo(tmp_path / "m.onnx")
    with pytest.raises(UnreadableModel, match="pipe"):
        read(tmp_path / "m.onnx")


@pytest.mark.parametrize("count", [3, 6000])
@pytest.mark.parametrize("kind", ["raw", "floats", "varints"])
def test_data_that_does_not_match_its_dims_is_rejected(tmp_path, kind, count):
    data_type = TensorProto.INT32 if kind == "varints" else TensorProto.FLOAT
    tensor = weights("w", count=count) if kind == "raw" else typed("w", data_type, count)
    tensor.dims[0] += 1
    model = adder()
    model.graph.initializer[0].CopyFrom(tensor)
    for source in (model, saved(model, tmp_path / "m.onnx")):
        with pytest.raises(UnreadableModel, match="'w' does not match"):
            read(source)


def test_folders_stand_for_their_models_in_a_stable_order(tmp_path):
    wanted = ["B.ONNX", "a b/模型.onnx", "z.onnx"]
    for name in [*wanted, "z.onnx.data", "._z.onnx", ".git/x.onnx", "env/site-packages/x.onnx"]:
        saved(adder(), tmp_path / name)
    named = tmp_path / "absent.bin"
    found = find_models([named, tmp_path, tmp_path / "z.onnx"])
    assert found == [named, *sorted(tmp_path / name for name in wanted)]


def test_a_folder_without_models_is_a_mistake(tmp_path):
    with pytest.raises(UsageError, match=r"no \.onnx file"):
        find_models([tmp_path])


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("name", ["INT4", "INT8", "FLOAT16", "FLOAT", "INT64", "COMPLEX64"])
def test_any_span_of_a_tensor_can_be_read_alone(tmp_path, monkeypatch, name, raw):
    monkeypatch.setattr(arrays, "CHUNK_ELEMENTS", 1001)
    monkeypatch.setattr(store, "_VARINT_BLOCK", 97)
    data_type = onnx.TensorProto.DataType.Value(name)
    values = np.random.default_rng(0).integers(-8, 8, 9999)
    values = values.astype(onnx.helper.tensor_dtype_to_np_dtype(data_type))
    typed = onnx.helper.make_tensor("w", data_type, [9999], values)
    tensor = onnx.numpy_helper.from_array(values, "w") if raw else typed
    file = read(saved(model_of([], [tensor]), tmp_path / "m.onnx"))
    [stored] = file.proto.graph.initializer
    assert [len(chunk) for chunk in file.chunks(stored)] == [1001] * 9 + [990]
    for found in (file.array(stored), np.concatenate(list(file.chunks(stored)))):
        assert (found.dtype, found.tolist()) == (values.dtype, values.tolist())
    for start, stop in [(0, 1), (3, 4), (97, 5001), (9998, 9999)]:
        assert file.read_elements(stored, start, stop).tolist() == values[start:stop].tolist()


@pytest.mark.parametrize("count", [5999, 6001])
def test_a_wrong_number_of_varints_is_found_in_any_span(tmp_path, count):
    tensor = onnx.TensorProto(name="w", data_type=7, dims=[6000], int64_data=[-1, 1] * 3001)
    del tensor.int64_data[count:]
    file = read(saved(model_of([], [tensor]), tmp_path / "m.onnx"))
    with pytest.raises(UnreadableModel, match=f"'w' is corrupt: it has {count} values"):
        file.read_elements(file.proto.graph.initializer[0], 0, 8)
