"""Takes the flags and prints the words of one release's trtexec, and computes in onnxruntime.

    python trtexec_stand_in.py RELEASE FLAGS...

No real trtexec comes with the wheels. This follows samples/common of NVIDIA/TensorRT at each tag
from 7.1 to 11.1, faults included; a function here names the one that it follows. It shares no
table with onnxdoctor. The messages of the TensorRT library itself, which is closed, are shortened.

Its times are made up. A layer is a node with any Relu after it, and layer N takes N ms. Every 50th
run takes twice as long. The warm-up, the profiler and the copies each add to a run.
"""

import json
import pickle
import re
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

RELEASE = tuple(map(int, sys.argv[1].split(".")))
FIRST, LAST = (7, 0), (99, 0)
ALWAYS = "help onnx saveEngine loadEngine loadInputs exportOutput minShapes optShapes maxShapes"
FLAGS = {
    (FIRST, LAST): f"{ALWAYS} shapes iterations warmUp duration noTF32 plugins exportTimes "
    "exportProfile",
    ((7, 2), LAST): "noDataTransfers separateProfileRun",
    ((8, 2), LAST): "profilingVerbosity exportLayerInfo",
    ((11, 0), LAST): "noCudaGraph",
    (FIRST, (8, 6)): "buildOnly workspace explicitBatch",
    (FIRST, (10, 16)): "fp16 int8",
    ((8, 2), (10, 16)): "precisionConstraints",
    ((8, 4), (10, 16)): "layerPrecisions layerOutputTypes",
    ((8, 6), (10, 16)): "fp8",
    ((8, 6), LAST): "skipInference staticPlugins dynamicPlugins dumpRawBindingsToFile "
    "versionCompatible",
    ((10, 0), LAST): "stronglyTyped dumpOptimizationProfile",
}
SHAPE_OPERANDS = {"Reshape": [1], "Expand": [1], "ConstantOfShape": [0], "Range": [0, 1, 2]}
TYPE_NAMES = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16", "float8_e4m3fn": "fp8"}


def log(level, text):
    print(f"[01/01/2026-00:00:00] [{level}] {text}")


def fail(*errors):
    for text in errors:
        log("E", text)
    sys.exit(1)


def join(numbers):
    return "x".join(map(str, numbers))


def split_entries(text):
    """splitNameAndValue."""
    pairs = (entry.rpartition(":") for entry in text.split(",") if entry)
    return {name.strip("'") if RELEASE >= (8, 4) else name: value for name, _, value in pairs}


def read_shapes(text):
    """getShapesBuild, getShapesInference."""
    entries = split_entries(text).items()
    return {name.strip("'"): list(map(int, value.split("x"))) for name, value in entries}


def get_dims(value):
    return [
        d.dim_value if d.HasField("dim_value") else -1 for d in value.type.tensor_type.shape.dim
    ]


def get_input_type(value):
    """The parser's conversions, and those of setupNetworkAndConfig."""
    name = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type).name
    if name == "float64" or (name == "int8" and RELEASE <= (10, 0)):
        return np.dtype(np.float32)
    return np.dtype("int32" if name == "int64" and RELEASE < (10, 0) else name)


def find_shape_tensors(graph):
    names = set()
    for node in reversed(graph.node):
        names.update(node.input[index] for index in SHAPE_OPERANDS.get(node.op_type, ()))
        if node.op_type != "Shape" and names & set(node.output):
            names.update(node.input)
    return names


def find_data_dependent(graph):
    names = set()
    for node in graph.node:
        if node.op_type in ("NonZero", "NonMaxSuppression") or names & set(node.input):
            names.update(node.output)
    return names


def parse(graph, flags):
    """ModelImporter::parseFromFile. Opening a library with getCreators registers nothing."""
    opened = [flags[flag] for flag in ("plugins", "staticPlugins") if flag in flags]
    has_plugin = "dynamicPlugins" in flags or any(
        b"getCreators" not in Path(path).read_bytes() for path in opened
    )
    last = ("Failed to parse onnx file", "Parsing model failed", "Engine set up failed")
    if any(value.type.tensor_type.elem_type == onnx.TensorProto.UINT16 for value in graph.input):
        text = '[8] Assertion failed: convertDtype(onnxDtype.elem_type(), &trtDtype) && "Failed to '
        text += 'convert ONNX date type to TensorRT data type."'
        where = "ModelImporter.cpp:777: ERROR: ModelImporter.cpp:357 In function importInput:"
        fail(f"[TRT] {where}\n{text}", *last)
    for index, node in enumerate(graph.node):
        if node.op_type == "Det" or (node.domain == "custom" and not has_plugin):
            lines = (
                f'771: While parsing node number {index} [{node.op_type} -> "{node.output[0]}"]:',
                "772: --- Begin node ---",
                f"773: {node}",
                "774: --- End node ---",
                "777: ERROR: builtin_op_importers.cpp:5404 In function importFallbackPluginImporter"
                ':\n[8] Assertion failed: creator && "Plugin not found"',
            )
            fail(*(f"[TRT] ModelImporter.cpp:{line}" for line in lines), *last)


