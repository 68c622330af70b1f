"""Has the command line and the output format of trtexec 8.6, and computes in onnxruntime.

No real trtexec comes with the wheels. Like 8.6, it takes INT64 inputs as INT32.
"""

import shutil
import sys
from pathlib import Path

KNOWN = {"help", "onnx", "saveEngine", "loadEngine", "skipInference", "loadInputs", "exportOutput"}
KNOWN |= {"minShapes", "optShapes", "maxShapes", "shapes", "iterations", "warmUp", "duration"}
PARSER_ERROR = """
[00:00:00] [E] [TRT] ModelImporter.cpp:771: While parsing node number 1 [Det -> "y"]:
[00:00:00] [E] [TRT] ModelImporter.cpp:772: --- Begin node ---
[00:00:00] [E] [TRT] ModelImporter.cpp:774: --- End node ---
[00:00:00] [E] [TRT] ModelImporter.cpp:777: ERROR: builtin_op_importers.cpp:5404 In function f:
[8] Assertion failed: creator && "Plugin not found"
[00:00:00] [E] Failed to parse onnx file"""


def by_name(text):
    pairs = (entry.rpartition(":") for entry in text.split(",") if entry)
    return {name.strip("'"): value for name, _, value in pairs}


def infer(flags):
    import numpy as np
    import onnxruntime

    session = onnxruntime.InferenceSession(Path(flags["loadEngine"]).read_bytes())
    files, shapes, feed = by_name(flags["loadInputs"]), by_name(flags.get("shapes", "")), {}
    for spec in session.get_inputs():
        shape = list(map(int, shapes[spec.name].split("x"))) if spec.name in shapes else spec.shape
        integer = spec.type == "tensor(int64)"
        array = np.fromfile(files[spec.name], np.int32 if integer else np.float32).reshape(shape)
        feed[spec.name] = array.astype(np.int64) if integer else array
    entries = [
        f'{{ "name" : "{spec.name}"\n  , "dimensions" : "{"x".join(map(str, value.shape))}"\n'
        f'  , "values" : [ {", ".join(f"{number:g}" for number in value.flat)} ]\n  }}\n'
        for spec, value in zip(session.get_outputs(), session.run(None, feed), strict=True)
    ]
    Path(flags["exportOutput"]).write_text(f"[\n  {', '.join(entries)}]\n")


def main():
    flags = dict(word[2:].partition("=")[::2] for word in sys.argv[1:])
    print("&&&& RUNNING TensorRT.trtexec [TensorRT v8601] # trtexec")
    if unknown := set(flags) - KNOWN:
        sys.exit(f"[01/01/2024-00:00:00] [E] Unknown option: --{unknown.pop()}")
    if "onnx" in flags and b"Det" in Path(flags["onnx"]).read_bytes():
        sys.exit(PARSER_ERROR)
    if "saveEngine" in flags:
        shutil.copy(flags["onnx"], flags["saveEngine"])
    if "loadEngine" in flags:
        infer(flags)


main()
