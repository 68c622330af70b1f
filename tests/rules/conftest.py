import pytest

from benchmarks.builds import CachedBuilder, get_installed_version
from onnxdoctor.targets import find_release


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
