"""Run fixed models on a GPU against their expected outputs. See docs/benchmarks/accuracy.md."""

import argparse
import sys
from collections import Counter
from pathlib import Path

from benchmarks.builds import CACHE
from benchmarks.gpu.folder import read_records, read_results

STATUSES = ("matches", "warned", "differs", "did not run", "not built", "not tried")


def report(folder: Path) -> bool:
    """Prints the table and each model that does not match; says whether the goals are met."""
    records, results = read_records(folder), read_results(folder)
    counts: dict[str, Counter[str]] = {}
    for record in records:
        status, detail = results.get(record.digest, ("not tried", ""))
        status = "warned" if status == "differs" and record.warnings else status
        count = counts.setdefault(record.group, Counter())
        count.update(["models", status, *["flagged"] * record.flagged])
        if detail:
            print(f"{record.name}: {status}: {detail}", *record.warnings)
    columns = ("models", "flagged", *STATUSES)
    print(f"\n| Group | {' | '.join(map(str.capitalize, columns))} |\n|{'---|' * 9}")
    for group, count in counts.items():
        print(f"| {group} | {' | '.join(str(count[column]) for column in columns)} |")
    known, fixed = (counts.get(group, Counter()) for group in ("known wrong", "fixed"))
    is_found = known["flagged"] >= 0.95 * known["models"]
    is_fixed = known["matches"] >= 0.9 * known["models"]
    return is_found and is_fixed and not any(fixed[status] for status in STATUSES[2:])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("step", choices=["prepare", "run", "report"])
    parser.add_argument("--folder", type=Path, default=CACHE / "gpu")
    parser.add_argument("--target", default="rtx-1.4", help="the release that will run them")
    parser.add_argument("--data", type=Path, default=CACHE, help="where models are kept")
    parser.add_argument("--seed", type=int, default=1, help="of the generated graphs")
    parser.add_argument("--count", type=int, default=0, help="how many graphs to generate")
    parser.add_argument("--operators", nargs="+", help="generate graphs of these alone")
    parser.add_argument("--seconds", type=float, default=3600, help="when to stop running")
    parser.add_argument("--jobs", type=int, default=4, help="how many models to run at once")
    given = parser.parse_args()
    if given.step == "prepare":
        from benchmarks.gpu.prepare import prepare
        from benchmarks.graphs import OPERATORS, generate

        graphs = generate(given.seed, given.count, given.operators or OPERATORS)
        prepare(given.folder, given.data, given.target, graphs)
        return
    if given.step == "run":
        from benchmarks.gpu.runner import run_all
        from onnxdoctor.runtime.engines import find_gpu

        print(find_gpu() or sys.exit("This step needs an NVIDIA GPU."))
        run_all(given.folder, given.seconds, given.jobs)
    sys.exit(0 if report(given.folder) else 1)


if __name__ == "__main__":
    main()
