"""Which plugin makes an output wrong, and how.

Nothing is known of what a plugin computes. So the model is built again with the plugins' inputs
and outputs marked, and run under conditions that must not matter. A plugin is at fault where its
inputs stay the same and its outputs do not. What lies between plugins is run in onnxruntime.
"""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper

from onnxdoctor.core.profile import Profile
from onnxdoctor.debug.observers import make_value_info
from onnxdoctor.debug.verify.output_checks import OutputChecker
from onnxdoctor.debug.verify.results import PluginFault, Stability
from onnxdoctor.debug.verify.tensor_formats import list_corrections
from onnxdoctor.io import ModelFile
from onnxdoctor.ir.op_traits import RANDOM
from onnxdoctor.ir.proto import (
    copy,
    extract,
    find_downstream,
    find_upstream,
    get_label,
    infer_value_infos,
    list_reads,
)
from onnxdoctor.progress import report_progress
from onnxdoctor.runtime.arrays import Feed, is_float
from onnxdoctor.runtime.compare.fp32_reference import widen_to_fp32
from onnxdoctor.runtime.compare.tolerance import measure_error
from onnxdoctor.runtime.conditions import ONES, ZEROS, Conditions, ConditionsBackend
from onnxdoctor.runtime.engines import Backend, Runs
from onnxdoctor.runtime.feeds.input_specs import adapt_feed, list_input_specs
from onnxdoctor.runtime.ort import RunFailed, Session
from onnxdoctor.text import join_words

_SUMMARIES: dict[PluginFault, str] = {
    "wrong-stream": "launches on the wrong stream",
    "unwritten-output": "leaves an output unwritten",
    "uninitialized-memory": "reads uninitialized memory",
    "wrong-format": "misstates the format of an output",
    "race": "gives different outputs for the same inputs",
    "unknown": "is the likely cause",
}


class Diagnosis(NamedTuple):
    fault: PluginFault | None  # None: the plugins are not the cause.
    plugins: Sequence[NodeProto]
    evidence: str


class Observations(NamedTuple):
    """Two runs under each of the conditions, to tell their effect from chance."""

    zeros: Sequence[Feed]  # Synchronous, over memory of zeros.
    ones: Sequence[Feed]  # Synchronous, over memory of ones.
    late: Sequence[Feed]  # On a late stream, over memory of ones.


def run_repeatedly(
    backend: Backend, engine: Path, feeds: Sequence[Feed], repeats: int, has_plugins: bool
) -> Runs:
    """With plugins, the last two of several runs bring out what ordinary ones hide."""
    if not has_plugins or repeats < 3 or not isinstance(backend, ConditionsBackend):
        return backend.run(engine, feeds, repeats)
    conditions = [*[None] * (repeats - 2), Conditions(ZEROS), Conditions(ONES)]
    return backend.run_under(engine, feeds, conditions)


def describe_fault(stability: Stability | None) -> str:
    """A clause to end the summary with."""
    if not stability or not stability.fault:
        return ""
    return f"; {_summarize(stability.fault, stability.plugins)}"


def _summarize(fault: PluginFault, labels: Sequence[str]) -> str:
    names = join_words(map(repr, labels), joiner="or" if fault == "unknown" else "and")
    subject = "each of the plugins" if labels[1:] and fault != "unknown" else "the plugin"
    return f"{subject} {names} {_SUMMARIES[fault]}"


