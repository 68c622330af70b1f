import os

import pytest

import onnxdoctor
from benchmarks.builds import CachedBuilder, get_installed_version
from onnxdoctor.targets import find_release
from tests.runner import GOOD, model


def pytest_sessionstart(session):
    """Without TensorRT-RTX, the tests that hold the rules to real builds would only skip."""
    if os.environ.get("REQUIRE_TENSORRT") and not hasattr(session.config, "workerinput"):
        build = onnxdoctor.check(model(GOOD), target="rtx", build=True).build
        if (build.status, build.release) != ("built", "rtx"):
            found = build.reason or build.runtime
            pytest.exit(f"REQUIRE_TENSORRT is set, but TensorRT-RTX does not build: {found}", 1)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty current folder, in an environment that asks for no particular output."""
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    for name in ("NO_COLOR", "FORCE_COLOR", "TERM", "COLUMNS", "GITHUB_WORKSPACE"):
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture(scope="session")
def rtx_release():
    version = get_installed_version()
    if version is None:
        pytest.skip("TensorRT-RTX is not installed")
    if find_release(version, rtx=True) != "rtx":
        pytest.skip("older releases of TensorRT-RTX need a GPU for some of these builds")
    return "rtx"


@pytest.fixture(scope="session")
def builder(rtx_release):
    """Without a cache, so that the installed TensorRT really answers."""
    with CachedBuilder(cache=None, seconds=300) as builder:
        yield builder
