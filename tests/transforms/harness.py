"""Applies a rewrite, or `fix`, with the built-in comparison off, and compares the outputs here.

check_rewrite("TopK", sample(4, 9), [3], outputs=2, axis=1, dynamic=True)

model = parse("g (float[n,3] x) => (float[n,3] y) { y = Mish(x) }", opset=18)
assert_same(model, fixed(model, target="8.6"), feeds_for(model, n=2) + feeds_for(model, n=0))
"""

import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from benchmarks.sweep.feeds import FINITE, find_free_axes, list_dynamic_axes, sweep_feeds
from benchmarks.sweep.outputs import Runner, describe_difference
from onnxdoctor.commands.fix import Validation, fix_model
from onnxdoctor.config.options import parse_options
from onnxdoctor.ir import edit
from onnxdoctor.ir.exporter import export_model
from onnxdoctor.ir.facts import fact_to_type
from onnxdoctor.ir.importer import load_model
from onnxdoctor.ir.traversal import skip_copies
from onnxdoctor.passes.pipeline import FixFlags
from onnxdoctor.runtime.arrays import describe_feed
from onnxdoctor.targets import NONE
from onnxdoctor.transforms.replacement import replace_node
from onnxdoctor.transforms.rewrite import select_rewrite

IR_VERSION = 10
TOLERANCES = {np.dtype(np.float16): 4e-3, np.dtype(np.float32): 2e-5, np.dtype(np.float64): 2e-5}

both_shapes = pytest.mark.parametrize("dynamic", [False, True])


def sample(*shape, dtype=np.float32, low=-3, high=3, seed=0, ties=True):
    """Seeded values from low to high. With `ties`, half are integers: zeros, bounds and repeats."""
    rng = np.random.default_rng(zlib.crc32(repr((shape, low, high, seed)).encode()))
    if np.dtype(dtype) == bool:
        return np.asarray(rng.random(shape) < 0.5)
    if np.dtype(dtype).kind in "iu":
        low = max(low, np.iinfo(dtype).min)
        return np.asarray(rng.integers(low, high, shape, dtype, endpoint=True))
    values = rng.uniform(low, high, shape)
    whole = np.clip(np.round(values), low, high)
    return np.where(ties & (rng.random(shape) < 0.5), whole, values).astype(dtype)


def sample_quantized(*shape, dtype=np.uint8, seed=0):
    return sample(*shape, dtype=dtype, low=-128, high=np.iinfo(dtype).max, seed=seed)


def parse(graph, opset, **domains):
    """A model from a graph in ONNX's text syntax. Write com.microsoft as com_microsoft=1."""
    opsets = {"": opset} | {name.replace("_", "."): version for name, version in domains.items()}
    imports = ", ".join(f'"{name}": {version}' for name, version in opsets.items())
    return onnx.parser.parse_model(f"<ir_version: {IR_VERSION}, opset_import: [{imports}]>{graph}")


def feeds_for(model, count=3, **sizes):
    """Feeds of `sample` values. A dynamic axis has the size given under its name, or else 3."""

    def array(index, declared, seed):
        tensor = declared.type.tensor_type
        known = [d.dim_value if d.HasField("dim_value") else None for d in tensor.shape.dim]
        names = [d.dim_param for d in tensor.shape.dim]
        shape = [sizes.get(n, 3) if k is None else k for k, n in zip(known, names, strict=True)]
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        return sample(*shape, dtype=dtype, seed=(seed, index))

    inputs = list(enumerate(model.graph.input))
    return [{each.name: array(i, each, seed) for i, each in inputs} for seed in range(count)]


@dataclass
class Stored:
    """An array that `one_node` makes an initializer."""

    array: np.ndarray


@dataclass
class Static:
    """An array that `one_node` makes an input of a static shape, whatever `dynamic` says."""

    array: np.ndarray


def one_node(op, *operands, opset=20, outputs=1, dynamic=False, domain="", **attrs):
    """A model of one node, and a feed for it.

    An array becomes an input; a number, a list or a `Stored` an initializer. `dynamic` is the axes
    to make dynamic in each input, or True for all. `outputs` is a count, or a flag for each.
    """
    inputs, weights, feed, names = [], [], {}, []
    for index, operand in enumerate(operands):
        names.append(name := "" if operand is None else f"in{index}")
        if isinstance(operand, np.ndarray | Static):
            array = feed[name] = getattr(operand, "array", operand)
            axes = range(array.ndim) if dynamic is True else dynamic or ()
            axes = () if isinstance(operand, Static) else axes
            shape = [f"{name}_{a}" if a in axes else n for a, n in enumerate(array.shape)]
            dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
            inputs.append(helper.make_tensor_value_info(name, dtype, shape))
        elif operand is not None:
            array = np.asarray(getattr(operand, "array", operand))
            if array.dtype == np.float64 and not isinstance(operand, Stored | np.generic):
                array = array.astype(np.float32 if array.size else np.int64)
            weights.append(numpy_helper.from_array(array, name))
    wanted = [True] * outputs if isinstance(outputs, int) else outputs
    results = [f"out{index}" if flag else "" for index, flag in enumerate(wanted)]
    node = helper.make_node(op, names, results, "node", domain=domain, **attrs)
    declared = [helper.make_empty_tensor_value_info(name) for name in results if name]
    graph = helper.make_graph([node], op, inputs, declared, weights)
    opsets = [helper.make_opsetid(*each) for each in ({domain: 1} | {"": opset}).items()]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
    for output, tensor in zip(model.graph.output, load_model(model).outputs, strict=True):
        output.type.CopyFrom(fact_to_type(tensor.fact, {}))
    return model, feed


