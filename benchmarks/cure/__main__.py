"""Fix what TensorRT-RTX rejects, beside the peers. See docs/benchmarks/accuracy.md."""

import argparse
import re
import sys
from collections import Counter, defaultdict
from pathlib import Path

from benchmarks import corpus
from benchmarks.builds import CACHE, get_installed_version
from benchmarks.cure.runner import Bench, Outcome
from benchmarks.cure.tools import OURS, PEERS
from onnxdoctor.targets import find_release

SETS = {"conformance": corpus.conformance, "reports": corpus.reports, "real": corpus.real_models}
CONFORMANCE_GOAL = 0.9
HEADER = (
    "| Set | Tool | Fixed, of those rejected | Changed outputs | Broken, of those that built "
    "| Tool raised |\n|---|---|---|---|---|---|"
)

Results = list[tuple[corpus.Entry, Outcome, Outcome]]  # the model, before and after


def format_row(set_name: str, tool: str, results: Results) -> str:
    count = Counter((before.status, after.status) for _, before, after in results)
    total = Counter(before.status for _, before, _ in results)
    fixed, changed = count["refused", "builds"], sum(r[2].status == "changed" for r in results)
    share = f"{fixed} of {total['refused']} ({fixed / max(total['refused'], 1):.1%})"
    broken = f"{count['builds', 'refused']} of {total['builds']}"
    raised = sum(after.reason.startswith("the tool failed") for _, _, after in results)
    return f"| {set_name} | {tool} | {share} | {changed} | {broken} | {raised} |"


def meets_goals(set_name: str, results: Results) -> bool:
    """No harm; and 90% of the conformance models, or every other one that has a known cure."""
    refused = [(entry, after) for entry, before, after in results if before.status == "refused"]
    left = [entry for entry, after in refused if after.status != "builds"]
    if any(after.status not in ("builds", before.status) for _, before, after in results):
        return False
    if set_name == "conformance":
        return len(left) <= (1 - CONFORMANCE_GOAL) * len(refused)
    return not any(entry.known_cure and "None found" not in entry.known_cure for entry in left)


def print_the_rest(results: Results) -> None:
    by_cause = defaultdict(list)
    for entry, before, after in results:
        if after.status != "builds" or after.reason.startswith(("undone", "the tool failed")):
            cause = re.sub(r"'[^']*'( \([^)]*\))?|\d+", "_", after.reason)[:220]
            by_cause[f"{before.status}, then {after.status}: {cause}"].append(entry.name)
    for cause, names in sorted(by_cause.items(), key=lambda item: -len(item[1])):
        print(f"{len(names):4} {cause}\n       {' '.join(names[:4])}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cure", description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=list(SETS), default=list(SETS))
    parser.add_argument("--tools", nargs="+", choices=[*OURS, *PEERS], default=[*OURS, *PEERS])
    parser.add_argument("--only", default="", help="a pattern that the models' names must hold")
    parser.add_argument("--refused", action="store_true", help="skip the models that build")
    parser.add_argument("--data", type=Path, default=CACHE, help="where models are kept")
    arguments = parser.parse_args()
    if (version := get_installed_version()) is None:
        sys.exit("This benchmark needs TensorRT-RTX: pip install 'onnxdoctor[rtx]'")
    tools = [tool for tool in arguments.tools if tool in OURS or get_installed_version(tool)]
    for tool in sorted(set(arguments.tools) - set(tools)):
        print(f"{tool} is not installed, so it is left out.", file=sys.stderr)

    print(f"TensorRT-RTX {version}\n\n{HEADER}")
    ours: dict[tuple[str, str], Results] = {}
    with Bench(find_release(version, rtx=True)) as bench:
        for name in arguments.sets:
            entries = [e for e in SETS[name](arguments.data) if re.search(arguments.only, e.name)]
            entries = [e for e in entries if name != "conformance" or bench.is_in_scope(e)]
            models = [(entry, bench.build_original(entry)) for entry in entries]
            models = [m for m in models if m[1].status == "refused" or not arguments.refused]
            for tool in tools:
                results = [(entry, before, bench.run_tool(entry, tool)) for entry, before in models]
                label = f"{tool} {get_installed_version(tool) or ''}".strip()
                print(format_row(name, label, results), flush=True)
                ours |= {(name, tool): results} if tool in OURS else {}
    for (name, tool), results in ours.items():
        print(f"\nWhat {tool} leaves of {name}:")
        print_the_rest(results)
    sys.exit(0 if all(meets_goals(name, results) for (name, _), results in ours.items()) else 1)


if __name__ == "__main__":
    main()