def warn_of_default(name, default):
    text = "but no shapes were provided. Automatically overriding shape to"
    log("W", f"Dynamic dimensions required for input: {name}, {text}: {join(default)}")


def get_default(dims, is_shape_tensor):
    return [1] * int(np.prod(dims)) if is_shape_tensor else [abs(size) for size in dims]


def build(flags):
    """setupNetworkAndConfig."""
    model = onnx.load(flags["onnx"])
    parse(model.graph, flags)
    given = [read_shapes(flags.get(f"{bound}Shapes", "")) for bound in ("min", "opt", "max")]
    profile, shape_tensors = {}, find_shape_tensors(model.graph)
    for value in model.graph.input:
        name, dims = value.name, get_dims(value)
        if -1 in dims or name in shape_tensors:
            default = get_default(dims, name in shape_tensors)
            if name not in given[0]:
                warn_of_default(name, default)
            profile[name] = [shapes.get(name, default) for shapes in given]
    if given[0] and not profile:
        why = "the shape of inference tensors will be determined by the model itself"
        fail(f"Static model does not take explicit shapes since {why}", "Engine set up failed")
    return model, profile, "versionCompatible" in flags, flags.get("profilingVerbosity")


def load(flags):
    data = Path(flags["loadEngine"]).read_bytes()
    engine = pickle.loads(data) if data.startswith(pickle.PROTO) else None
    if engine is None or (engine[2] and "versionCompatible" not in flags):
        fail("Engine deserialization failed", "Got invalid engine!", "Inference set up failed")
    return engine


def load_file(path, size):
    """loadFromFile."""
    data = Path(path).read_bytes()
    start = f"Uncaught exception detected: Unexpected file size for input file: {path}. Note:"
    if RELEASE >= (10, 0) and len(data) not in (size, 2 * size):
        fail(f"{start} Input binding size is: {size} bytes but the file size is {len(data)} bytes.")
    if RELEASE >= (8, 5) and len(data) < size:
        fail(f"{start} Expected: {size} bytes but only read: {len(data)} bytes")
    return data[:size].ljust(size, b"\0")


def set_shape_tensor(name, dims, dtype, values, file):
    """setUpInference. The values are held in one type, whatever that of the tensor."""
    held, count = np.dtype("int64" if RELEASE >= (10, 12) else "int32"), int(np.prod(dims))
    if file and RELEASE >= (8, 4):
        values = np.frombuffer(load_file(file, count * held.itemsize), held)
    if RELEASE >= (10, 0):
        log("I", f"Set input shape tensor {name} to: {join(values)}")
    memory = np.array(values, held).astype(dtype if RELEASE >= (10, 9) else held).tobytes()
    return np.frombuffer(memory.ljust(8 * count, b"\7"), dtype, count).reshape(dims)


def set_up_input(value, profile, is_shape_tensor, shapes, files):
    """setUpInference, and Bindings::addBinding."""
    name, dims, dtype = value.name, get_dims(value), get_input_type(value)
    entry = shapes.get(name)
    if name in profile and entry is None:
        entry = get_default(dims, is_shape_tensor)
        if RELEASE < (8, 5):
            warn_of_default(name, entry)
        elif is_shape_tensor:
            start = f"Values missing for input shape tensor: {name}"
            log("W", f"{start}Automatically setting values to: {join(entry)}")
        else:
            start = f"Shape missing for input with dynamic shape: {name}"
            log("W", f"{start}Automatically setting shape to: {join(entry)}")
    if is_shape_tensor:
        array = set_shape_tensor(name, dims, dtype, entry, name in shapes and files.get(name))
        entry = array.ravel()
    if name in profile:
        low, _, high = profile[name]
        if len(entry) != len(low) or np.less(entry, low).any() or np.greater(entry, high).any():
            error = f"[TRT] {name}: {join(entry)} does not satisfy any optimization profiles."
            fail(error, *([] if is_shape_tensor else ["Inference set up failed"]))
    elif entry not in (None, dims) and RELEASE >= (8, 6):
        fail(
            "[TRT] Static dimension mismatch while setting input shape.", "Inference set up failed"
        )
    if is_shape_tensor:
        return array
    dims = entry if name in profile else dims
    count = int(np.prod(dims))
    if name not in files:
        return np.random.default_rng(0).uniform(-9, 9, dims).astype(dtype)
    size = count * dtype.itemsize or int(RELEASE >= (8, 5))
    return np.frombuffer(load_file(files[name], size), dtype, count).reshape(dims)