def apply_rewrite(model, *kinds, decompose=None):
    """Each node of these kinds, or else each node, after one rewrite, which must change it."""
    view = load_model(model)
    before = _describe_nodes(view)
    nodes = [node for node in view.graph.walk() if not kinds or node.kind in kinds]
    assert nodes, f"the model has no {kinds}"
    for node in nodes:
        replace_node(node, decompose) if decompose else select_rewrite(node, NONE).apply()
    edit.clean_up(view)
    assert _describe_nodes(view) != before, "the rewrite changed nothing"
    return view.file.filled(export_model(view))


def _describe_nodes(view):
    """What each node computes, whatever its name, and whatever Identity nodes lie between."""

    def describe(tensor):
        tensor = skip_copies(tensor)
        if tensor.is_stored:
            return tensor.dtype, tensor.value.tolist()
        return tensor.producer.kind if tensor.producer else tensor.name

    return sorted(
        repr((node.kind, sorted(node.attrs.items()), [describe(x) for x in node.inputs if x.name]))
        for node in view.graph.walk()
        if node.kind != "Identity"
    )


def plan_fix(model, targets=NONE):
    """What the selector picks for the model's first node."""
    return select_rewrite(load_model(model).graph.nodes[0], targets)


def fixed(model, target="rtx", unsafe=False, **options):
    """The model after `fix`, which must change it and leave no error. Keywords go to Options."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "fixed.onnx")
        options = parse_options(target=[target], **options)
        result = fix_model(model, path, options, FixFlags(unsafe=unsafe), Validation(False, False))
        assert result.changes and not result.undone, (result.undone, result.remaining.findings)
        assert result.succeeded, result.remaining.findings
        return onnx.load(path)


def operators(model):
    """The operators that a model uses, in its subgraphs too."""
    return {node.kind for node in load_model(model).graph.walk()}


def run(model, feeds, reference=False):
    """The outputs for each feed, from onnxruntime unless ONNX's `reference` is asked for."""
    if reference:
        session = ReferenceEvaluator(model)
    else:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    with np.errstate(all="ignore"):
        return [session.run(None, feed) for feed in feeds]


def assert_same(original, changed, feeds=None, tolerance=None, reference=False):
    """Same shapes, types and values.

    Where onnxruntime can't run the original, pass `reference=True` to have ONNX's reference do it.
    Where it can run neither model, pass `reference="both"`.
    """
    feeds = feeds or feeds_for(original)
    results = run(original, feeds, reference), run(changed, feeds, reference == "both")
    for wanted, got in zip(*results, strict=True):
        for expected, actual in zip(map(np.asarray, wanted), map(np.asarray, got), strict=True):
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            if expected.dtype in TOLERANCES:
                relative = tolerance or TOLERANCES[expected.dtype]
                scale = np.abs(expected[np.isfinite(expected)]).max(initial=1).item()
                np.testing.assert_allclose(actual, expected, relative, relative * scale)
            else:
                np.testing.assert_array_equal(actual, expected)


def assert_same_when_swept(original, changed, feed, count=6, tolerance=None):
    """On feeds made from this one, with other sizes on the dynamic axes and with edge values."""
    before, after = Runner(original), Runner(changed)
    free = find_free_axes(before, feed, list_dynamic_axes(original, feed))
    for kind, given, expected in sweep_feeds(before, feed, free, count, FINITE):
        if kind != "empty":
            actual = after(given)
            assert actual is not None, (describe_feed(given), after.error)
            difference = describe_difference(expected, actual, tolerance or 0)
            if difference and all(x.dtype.kind == "i" for x in actual):
                # onnxruntime's integer reductions go through DOUBLE and saturate; ONNX's do not.
                difference = describe_difference(expected, run(changed, [given], True)[0])
            assert not difference, (kind, describe_feed(given), difference)


def check_rewrite(
    op, *operands, tolerance=None, reference=False, decompose=None, sweep=6, **keywords
):
    """Rewrites `one_node(op, ...)` and compares it on the operands. Gives the rewritten model.

    With dynamic axes, it is compared on `sweep` more feeds, unless that takes ONNX's reference.
    """
    model, feed = one_node(op, *operands, **keywords)
    changed = apply_rewrite(model, decompose=decompose)
    assert_same(model, changed, [feed], tolerance, reference)
    if sweep and keywords.get("dynamic") and not reference:
        assert_same_when_swept(model, changed, feed, sweep, tolerance)
    return changed
