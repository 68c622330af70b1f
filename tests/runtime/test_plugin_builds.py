"""What the installed TensorRT-RTX makes of a real IPluginV3, as far as that needs no GPU."""

import pytest

from onnxdoctor.runtime.tensorrt import build, find_installed
from tests.runtime import matmul_plugin, plugin
from tests.runtime.support import needs_rtx, random, save

pytestmark = needs_rtx

MODEL = """g (float16[8,4,32] x) => (float16[8,4,32] y) {
    [right] a = custom.Mine(x, w, w)  y = Neg(a) }"""


@pytest.fixture
def built(tmp_path):
    def run():
        arguments = "tensorrt_rtx", "no kernels", "Mine"
        library = plugin.compile_library(tmp_path, *arguments, source=matmul_plugin.__file__)
        path = save(tmp_path / "m.onnx", MODEL, w=random(32).astype("float16"))
        return build(path, plugins=[library or pytest.skip("the test plugin needs a C compiler")])

    return run


def test_a_plugin_builds_unless_the_parser_looks_up_none(built, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", plugin.link_unversioned_library(tmp_path))
    result = built()
    if find_installed().release in ("rtx-1.4", "rtx-1.5", "rtx-1.6"):
        assert "Op type Mine is not supported" in result.reason
    else:
        assert result.status == "built"