def infer(model, profile, flags):
    import onnxruntime

    graph, feed = model.graph, {}
    shapes, files = read_shapes(flags.get("shapes", "")), split_entries(flags.get("loadInputs", ""))
    for value in graph.input:
        array = set_up_input(value, profile, value.name in find_shape_tensors(graph), shapes, files)
        feed[value.name] = array.astype(helper.tensor_dtype_to_np_dtype(get_type(value)))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    dependent, outputs = find_data_dependent(graph), []
    for value, array in zip(graph.output, session.run(None, feed), strict=True):
        array = array.view(helper.tensor_dtype_to_np_dtype(get_type(value)))  # FP8 comes as bytes
        array = array.astype(np.int32) if array.dtype == np.int64 and RELEASE < (10, 0) else array
        outputs.append((value.name, get_dims(value) if value.name in dependent else None, array))
    return outputs


def get_type(value):
    return value.type.tensor_type.elem_type


def format_values(array):
    """Binding::dump and print. A C++ stream writes an 8-bit integer as a character."""
    kind = TYPE_NAMES.get(array.dtype.name, array.dtype.name)
    if kind == "fp8" and RELEASE < (10, 9):
        fail('Assertion failure: false && "FP8 is not supported"')
    if {"int8": (8, 5), "uint8": (10, 16)}.get(kind, FIRST) > RELEASE:
        return b", ".join(number.tobytes() for number in array.flat)
    words = (str(int(n)) if array.dtype.kind in "iub" else f"{float(n):g}" for n in array.flat)
    return ", ".join(words).encode()


def export(path, outputs):
    """exportJSONOutput. `unknown` has -1 where the shape depends on data."""
    entries = []
    for name, unknown, array in outputs:
        head = f'{{ "name" : "{name}"\n  , "dimensions" : "{join(unknown or array.shape)}"\n'
        head += '  , "values" : [ '
        if unknown and RELEASE >= (10, 4):
            head += f"Final shape is {join(array.shape)} reported by the output allocator.\n"
        values = b"" if unknown and RELEASE < (10, 4) else format_values(array)
        entries.append(head.encode() + values + b" ]\n  }\n")
    Path(path).write_bytes(b"[\n  " + b", ".join(entries) + b"]\n")


def dump_raw(outputs):
    """dumpRawBindingToFiles."""
    for name, unknown, array in outputs:
        kind = TYPE_NAMES.get(array.dtype.name, array.dtype.name)
        dims = ".".join(map(str, unknown or array.shape))
        file = re.sub(r"[^\w.,-]", "_", f"{name}.output.{dims}.{kind}.raw", flags=re.ASCII)
        about = f"(with datatype {kind} and dimensions {dims})"
        log("I", f"Writing file for output binding {name} {about} to {file}")
        Path(file).write_bytes(array.ravel()[: 1 if unknown else None].tobytes())


def dump_profile(graph, profile):
    """printOptimizationProfileInfo. Of a shape tensor it shows the dimensions."""
    for value in graph.input:
        dims = get_dims(value)
        bounds = profile[value.name] if -1 in dims else [dims] * 3
        low, best, high = (join(each) or "scalar" for each in bounds)
        log("I", f"Model input {value.name} (profile 0): min={low}, opt={best}, max={high}")


def list_layers(graph):
    layers = []
    for node in graph.node:
        if node.op_type != "Relu" or not layers:
            layers.append([])
        layers[-1].append(node.name or f"node_of_{node.output[0]}")
    return layers


