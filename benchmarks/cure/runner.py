"""One tool on one model."""

import importlib.metadata
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import onnx

from benchmarks.builds import CACHE, CachedBuilder, Case, get_installed_version
from benchmarks.corpus import Entry
from benchmarks.cure import comparison, tools
from benchmarks.isolated import Failed, Isolated, ResultCache
from benchmarks.predict.error_nodes import name_nodes
from benchmarks.predict.sets import size_by_feed

_SECONDS = 600


@dataclass(frozen=True)
class Outcome:
    """`changed`: other outputs, or a model that onnxruntime no longer runs."""

    status: Literal["builds", "refused", "changed"]
    reason: str = ""


class Bench(ExitStack):
    def __init__(self, target: str) -> None:
        super().__init__()
        self._target = target
        self._builder = self.enter_context(CachedBuilder(seconds=_SECONDS))
        self._worker = self.enter_context(Isolated(_SECONDS))
        self._output = Path(self.enter_context(tempfile.TemporaryDirectory()), "out.onnx")
        versions = f"{get_installed_version()}-{importlib.metadata.version('onnxruntime')}"
        self._cache = ResultCache(CACHE / f"cure-{versions}.jsonl")

    def is_in_scope(self, entry: Entry) -> bool:
        def ask() -> bool:
            try:
                return self._worker.call(comparison.is_in_scope, entry)
            except Failed:
                return False

        return self._cache.get(ask, "scope", entry.path.read_bytes())

    def build_original(self, entry: Entry) -> Outcome:
        return self._build(entry, entry.case())

    def run_tool(self, entry: Entry, name: str) -> Outcome:
        if name in tools.OURS:
            return self._try(entry, tools.OURS[name])

        def ask() -> list[str]:
            outcome = self._try(entry, tools.PEERS[name])
            return [outcome.status, outcome.reason]

        causes = name, str(get_installed_version(name)), entry.name, entry.path.read_bytes()
        return Outcome(*self._cache.get(ask, *causes))

    def _try(self, entry: Entry, tool: tools.Tool) -> Outcome:
        """A tool that fails or writes nothing leaves the model as it was."""
        self._output.unlink(missing_ok=True)
        try:
            reason = self._run(tool, entry)
        except Failed as failure:
            return replace(self.build_original(entry), reason=f"the tool failed: {failure}")
        original = entry.path.read_bytes()
        written = self._output.read_bytes() if self._output.exists() else original
        if written != original and self.is_in_scope(entry):
            change = self._cache.get(lambda: self._changes(entry), entry.name, original, written)
            if change:
                return Outcome("changed", change)
        outcome = self._build(entry, replace(entry.case(), model=onnx.load_from_string(written)))
        return replace(outcome, reason=reason or outcome.reason)

    def _run(self, tool: tools.Tool, entry: Entry) -> str:
        """Some tools leave state behind on each call, so only a fresh worker's failure counts."""
        try:
            return self._worker.call(tools.apply, tool, entry, self._output, self._target)
        except Failed:
            self._worker.stop()
            return self._worker.call(tools.apply, tool, entry, self._output, self._target)

    def _changes(self, entry: Entry) -> str:
        try:
            return self._worker.call(comparison.changes, entry, self._output)
        except Failed as failure:
            return str(failure)

    def _build(self, entry: Entry, case: Case) -> Outcome:
        name_nodes(case.model)  # as the prediction benchmark does, whose verdicts then serve here
        verdict = self._builder.verdict(size_by_feed(case, entry))
        if verdict.built:
            return Outcome("builds")
        return Outcome("refused", f"TensorRT: {verdict.error[:200] or verdict.stage}")
