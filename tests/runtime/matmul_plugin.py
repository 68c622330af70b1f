"""An IPluginV3 that runs on the GPU, in a correct form and with each of the usual faults.

It is named MatMulNBits: TensorRT-RTX 1.4 looks up no plugin for an unknown operator, but takes one
from the registry for that. Its parser passes on no attribute of ours, so the node's name chooses
the variant.
"""

import ctypes
import functools
import importlib
import itertools
import math
import shutil
import subprocess
from pathlib import Path

import numpy as np

VARIANTS = (
    "right",
    "side_stream",  # Right too: events order it with the engine's.
    "default_stream",
    "own_stream",
    "half_written",
    "unwritten",
    "accumulating",
    "says_hwc8",
    "says_chw2",
    "says_float",
    "writes_bfloat16",
    "drifting",
    "offset",
)
_FORMATS = {"says_hwc8": "HWC8", "says_chw2": "CHW2"}
_STORES = {"writes_bfloat16": 1, "accumulating": 2}


def compile_kernels(folder):
    """None where there is no nvcc."""
    if not shutil.which("nvcc"):
        return None
    source, library = Path(__file__).with_suffix(".cu"), folder / "libkernels.so"
    command = ["nvcc", "-arch=native", "-shared", "-Xcompiler", "-fPIC", source, "-o", library]
    subprocess.run(command, check=True)
    return library


@functools.cache
def _load_kernels(path):
    kernels, pointer = ctypes.CDLL(path), ctypes.c_void_p
    kernels.launch.argtypes = [*[pointer] * 4, *[ctypes.c_int] * 4, ctypes.c_float, pointer]
    kernels.order.argtypes = [pointer, pointer]
    kernels.create_stream.restype = pointer
    return kernels, kernels.create_stream()


def _enqueue(library, variant, shape, k, buffers, stream, calls):
    kernels, side = _load_kernels(library)
    count = math.prod(shape) // (2 if variant == "half_written" else 1)
    used = {"default_stream": 0, "own_stream": side, "side_stream": side}.get(variant, stream)
    offset = {"offset": 1, "drifting": next(calls) % 7}.get(variant, 0)
    if variant == "side_stream":
        kernels.order(stream, side)
    if variant != "unwritten":
        store = _STORES.get(variant, 0)
        assert not kernels.launch(*buffers, count, k, shape[-1], store, offset, used)
    if variant == "side_stream":
        kernels.order(side, stream)


def register(module, kernels, name="MatMulNBits"):
    trt = importlib.import_module(module)
    bases = (trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime)

    class Plugin(*bases):
        def __init__(self, variant):
            for base in bases:
                base.__init__(self)
            self.plugin_name, self.plugin_version, self.plugin_namespace = name, "1", ""
            self.num_outputs, self.variant, self.calls = 1, variant, itertools.count()
            self.number = np.int32([VARIANTS.index(variant)])  # The field does not copy it.

        def get_capability_interface(self, kind):
            return self

        def get_output_data_types(self, types):
            return [trt.float32 if self.variant == "says_float" else trt.float16]

        def get_output_shapes(self, inputs, shape_inputs, builder):
            shape = trt.DimsExprs(inputs[0])
            shape[len(shape) - 1] = inputs[1][0]
            return [shape]

        def supports_format_combination(self, position, tensors, inputs):
            wanted = _FORMATS.get(self.variant, "LINEAR") if position == inputs else "LINEAR"
            return tensors[position].desc.format.name == wanted

        def get_fields_to_serialize(self):
            field = trt.PluginField("variant", self.number, trt.PluginFieldType.INT32)
            return trt.PluginFieldCollection([field])

        def enqueue(self, given, made, inputs, outputs, workspace, stream):
            shape, k = tuple(made[0].dims), tuple(given[0].dims)[-1]
            _enqueue(kernels, self.variant, shape, k, [*inputs, *outputs], stream, self.calls)

        def clone(self):
            return Plugin(self.variant)

        def attach_to_context(self, context):
            return self.clone()

        def configure_plugin(self, inputs, outputs):
            pass

        def on_shape_change(self, inputs, outputs):
            pass

        def set_tactic(self, tactic):
            pass

    class Creator(trt.IPluginCreatorV3One):
        def __init__(self):
            trt.IPluginCreatorV3One.__init__(self)
            self.name, self.plugin_version, self.plugin_namespace = name, "1", ""
            self.field_names = trt.PluginFieldCollection([])

        def create_plugin(self, node, fields, phase):
            if phase == trt.TensorRTPhase.RUNTIME:
                return Plugin(VARIANTS[fields[0].data[0]])
            return Plugin(node.partition(".")[0])

    creator = Creator()
    trt.get_plugin_registry().register_creator(creator, "")
    return creator