@dataclass
class PluginExperiments:
    file: ModelFile
    checker: OutputChecker
    stability: Stability
    backend: Backend
    profile: Profile
    folder: Path
    index: int  # Of the feed to try: one on which the outputs were wrong, if any.
    feed: Feed

    def diagnose(self) -> Stability:
        """`stability` with what the experiments showed, if anything."""
        seen = self._observe() if self._plugins else None
        if not seen or not (found := self._interpret(seen)):
            return self.stability
        result = self.stability
        if result.behaviour == "stable":
            if not found.fault:
                return result
            varying = tuple(self._list_varying(self._outputs, seen))
            result = replace(result, behaviour="differs-between-runs", outputs=varying)
        labels = tuple(map(get_label, found.plugins))
        claim = _summarize(found.fault, labels) if found.fault else "no plugin is the cause"
        advice = f"{claim[0].upper()}{claim[1:]}: {found.evidence}"
        return replace(result, plugins=labels, advice=advice, fault=found.fault)

    @cached_property
    def _outputs(self) -> Sequence[str]:
        """Those that are wrong. Failing that, those with no reference: where a plugin leaves its
        output unwritten, it holds an earlier tensor, the same in every run, until it is marked.
        """
        graph = self.checker.model.graph
        random = find_downstream(graph, [node for node in graph.node if node.op_type in RANDOM])
        names = self.stability.outputs or self.checker.list_unreferenced(self.index)
        return [name for name in names if name not in random]

    @cached_property
    def _upstream(self) -> list[NodeProto]:
        graph = self.checker.model.graph
        return [graph.node[index] for index in find_upstream(graph, self._outputs)]

    @cached_property
    def _plugins(self) -> list[NodeProto]:
        return [node for node in self._upstream if self.checker.is_plugin(node)]

    @cached_property
    def _plugin_outputs(self) -> dict[str, NodeProto]:
        """Those that the wrong outputs depend on."""
        used = {*self._outputs, *(n for node in self._upstream for n in list_reads(node))}
        return {name: node for node in self._plugins for name in node.output if name in used - {""}}

    @cached_property
    def _plugin_inputs(self) -> dict[str, list[str]]:
        """By the plugin's label: those computed from the feed."""
        readers = [node for node in self._upstream if self.feed.keys() & list_reads(node)]
        computed = find_downstream(self.checker.model.graph, readers)
        # TensorRT rejects most quantized tensors as outputs.
        source = {n.output[0]: n.input[0] for n in self._upstream if n.op_type == "QuantizeLinear"}
        return {
            get_label(node): [n for name in node.input if (n := source.get(name, name)) in computed]
            for node in self._plugins
        }

    def _observe(self) -> Observations | None:
        if not isinstance(self.backend, ConditionsBackend):
            return None
        report_progress("Testing the plugins")
        marked = copy(self.checker.model)
        infos = infer_value_infos(marked).graph.value_info
        types = {value.name: value.type.tensor_type.elem_type for value in infos}
        present = {value.name for value in marked.graph.output}
        inputs = [name for names in self._plugin_inputs.values() for name in names]
        marked.graph.output.extend(
            # The parser wants a type, though a strongly typed network keeps its own.
            helper.make_tensor_value_info(name, types.get(name) or TensorProto.FLOAT, None)
            for name in dict.fromkeys([*inputs, *self._plugin_outputs])
            if name not in present
        )
        path, engine = self.folder / "plugins.onnx", self.folder / "plugins.engine"
        self.file.write(marked, path, readable_names=True)
        if self.backend.build(path, self.profile, [self.feed], engine).status != "built":
            return None
        synchronous = [Conditions(fill, synchronous=True) for fill in (ZEROS, ONES)]
        seen: list[list[Feed]] = []
        for conditions in (synchronous, [Conditions(ONES)]):
            # Twice in one context, so that state kept between calls shows too.
            runs = self.backend.run_under(engine, [self.feed] * 2, conditions)
            if runs.status != "ran":
                return None
            seen += runs.outputs
        is_whole = {*inputs, *self._plugin_outputs, *self._outputs} <= seen[0][0].keys()
        return Observations(*seen) if is_whole else None

    def _interpret(self, seen: Observations) -> Diagnosis | None:
        zeros, ones, late = seen
        if racing := [n for a, b in (zeros, ones) for n in self._find_changed([a], [b])]:
            evidence = (
                "it does so even when every launch is synchronous and the memory starts the same. "
                "Look for a race between its threads, or state that it keeps between calls."
            )
            return Diagnosis("race", self._list_owners(racing), evidence)
        if early := self._find_changed(ones, late):
            evidence = (
                "it gives other outputs when the engine's stream is busy than when every launch is "
                "synchronous. Give every kernel, copy and library handle the stream that enqueue "
                "receives."
            )
            return Diagnosis("wrong-stream", self._list_owners(early), evidence)
        # A narrower type than declared leaves bytes unwritten too, so the format comes first.
        by_values = self._examine_values(zeros[0])
        if by_values and by_values.fault == "wrong-format":
            return by_values
        if stale := self._find_changed(zeros, ones):
            return self._examine_fill(stale, zeros[0], ones[0])
        steady = not self._list_varying(self._plugin_outputs, seen)
        if steady and self._list_varying(self._outputs, seen):
            evidence = (
                "the plugins' outputs stay the same while the model's vary. Look for a "
                "scatter with duplicate indices."
            )
            return Diagnosis(None, (), evidence)
        return by_values

    def _list_differing(self, names: Iterable[str], one: Feed, other: Feed) -> list[str]:
        tolerance = self.checker.tolerance
        return [n for n in names if not measure_error(one[n], other[n], tolerance).close]

    def _list_varying(self, names: Iterable[str], seen: Observations) -> list[str]:
        first, *others = (run for pair in seen for run in pair)
        return [n for n in names if any(self._list_differing([n], first, run) for run in others)]

    def _list_owners(self, names: Collection[str]) -> list[NodeProto]:
        return [node for node in self._plugins if any(name in names for name in node.output)]

    def _find_changed(self, before: Sequence[Feed], after: Sequence[Feed]) -> list[str]:
        """Plugins' outputs that change in each pair of runs, with the model's and no input."""
        changed = list(self._plugin_outputs)
        for one, other in zip(before, after, strict=True):
            graph = self.checker.model.graph
            affected = self._list_differing(self._outputs, one, other)
            sources = {
                name for i in find_upstream(graph, affected) for name in graph.node[i].output
            }
            changed = [
                name
                for name in self._list_differing(changed, one, other)
                if name in sources
                and not self._list_differing(
                    self._plugin_inputs[get_label(self._plugin_outputs[name])], one, other
                )
            ]
        return changed

    def _examine_fill(self, stale: Sequence[str], zeros: Feed, ones: Feed) -> Diagnosis:
        counts = {name: _count_unwritten(zeros[name], ones[name]) for name in stale}
        if unwritten := [name for name in stale if counts[name]]:
            where = join_words(
                f"{counts[name]} of the {zeros[name].size} values of '{name}'" for name in unwritten
            )
            evidence = (
                f"{where} keep what the memory held before. TensorRT does not clear it, so enqueue "
                "must write every value."
            )
            return Diagnosis("unwritten-output", self._list_owners(unwritten), evidence)
        evidence = (
            f"the values of {join_words(map(repr, stale))} depend on what the memory held before. "
            "TensorRT clears neither outputs nor the workspace, so enqueue must, before it adds to "
            "them."
        )
        return Diagnosis("uninitialized-memory", self._list_owners(stale), evidence)

    def _examine_values(self, run: Feed) -> Diagnosis | None:
        """For outputs that are wrong under the kindest conditions."""
        wrong = self.checker.list_with_status(self.index, run, ["different"])
        if not (wrong := [name for name in wrong if name in self._outputs]):
            return None
        with contextlib.suppress(RunFailed):
            inputs = list(dict.fromkeys(n for names in self._plugin_inputs.values() for n in names))
            with self._replay(inputs, run) as compute:
                expected = compute({})
            bad_inputs = [name for name in inputs if self._is_wrong(expected[name], run[name])]
            after_plugins = find_downstream(self.checker.model.graph, self._plugins)
            if first := next((name for name in bad_inputs if name not in after_plugins), None):
                return Diagnosis(None, (), f"'{first}' is already wrong as a plugin's input.")
            return self._examine_outputs(wrong, run, are_inputs_right=not bad_inputs)
        return None

    def _examine_outputs(
        self, wrong: Sequence[str], run: Feed, are_inputs_right: bool
    ) -> Diagnosis | None:
        graph = self.checker.model.graph
        between = [graph.node[i] for i in find_upstream(graph, wrong, self._plugin_outputs)]
        reaching = {*wrong, *(name for node in between for name in list_reads(node))}
        with self._replay(wrong, run) as compute:

            def list_cured(changes: Feed) -> list[str]:
                passing = ["same", "ties", "rounding"]
                right = self.checker.list_with_status(self.index, run | compute(changes), passing)
                return [name for name in wrong if name in right]

            innocent = list_cured({})
            if len(innocent) == len(wrong):
                evidence = "onnxruntime computes the right outputs from those of the plugins."
                return Diagnosis(None, (), evidence)
            for name in (name for name in self._plugin_outputs if name in reaching):
                for how, corrected in list_corrections(run[name]):
                    with contextlib.suppress(RunFailed):  # Scrambled indices may be out of range.
                        if set(list_cured({name: corrected})) - set(innocent):
                            evidence = (
                                f"'{name}' has the right values, {how}. Make "
                                "supportsFormatCombination and the output types say what the "
                                "kernel writes."
                            )
                            return Diagnosis("wrong-format", [self._plugin_outputs[name]], evidence)
        if not are_inputs_right:
            return None
        remaining = [name for name in wrong if name not in innocent]
        sources = {name for i in find_upstream(graph, remaining) for name in graph.node[i].output}
        evidence = (
            "its inputs agree with onnxruntime, and its outputs lead to wrong ones there too. The "
            "kind of fault is not known: the stream, stale memory and the outputs' formats do not "
            "explain it. It may misread an input, or the reference may be of another model."
        )
        suspects = self._list_owners(sources)
        return Diagnosis("unknown", suspects, evidence) if suspects else None

    def _is_wrong(self, expected: np.ndarray, actual: np.ndarray) -> bool:
        """An inner tensor may drift past the tolerance in a few values."""
        tolerance = self.checker.tolerance
        found = measure_error(expected, actual, tolerance, by_slice=False)
        is_far = found.mismatch or found.wrong_nonfinite or found.relative_rms > tolerance.relative
        return not found.close and bool(is_far)

    @contextlib.contextmanager
    def _replay(self, names: Sequence[str], run: Feed) -> Iterator[Callable[[Feed], Feed]]:
        """Computes `names` in onnxruntime, from the plugins' outputs in `run` with some changed."""
        given = {name: run[name] for name in self._plugin_outputs}
        wanted = [ValueInfoProto(name=name) for name in names if name not in given]
        if not wanted:
            yield lambda changes: given | changes
            return
        cuts = [make_value_info(name, array) for name, array in given.items()]
        part = widen_to_fp32(extract(self.checker.model, wanted, cuts))
        specs = list_input_specs(part.graph)
        with Session(self.file, part) as session:
            yield (
                lambda changes: (
                    given | changes | session.run(adapt_feed(self.feed | given | changes, specs))
                )
            )


def _count_unwritten(over_zeros: np.ndarray, over_ones: np.ndarray) -> int:
    if over_zeros.shape != over_ones.shape:
        return 0
    if is_float(over_ones.dtype):  # A reformat may turn one NaN into another.
        kept = np.isnan(over_ones)
    else:
        kept = over_ones == np.array(-1).astype(over_ones.dtype)
    return int((kept & (over_zeros == 0)).sum())
