import os
import tempfile
from pathlib import Path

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
    before = names_in(tmp_path)
    in_use = file.array(file.proto.graph.initializer[1])
    del file.proto.graph.initializer[0]
    for _ in range(2):
        file.write(file.proto, tmp_path / "m.onnx")
        assert first_weights(tmp_path / "m.onnx") == big.raw_data
    assert in_use.tobytes() == big.raw_data
    assert names_in(tmp_path) == before


def test_the_data_of_a_renamed_input_is_spared(tmp_path):
    original = saved_with_data(adder(), tmp_path / "m.onnx").rename(tmp_path / "original.onnx")
    file = read(original)
    file.write(with_new_weights(file), tmp_path / "m.onnx")
    assert (first_weights(original), first_weights(tmp_path / "m.onnx")) == (OLD, NEW)
    with pytest.raises(WriteFailed, match="input's weights"):
        file.write(file.proto, tmp_path / "m.onnx.data")


def test_the_model_is_whole_after_every_step_of_replacing_it(tmp_path, monkeypatch):
    path = saved_with_data(adder(), tmp_path / "m.onnx")
    file, seen, replace = read(path), [], Path.replace
    proto = with_new_weights(file)
    # Moves the weights within the data file, so that a mixed pair would read wrongly.
    proto.graph.initializer.insert(0, file.hold(np.zeros(2048, np.float32)))

    def replace_and_look(source, destination):
        replace(source, destination)
        seen.append(onnx.load(path).graph.initializer[-1].raw_data)

    monkeypatch.setattr(Path, "replace", replace_and_look)
    file.write(proto, path)
    assert seen == [NEW] * 3


@pytest.mark.parametrize("failing_step", range(3))
def test_a_failed_rename_leaves_a_whole_model(tmp_path, monkeypatch, failing_step):
    path = saved_with_data(adder(), tmp_path / "m.onnx")
    file, steps, replace = read(path), iter(range(3)), Path.replace

    def replace_or_fail(source, destination):
        if next(steps) == failing_step:
            raise PermissionError(13, "in use")
        replace(source, destination)

    monkeypatch.setattr(Path, "replace", replace_or_fail)
    with pytest.raises(WriteFailed, match="in use"):
        file.write(with_new_weights(file), path)
    assert first_weights(path) == (NEW if failing_step else OLD)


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


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_or_device_is_never_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    file = read(adder())
    with pytest.raises(WriteFailed, match="not a regular file"):
        file.write(file.proto, tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()
