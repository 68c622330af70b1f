"""What onnxruntime makes of a model, before and after a tool."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from benchmarks.corpus import Entry
from onnxdoctor.core.profile import Profile
from onnxdoctor.runtime.arrays import Feed, cast
from onnxdoctor.runtime.compare.comparator import Comparator
from onnxdoctor.runtime.compare.tolerance import TOLERANCES, measure_error


def is_in_scope(entry: Entry) -> bool:
    """Only tensors of numbers go in and out, and onnxruntime gives the same outputs twice."""
    graph = onnx.load(entry.path).graph
    kinds = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    if kinds & {onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING}:
        return False
    return not changes(entry, entry.path)


def changes(entry: Entry, candidate: Path) -> str:
    """How the candidate's outputs differ from the original's, if they do."""
    if (feed := entry.feed()) is None:
        with Comparator(entry.path, profile=Profile(opt=entry.sizes)) as comparator:
            comparison = comparator.compare(candidate)
        return "" if comparison.status == "same" else comparison.reason
    is_coarse = any(array.dtype == np.float16 for array in feed.values())
    before, after = run(entry.path, feed), run(candidate, feed)
    for name, expected in before.items():
        tolerance = TOLERANCES["fp16" if is_coarse or expected.dtype == np.float16 else "fp32"]
        if not (found := measure_error(expected, after[name], tolerance)).close:
            return f"'{name}' {found.describe()}"
    return ""


def run(path: Path, feed: Feed) -> Feed:
    """A tool may have narrowed an input's type, or dropped an input that nothing reads."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    types = {each.name: each.type.tensor_type.elem_type for each in onnx.load(path).graph.input}
    given = {
        name: cast(array, onnx.helper.tensor_dtype_to_np_dtype(types[name]))
        for name, array in feed.items()
        if name in types
    }
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, given), strict=True))
