"""`verify --benchmark` with no GPU, and against the stand-in for trtexec, which makes times up."""

import os
import re
from pathlib import Path

import numpy as np
import pytest

import onnxdoctor
from onnxdoctor.runtime.engines import find_gpu
from onnxdoctor.runtime.trtexec import Trtexec
from tests.cli.test_verify import run
from tests.cli.test_verify_trtexec import EXPAND, build_engine, install, verify, write_program
from tests.runtime.support import needs_rtx, random, save

pytestmark = pytest.mark.skipif(os.name != "posix", reason="a shell script starts the stand-in")

# Three layers, of 1, 2 and 3 ms.
NET = """(float[2,4] x) => (float[2,4] y) { ["/stem/Neg"] a = Neg(x)
    ["/body/fc/Sin"] b = Sin(a)  ["/body/act/Relu"] c = Relu(b)  y = Exp(c) }"""
DYNAMIC = NET.replace("[2,4]", "[n,4]")
TRACED = [["Exp -> y"], ["/body/fc/Sin", "/body/act/Relu"], ["/stem/Neg"]]
PROFILE = "--min-shape x:1x4 --opt-shape x:5x4 --max-shape x:9x4"


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("one.npz", x=random(2, 4))


def benchmark(flags=""):
    return verify(f"--benchmark --inputs one.npz {flags}")["benchmark"]


def list_nodes(found):
    return [[node["name"] for node in layer["nodes"]] for layer in found["layers"]]


def wrap_program(script):
    """`script` runs the stand-in as ./inner."""
    Path("trtexec").rename("inner")
    write_program(script.replace("./inner", f"'{Path('inner').absolute()}'"))


@needs_rtx
def test_without_a_gpu_nothing_is_measured_and_the_verdict_stays():
    if find_gpu():
        pytest.skip("this machine has a GPU")
    save("m.onnx", f"g {NET}")
    result = run("verify m.onnx --benchmark --save-engine m.engine")
    assert result.exit_code == 0
    assert "speed: not measured: no GPU\n" in result.stdout
    assert result.stdout.endswith("unverified: built, not run: no GPU\n")
    found = onnxdoctor.verify("m.onnx", engine="m.engine", benchmark=True).benchmark
    assert (found.status, found.reason, found.median_ms) == ("not-run", "no GPU", None)


def test_a_rejected_model_is_not_timed():
    install("8.6", "(float[3,3] x) => (float y) { y = Det(x) }")
    report = verify("--benchmark")
    assert (report["verdict"], report["benchmark"]["reason"]) == ("fail", "no engine was built")


@pytest.mark.parametrize("release", ["7.2", "8.2", "8.4", "8.6", "10.3", "11.1"])
def test_times_leave_out_the_warm_up_the_copies_and_the_profiler(release):
    install(release, NET)
    found = benchmark()
    assert (found["correct"], found["median_ms"], found["p99_ms"]) == (True, 6, 12)
    assert found["throughput"] == pytest.approx(1000 / 6.12, rel=0.002)
    assert [layer["ms"] for layer in found["layers"]] == [3, 2, 1]
    assert found["layers"][0]["share"] == 0.5
    assert list_nodes(found) == TRACED
    assert found["layers"][1]["nodes"][0]["source"]["module"] == "body.fc"
    assert ("no metadata" in str(found["notes"])) == (release in ("7.2", "8.2", "8.4"))


def test_a_release_that_always_profiles_says_so():
    install("7.1", NET)
    found = benchmark("--target 7.1")
    assert (found["median_ms"], list_nodes(found)) == (7, TRACED)
    assert "adds its profiler's time" in str(found["notes"])


def test_a_users_engine_is_traced_as_far_as_it_tells():
    install("10.3", NET)
    build_engine()
    found = benchmark("--engine m.engine")
    assert list_nodes(found) == [["Exp -> y"], [], ["/stem/Neg"]]
    assert "--profilingVerbosity=detailed" in str(found["notes"])
    build_engine("--profilingVerbosity=detailed")
    found = benchmark("--engine m.engine")
    assert (list_nodes(found), found["notes"]) == (TRACED, [])


