"""From a wrong output to the first wrong node, in an engine or in a changed model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto, helper

from onnxdoctor.core.profile import Profile
from onnxdoctor.debug.divergence import Divergence, DivergenceSearch
from onnxdoctor.debug.observers import EngineObserver, OrtObserver
from onnxdoctor.debug.reduce.normal_form import NormalForm
from onnxdoctor.io import ModelFile
from onnxdoctor.ir.proto import inline_functions, keep
from onnxdoctor.runtime.arrays import Feed
from onnxdoctor.runtime.compare.fp32_reference import widen_to_fp32
from onnxdoctor.runtime.compare.golden import GoldenOutputs
from onnxdoctor.runtime.compare.padding import StaticOutputs
from onnxdoctor.runtime.compare.tolerance import Tolerance, measure_error
from onnxdoctor.runtime.engines import Backend
from onnxdoctor.runtime.feeds.search import RunResult


def locate_in_model(
    file: ModelFile, golden: GoldenOutputs, tolerance: Tolerance
) -> Divergence | None:
    """Both models run in onnxruntime. None where no output is found to differ."""
    model = widen_to_fp32(file.proto)
    if StaticOutputs(model.graph).added != StaticOutputs(golden.model.graph).added:
        return None  # Inner tensors of one name differ too, rightly, by their padding.
    for run in golden.runs:
        old = OrtObserver(golden.file, golden.model, run.feed)
        new = OrtObserver(file, model, run.feed)
        names = [value.name for value in model.graph.output if value.name in run.outputs]
        for name, value in (new(names) or {}).items():
            if not measure_error(run.outputs[name], value, tolerance).close:
                shared = old.list_tensors() & new.list_tensors()
                return DivergenceSearch(model.graph, name, old, new, tolerance, shared).run()
    return None


def locate_in_engine(
    file: ModelFile,
    run: RunResult,
    output: str,
    tolerance: Tolerance,
    backend: Backend,
    profile: Profile,
    folder: Path,
    earlier: Sequence[Feed] = (),
) -> Divergence:
    """Follows the If branches that the feed takes."""
    is_padded = output in StaticOutputs(file.proto.graph).padding  # Unlike the reference's.
    known = {} if is_padded else {output: run.outputs[output]}

    def observe(model: ModelProto) -> OrtObserver:
        # The model itself has all the tensor names, which a reference model may not.
        return OrtObserver(file, widen_to_fp32(model), run.feed, known)

    def search(model: ModelProto) -> Divergence:
        expected = observe(model)
        actual = EngineObserver(model, expected, backend, profile, folder, earlier)
        # TensorRT rejects most quantized tensors as outputs.
        quantized = {n.output[0] for n in model.graph.node if n.op_type == "QuantizeLinear"}
        markable = expected.list_tensors() - quantized
        return DivergenceSearch(model.graph, output, expected, actual, tolerance, markable).run()

    model = inline_functions(file.proto)
    found = search(model)
    while found.status == "located" and found.operator == "If":
        model = NormalForm(model).model
        if not (side := _inline_taken_branch(model, found.node, observe(model))):
            break
        inner = search(model)
        if inner.status == "not-reproduced":
            remark = f"Taken out of the If, its {side} branch computes correctly."
            return replace(found, detail=f"{found.detail} {remark}")
        detail = f"{inner.detail} It is in the {side} branch of '{found.node}'."
        found = replace(inner, detail=detail, runs=found.runs + inner.runs)
    return found


def _inline_taken_branch(model: ModelProto, name: str | None, observer: OrtObserver) -> str | None:
    """Replaces the If with the branch that the feed takes, and says which it is."""
    nodes = list(model.graph.node)
    position = next((i for i, node in enumerate(nodes) if node.name == name), None)
    if position is None or not (seen := observer(nodes[position].input)):
        return None
    node = nodes[position]
    side = "then" if seen[node.input[0]].item() else "else"
    branch = next(a.g for a in node.attribute if a.name == f"{side}_branch")
    pairs = zip(branch.output, node.output, strict=False)
    copies = [helper.make_node("Identity", [a.name], [b]) for a, b in pairs if b]
    nodes[position : position + 1] = [*branch.node, *copies]
    keep(model.graph.node, nodes)
    return side
