"""What the search of `fix` cures with the rules switched off. Exits with 1 if a goal is missed.

python -m benchmarks.search refusals        # needs TensorRT-RTX, and no GPU
python -m benchmarks.search engines FOLDER  # needs a GPU, and the zoo's exporters
    python -m benchmarks.search rules FOLDER    # likewise; with the rules on, for their latency
"""

import argparse
import fnmatch
import math
import sys
import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from benchmarks.search import engines, refusals, rules
from benchmarks.search.networks import search_network
from benchmarks.zoo import catalogue
from benchmarks.zoo.export import write_export
from benchmarks.zoo.pool import Job, Pool
from benchmarks.zoo.results import read_results
from onnxdoctor.runtime.engines import find_gpu


def measure_share(outcomes: Iterable[refusals.Outcome | None]) -> float:
    cured = []
    for each in filter(None, outcomes):
        verdict = "cured" if each.is_cured else "NOT CURED"
        print(verdict, each.name, each.detail[:100], sep=" | ", flush=True)
        cured.append(each.is_cured)
    print(f"\n{sum(cured)} of {len(cured)} rejected models were cured")
    return sum(cured) / max(len(cured), 1)


def run_refusals(given: argparse.Namespace) -> bool:
    outcomes = map(refusals.search_fixture, refusals.list_refused_fixtures())
    return measure_share(outcomes) >= refusals.GOAL


def run_networks(given: argparse.Namespace) -> bool:
    names = (f"{given.seed}-{index}" for index in range(given.count))
    return measure_share(search_network(name, given.timeout) for name in names) > 0


def run_rules(given: argparse.Namespace) -> bool:
    given.folder.mkdir(parents=True, exist_ok=True)
    built = [rules.build_engines(name, given.folder, given.target) for name in rules.EXPORTS]
    met = [rules.compare_latency(each, given.target) for each in built]
    return all(met)


def run_engines(given: argparse.Namespace) -> bool:
    folder, deadline = given.folder.absolute(), time.monotonic() + given.seconds
    folder.mkdir(parents=True, exist_ok=True)
    done = {key for key, result in read_results(folder).items() if result.get("done")}
    jobs = [
        job
        for job in engines.list_jobs(folder, given.target, given.timeout)
        if (job.name, job.kind) not in done
        if any(fnmatch.fnmatch(f"{job.name} {job.kind}", each) for each in given.only or "*")
    ]
    exports = catalogue.select(None, [job.name for job in jobs]) if jobs else []
    missing = [each for each in exports if not each.is_written(folder)]
    writing = [Job(each.name, "export", write_export, (each, folder)) for each in missing]
    Pool(folder, [*writing, *jobs], deadline, 2 * given.timeout).run(given.jobs)
    return report_engines(folder)


def report_engines(folder: Path) -> bool:
    """A kind is cured if each of its cases is."""
    kinds, unfinished = defaultdict(list), 0
    for (name, case), result in read_results(folder).items():
        if case != "export":
            print(name, case, result.get("error") or result.get("summary"), sep=" | ")
            unfinished += "status" not in result
        if result.get("status") in ("cured", "not cured"):
            kinds[result["fault"]].append(result["status"] == "cured")
    cured = sum(map(all, kinds.values()))
    print(f"\n{cured} of {len(kinds)} kinds were cured; {unfinished} cases did not finish")
    return bool(kinds) and cured >= engines.GOAL * (len(kinds) + unfinished)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.search",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    steps = parser.add_subparsers(required=True)
    steps.add_parser("refusals").set_defaults(run=run_refusals)
    step = steps.add_parser("networks")
    step.set_defaults(run=run_networks)
    step.add_argument("--seed", type=int, default=0)
    step.add_argument("--count", type=int, default=600)
    step.add_argument("--timeout", type=float, default=60, help="of each search")
    step = steps.add_parser("rules")
    step.set_defaults(run=run_rules)
    step.add_argument("folder", type=Path)
    step.add_argument("--target", default="rtx-1.4", help="the release that is installed")
    step = steps.add_parser("engines")
    step.set_defaults(run=run_engines)
    step.add_argument("folder", type=Path)
    step.add_argument("--only", action="append", metavar="PATTERN", help="such as '*known-bug*'")
    step.add_argument("--target", default="rtx-1.4", help="the release that is installed")
    step.add_argument("--timeout", type=float, default=600, help="of each search")
    step.add_argument("--seconds", type=float, default=math.inf, help="stop after so long")
    step.add_argument("--jobs", type=int, default=1)
    given = parser.parse_args()
    if "folder" in given:
        print(find_gpu() or sys.exit("This step needs an NVIDIA GPU."))
    sys.exit(not given.run(given))


if __name__ == "__main__":
    main()