def test_nothing_is_timed_or_recorded_unless_asked():
    install("10.3", NET)
    wrap_program('./inner "$@"; echo "$@" >> ' + f"'{Path('calls').absolute()}'")
    assert verify("--inputs one.npz")["benchmark"] is None
    calls = Path("calls").read_text()
    assert "--exportTimes" not in calls and "--profilingVerbosity" not in calls


@pytest.mark.parametrize(
    ("flags", "batch", "note"),
    [
        (PROFILE, 5, ""),
        (f"{PROFILE} --inputs one.npz", 5, "No feed is at the profile's optimum"),
        ("--inputs one.npz", 2, "There is no profile for 'x'"),
    ],
)
def test_the_optimum_is_what_is_timed(flags, batch, note):
    install("10.3", DYNAMIC)
    wrap_program('./inner "$@"; echo "$@" > ' + f"'{Path('last').absolute()}'")
    found = verify(f"--benchmark {flags}")["benchmark"]
    assert f"--shapes=x:{batch}x4 " in Path("last").read_text()
    assert found["shapes"] == {"x": [batch, 4]}
    assert [each[: len(note)] for each in found["notes"]] == ([note] if note else [])


def test_the_optimum_of_a_shape_tensor_is_its_values():
    install("10.12", EXPAND.format("int64"))
    found = verify("--benchmark --min-shape size:1x1 --opt-shape size:3x5 --max-shape size:9x9")
    assert (found["benchmark"]["shapes"]["size"], found["benchmark"]["notes"]) == ([3, 5], [])


def test_the_speed_of_a_wrong_engine_is_no_good_news():
    install("10.3", NET)
    save("old.onnx", "g " + NET.replace("Exp", "Cos"), 19)
    build_engine(model="old.onnx")
    result = run("verify m.onnx --trtexec ./trtexec --engine m.engine --inputs one.npz --benchmark")
    assert result.exit_code == 1
    assert "speed of a wrong engine: median 6.00 ms, 99th percentile 12.0 ms" in result.stdout
    assert result.stdout.splitlines()[-1].startswith("fail: output 'y'")


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("kill -SEGV $$", "not-run", "SIGSEGV"),
        ("echo '[' > times.json; exit", "not-run", "form that is not known"),
        ('./inner "$@"; kill -SEGV $$', "measured", "The profiler failed"),
        ('./inner "$@"; echo "{" > layers.json; exit', "measured", "no metadata"),
        ('./inner "$@"; rm profile.json; exit', "measured", "reported no layers"),
    ],
)
def test_a_failure_while_timing_leaves_the_verdict(fault, status, words):
    install("10.3", NET)
    wrap_program(f'case "$*" in *exportTimes*) {fault};; esac; exec ./inner "$@"')
    report = verify("--benchmark --inputs one.npz")
    assert (report["verdict"], report["benchmark"]["status"]) == ("pass", status)
    assert words in str(report["benchmark"])


def test_a_quick_measurement_has_no_layers():
    install("10.3", NET)
    build_engine()
    timing = Trtexec(Path("trtexec")).measure(Path("m.engine"), {"x": random(2, 4)})
    assert (timing.median_ms, timing.enqueue_ms, timing.layers) == (6, 0.25, ())


def test_the_bars_of_the_chart_are_as_long_as_the_times():
    install("10.3", NET)
    page = run("verify m.onnx --trtexec ./trtexec --inputs one.npz --benchmark --format html")
    widths = list(map(float, re.findall(r'<rect class="bar [^>]* width="([\d.]+)"', page.stdout)))
    assert [3 * width / widths[0] for width in widths] == pytest.approx([3, 2, 1], rel=0.01)
    assert ">body.fc: Sin and Relu</text>" in page.stdout


def test_names_from_the_model_stay_text():
    name = '/<script>\x1b[2J"] | x/Neg'
    install("10.3", NET.replace("/stem/Neg", name.replace('"', '\\"')))
    assert list_nodes(benchmark())[2] == [name]
    line = "verify m.onnx --trtexec ./trtexec --inputs one.npz --benchmark"
    text, page = run(line).stdout, run(f"{line} --format html").stdout
    assert '<script>\\x1b[2J"] | x: Neg' in text
    assert "&lt;script&gt;\\x1b[2J&quot;] | x: Neg</text>" in page
    assert "\x1b" not in text + page and "<script" not in page
