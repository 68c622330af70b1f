"""The other tools with their defaults, judged only on whether TensorRT builds what they write."""

import filecmp
import importlib.util
import tempfile
from pathlib import Path

from benchmarks.corpus import Entry
from benchmarks.cure import tools
from benchmarks.zoo.export import Export
from benchmarks.zoo.results import add_result, read_results
from benchmarks.zoo.runner import build_with_profile
from benchmarks.zoo.usage import read_usage


def list_installed() -> list[str]:
    return [name for name in tools.PEERS if importlib.util.find_spec(name)]


def run_peer(export: Export, peer: str, folder: Path, target: str) -> None:
    """A tool that fails or writes nothing leaves the model as it was."""
    original, failure = export.locate(folder), ""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        output = Path(scratch, "model.onnx")
        try:
            tools.apply(tools.PEERS[peer], Entry(export.name, original), output, target)
        except (Exception, SystemExit) as error:
            failure = f"{type(error).__name__}: {error}"[:300]
        changed = not failure and output.exists() and not filecmp.cmp(original, output, False)
        known = read_results(folder).get((export.name, "exact"), {}).get("original")
        model = output if changed else original
        build = (not changed and known) or build_with_profile(model, read_usage(original), target)
    result = {"changed": changed, "failure": failure, "build": build, "summary": build["status"]}
    add_result(folder, export.name, peer, result)
