import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from onnxdoctor.errors import WriteFailed
from onnxdoctor.io import disk, read, store, wire
from onnxdoctor.io.tensors import walk_tensors
from tests.io.samples import adder, everywhere, first_weights, link, saved, saved_with_data, weights

OLD, NEW = weights("w", 0).raw_data, weights("w", 1).raw_data


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def with_new_weights(file):
    tensor = file.proto.graph.initializer[0]
    tensor.CopyFrom(file.hold(np.frombuffer(NEW, np.float32)))
    tensor.name = "w"
    return file.proto


def test_an_unchanged_model_is_written_byte_for_byte(tmp_path):
    path = saved(everywhere(), tmp_path / "m.onnx")
    for source in (path, everywhere()):
        file = read(source)
        file.write(file.proto, tmp_path / "out.onnx")
        assert (tmp_path / "out.onnx").read_bytes() == path.read_bytes()


def test_a_held_view_is_written_in_row_major_order(tmp_path):
    file = read(adder())
    array = np.arange(6000, dtype=np.float32).reshape(2, 3000).T
    file.proto.graph.initializer.append(file.hold(array))
    file.write(file.proto, tmp_path / "out.onnx")
    written = onnx.load(tmp_path / "out.onnx").graph.initializer[1]
    np.testing.assert_array_equal(numpy_helper.to_array(written), array)


def test_a_model_over_the_limit_gets_a_data_file(tmp_path, monkeypatch):
    file = read(saved(everywhere(), tmp_path / "m.onnx"))
    monkeypatch.setattr(wire, "MAX_MESSAGE_BYTES", 150_000)
    file.write(file.proto, tmp_path / "out.onnx")
    assert names_in(tmp_path) == ["m.onnx", "out.onnx", "out.onnx.data"]
    written = walk_tensors(onnx.load(tmp_path / "out.onnx"))
    for ours, theirs in zip(written, walk_tensors(everywhere()), strict=True):
        np.testing.assert_array_equal(*map(numpy_helper.to_array, (ours, theirs)), strict=True)


def test_external_data_stays_external_and_runs_and_repeats(tmp_path):
    path, out = saved_with_data(adder(), tmp_path / "m.onnx"), tmp_path / "out.onnx"
    contents = set()
    for _ in range(2):
        file = read(path)
        file.write(file.proto, out)
        contents.add((out.read_bytes(), (tmp_path / "out.onnx.data").read_bytes()))
    assert len(contents) == 1
    assert names_in(tmp_path) == ["m.onnx", "m.onnx.data", "out.onnx", "out.onnx.data"]
    (y,) = onnxruntime.InferenceSession(out).run(None, {"x": np.zeros(2048, np.float32)})
    assert y.tobytes() == OLD


@pytest.mark.parametrize("may_map", [disk.MAY_MAP, False])
@pytest.mark.parametrize("save", [saved, saved_with_data])
def test_the_output_can_be_the_input_again_and_again(tmp_path, monkeypatch, save, may_map):
    monkeypatch.setattr(disk, "MAY_MAP", may_map)
    model = adder()
    big = weights("big", 2, count=1 << 17)
    model.graph.initializer.append(big)
    file = read(save(model, tmp_path / "m.onnx"))
    in_use = file.array(file.proto.graph.initializer[1])
    del file.proto.graph.initializer[0]
    for _ in range(2):
        file.write(file.proto, tmp_path / "m.onnx")
        assert first_weights(tmp_path / "m.onnx") == big.raw_data
    assert in_use.tobytes() == big.raw_data
    assert len(names_in(tmp_path)) == (3 if save is saved_with_data else 1)


def test_the_data_of_a_renamed_input_is_spared(tmp_path):
    original = saved_with_data(adder(), tmp_path / "m.onnx").rename(tmp_path / "original.onnx")
    file = read(original)
    file.write(with_new_weights(file), tmp_path / "m.onnx")
    assert (first_weights(original), first_weights(tmp_path / "m.onnx")) == (OLD, NEW)
    with pytest.raises(WriteFailed, match="input's weights"):
        file.write(file.proto, tmp_path / "m.onnx.data")


@pytest.mark.parametrize("output", ["m.onnx", "out.onnx"])
def test_a_copy_of_the_replaced_model_keeps_its_weights(tmp_path, output):
    source, path = saved_with_data(adder(), tmp_path / "m.onnx"), tmp_path / output
    file = read(source)
    file.write(file.proto, path)
    backup = shutil.copy(path, tmp_path / "backup.onnx")
    for _ in range(3):
        file = read(source)
        data = file.write(with_new_weights(file), path)
        assert (first_weights(backup), first_weights(path)) == (OLD, NEW)
        assert data == (tmp_path / f"{output}.1.data", (tmp_path / f"{output}.data",))
    assert not (tmp_path / f"{output}.2.data").exists()


