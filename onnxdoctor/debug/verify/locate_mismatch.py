"""From an engine's wrong output to the node, through the If branches that the feed takes."""

from dataclasses import dataclass, replace
from pathlib import Path

from onnx import ModelProto, helper

from onnxdoctor.core.profile import Profile
from onnxdoctor.debug.divergence import Divergence, first_divergence
from onnxdoctor.debug.observers import InEngine, InOnnxruntime
from onnxdoctor.debug.reduce.normal_form import NormalForm
from onnxdoctor.io import ModelFile
from onnxdoctor.ir.proto import flattened, keep
from onnxdoctor.runtime.compare.fp32_reference import exact_form
from onnxdoctor.runtime.compare.tolerance import Tolerance
from onnxdoctor.runtime.engines import Backend
from onnxdoctor.runtime.feeds.search import Case


@dataclass(frozen=True)
class Fault:
    file: ModelFile
    backend: Backend
    profile: Profile
    folder: Path
    case: Case
    output: str
    tolerance: Tolerance

    def trace(self) -> Divergence:
        model = flattened(self.file.proto)
        found = self._search(model)
        while found.status == "located" and found.operator == "If":
            model = NormalForm(model).model
            if not (side := self._inline(model, found.node)):
                break
            inner = self._search(model)
            if inner.status == "not-reproduced":
                remark = f"Taken out of the If, its {side} branch computes correctly."
                return replace(found, detail=f"{found.detail} {remark}")
            detail = f"{inner.detail} It is in the {side} branch of '{found.node}'."
            found = replace(inner, detail=detail, runs=found.runs + inner.runs)
        return found

    def _reference(self, model: ModelProto) -> InOnnxruntime:
        # The model's own form has all the tensor names, which a reference model may not.
        known = {self.output: self.case.outputs[self.output]}
        return InOnnxruntime(self.file, exact_form(model), self.case.feed, known)

    def _search(self, model: ModelProto) -> Divergence:
        reference = self._reference(model)
        # TensorRT refuses most quantized tensors as outputs.
        quantized = {n.output[0] for n in model.graph.node if n.op_type == "QuantizeLinear"}
        return first_divergence(
            model.graph,
            self.output,
            expected=reference,
            actual=InEngine(self.backend, reference, self.file, model, self.profile, self.folder),
            tolerance=self.tolerance,
            watchable=reference.tensors() - quantized,
            replay=reference.replay,
        )

    def _inline(self, model: ModelProto, name: str | None) -> str | None:
        """Put the branch that the feed takes in the If's place, and say which it is."""
        nodes = list(model.graph.node)
        position = next((i for i, node in enumerate(nodes) if node.name == name), None)
        if position is None or not (seen := self._reference(model)(nodes[position].input)):
            return None
        node = nodes[position]
        side = "then" if seen[node.input[0]].item() else "else"
        branch = next(a.g for a in node.attribute if a.name == f"{side}_branch")
        pairs = zip(branch.output, node.output, strict=False)
        handed = [helper.make_node("Identity", [a.name], [b]) for a, b in pairs if b]
        nodes[position : position + 1] = [*branch.node, *handed]
        keep(model.graph.node, nodes)
        return side
