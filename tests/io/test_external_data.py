import pytest
from onnx import TensorProto, helper

from onnxdoctor.commands.check import check_model
from onnxdoctor.commands.fix import Validation, fix_model
from onnxdoctor.config.options import parse_options
from onnxdoctor.errors import LfsPointer, UnreadableModel
from onnxdoctor.io import find_models, read
from onnxdoctor.runtime import tensorrt
from tests.io.samples import adder, external, first_weights, link, saved, weights

DATA = weights("w").raw_data


def write_file(path, content=DATA):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def data_of(path):
    file = read(path)
    return file.array(file.proto.graph.initializer[0]).tobytes()


@pytest.mark.parametrize("location", ["sub/w.bin", "./sub/w.bin", "sub/../sub/w.bin"])
def test_data_is_found_under_the_models_folder(tmp_path, location):
    write_file(tmp_path / "sub/w.bin", b"padding" + DATA)
    assert data_of(saved(external(location, offset=7), tmp_path / "m.onnx")) == DATA


def test_small_external_tensors_come_inline_for_shape_inference(tmp_path):
    write_file(tmp_path / "w.bin")
    model = external("w.bin", length=8)
    model.graph.initializer[0].dims[:] = [2]
    assert read(saved(model, tmp_path / "m.onnx")).proto.graph.initializer[0].raw_data == DATA[:8]


@pytest.mark.parametrize(
    ("location", "entries", "cause"),
    [
        ("../w.bin", {}, "outside"),
        ("sub/../../w.bin", {}, "outside"),
        ("..\\w.bin", {}, "outside"),
        ("{tmp}/w.bin", {}, "absolute"),
        ("C:w.bin", {}, "absolute"),
        ("", {}, "names no file"),
        ("w\0", {}, "names no file"),
        (".", {}, "not a regular file"),
        ("gone.bin", {}, "missing"),
        ("w.bin", {"offset": 1}, "too short"),
        ("w.bin", {"offset": -1}, "not a number"),
        ("w.bin", {"length": "9" * 5000}, "not a number"),
        ("w.bin", {"length": 8000}, "does not match"),
    ],
)
def test_bad_locations_are_rejected(tmp_path, location, entries, cause):
    write_file(tmp_path / "w.bin")
    write_file(tmp_path / "models/w.bin")
    model = external(location.format(tmp=tmp_path), **entries)
    with pytest.raises(UnreadableModel, match=cause):
        read(saved(model, tmp_path / "models/m.onnx"))


def test_an_attribute_that_misstates_its_type_is_checked_too(tmp_path):
    model = adder()
    attribute = helper.make_attribute("alpha", 1)
    attribute.t.CopyFrom(external("../w.bin").graph.initializer[0])
    model.graph.node[0].attribute.append(attribute)
    with pytest.raises(UnreadableModel, match="outside"):
        read(saved(model, tmp_path / "m.onnx"))


def test_a_reference_from_another_reading_is_rejected(tmp_path):
    path = saved(adder(), tmp_path / "m.onnx")
    first = read(path)
    reference = first.proto.graph.initializer[0]
    assert reference.data_location == TensorProto.EXTERNAL
    with pytest.raises(UnreadableModel, match="missing"):
        read(saved(first.proto, tmp_path / "forged.onnx"))
    with pytest.raises(ValueError, match="another model"):
        read(path).array(reference)


def test_a_model_in_memory_reads_nothing_from_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(write_file(tmp_path / "w.bin").parent)
    with pytest.raises(UnreadableModel, match="pass the model's path"):
        read(external("w.bin"))


def test_data_that_is_an_lfs_pointer_says_so(tmp_path):
    write_file(tmp_path / "w.bin", b"version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(LfsPointer, match=r"w\.bin"):
        read(saved(external("w.bin"), tmp_path / "m.onnx"))


@pytest.mark.parametrize("blob", ["models--a/blobs/2", "blobs/ab/2"])
def test_a_hub_cache_reads_through_its_links(tmp_path, blob):
    snapshot = tmp_path / "models--a/snapshots/abc/onnx"
    link(snapshot / "m.onnx", saved(external("w.bin"), tmp_path / "models--a/blobs/1"))
    link(snapshot / "w.bin", write_file(tmp_path / blob))
    assert data_of(snapshot / "m.onnx") == DATA


def test_a_store_with_a_folder_for_each_file_reads_too(tmp_path):
    link(tmp_path / "models/m.onnx", saved(external("w.bin"), tmp_path / ".dvc/cache/aa/1"))
    link(tmp_path / "models/w.bin", write_file(tmp_path / ".dvc/cache/bb/2"))
    assert data_of(tmp_path / "models/m.onnx") == DATA


@pytest.mark.parametrize("location", ["w.bin", "folder/private"])
def test_a_link_that_leaves_the_models_folder_is_not_followed(tmp_path, location):
    link(tmp_path / "download/w.bin", write_file(tmp_path / "private"))
    link(tmp_path / "download/folder", tmp_path)
    real = saved(external(location), tmp_path / "download/blobs/1")
    plain = saved(external(location), tmp_path / "download/m.onnx")
    for path in (plain, link(tmp_path / "download/linked.onnx", real)):
        with pytest.raises(UnreadableModel, match="links to a file outside"):
            read(path)


def test_a_link_that_loops_ends_the_search_for_models(tmp_path):
    link(tmp_path / "sub/again", tmp_path)
    assert find_models([tmp_path, saved(adder(), tmp_path / "m.onnx")]) == [tmp_path / "m.onnx"]


@pytest.mark.parametrize(("before", "after"), [(0, 0), (0, 64), (64, 0)])
def test_data_without_a_length_is_flagged_where_tensorrt_rejects_it(tmp_path, before, after):
    write_file(tmp_path / "w.bin", bytes(before) + DATA + bytes(after))
    path, fixed = saved(external("w.bin", offset=before), tmp_path / "m.onnx"), tmp_path / "f.onnx"
    options, flawed = parse_options(target=["rtx"]), after > 0
    assert [f.rule for f in check_model(path, options).findings] == ["unloadable-tensor"] * flawed
    assert fix_model(path, fixed, options, validation=Validation(False, False)).succeeded
    assert first_weights(fixed) == DATA
    if tensorrt.find_installed() is None:
        pytest.skip("TensorRT is not installed")
    assert tensorrt.build(path).status == ("refused" if flawed else "built")
    assert tensorrt.build(fixed).status == "built"
