"""Opset lowering beside ONNX's version converter: does the result run, with equal outputs?

    python -m benchmarks.opsets [--data FOLDER] [--sets real conformance] [--opsets 17 13 11]

Only the lowering runs, without the comparison and rollback of `fix`. Exits 1 if a result of ours
is wrong, or if under 90% of the real models are lowered.
"""

import argparse
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import onnx
import onnx.version_converter

from benchmarks.builds import CACHE
from benchmarks.corpus import Entry, conformance, real_models
from onnxdoctor.core.profile import Profile
from onnxdoctor.errors import CannotFix
from onnxdoctor.ir import edit
from onnxdoctor.ir.exporter import export_model
from onnxdoctor.ir.importer import load_model
from onnxdoctor.runtime.compare.comparator import Comparator
from onnxdoctor.transforms.opset import plan_lowering

GOAL = 0.9
OURS = "onnxdoctor"
OUTCOMES = ("equal", "rejected", "wrong", "unknown")


def lower_with_onnxdoctor(source: Path, result: Path, opset: int) -> None:
    model = load_model(source)
    plan_lowering(model, opset).apply()
    edit.clean_up(model)
    model.file.write(export_model(model), result)


def lower_with_converter(source: Path, result: Path, opset: int) -> None:
    try:
        onnx.save(onnx.version_converter.convert_version(onnx.load(source), opset), result)
    except Exception as error:  # it raises whatever its C++ threw
        raise CannotFix(str(error)) from error


TOOLS = {OURS: lower_with_onnxdoctor, "onnx.version_converter": lower_with_converter}


def attempt(
    tool: Callable[[Path, Path, int], None], entry: Entry, comparator: Comparator, opset: int
) -> tuple[str, str]:
    """A result that onnxruntime can't load counts as wrong."""
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "lowered.onnx")
        try:
            tool(entry.path, result, opset)
        except CannotFix as error:
            return "rejected", str(error)
        comparison = comparator.compare(result)
    if comparison.status == "same":
        return "equal", ""
    if comparison.status == "different":
        return "wrong", comparison.reason
    return "unknown", comparison.reason


def make_repeatable(entry: Entry, folder: Path) -> Entry:
    """Noise can't be compared, so it becomes the cosine of the tensor that it is shaped like."""
    model = onnx.load(entry.path)
    noisy = [node for node in model.graph.node if node.op_type == "RandomNormalLike"]
    for node in noisy:
        node.op_type = "Cos"
        del node.attribute[:]
    if noisy:
        entry = replace(entry, path=folder / entry.path.name)
        onnx.save(model, entry.path)
    return entry


def measure(entries: list[Entry], opsets: list[int]) -> Counter[tuple[int, str, str]]:
    counts: Counter[tuple[int, str, str]] = Counter()
    for entry in entries:
        imports = onnx.load(entry.path, load_external_data=False).opset_import
        own = max((each.version for each in imports if each.domain in ("", "ai.onnx")), default=0)
        lower = [opset for opset in opsets if opset < own]
        feed = entry.feed()
        profile = Profile(opt=entry.sizes)
        with Comparator(entry.path, profile=profile, feeds=[feed] if feed else None) as comparator:
            if not lower or not comparator.feeds:
                continue
            for opset in lower:
                for name, tool in TOOLS.items():
                    outcome, reason = attempt(tool, entry, comparator, opset)
                    counts[opset, name, outcome] += 1
                    if name == OURS and outcome != "equal":
                        print(f"{entry.name} to {opset}: {outcome}: {reason}", file=sys.stderr)
    return counts


def list_operator_cases(data: Path) -> list[Entry]:
    """Each case once, with constant weights, and not its expansion into a function body."""
    entries = {e.name: e for e in conformance(data) if "_expanded" not in e.name and e.feed()}
    return [entry for name, entry in entries.items() if f"{name}-baked" not in entries]


def main() -> int:
    sets = {"real": real_models, "conformance": list_operator_cases}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=CACHE)
    parser.add_argument("--sets", nargs="+", choices=list(sets), default=list(sets))
    parser.add_argument("--opsets", nargs="+", type=int, default=[17, 13, 11])
    given = parser.parse_args()
    missed = False
    print("| Models | To opset | Tool | Equal | Rejected | Wrong | Not compared |")
    print("|---" * 7 + "|")
    for title in given.sets:
        with tempfile.TemporaryDirectory() as folder:
            entries = [make_repeatable(entry, Path(folder)) for entry in sets[title](given.data)]
            counts = measure(entries, given.opsets)
        for opset in given.opsets:
            for name in TOOLS:
                row = {outcome: counts[opset, name, outcome] for outcome in OUTCOMES}
                print("|", " | ".join(map(str, [title, opset, name, *row.values()])), "|")
                short = title == "real" and row["equal"] < GOAL * sum(row.values())
                missed |= name == OURS and (row["wrong"] > 0 or short)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
