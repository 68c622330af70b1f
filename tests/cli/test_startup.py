import subprocess
import sys

from benchmarks.stress import big_models
from tests.cli.test_hostile_files import run


def test_a_plain_check_loads_nothing_slow(tmp_path):
    big_models.write(tmp_path, "small")
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    done = run("check", "small.onnx", "--target", "all", cwd=tmp_path, before=report)
    assert "small.onnx" in done.stdout
    slow = {"ml_dtypes._ml_dtypes_ext", "onnx.reference", "onnxruntime", "tensorrt_rtx"}
    assert "onnx" in done.stderr.split() and slow.isdisjoint(done.stderr.split())


def test_what_was_put_off_loads_when_it_is_needed():
    script = """
from onnxdoctor.cli.startup import tune_process
tune_process()
import onnx, onnxdoctor.ir.graph
from onnx_graphsurgeon import Graph
assert issubclass(onnxdoctor.ir.graph.Graph, Graph)
print(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "int4"