def name_layer(nodes):
    """Later releases fuse in Myelin, whose names tell little."""
    return " + ".join(nodes) if RELEASE < (10, 0) or not nodes[1:] else "__myl_Relu_myl0_1"


def export_times(ms, flags):
    """inferenceLoop and exportJSONTrace."""
    warm_up, now, runs = float(flags["warmUp"]), 0.0, []
    copies = 0 if "noDataTransfers" in flags or RELEASE >= (11, 0) else 3
    while now < warm_up + 1000 * float(flags["duration"]):
        took = ms * (5 if now < warm_up else 2 if len(runs) % 50 == 49 else 1)
        run = {"startEnqMs": now, "endEnqMs": now + 0.25} if RELEASE >= (7, 1) else {}
        run |= {"startComputeMs": now, "endComputeMs": now + took}
        runs.append(run | {"computeMs": took, "latencyMs": took + copies})
        now += took + copies
    kept = [run for run in runs if RELEASE < (8, 5) or run["startComputeMs"] >= warm_up]
    rows = (", ".join(f'"{key}" : {value:g}' for key, value in run.items()) for run in kept)
    Path(flags["exportTimes"]).write_text("[\n  " + ", ".join(f"{{ {r} }}\n" for r in rows) + "]\n")


def export_profile(path, layers):
    """Profiler::exportJSONProfile, which escapes nothing."""
    text = '[\n  { "count" : 10 }\n'
    for ms, nodes in enumerate(layers, 1):
        mean, median = (ms + 0.5, f', "medianMs" : {ms}') if RELEASE >= (8, 4) else (ms, "")
        text += f', {{ "name" : "{name_layer(nodes)}", "timeMs" : {10 * mean:g}'
        text += f', "averageMs" : {mean}{median}, "percentage" : 1 }}\n'
    Path(path).write_text(text + "]\n")


def export_layer_info(path, layers, verbosity):
    """printLayerInfo. Layers have metadata from 8.6."""
    entries = []
    for nodes in layers:
        metadata = "\x1e".join(f"[ONNX Layer: {name}]" for name in nodes)
        entry = {"Name": name_layer(nodes)} | ({"Metadata": metadata} if RELEASE >= (8, 6) else {})
        entries.append(entry if verbosity == "detailed" else entry["Name"])
    Path(path).write_text(json.dumps({"Layers": entries, "Bindings": []}))


def report_performance(layers, verbosity, flags):
    """The end of main. Up to 7.1, it is --exportTimes that attaches the profiler."""
    is_separate = "separateProfileRun" in flags or RELEASE >= (11, 0)
    is_profiled = RELEASE < (7, 2) or ("exportProfile" in flags and not is_separate)
    if "exportLayerInfo" in flags:
        export_layer_info(flags["exportLayerInfo"], layers, verbosity)
    if "exportTimes" in flags and not (is_profiled and RELEASE >= (8, 4)):
        export_times(sum(range(len(layers) + 1)) + is_profiled, flags)
    if "exportProfile" in flags:
        export_profile(flags["exportProfile"], layers)


def main():
    flags = dict(word[2:].partition("=")[::2] for word in sys.argv[2:])
    number = RELEASE[0] * (10000 if RELEASE >= (10, 0) else 1000) + RELEASE[1] * 100 + 1
    version = f" [TensorRT v{number}]" * (RELEASE >= (8, 0)) + " [b1]" * (RELEASE >= (10, 10))
    print(f"&&&& RUNNING TensorRT.trtexec{version} # trtexec {' '.join(sys.argv[2:])}")
    known = " ".join(names for (first, last), names in FLAGS.items() if first <= RELEASE <= last)
    if unknown := set(flags) - set(known.split()):
        fail(f"Unknown option: --{unknown.pop()} ")
    if "help" in flags:
        print("\n".join(f"  --{name}" for name in known.split()))
        return
    model, profile, _, verbosity = engine = build(flags) if "onnx" in flags else load(flags)
    if "saveEngine" in flags:
        Path(flags["saveEngine"]).write_bytes(pickle.dumps(engine))
    if "dumpOptimizationProfile" in flags:
        dump_profile(model.graph, profile)
    if "skipInference" in flags or "buildOnly" in flags:
        return
    outputs = infer(model, profile, flags)
    if "dumpRawBindingsToFile" in flags:
        dump_raw(outputs)
    if "exportOutput" in flags:
        export(flags["exportOutput"], outputs)
    report_performance(list_layers(model.graph), verbosity, flags)


main()
