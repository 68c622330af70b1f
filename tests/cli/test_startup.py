from benchmarks.stress import big_models
from tests.cli.test_hostile_files import run


def test_a_plain_check_loads_nothing_slow(tmp_path):
    big_models.write(tmp_path, "small")
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    done = run("check", "small.onnx", "--target", "all", cwd=tmp_path, before=report)
    assert "small.onnx" in done.stdout
    slow = {"onnx.reference", "onnxruntime", "tensorrt_rtx"}
    assert "onnx" in done.stderr.split() and slow.isdisjoint(done.stderr.split())
