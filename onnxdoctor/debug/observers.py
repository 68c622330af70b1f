"""Ways to see a model's inner tensors on one feed."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import ModelProto, ValueInfoProto, helper

from onnxdoctor.core.profile import Profile
from onnxdoctor.io import ModelFile
from onnxdoctor.ir.op_traits import RANDOM
from onnxdoctor.ir.proto import copy, downstream, extracted, inferred
from onnxdoctor.runtime.arrays import Feed, Value, cast
from onnxdoctor.runtime.engines import Backend
from onnxdoctor.runtime.feeds.inputs import fitted, inputs_of
from onnxdoctor.runtime.ort import RunFailed, Session
from onnxdoctor.runtime.reference import foreign_nodes


def value_info(name: str, array: np.ndarray) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), None)


@dataclass(frozen=True)
class InOnnxruntime:
    """`known` are values that onnxruntime need not, or cannot, compute."""

    file: ModelFile
    model: ModelProto
    feed: Feed
    known: Feed

    def tensors(self) -> set[str]:
        """Those that have one right value, which onnxruntime can compute."""
        graph = self.model.graph
        lost = downstream(graph, foreign_nodes(self.model))
        lost |= downstream(graph, [node for node in graph.node if node.op_type in RANDOM])
        nodes = (node for node in graph.node if node.op_type != "Constant")
        return {name for node in nodes for name in node.output if name} - lost

    def __call__(self, names: Sequence[str]) -> Feed | None:
        unknown = [name for name in names if name not in self.known]
        values = self._run(unknown, {}) if unknown else {}
        return None if values is None else values | self.known

    def replay(self, name: str, given: Feed) -> Value | None:
        ours = self._run(list(given), {})
        if ours is None or not all(isinstance(value, np.ndarray) for value in ours.values()):
            return None
        typed = {key: cast(given[key], value.dtype) for key, value in ours.items()}
        return (self._run([name], typed) or {}).get(name)

    def _run(self, names: list[str], given: Feed) -> Feed | None:
        cuts = [value_info(name, array) for name, array in given.items()]
        part = extracted(self.model, [ValueInfoProto(name=name) for name in names], cuts)
        try:
            with Session(self.file, part) as session:
                return session.run(fitted(self.feed | given, inputs_of(part.graph)))
        except RunFailed:
            return None


class InEngine:
    """Each look is a build, with the profile of the engine that went wrong."""

    def __init__(
        self,
        backend: Backend,
        reference: InOnnxruntime,
        file: ModelFile,
        model: ModelProto,
        profile: Profile,
        folder: Path,
    ) -> None:
        self._backend, self._reference, self._file, self._model = backend, reference, file, model
        self._profile, self._folder = profile, folder
        self._feed = fitted(reference.feed, inputs_of(model.graph))
        infos = inferred(model).graph.value_info
        self._types = {value.name: value.type.tensor_type.elem_type for value in infos}

    def __call__(self, names: Sequence[str]) -> Feed | None:
        marked = copy(self._model)
        present = {value.name for value in marked.graph.output}
        added = [name for name in names if name not in present]
        untyped = self._reference([name for name in added if not self._types.get(name)]) or {}
        for name in added:
            if self._types.get(name):
                marked.graph.output.append(
                    helper.make_tensor_value_info(name, self._types[name], None)
                )
            elif isinstance(untyped.get(name), np.ndarray):
                marked.graph.output.append(value_info(name, untyped[name]))
        path, engine = self._folder / "marked.onnx", self._folder / "marked.engine"
        self._file.write(marked, path, readable_names=True)
        if self._backend.build(path, self._profile, [self._feed], engine).status != "built":
            return None
        runs = self._backend.run(engine, [self._feed])
        return runs.outputs[0][0] if runs.status == "ran" else None
