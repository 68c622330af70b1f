"""The fewest nodes of a faulty graph that still fail, and the barriers that cure those."""

import math
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.fusions.generator import Sample
from benchmarks.fusions.judge import Result, list_warnings, make_feeds
from onnxdoctor.debug.locate import make_scratch_folder
from onnxdoctor.debug.reduce.export import add_output_shapes
from onnxdoctor.debug.reduce.failures import SubsetBuilder
from onnxdoctor.debug.reduce.reducer import ReducedModel, reduce_build, reduce_run
from onnxdoctor.debug.reduce.subsets import Subset
from onnxdoctor.io import read
from onnxdoctor.ir.proto import copy, keep
from onnxdoctor.runtime.compare.tolerance import TOLERANCES, get_precision
from onnxdoctor.runtime.engines import Backend, to_profile
from onnxdoctor.runtime.process import limit_time

_MAX_PRINTED = 8  # values of a weight


def reduce(sample: Sample, found: Result, backend: Backend, target: str, seconds: float) -> Result:
    """The search of `onnxdoctor reduce`, which gives the best so far when its time is up."""
    feeds, reduced = make_feeds(sample), None
    with make_scratch_folder() as folder:
        onnx.save(sample.model, path := folder / "model.onnx")
        file = read(path)
        builder = SubsetBuilder(file, backend, sample.profile, folder, spans_feeds=True)
        with limit_time(seconds):
            if found["status"] == "refused":
                failure = backend.build(path, sample.profile, feeds, None)
                reduced = reduce_build(file, backend, failure, folder)
            else:
                precision = "fp16" if get_precision(sample.model) == "fp16" else "tf32"
                errors = found.get("errors")
                tolerance = TOLERANCES[precision] if errors else None
                for first in [int(np.argmax(errors))] if errors else range(len(feeds)):
                    ordered = [feeds[first], *feeds[:first], *feeds[first + 1 :]]
                    if reduced := reduce_run(builder, ordered, tolerance, ()):
                        break
        if reduced is None:  # as where the fault needs an earlier run at another shape
            return {"status": "not-reproduced"}
        subset, sizes = reduced.subset, reduced.fails.builder.compute_ranges(reduced.subset)
        file.write(add_output_shapes(subset).model, small := folder / "reduced.onnx", one_file=True)
        model = onnx.load(small)
        return {
            "status": "reduced",
            "operators": [op for _, op in reduced.nodes],
            "tries": reduced.tries,
            "sizes": sizes,
            "feed": {name: value.shape for name, value in subset.feeds[0].items()},
            "warnings": list_warnings(Sample(model, to_profile(sizes)), target),
            "barriers": _try_barriers(reduced, seconds / 2),
            "text": to_text(model),
        }


def _try_barriers(reduced: ReducedModel, seconds: float) -> dict[str, bool]:
    """For each inner float tensor, whether a Max that changes nothing ends the failure."""
    subset, cures = reduced.subset, {}
    inferred = onnx.shape_inference.infer_shapes(subset.model).graph.value_info
    with limit_time(seconds):
        for value in inferred:
            dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type or 1)
            if dtype.kind == "f":
                cures[value.name] = not reduced.fails(_add_barrier(subset, value.name, dtype))
    return cures


def _add_barrier(subset: Subset, name: str, dtype: np.dtype) -> Subset:
    model, nodes = copy(subset.model), []
    model.graph.initializer.append(numpy_helper.from_array(np.finfo(dtype).min[...], "lowest"))
    for node in model.graph.node:
        nodes.append(node)
        if name in node.output:
            node.output[list(node.output).index(name)] = f"{name}_before"
            nodes.append(helper.make_node("Max", [f"{name}_before", "lowest"], [name]))
    keep(model.graph.node, nodes)
    return replace(subset, model=model)


def to_text(model: onnx.ModelProto) -> str:
    """In ONNX's text syntax, with each weight as an input whose name is new to the profile."""
    model, small = copy(model), []
    for tensor in model.graph.initializer:
        if math.prod(tensor.dims) > _MAX_PRINTED:
            declared = helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            model.graph.input.append(declared)
        else:
            small.append(tensor)
    keep(model.graph.initializer, small)
    del model.graph.value_info[:]
    for node in model.graph.node:
        node.name = ""
    return onnx.printer.to_text(model)
