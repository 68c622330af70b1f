"""Builds each model with TensorRT-RTX, and compares with `check` and with trtcheck."""

import argparse
import importlib.util
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from benchmarks.builds import CACHE, CachedBuilder, Case, get_installed_version
from benchmarks.graphs import generate
from benchmarks.predict import scoring
from benchmarks.predict.sets import GOALS, Goal, cases
from onnxdoctor.targets import find_release

HEADER = (
    "| Set | Tool | Rejected | Caught | Same message | Error elsewhere | Warning only "
    "| Built | False alarms |\n|---|---|--:|--:|--:|--:|--:|--:|--:|"
)


def measure(
    models: Iterable[Case],
    tools: dict[str, scoring.Tool],
    builder: CachedBuilder,
    target: str,
    show: bool = False,
) -> dict[str, Counter[str]]:
    """How often each tool had each outcome. With `show`, prints where onnxdoctor was wrong."""
    counts: dict[str, Counter[str]] = {name: Counter() for name in tools}
    for case in models:
        verdict = builder.verdict(case)
        for name, tool in tools.items():
            claims = tool(case, verdict, target)
            outcome = scoring.outcome(case, verdict, claims)
            counts[name].update((outcome, "built" if verdict.built else "refused"))
            if tool is not scoring.onnxdoctor:
                continue
            if outcome == "caught":
                counts[name]["same message"] += scoring.has_same_reason(case, verdict, claims)
            elif show and outcome != "passed":
                said = [f"{claim.rule}: {claim.message}" for claim in claims[:2]]
                print(outcome, case.name, verdict.error[:300], *said, sep="\t", file=sys.stderr)
    return counts


def meets(count: Counter[str], goal: Goal) -> bool:
    return (
        100 * count["caught"] >= goal.caught * count["refused"]
        and 100 * count["false alarm"] <= goal.false_alarms * count["built"]
    )


def format_row(set_name: str, tool: str, count: Counter[str]) -> str:
    def share(part: str, whole: str) -> str:
        return f"{count[part]} ({100 * count[part] / max(count[whole], 1):.2f}%)"

    is_ours = tool == "onnxdoctor"
    cells = (
        *(set_name, tool, count["refused"], share("caught", "refused")),
        *(count["same message"] if is_ours else "", count["misplaced"], count["warned"]),
        *(count["built"], share("false alarm", "built")),
    )
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.predict", description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=list(GOALS), default=list(GOALS))
    parser.add_argument("--seed", type=int, default=90210, help="of the generated graphs")
    parser.add_argument("--count", type=int, default=6000, help="how many graphs to generate")
    parser.add_argument("--data", type=Path, default=CACHE, help="where models are kept")
    parser.add_argument("--show", action="store_true", help="print each disagreement")
    arguments = parser.parse_args()
    version = get_installed_version()
    if version is None:
        sys.exit("This benchmark needs TensorRT-RTX: pip install 'onnxdoctor[rtx]'")
    target = find_release(version, rtx=True)
    tools: dict[str, scoring.Tool] = {"onnxdoctor": scoring.onnxdoctor}
    if importlib.util.find_spec("trtcheck"):
        tools["trtcheck"] = scoring.trtcheck
    else:
        print("trtcheck is not installed, so it is left out.", file=sys.stderr)

    print(f"TensorRT-RTX {version}; generated graphs of seed {arguments.seed}\n\n{HEADER}")
    below = []
    with CachedBuilder(seconds=600) as builder:
        for name in arguments.sets:
            if name == "generated":
                models = generate(arguments.seed, arguments.count)
            else:
                models = cases(name, arguments.data)
            counts = measure(models, tools, builder, target, arguments.show)
            for tool, count in counts.items():
                print(format_row(name, tool, count), flush=True)
            if not meets(counts["onnxdoctor"], GOALS[name]):
                below.append(f"{name} is below its goal: {GOALS[name]}")
    sys.exit("\n".join(below) or 0)


if __name__ == "__main__":
    main()
