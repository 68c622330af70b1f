"""Runs generated graphs on the GPU, and reduces and groups those whose engines are faulty.

    python -m benchmarks.fusions run FOLDER      # judges graphs, and reduces faults as they come
    python -m benchmarks.fusions reduce FOLDER   # only reduces
    python -m benchmarks.fusions report FOLDER   # needs no GPU

Each step goes on where it stopped.
"""

import argparse
import math
import os
import time
from pathlib import Path

from benchmarks.fusions.generator import list_names
from benchmarks.fusions.runner import Hunt, Settings
from benchmarks.zoo.results import read_results


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.fusions",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("step", choices=("run", "reduce", "report"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=2000, help="of graphs")
    parser.add_argument("--quick", action="store_true", help="only static ones, with no Conv")
    parser.add_argument("--target", default="rtx-1.4", help="the release that is installed")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--reducers", type=int, default=1, help="jobs that reduce before the end")
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop after so long")
    parser.add_argument("--limit", type=float, default=50, help="the seconds for one reduction")
    return parser.parse_args()


def main() -> None:
    given = parse_arguments()
    if given.step == "report":
        from benchmarks.fusions.report import write_report

        print(write_report(read_results(given.folder), given.target))
        return
    given.folder.mkdir(parents=True, exist_ok=True)
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    names = list_names(given.seed, given.count, given.quick) if given.step == "run" else []
    settings, deadline = Settings(given.target, given.limit), time.monotonic() + given.seconds
    Hunt(given.folder, names, settings, deadline, given.reducers).run(given.jobs)


if __name__ == "__main__":
    main()
