"""Broken, mistaken and awkward files, and interrupted writes, through the real command."""

import itertools
import json
import re
import subprocess
import sys
import time

import onnx
import pytest

from benchmarks.stress import bad_files
from tests.io.samples import model_of, saved, saved_with_data, weights

MAIN = "from onnxdoctor.__main__ import run; run()"


def run(*arguments, cwd, before=""):
    command = [sys.executable, "-c", f"{before}\n{MAIN}", *arguments]
    return subprocess.run(
        command, cwd=cwd, capture_output=True, encoding="utf-8", errors="replace", timeout=120
    )


@pytest.fixture(scope="module")
def bad(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bad")
    return folder, bad_files.write_all(folder)


def test_no_file_stops_the_others_from_being_checked(bad):
    folder, expected = bad
    done = run("check", *expected, "--target", "rtx", "--format", "json", cwd=folder)
    assert (done.returncode, done.stderr) == (2, "")
    models = json.loads(done.stdout)["models"]
    for (name, (exit_codes, _)), model in zip(expected.items(), models, strict=True):
        assert model["path"].replace("\\", "/") == name
        assert ["pass", "fail", "unreadable"].index(model["verdict"]) in exit_codes, model
        assert "internal-error" not in str(model)


# One process for all the files: starting one for each would take half a minute.
EACH_ALONE = """
import contextlib, io, json, sys
from onnxdoctor.cli import main
results = {}
for name in json.load(sys.stdin):
    output = io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        try:
            sys.argv[1:] = [word.format(name) for word in %r]
            main()
        except SystemExit as end:
            results[name] = end.code, output.getvalue()
print(json.dumps(results))
"""


def each_alone(words, folder, names):
    command = [sys.executable, "-c", EACH_ALONE % (words,)]
    done = subprocess.run(
        command, cwd=folder, input=json.dumps(list(names)), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_each_file_alone_gets_its_exit_code_and_names_its_cause(bad):
    _, expected = bad
    for name, (code, text) in each_alone(["check", "{}", "--target", "rtx"], *bad).items():
        assert code in expected[name].exit_codes, text
        assert re.search(expected[name].mentions, text, re.IGNORECASE), text
        assert not re.search(r"[\x00-\x09\x0b-\x1f]|^\s*::", text, re.MULTILINE), text


def test_fix_writes_a_readable_model_or_nothing(bad):
    folder, expected = bad
    words = ["fix", "{}", "-o", "{}.fixed", "--target", "rtx", "--no-verify"]
    for name, (code, text) in each_alone(words, folder, expected).items():
        assert (folder / f"{name}.fixed").exists() == (code != 2), text
        if code != 2:
            assert onnx.load(folder / f"{name}.fixed").graph.node


def big_model():
    """Listed backwards, so that `fix` has something to change."""
    names = ["x", *"abcdefg", "y"]
    nodes = [
        onnx.helper.make_node("Add", [source, f"w{index}"], [result])
        for index, (source, result) in enumerate(itertools.pairwise(names))
    ]
    model = model_of(nodes[::-1], [weights(f"w{index}", index, 1 << 20) for index in range(8)])
    for declared in (*model.graph.input, *model.graph.output):
        declared.type.tensor_type.shape.dim[0].dim_value = 1 << 20
    return model


def weights_in(path):
    return {tensor.name: tensor.raw_data for tensor in onnx.load(path).graph.initializer}


FIX_IN_PLACE = ["fix", "m.onnx", "-o", "m.onnx", "--target", "rtx", "--no-verify"]


@pytest.mark.parametrize("save", [saved, saved_with_data])
def test_a_kill_while_writing_leaves_the_model_whole(tmp_path, save):
    path = save(big_model(), tmp_path / "m.onnx")
    before = weights_in(path)
    with subprocess.Popen([sys.executable, "-c", MAIN, *FIX_IN_PLACE], cwd=tmp_path) as process:
        while process.poll() is None and not any(tmp_path.glob(".*.part")):
            time.sleep(0.001)
        process.kill()
    assert process.returncode != 0, "it finished before it could be killed"
    assert weights_in(path) == before


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
@pytest.mark.parametrize("save", [saved, saved_with_data])
def test_a_full_disk_leaves_everything_as_it_was(tmp_path, save):
    save(big_model(), tmp_path / "m.onnx")
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10**7, 10**7))"
    done = run(*FIX_IN_PLACE, cwd=tmp_path, before=limit)
    assert done.returncode == 2
    assert re.fullmatch(r"error: cannot write m\.onnx: .*\n", done.stderr)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before
