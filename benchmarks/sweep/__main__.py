"""Is every exact rewrite exact? Compares each with the original over sizes and edge values."""

import argparse
import re
from collections import Counter

from benchmarks.isolated import Failed, Isolated
from benchmarks.sweep import models
from benchmarks.sweep.changes import watch_rewrites
from benchmarks.sweep.feeds import FINITE
from benchmarks.sweep.runner import Subject, Tally, drop_repeats, sweep

SETS = ("fixtures", "tests", "generated", "conformance")
_SECONDS = 30


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--only", default="", help="a pattern that the models' names must hold")
    parser.add_argument("--every", type=int, default=1, help="take only every nth model")
    parser.add_argument("--feeds", type=int, default=18, help="for each dynamic model")
    parser.add_argument("--seed", type=int, default=0, help="of the generated graphs")
    parser.add_argument("--count", type=int, default=1000, help="of the generated graphs")
    parser.add_argument("--all", action="store_true", help="list the explained differences too")
    arguments = parser.parse_args()
    sources = {
        "fixtures": models.list_fixtures,
        "tests": models.list_tested,
        "generated": lambda: models.list_generated(arguments.seed, arguments.count),
        "conformance": models.list_conformance,
    }
    registered = watch_rewrites()  # before the tests register their own
    rows, reached = [], set()
    with Isolated(_SECONDS) as worker:
        for name in arguments.sets:
            subjects = drop_repeats(s for s in sources[name]() if re.search(arguments.only, s.name))
            count = Counter[str]()
            for subject in subjects[:: arguments.every]:
                tally = sweep_apart(worker, subject, arguments.feeds)
                if tally is None:
                    count["lost"] += 1
                    print(subject.name, "crashed or hung", sep=" | ", flush=True)
                    continue
                count.update(models=tally.models, feeds=tally.feeds)
                count.update(each.blame for each in tally.differences)
                reached |= tally.reached
                for each in tally.differences:
                    if arguments.all or each.blame == "change":
                        print(subject.name, *each, sep=" | ", flush=True)
            columns = ("models", "feeds", "change", "onnxruntime", "limit", "lost")
            rows.append(" | ".join([f"| {name}", *(f"{count[key]:,}" for key in columns)]) + " |")
    print(
        "\n| Set | Changed models | Feeds | Differences | Where onnxruntime departs "
        "| On extreme, NaN or empty inputs | Crashed or hung |\n|---|---|---|---|---|---|---|",
        *rows,
        sep="\n",
    )
    print(f"\nReached {len(reached)} of {len(registered)} rewrites. Not reached:")
    print(", ".join(sorted(registered - reached)) or "none")


def sweep_apart(worker: Isolated, subject: Subject, count: int) -> Tally | None:
    """onnxruntime crashes on some empty inputs, and loops for ever on some large ones."""
    for more in ((), (FINITE,), (("sizes", "ties"),)):
        try:
            return worker.call(sweep, subject, count, *more)
        except Failed:
            continue
    return None


if __name__ == "__main__":
    main()
