"""Small models as text, and the marks for what this machine may lack."""

import numpy as np
import onnx
import onnx.parser
import pytest

from onnxdoctor.runtime.engines import find_gpu
from onnxdoctor.runtime.tensorrt import find_installed, list_runtimes
from tests.runtime import plugin

needs_tensorrt = pytest.mark.skipif(find_installed() is None, reason="no TensorRT is installed")
needs_rtx = pytest.mark.skipif(
    not (find_installed() and find_installed().rtx),
    reason="the expected results are those of TensorRT-RTX",
)


def require_gpu():
    if find_installed() is None or find_gpu() is None:
        pytest.skip("needs TensorRT and a GPU")


def parse(text, opset=18, **weights):
    imports = f'"": {opset}, "com.microsoft": 1, "custom": 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> {text}")
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def save(path, text, opset=18, **weights):
    onnx.save(parse(text, opset, **weights), path)
    return path


def random(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def chain(length, planted):
    """Text of a residual chain over float[2,8] with `planted[i]` as step i; it needs a weight w."""
    usual = ("MatMul({0}, w)", "Tanh({0})", "Add({0}, x)", "Sin({0})")
    names = ["x", *(f"t{i}" for i in range(length - 1)), "y"]
    steps = [
        f"[n{i}] {names[i + 1]} = {planted.get(i, usual[i % 4]).format(names[i])}"
        for i in range(length)
    ]
    return "chain (float[2,8] x) => (float[2,8] y) {" + "\n".join(steps) + "}"


def plugin_library(folder):
    if find_installed() is None or find_installed().release == "rtx-1.4":
        pytest.skip("needs a TensorRT that looks for plugins")
    library = plugin.compile_library(folder, list_runtimes()[0].module)
    return str(library) if library else pytest.skip("the test plugin needs a C compiler")


def with_plugin(path, mode):
    text = f"""g (float[2,8] x) => (float[2,8] y, float[2,8] z) {{
        [before] a = Relu(x)  [faulty] b = custom.Faulty<mode = {mode}>(a)
        [after] y = Sin(b)  [aside] z = Cos(x) }}"""
    return save(path, text)
