import pytest

from benchmarks.builds import Labeller, installed_version
from onnxdoctor.targets import find_release


@pytest.fixture(scope="session")
def rtx_release():
    version = installed_version()
    if version is None:
        pytest.skip("TensorRT-RTX is not installed")
    if find_release(version, rtx=True) != "rtx":
        pytest.skip("older releases of TensorRT-RTX need a GPU for some of these builds")
    return "rtx"


@pytest.fixture(scope="session")
def labeller(rtx_release):
    """Without a cache, so that the installed TensorRT really answers."""
    with Labeller(cache=None, seconds=300) as labeller:
        yield labeller
