import json
from pathlib import Path

import onnxruntime

from onnxdoctor.targets import list_installations
from tests.runner import run


def test_env_shows_what_is_found_and_the_target_that_follows(project):
    Path("onnxdoctor.toml").write_text('target = "jetpack-6.2"')
    found = json.loads(run("env", "--format", "json").out)
    assert found["onnxruntime"].endswith(onnxruntime.__version__)
    assert found["tensorrt"] == [each.product for each in list_installations()]
    assert [target["release"] for target in found["targets"]] == ["10.3"]
    assert any("no GPU" in advice for advice in found["advice"]) != bool(found["gpus"])
    assert not any("overwrite" in advice for advice in found["advice"])


def test_env_spots_two_onnxruntimes_and_a_tensorrt_that_does_not_load(project, monkeypatch):
    for name, version in (("onnxruntime_openvino", "1.20.0"), ("tensorrt", "10.3.0")):
        folder = project / f"{name}-{version}.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    (project / "tensorrt.py").write_text("raise ImportError('libnvinfer.so.10 is missing')")
    monkeypatch.syspath_prepend(project)
    ran = run("env")
    assert ran.code == 0
    assert "and onnxruntime-openvino are installed together" in ran.out
    assert "TensorRT 10.3.0 does not load: libnvinfer.so.10 is missing" in ran.out
