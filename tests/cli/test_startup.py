import subprocess
import sys

from benchmarks.stress import big_models
from tests.cli.test_hostile_files import run

PROGRAM = """
import sys, tempfile
from onnxdoctor.startup import run_without_teardown

def main():
    global folder
    folder = tempfile.TemporaryDirectory(dir=sys.argv[1])
    print(folder.name, end="")
    sys.exit(3)

run_without_teardown(main)
"""


def test_the_quick_exit_keeps_the_output_the_exit_code_and_the_clean_ups(tmp_path):
    ran = subprocess.run([sys.executable, "-c", PROGRAM, tmp_path], capture_output=True, text=True)
    assert ran.returncode == 3 and ran.stdout.startswith(str(tmp_path))
    assert list(tmp_path.iterdir()) == []


def test_a_plain_check_loads_nothing_slow(tmp_path):
    big_models.write(tmp_path, "small")
    # The process ends in os._exit, before an atexit function of ours would run.
    report = "import os, sys; end = os._exit; os._exit = lambda code: "
    report += "(print(*sys.modules, file=sys.stderr, flush=True), end(code))"
    done = run("check", "small.onnx", "--target", "all", cwd=tmp_path, before=report)
    assert "small.onnx" in done.stdout
    slow = {"onnx.reference", "onnxruntime", "tensorrt_rtx"}
    assert "onnx" in done.stderr.split() and slow.isdisjoint(done.stderr.split())
