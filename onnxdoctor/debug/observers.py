"""Reads a model's intermediate tensors on one feed, by marking them as outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from onnx import ModelProto, ValueInfoProto, helper

from onnxdoctor.core.profile import Profile
from onnxdoctor.io import ModelFile
from onnxdoctor.ir.op_traits import RANDOM
from onnxdoctor.ir.proto import copy, extract, find_downstream, infer_value_infos
from onnxdoctor.runtime.arrays import Feed, Value, cast
from onnxdoctor.runtime.engines import Backend
from onnxdoctor.runtime.feeds.input_specs import adapt_feed, list_input_specs
from onnxdoctor.runtime.ort import find_unknown_nodes, try_run


def make_value_info(name: str, array: np.ndarray) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), None)


@dataclass(frozen=True)
class OrtObserver:
    """`known` are values that onnxruntime need not, or cannot, compute."""

    file: ModelFile
    model: ModelProto
    feed: Feed
    known: Feed = field(default_factory=dict)

    def list_tensors(self) -> set[str]:
        """Those that have one correct value, which onnxruntime can compute."""
        graph = self.model.graph
        random = [node for node in graph.node if node.op_type in RANDOM]
        lost = find_downstream(graph, [*find_unknown_nodes(self.model), *random])
        nodes = (node for node in graph.node if node.op_type != "Constant")
        return {name for node in nodes for name in node.output if name} - lost

    def __call__(self, names: Sequence[str]) -> Feed | None:
        unknown = [name for name in names if name not in self.known]
        values = self._run(unknown, {}) if unknown else {}
        return None if values is None else values | self.known

    def replay(self, name: str, given: Feed) -> Value | None:
        """The correct value of a tensor, given those of some tensors before it."""
        ours = self._run(list(given), {})
        if ours is None or not all(isinstance(value, np.ndarray) for value in ours.values()):
            return None
        typed = {key: cast(given[key], value.dtype) for key, value in ours.items()}
        return (self._run([name], typed) or {}).get(name)

    def _run(self, names: list[str], given: Feed) -> Feed | None:
        cuts = [make_value_info(name, array) for name, array in given.items()]
        part = extract(self.model, [ValueInfoProto(name=name) for name in names], cuts)
        return try_run(self.file, part, adapt_feed(self.feed | given, list_input_specs(part.graph)))


@dataclass(frozen=True)
class EngineObserver:
    """Each call builds an engine, with the profile of the one that was wrong."""

    model: ModelProto
    expected: OrtObserver
    backend: Backend
    profile: Profile
    folder: Path
    earlier: Sequence[Feed] = ()  # Run first: the kernels for one shape may be used for the next.

    @cached_property
    def _types(self) -> dict[str, int]:
        return {
            v.name: v.type.tensor_type.elem_type
            for v in infer_value_infos(self.model).graph.value_info
        }

    def __call__(self, names: Sequence[str]) -> Feed | None:
        marked = copy(self.model)
        feeds = [adapt_feed(self.expected.feed, list_input_specs(marked.graph))]
        present = {value.name for value in marked.graph.output}
        added = [name for name in names if name not in present]
        untyped = self.expected([name for name in added if not self._types.get(name)]) or {}
        for name in added:
            if kind := self._types.get(name):
                marked.graph.output.append(helper.make_tensor_value_info(name, kind, None))
            elif isinstance(untyped.get(name), np.ndarray):
                marked.graph.output.append(make_value_info(name, untyped[name]))
        path, engine = self.folder / "marked.onnx", self.folder / "marked.engine"
        self.expected.file.write(marked, path, readable_names=True)
        if self.backend.build(path, self.profile, feeds, engine).status != "built":
            return None
        runs = self.backend.run(engine, [*self.earlier, *feeds])
        return runs.outputs[0][-1] if runs.status == "ran" else None