@pytest.mark.parametrize("make_link", [link, Path.hardlink_to])
def test_an_equal_data_file_is_not_shared_if_onnx_would_reject_it(tmp_path, make_link):
    file = read(saved_with_data(adder(), tmp_path / "m.onnx"))
    make_link(tmp_path / "out.onnx.data", Path(shutil.copy(file.data_paths[0], tmp_path / "blob")))
    assert file.write(file.proto, tmp_path / "out.onnx").used.name == "out.onnx.1.data"
    assert first_weights(tmp_path / "out.onnx") == OLD


def test_a_link_to_the_output_never_reads_the_old_data_as_the_new(tmp_path):
    source = saved_with_data(adder(), tmp_path / "m.onnx")
    (tmp_path / "store").mkdir()
    target = source.rename(tmp_path / "store/m.onnx")
    file = read(link(source, target))
    assert file.write(with_new_weights(file), target).used.name == "m.onnx.1.data"


def test_a_scratch_copy_takes_the_place_of_the_last(tmp_path):
    file = read(saved_with_data(adder(), tmp_path / "m.onnx"))
    file.write(file.proto, tmp_path / "out.onnx", scratch=True)
    file.write(with_new_weights(file), tmp_path / "out.onnx", scratch=True)
    assert names_in(tmp_path) == ["m.onnx", "m.onnx.data", "out.onnx", "out.onnx.data"]
    assert first_weights(tmp_path / "out.onnx") == NEW


@pytest.mark.parametrize("step", ["rename", "replace"])
def test_a_failed_rename_leaves_everything_as_it_was(tmp_path, monkeypatch, step):
    path = saved_with_data(adder(), tmp_path / "m.onnx")
    file = read(path)
    monkeypatch.setattr(Path, step, mock.Mock(side_effect=PermissionError(13, "in use")))
    with pytest.raises(WriteFailed, match="in use"):
        file.write(with_new_weights(file), path)
    assert (first_weights(path), names_in(tmp_path)) == (OLD, ["m.onnx", "m.onnx.data"])


def nest_graphs(model, levels):
    graph = model.graph
    for _ in range(levels):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch").g
        graph.name = "branch"


def nest_types(model):
    declared = model.graph.value_info.add(name="deep").type
    for _ in range(60):
        declared = declared.sequence_type.elem_type
    declared.tensor_type.elem_type = 1


@pytest.mark.parametrize("save", [saved, saved_with_data])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda model: nest_graphs(model, 32), "more than 31 deep"),
        (lambda model: nest_graphs(model, 200), "more than 31 deep"),
        (nest_types, "cannot be read back"),
        (lambda model: model.graph.initializer[0].dims.append(2), "cannot be read back.*'w'"),
    ],
)
def test_what_cannot_be_read_back_is_not_published(tmp_path, save, damage, cause):
    path = save(adder(), tmp_path / "m.onnx")
    before, file = {each: each.read_bytes() for each in tmp_path.iterdir()}, read(path)
    damage(with_new_weights(file))
    with pytest.raises(WriteFailed, match=cause) as raised:
        file.write(file.proto, path)
    assert "export" not in str(raised.value)
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == before


def test_the_deepest_model_that_is_read_is_written(tmp_path):
    file = read(adder())
    nest_graphs(file.proto, 31)
    file.write(file.proto, tmp_path / "m.onnx")
    assert first_weights(tmp_path / "m.onnx") == OLD


def test_a_link_is_replaced_and_its_target_left_alone(tmp_path):
    blob = saved(adder(), tmp_path / "blob")
    file = read(link(tmp_path / "m.onnx", blob))
    file.write(with_new_weights(file), tmp_path / "m.onnx")
    assert (first_weights(blob), first_weights(tmp_path / "m.onnx")) == (OLD, NEW)


def test_an_earlier_outputs_permissions_are_kept(tmp_path):
    path = saved(adder(), tmp_path / "m.onnx")
    path.chmod(0o600)
    mode, file = path.stat().st_mode, read(adder())
    file.write(file.proto, path)
    assert path.stat().st_mode == mode


@pytest.mark.parametrize(("name", "cause"), [("", "a folder"), ("no/m.onnx", "does not exist")])
def test_an_impossible_destination_is_explained(tmp_path, name, cause):
    file = read(adder())
    with pytest.raises(WriteFailed, match=cause):
        file.write(file.proto, tmp_path / name)
    assert names_in(tmp_path) == []


def test_held_arrays_past_a_limit_go_to_temporary_files(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MAX_HELD_BYTES", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    file, array = read(adder()), np.arange(60_000, dtype=np.float32).reshape(2, -1).T
    tensor = file.hold(array)
    assert len(names_in(tmp_path)) == 1
    np.testing.assert_array_equal(file.array(tensor), array)
    del file
    assert names_in(tmp_path) == []


def test_held_arrays_stay_in_memory_without_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MAX_HELD_BYTES", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    file, array = read(adder()), np.arange(60_000, dtype=np.float32)
    np.testing.assert_array_equal(file.array(file.hold(array)), array)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_or_device_is_never_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    file = read(adder())
    with pytest.raises(WriteFailed, match="not a regular file"):
        file.write(file.proto, tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()
