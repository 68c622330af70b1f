"""A plugin library with one plugin, "Faulty", that crashes or hangs TensorRT's parser.

Writing one in C++ needs TensorRT's headers, which the wheels lack. So the library is a few lines
of C that run this file as they are loaded.
"""

import importlib
import importlib.util
import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np

CRASHES, HANGS = range(2)

_LOADER = """
int PyGILState_Ensure(void); void PyGILState_Release(int); int PyRun_SimpleString(const char *);
__attribute__((constructor)) static void load(void) {
    int state = PyGILState_Ensure(); PyRun_SimpleString(%s); PyGILState_Release(state);
}
"""


def compile_library(folder, *arguments, source=__file__):
    """One that calls `register` of the file `source`. None where there is no C compiler."""
    if os.name != "posix" or not shutil.which("cc"):
        return None
    code = f"import runpy; plugin = runpy.run_path({source!r})['register'](*{arguments!r})"
    (folder / "faulty.c").write_text(_LOADER % json.dumps(code))
    command = ["cc", "-shared", "-fPIC", "faulty.c", "-o", "libfaulty.so"]
    return None if subprocess.run(command, cwd=folder).returncode else folder / "libfaulty.so"


def link_unversioned_library(folder):
    """LD_LIBRARY_PATH for TensorRT-RTX's parser, which opens a name that the wheels lack."""
    if wheel := importlib.util.find_spec("tensorrt_rtx_libs"):
        library = Path(wheel.origin).with_name("libtensorrt_rtx.so.1")
        (folder / "libtensorrt_rtx.so").symlink_to(library)
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))


def register(module):
    trt = importlib.import_module(module)

    class Creator(trt.IPluginCreatorV3One):
        def __init__(self):
            trt.IPluginCreatorV3One.__init__(self)
            self.name, self.plugin_version, self.plugin_namespace = "Faulty", "1", ""
            field = trt.PluginField("mode", np.array([], np.int32), trt.PluginFieldType.INT32)
            self.field_names = trt.PluginFieldCollection([field])

        def create_plugin(self, name, fields, phase):
            while fields[0].data[0] == HANGS:
                time.sleep(1)
            os.abort()

    creator = Creator()
    trt.get_plugin_registry().register_creator(creator, "")
    return creator
