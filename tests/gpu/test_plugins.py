"""Engines with a real IPluginV3: `verify --builds` passes a right one, and explains the others."""

import numpy as np
import pytest

from onnxdoctor.commands.verify import EngineOptions, verify_model
from onnxdoctor.config.options import parse_options
from onnxdoctor.io import read
from onnxdoctor.runtime.ort import Session
from onnxdoctor.runtime.tensorrt import find_installed, list_runtimes
from tests.runtime import matmul_plugin, plugin
from tests.runtime.support import parse, random, require_gpu, save

WEIGHTS = {
    "w": np.random.default_rng(0).integers(0, 256, (32, 1, 16), np.uint8),
    "s": (np.abs(random(32)) / 100 + 0.02).astype(np.float16),
}
MULTIPLY = "com.microsoft.MatMulNBits<K=32, N=32, bits=4, block_size=32>"
# The parser ignores the domain. onnxruntime does not, so it can't compute this one.
UNKNOWN = MULTIPLY.replace("com.microsoft", "custom")
# One output of three depends on the plugin under test, and a right plugin comes before it.
THREE_OUTPUTS = """g (float[8,{rows},32] x)
    => (float[8,{rows},32] y, float[8,{rows},32] z, float[8,{rows},32] other) {{
    t = Tanh(x)  a = Cast<to=10>(t)
    ["right.first"] b = {multiply}(a, w, s)  z = Cast<to=1>(b)  c = Sin(b)
    [{variant}] d = {multiply}(c, w, s)  e = Cast<to=1>(d)  y = Add(e, t)
    other = Cos(x) }}"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    require_gpu()
    folder = tmp_path_factory.mktemp("plugin")
    kernels = matmul_plugin.compile_kernels(folder)
    arguments = list_runtimes()[0].module, str(kernels)
    path = kernels and plugin.compile_library(folder, *arguments, source=matmul_plugin.__file__)
    if not path or find_installed().release != "rtx-1.4":
        pytest.skip("needs nvcc, a C compiler, and a parser that takes MatMulNBits as a plugin")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LD_LIBRARY_PATH", plugin.link_unversioned_library(folder))
        yield str(path)


@pytest.fixture
def verify(library, tmp_path):
    def run(variant, text=THREE_OUTPUTS, rows=4, shapes=None, multiply=MULTIPLY, **arguments):
        text = text.format(variant=variant, multiply=multiply, rows=rows)
        path = save(tmp_path / "m.onnx", text, **WEIGHTS)
        options = parse_options(plugins=[library], **(shapes or {}))
        result = verify_model(path, options, builds=2, **arguments)
        print(result.summary, result.stability, sep="\n")
        return result

    return run


@pytest.mark.parametrize("variant", ["right", "side_stream"])
def test_a_right_plugin_passes(verify, variant):
    result = verify(variant)
    assert (result.verdict, result.stability.behaviour) == ("pass", "stable")
    assert [check.status for check in result.outputs] == ["same"] * 3


@pytest.mark.parametrize(
    ("variant", "fault", "says"),
    [
        ("default_stream", "wrong-stream", "stream is busy"),
        ("half_written", "unwritten-output", "512 of the 1024 values of 'd'"),
        ("says_hwc8", "wrong-format", "written in linear order and read as HWC "),
        ("own_stream", "wrong-stream", "stream is busy"),
        ("unwritten", "unwritten-output", "1024 of the 1024 values of 'd'"),
        ("says_chw2", "wrong-format", "written in linear order and read as CHW2"),
        ("says_float", "wrong-format", "written as FLOAT16 and read as FLOAT."),
        ("writes_bfloat16", "wrong-format", "written as BFLOAT16 and read as FLOAT16"),
        ("accumulating", "uninitialized-memory", "values of 'd' depend"),
        ("drifting", "race", "state that it keeps"),
    ],
)
def test_the_plugin_and_its_fault_are_named(verify, variant, fault, says):
    result = verify(variant)
    found = result.stability
    # A kernel that runs out of turn can overwrite memory that still holds the way to 'z'.
    spoiled = set(found.outputs) - ({"z"} if fault == "wrong-stream" else set())
    assert (result.verdict, spoiled) == ("fail", {"y"})
    assert (found.plugins, found.fault) == ((variant,), fault)
    assert says in found.advice and f"the plugin '{variant}'" in result.summary


def test_a_wrong_formula_is_of_no_known_kind(verify):
    found = verify("offset").stability
    assert (found.behaviour, found.fault) == ("always-wrong", "unknown")
    assert "offset" in found.plugins


@pytest.mark.parametrize(
    ("variant", "fault"), [("right", None), ("own_stream", "wrong-stream")], ids=["right", "wrong"]
)
def test_a_ranged_profile(verify, variant, fault):
    shapes = {"min_shapes": ["x:8x1x32"], "opt_shapes": ["x:8x4x32"], "max_shapes": ["x:8x64x32"]}
    result = verify(variant, rows="n", shapes=shapes)
    assert (result.verdict, result.stability.fault) == ("fail" if fault else "pass", fault)


@pytest.mark.parametrize(
    ("variant", "fault"),
    [("right", None), ("default_stream", "wrong-stream"), ("half_written", "unwritten-output")],
)
def test_with_no_reference(verify, variant, fault):
    result = verify(variant, multiply=UNKNOWN)
    assert (result.verdict == "fail", result.stability.fault) == (bool(fault), fault)
    assert result.stability.plugins == ((variant,) if fault else ())


def test_a_format_is_recognized_from_the_saved_outputs_of_later_nodes(verify, tmp_path):
    text, feed = THREE_OUTPUTS.format(variant="right", multiply=MULTIPLY, rows=4), random(8, 4, 32)
    with Session(read(parse(text, **WEIGHTS))) as session:
        np.savez(tmp_path / "out.npz", **session.run({"x": feed}))
    np.savez(tmp_path / "in.npz", x=feed)
    setup, reference = EngineOptions(inputs=[tmp_path / "in.npz"]), [tmp_path / "out.npz"]
    found = verify("says_hwc8", multiply=UNKNOWN, setup=setup, reference=reference).stability
    assert (found.plugins, found.fault) == (("says_hwc8",), "wrong-format")


ALONE = "g (float16[8,4,32] x) => (float16[8,4,32] y) {{ [{variant}] y = {multiply}(x, w, s) }}"


@pytest.mark.parametrize(
    ("variant", "fault"),
    [("right", None), ("default_stream", "wrong-stream"), ("says_hwc8", "wrong-format")],
)
def test_a_plugin_alone_against_saved_outputs(verify, tmp_path, variant, fault):
    x, codes = random(8, 4, 32).astype(np.float16), WEIGHTS["w"].astype(np.float32)
    matrix = (np.stack([codes % 16, codes // 16], -1).reshape(32, 32) - 8) * WEIGHTS["s"][:, None]
    np.savez(tmp_path / "in.npz", x=x)
    np.savez(tmp_path / "out.npz", y=x @ matrix.T)
    setup = EngineOptions(inputs=[tmp_path / "in.npz"])
    result = verify(variant, ALONE, setup=setup, reference=[tmp_path / "out.npz"])
    assert (result.verdict, result.stability.fault) == ("fail" if fault else "pass", fault)


@pytest.mark.parametrize(
    "nodes",
    [
        "[bent] a = Trilu(x)  [{variant}] y = {multiply}(a, w, s)",
        "[{variant}] a = {multiply}(x, w, s)  [bent] y = Trilu(a)",
    ],
    ids=["before", "after"],
)
def test_a_wrong_node_beside_a_right_plugin_is_not_blamed_on_it(verify, nodes):
    """TensorRT-RTX 1.4 takes a Trilu without `upper` for the lower triangle."""
    result = verify("right", "g (float16[8,4,32] x) => (float16[8,4,32] y) {{" + nodes + "}}")
    assert (result.verdict, result.divergence.node) == ("fail", "bent")
    assert (result.stability.plugins, result.stability.fault) == ((), None)
